"""The manual's examples, run in order on miniature inputs. Only a spec's way to the network is changed."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml

import prep_ops
from prep_ops.airflow import corpus_dag
from prep_ops.spec.loading import load_spec, parse_spec
from prep_ops.spec.model import Spec
from tests.manual.inputs import ROWS, write_inputs
from tests.manual.test_reference import MANUAL
from tests.support.notebook import require_the_notebook_to_work
from tests.support.project import ROOT

BLOCK = re.compile(r"^```(yaml|sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = {path.stem: path for path in sorted((ROOT / "docs/examples").glob("*.yaml"))}
# These need a machine's own set-up; CI and the scheduler's and the stack's tests do what they do.
NOT_RUN = ("make", "docker", "python3", "airflow", "pip", ".", "mkdir", "cd", "PREP_OPS_CORPORA=$PWD/tutorial")
_TWO_DATES = ["cats.yaml --date 2026-05-01", "cats.yaml --date 2026-05-02"]
# The corpora that a guide takes for granted.
BUILT_BEFORE = dict.fromkeys(("training", "exports", "privacy"), ("cats.yaml",)) | {
    "upkeep": _TWO_DATES,
    "looking": _TWO_DATES,
    "unions": [_TWO_DATES[0], "folder.yaml"],
}
RUN_EVERY_DAG = """
import json, sys
try:
    from airflow.dag_processing.dagbag import DagBag
except ImportError:  # Airflow 3.1
    from airflow.models.dagbag import DagBag
from airflow.utils.db import initdb
initdb()
bag = DagBag("dags")
states = {name: dag.test().state for name, dag in bag.dags.items()} | bag.import_errors
open("states.json", "w").write(json.dumps(states))
"""


@pytest.fixture
def folder(project, site, monkeypatch):
    write_inputs(project, site)
    for path in EXAMPLES.values():
        write_spec(project, path.name, path.read_text())
    project.write("shop.py", (ROOT / "docs/examples/shop.py").read_text())
    write_spec(project, "cats.yaml", EXAMPLES["urls"].read_text())
    project.store = str(project.folder / "corpora")
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PREP_OPS_STORE", project.store)
    return project


def write_spec(project, name, text):
    settings = yaml.safe_load(text)
    settings.setdefault("download", {})["allow_private_hosts"] = True
    if not {"path", "call", "from"} & settings["source"].keys():
        settings["source"]["mirror"] = "mirror"
    project.write(name, yaml.safe_dump(settings))


def run_commands(project, text, request):
    for words in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
        if words[0] == "prep-ops":
            if any(word.startswith("s3://bucket") for word in words):
                words = [word.replace("s3://bucket", request.getfixturevalue("bucket")) for word in words]
            project.run(*words[1:])
        elif words[0] == "python":
            subprocess.run([sys.executable, *words[1:]], check=True, timeout=200)
        else:
            assert words == ["export", "PREP_OPS_STORE=corpora"] or words[0] in NOT_RUN


def run_dags(folder):
    settings = {"AIRFLOW_HOME": str(folder / "airflow"), "AIRFLOW__CORE__DAGS_FOLDER": str(folder / "dags")}
    subprocess.run([sys.executable, "-P", "-c", RUN_EVERY_DAG], env=os.environ | settings, check=True, timeout=300)
    return set(json.loads((folder / "states.json").read_text()).values())


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
@pytest.mark.slow
def test_a_page_s_examples(page, folder, request):
    if page.stem in ("upkeep", "looking", "unions"):
        write_spec(folder, "cats.yaml", EXAMPLES["urls"].read_text().replace("cats.tsv", "cats-{date}.tsv"))
    for arguments in BUILT_BEFORE.get(page.stem, ()):
        folder.run("build", *arguments.split())
    names = {}
    for language, text in BLOCK.findall(page.read_text()):
        file = re.match(r"# (\S+\.\w+)\n", text)
        if language == "sh":
            run_commands(folder, text, request)
        elif language == "yaml" and file:
            write_spec(folder, file[1], text)
            assert corpus_dag(file[1]).dag_id == f"corpus_{file[1].removesuffix('.yaml')}"
        elif language == "yaml":
            parse_spec(yaml.safe_load(EXAMPLES["urls"].read_text() + text), page.name, ".")
        elif file:
            folder.write(file[1], text)
        else:
            exec(text, names)

    if (folder.folder / "dags").exists():
        assert (run_dags(folder.folder), prep_ops.open_release("cats").rows["kept"]) == ({"success"}, ROWS)


@pytest.mark.slow
def test_every_kind_of_source_has_an_example_that_builds_and_makes_a_dag(folder):
    kinds = Spec.model_json_schema()["properties"]["source"]["discriminator"]["mapping"]
    assert set(EXAMPLES) == kinds.keys() - {"pmd"}

    for kind, path in sorted(EXAMPLES.items(), key=lambda example: example[0] == "corpora"):  # After its parents.
        rows = folder.json("build", path.name, "--workers", 1)["rows"]
        assert (load_spec(path).source.kind, rows["kept"], rows["dropped"]) == (kind, rows["source"], {})
        assert {"plan", "convert", "publish"} <= set(corpus_dag(path).task_ids)


@pytest.mark.slow
def test_the_notebook(project):
    require_the_notebook_to_work(sys.executable, project.folder)
