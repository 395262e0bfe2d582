"""The example package, installed as a user would, and then taken away."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from prep_ops.airflow import corpus_dag
from tests.manual.test_examples import run_dags
from tests.support.pictures import jpeg
from tests.support.project import ROOT

SOURCE = {"kind": "sql", "database": "shop.db", "query": "SELECT url, title AS text FROM products WHERE since <= :date"}

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.mark.scheduler
def test_a_package_s_kind_builds_under_the_dag_and_its_release_needs_no_package(project, site, monkeypatch):
    installed, package = project.folder / "installed", project.folder / "package"
    shutil.copytree(ROOT / "docs/examples/sql_source", package)
    subprocess.run([*PIP, "install", *OFFLINE, "--target", installed, package], check=True)
    with closing(sqlite3.connect(project.folder / "shop.db")) as database, database:
        database.execute("CREATE TABLE products (url, title, since)")
        rows = [(*row, "2999" if "3" in row[1] else "2000") for row in project.serve(site, range(4))]
        database.executemany("INSERT INTO products VALUES (?, ?, ?)", rows)
    project.configure(source=SOURCE, store="store")
    project.write("dags/cats.py", f"from prep_ops.airflow import corpus_dag\ndag = corpus_dag({str(project.spec)!r})")

    with monkeypatch.context() as patch:
        patch.syspath_prepend(installed)
        patch.setenv("PYTHONPATH", f"{installed}{os.pathsep}{ROOT}")
        patch.chdir(project.folder)
        assert ("sql" in corpus_dag(project.spec).tags, "sql_source" in sys.modules) == (True, False)
        assert run_dags(project.folder) == {"success"}
        project.configure(source=SOURCE | {"qeury": "x"})
        assert "source: qeury: unknown key; did you mean 'query'?" in project.build(status=2)["error"]
    shutil.rmtree(installed)
    del sys.modules["sql_source"]

    assert "source.kind: 'sql' is not one of" in project.build(status=2)["error"]
    assert (project.images(), project.release().sizes) == ([jpeg(number) for number in range(3)], [16])
    project.run("verify", "cats", "--all")
    project.run("takedown", "cats", rows[0][0])
    assert len(project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["retired"]) == 1
    assert list(project.release().to_datasets()["train"]["text"]) == ["picture 1", "picture 2"]
    with pytest.raises(ModuleNotFoundError):
        import sql_source  # noqa: F401
