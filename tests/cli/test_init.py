import subprocess
import sys

import pytest

from prep_ops.spec.loading import load_spec
from tests.support.pictures import jpeg


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("files", "target", "kind"),
    [
        ({"my photos/a/1.jpg": jpeg(1)}, "my photos", "folder"),
        ({"in/1.jpg": jpeg(1), "in/metadata.csv": "file_name,text\n1.jpg,one\n"}, "in", "manifest"),
        (
            {"in/1.jpg": jpeg(1), "in/rows.jsonl": '{"image_name": "1.jpg", "text": "one"}\n'},
            "in/rows.jsonl",
            "manifest",
        ),
    ],
)
def test_init_writes_a_spec_that_builds(project, monkeypatch, files, target, kind):
    for name, data in files.items():
        project.write(name, data)
    monkeypatch.chdir(project.folder)

    project.run("init", target, "--out", "specs/new.yaml")

    assert load_spec("specs/new.yaml").source.kind == kind
    assert project.json("build", "specs/new.yaml")["rows"]["kept"] == 1
    assert "exists already" in project.run("init", target, "--out", "specs/new.yaml", status=2).stderr


def test_every_commented_setting_is_valid(project, site, monkeypatch):
    project.serve(site, range(3), name="2024.tsv")
    monkeypatch.chdir(project.folder)

    assert "allow_private_hosts" in project.run("init", "2024.tsv").stdout
    head, _, examples = (project.folder / "2024.yaml").read_text().partition("examples.\n")
    project.write("2024.yaml", head + "examples.\n" + "".join(line[2:] for line in examples.splitlines(True)))

    assert project.json("build", "2024.yaml", "--force")["rows"] == {"source": 3, "kept": 0, "dropped": {"filtered": 3}}


def test_init_knows_subsets_and_suggests_one(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.run("init", "red_caps")

    assert load_spec("red_caps.yaml").source.subset == "red_caps"
    assert "did you mean 'visual_genome'" in project.run("init", "visualgenome", status=2).stderr


def test_help_has_examples_and_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "prep_ops", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}

    assert ("prep-ops init photos/" in result.stdout, "typer" in modules) == (True, True)
    assert not {"pydantic", "pyarrow", "PIL", "duckdb", "airflow", "aiohttp", "numpy"} & modules
