"""prep-ops-reader, on a machine with no Airflow ."""

import json
import subprocess
import tomllib

import pytest

from tests.installs.conftest import DAYS, Environment, run, uv, wheel_of
from tests.support.clouds import azurite, new_container
from tests.support.project import ROOT

pytestmark = pytest.mark.installs
TRAIN = """
import importlib.util, json, sys, torch, prep_ops
from prep_ops.torch import dataloaders, image_transform
release = prep_ops.open_release("cats", sys.argv[1])
train, _ = dataloaders(release, size=16, batch_size=2, num_workers=1, transform=image_transform())
torch.manual_seed(0)
model = torch.nn.Conv2d(3, 3, 1)
optimiser, losses, seen = torch.optim.SGD(model.parameters(), lr=0.1), [0.0] * 4, set()
for epoch in range(4):
    for batch in train:
        optimiser.zero_grad()
        (loss := torch.nn.functional.mse_loss(model(batch["image"]), batch["image"])).backward()
        optimiser.step()
        losses[epoch] += loss.item()  # Two batches hold different pictures, so only whole epochs compare.
        seen.update(batch["text"])
assert len(release) == release.sql("SELECT count(*) FROM rows")[0][0].as_py() and "<img" in release._repr_html_()
absent = [name for name in ("airflow", "datasets") if not importlib.util.find_spec(name)]
print(json.dumps([len(seen), losses[-1] < losses[0], absent, prep_ops.__file__.startswith(sys.prefix)]))
"""


@pytest.fixture
def container(monkeypatch):
    with azurite() as address:
        yield f"{new_container(address, monkeypatch)}/corpora"


def test_it_verifies_pulls_and_trains_from_s3_azure_and_disk(project, site, bucket, container, source):
    project.store = f"{bucket}/corpora"
    project.serve(site, range(6))
    project.build()
    reader = Environment(project.folder / "reader")
    reader.install(wheel_of(source / "reader"))
    assert len(reader.versions()) <= 28
    reader.borrow_torch()
    command, away = reader.bin / "prep-ops", {"cwd": project.folder}
    project.run("pull", "cats", "--to", container)
    refused = subprocess.run([command, "list", "--store", container], capture_output=True, text=True, **away)
    assert (refused.returncode, "install the extra [clouds]" in refused.stderr) == (2, True)
    reader.install(f"{wheel_of(source / 'reader')}[clouds]")
    assert len(reader.versions()) <= 29

    for way in ("wheel", "git"):
        if way == "git":
            reader.replace("prep-ops-reader", f"git+{source.as_uri()}#subdirectory=reader")
        run(command, "pull", "cats", "--store", project.store, "--to", way, **away)
        for store in (project.store, way, container):
            assert "is whole" in run(command, "verify", "cats", "--all", "--store", store, **away)
            assert "6 rows" in run(command, "verify", "cats", "--store", store, **away)
            trained = json.loads(run(reader.bin / "python", "-c", TRAIN, store, **away))
            assert trained == [6, True, ["airflow", "datasets"], True]

    refused = subprocess.run([command, "build", project.spec, "--store", "s"], capture_output=True, text=True, **away)
    assert (refused.returncode, "install prep-ops in its place" in refused.stderr) == (2, True)


def test_it_resolves_beside_an_old_torch_and_transformers(source, tmp_path):
    (tmp_path / "in").write_text(f"{source / 'reader'}[torch]\ntorch==2.9.1\ntransformers<5\n")

    uv("pip", "compile", "in", "-o", "out", "--exclude-newer", DAYS["newest"], cwd=tmp_path)

    assert all(pin in (tmp_path / "out").read_text() for pin in ("torch==2.9.1", "transformers==4."))


@pytest.mark.parametrize("day", DAYS.values())
def test_every_dependency_has_a_wheel_for_linux_on_arm(tmp_path, day):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for some in project["optional-dependencies"].values() for each in some]
    (tmp_path / "in").write_text("\n".join([*project["dependencies"], *extras]))
    on_arm = ["--python-platform", "aarch64-manylinux_2_28", "--only-binary", ":all:"]

    uv("pip", "compile", "in", "-o", "out", "--exclude-newer", day, *on_arm, cwd=tmp_path)

    assert "\nduckdb==" in (resolved := (tmp_path / "out").read_text()) and "cykooz" not in resolved
