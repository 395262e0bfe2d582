"""The right to each DAG, under the FAB auth manager."""

import pytest
import requests
from playwright.sync_api import expect

from demo.local_airflow import SERVICES, wait_for
from tests.support.chromium import chromium_page
from tests.support.deployment import Deployment
from tests.support.project import ROOT
from tests.support.s3 import answers

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]

SET_UP = """
from airflow.cli.cli_parser import get_parser
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

for command in ("db migrate", "fab-db migrate", "dags reserialize"):
    arguments = get_parser().parse_args(command.split())
    arguments.func(arguments)
with get_application_builder() as builder:
    security = builder.sm
    security.sync_roles()
    role = security.add_role("cats only")
    for resource in ("Website", "Plugins", "DAG:corpus_cats"):
        security.add_permission_to_role(role, security.create_permission("can_read", resource))
    editing, viewing = security.add_role("edits cats"), security.find_role("Viewer")
    security.add_permission_to_role(editing, security.create_permission("can_edit", "DAG:corpus_cats"))
    for name, roles in (("catlover", role), ("viewer", viewing), ("editor", [viewing, editing])):
        security.add_user(name, name, name, f"{name}@example.com", roles, "password")
"""


def test_a_role_with_one_dag_sees_that_corpus_and_no_other(tmp_path, site):
    settings = {
        "PYTHONPATH": f"{ROOT}:{ROOT}/.venv/fab",
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
    }
    with Deployment(tmp_path, **settings) as airflow, chromium_page() as page:
        pages = {}
        for name in ("cats", "dogs"):
            (project := airflow.project(name)).serve(site, range(2), f"{name}.tsv")
            build = f"{airflow.url}/prep-ops/corpora/{name}/builds/{project.build()['release']}"
            views = ("", "/gallery", "/copies", "/leaks", "/threshold", "/rows/0", "/pictures/0")
            pages[name] = [f"{airflow.url}/prep-ops/corpora/{name}", *(build + view for view in views)]
        airflow.spawn("set-up", ["python", "-P", "-c", SET_UP])
        assert airflow.processes.pop("set-up").wait(300) == 0, (airflow.home / "set-up.log").read_text()[-3000:]
        airflow.spawn("api-server", ["airflow", *SERVICES["api-server"]])
        wait_for("the API server", lambda: airflow.require_alive() or answers(f"{airflow.url}/api/v2/version"), 300)

        def statuses(user):
            headers = {"Authorization": f"Bearer {airflow.token(user, 'password')}"} if user else {}
            return [
                {requests.get(url, headers=headers, timeout=60).status_code for url in urls} for urls in pages.values()
            ]

        assert statuses(None) == [{401}, {401}]
        assert statuses("catlover") == [{200}, {403}]
        assert statuses("viewer") == [{200}, {200}]
        drop = {"positions": [0], "verdict": "drop"}
        for user, name, status in (
            ("viewer", "cats", 403),
            ("catlover", "cats", 403),
            ("editor", "dogs", 403),
            ("editor", "cats", 204),
        ):
            headers = {"Authorization": f"Bearer {airflow.token(user, 'password')}", "X-Prep-Ops": "1"}
            assert (
                requests.post(f"{pages[name][1]}/decisions", json=drop, headers=headers, timeout=60).status_code
                == status
            )
        own = {"Authorization": f"Bearer {airflow.token('catlover', 'password')}"}
        assert "Corpora" in requests.get(f"{airflow.url}/api/v2/plugins", headers=own, timeout=60).text

        page.goto(f"{airflow.url}/prep-ops/")
        page.locator("input[name=username]").fill("catlover")
        page.locator("input[name=password]").fill("password")
        page.locator("input[name=password]").press("Enter")
        page.wait_for_url(lambda url: "/auth/" not in url)
        page.goto(f"{airflow.url}/prep-ops/")
        expect(page.locator("td:first-child")).to_have_text(["cats"])
        page.goto(pages["dogs"][2])
        expect(page.get_by_text("You may not read the DAG corpus_dogs")).to_be_visible()
