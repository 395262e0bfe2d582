"""The package in somebody else's Airflow: the oldest that we support, and the newest."""

import json
import os
import shutil
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from playwright.sync_api import expect

from demo.local_airflow import wait_for
from tests.installs.conftest import DAYS, Environment, commit, run, wheel_of
from tests.support.chromium import chromium_page, log_in
from tests.support.deployment import Deployment
from tests.support.notebook import require_the_notebook_to_work
from tests.support.project import ROOT, Project
from tests.support.web import Site

pytestmark = [pytest.mark.installs, pytest.mark.timeout(900)]
PROVIDERS = [f"apache-airflow-providers-{name}" for name in ("git", "openlineage")]


@pytest.fixture(scope="module", params=DAYS)
def installed(request, source, tmp_path_factory):
    """An Airflow that has yet to start, whose DAGs come from Git."""
    folder, is_oldest = tmp_path_factory.mktemp(request.param), request.param == "oldest"
    environment, repository = Environment(folder / "venv", request.param), folder / "repository"
    version = "==3.1.0" * is_oldest
    environment.install(
        f"apache-airflow{version}", f"{wheel_of(source)}[amazon]", *PROVIDERS, "psycopg2-binary", "asyncpg"
    )
    (repository / "dags").mkdir(parents=True)
    shutil.copy(ROOT / "dags/corpus_dags.py", repository / "dags")
    bundle = {"repo_url": repository.as_uri(), "tracking_ref": "main", "subdir": "dags", "refresh_interval": 5}
    classpath = "airflow.providers.git.bundles.git.GitDagBundle"
    lineage = {"type": "file", "log_file_path": str(folder / "lineage.jsonl"), "append": True}
    settings = {
        "PATH": os.pathsep.join((str(environment.bin), os.environ["PATH"])),
        "PYTHONPATH": "",
        "PREP_OPS_CORPORA": "",
        "AIRFLOW__CORE__DAGS_FOLDER": str(folder / "no-dags"),
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__API__WORKERS": "1",
        # Airflow's own default. A commit reaches the watcher only when the DAG file is next parsed.
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "30",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(folder / "bundles"),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(
            [{"name": "ours", "classpath": classpath, "kwargs": bundle}]
        ),
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(lineage),
        "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "60",
    }
    with Deployment(folder, **settings) as airflow, Site() as site:
        airflow.use_postgres()
        yield SimpleNamespace(**locals())


def test_the_floors_are_the_versions_of_the_oldest_set(installed):
    projects = [tomllib.loads((ROOT / at / "pyproject.toml").read_text())["project"] for at in (".", "reader")]
    lists = [
        each for project in projects for each in (project["dependencies"], *project["optional-dependencies"].values())
    ]
    requirements = [Requirement(line) for lines in lists for line in lines]
    floors = {(each.name, spec.version) for each in requirements for spec in each.specifier if spec.operator == ">="}

    assert (floors <= installed.environment.versions().items()) == installed.is_oldest


def test_a_spec_from_git_is_watched_built_approved_shown_and_reported(installed):
    airflow, site, folder = installed.airflow, installed.site, installed.folder
    project = Project(installed.repository / "dags/corpora")
    project.store = str(folder / "own-store")
    # The oldest set runs the triggerer's own look at a source, as the scheduler's tests do for the newest.
    listing = str(folder / "list.tsv") if installed.is_oldest else "list.tsv"
    project.configure(
        source={"kind": "urls", "path": listing},
        store=project.store,
        watch={"interval": 2},
        gates={"on_refusal": "ask"},
        airflow={"paused": False, "retries": 0},
    )
    rows = project.serve(site, range(4), listing)
    commit(installed.repository)
    airflow.start("corpus_cats")

    (first,) = airflow.runs("corpus_cats", 1, "asset_triggered")

    assert (first["state"], project.release().rows["kept"]) == ("success", 4)
    release = project.release().id
    events = map(json.loads, (folder / "lineage.jsonl").read_text().splitlines())
    (event,) = (each for each in events if each["job"]["name"].endswith(".publish") and each["eventType"] == "COMPLETE")
    (read,), (written,) = event["inputs"], [each for each in event["outputs"] if "version" in each["facets"]]
    assert (read["name"].endswith("/list.tsv"), read["inputFacets"]["inputStatistics"]["rowCount"]) == (True, 4)
    assert (written["name"], written["facets"]["version"]["datasetVersion"]) == (f"{project.store}/cats", release)
    assert written["outputFacets"]["outputStatistics"]["rowCount"] == event["run"]["facets"]["prepOps"]["rows"]["kept"]
    assert [plugin["name"] for plugin in airflow.api("GET", "plugins")["plugins"]].count("prep_ops") == 1
    assert airflow.api("GET", "plugins/importErrors")["import_errors"] == []
    assert "prep-ops" in [each["package_name"] for each in airflow.api("GET", "providers?limit=100")["providers"]]
    links = airflow.api("GET", f"{airflow._at(first)}/publish/links")["extra_links"]
    assert links == {"Corpus": f"/prep-ops/corpora/cats/builds/{release}"}
    with chromium_page() as page:
        page.goto(airflow.url + links["Corpus"])
        assert release not in page.locator("body").inner_text()
        log_in(airflow, page)
        page.get_by_role("link", name="Corpora").click()
        page.frame_locator("iframe").get_by_role("link", name="cats", exact=True).click()
        expect(page.frame_locator("iframe").get_by_role("link", name=release).first).to_be_visible()

    project.write_list(rows[:2], listing)
    project.write("note.txt", "Another commit.")
    commit(installed.repository)

    second = wait_for("a run", lambda: airflow.api("GET", "dags/corpus_cats/dagRuns?order_by=id")["dag_runs"][1:])[0]
    assert "kept 2 rows where latest has 4" in airflow.question(second)["body"]
    airflow.answer(second, "Approve")
    assert airflow.finish("corpus_cats", second["dag_run_id"])["state"] == "success"
    assert (project.release().rows["kept"], len(site.take_requests())) == (2, 4)


def test_from_a_git_url_it_runs_a_dag_and_makes_a_pod(installed, source):
    airflow, environment = installed.airflow, installed.environment
    for name in [name for name in airflow.processes if name != "postgres"]:
        airflow.kill(name)
    environment.replace("prep-ops", f"git+{source.as_uri()}")
    environment.install("apache-airflow-providers-cncf-kubernetes")
    for name in ("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST", "AIRFLOW__OPENLINEAGE__TRANSPORT"):
        del airflow.environment[name]
    dags = installed.folder / "no-dags"
    pod = {
        "spec": {"nodeSelector": {"kind": "cpu"}, "containers": [{"name": "base", "resources": {"limits": {"cpu": 8}}}]}
    }
    project = Project(dags / "corpora", "dogs").configure(airflow={"cpu_executor_config": {"pod_override": pod}})
    project.store = airflow.store
    project.serve(installed.site, range(2))
    Project(dags / "corpora", "slip").configure(
        airflow={"network_executor_config": {"pod_override": {"spec": {"node_selector": {"a": "b"}}}}}
    )
    shutil.copy(ROOT / "dags/corpus_dags.py", dags)

    airflow.command("db", "migrate")
    airflow.command("dags", "test", "corpus_dogs", "--dagfile-path", str(dags / "corpus_dags.py"))

    assert project.release().rows["kept"] == 2
    program = """
import sys
from prep_ops.airflow.dags.factory import dags_and_faults
dags, faults = dags_and_faults(sys.argv[1])
plan, download = map(dags["corpus_dogs"].get_task, ("plan", "download"))
print(plan.executor_config["pod_override"].spec.node_selector, download.executor_config, faults)"""
    said = run(environment.bin / "python", "-c", program, dags / "corpora", env=airflow.environment, cwd=dags)
    assert "{'kind': 'cpu'} {} [" in said and "pod_override.spec.node_selector: a pod has no such key" in said


def test_the_notebook_runs_from_the_wheel_and_from_a_git_url(source, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.install(wheel_of(source), "nbclient", "ipykernel")
    environment.borrow_torch()

    require_the_notebook_to_work(environment.bin / "python", tmp_path / "wheel", PYTHONPATH="")
    environment.replace("prep-ops", f"git+{source.as_uri()}")
    require_the_notebook_to_work(environment.bin / "python", tmp_path / "git", PYTHONPATH="")
