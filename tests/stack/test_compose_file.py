import json
import re
import stat

import pytest

from tests.support.compose import compose_config, make_secrets
from tests.support.project import ROOT

pytestmark = pytest.mark.stack


def test_the_stack_is_pinned_checked_and_on_loopback(tmp_path):
    make_secrets(tmp_path / ".env")
    services = json.loads(compose_config(tmp_path / ".env").stdout)["services"]

    images = [service["image"] for service in services.values()] + re.findall(
        r"FROM (\S+)", (ROOT / "Dockerfile").read_text()
    )
    assert set(services) == {
        "postgres",
        "redis",
        "seaweedfs",
        "init",
        "api-server",
        "scheduler",
        "dag-processor",
        "triggerer",
        "worker",
    }
    assert [image for image in images if not re.search(r":\D*\d+\.\d+", image)] == []
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["init"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "build" in service] == ["init"]
    assert "$$((2 * 4))" in services["scheduler"]["command"][-1] and services["worker"]["stop_grace_period"]
    assert not {"ports", "container_name"} & services["worker"].keys()


def test_there_is_no_default_secret_and_none_is_replaced(tmp_path):
    path = tmp_path / ".env"
    secrets = make_secrets(path)

    assert (make_secrets(path), stat.S_IMODE(path.stat().st_mode)) == (secrets, 0o600)
    assert not set(secrets.values()) & set(make_secrets(tmp_path / "other").values())
    for missing in secrets:
        path.write_text("".join(f"{name}={value}\n" for name, value in secrets.items() if name != missing))
        assert "make_secrets.py" in compose_config(path).stderr
