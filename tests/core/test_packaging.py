"""The package as pip installs it, used away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.pictures import jpeg
from tests.support.project import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize(
    "way", ["wheel", pytest.param("git", marks=pytest.mark.skipif(not shutil.which("git"), reason="needs git"))]
)
def test_an_installed_package_builds_a_corpus(project, way):
    source, installed = project.folder / "source", project.folder / "installed"
    shutil.copytree(ROOT / "prep_ops", source / "prep_ops", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create(installed)
    # The dependencies are borrowed. A folder named in a .pth file does not bring the checkout's own .pth along.
    (next(installed.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    if way == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", project.folder, source)
        requirement = next(project.folder.glob("*.whl"))
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "x"],
        ):
            run("git", *words, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(installed / "bin/python", *PIP[1:], "install", *OFFLINE, "--ignore-installed", requirement)
    shutil.rmtree(source)
    project.configure(source={"kind": "folder", "path": "in"}, store="store").write("in/a.jpg", jpeg(1))
    away = {"cwd": project.folder}

    built = json.loads(run(installed / "bin/prep-ops", "build", project.spec, "--json", **away))
    run(installed / "bin/prep-ops", "report", "cats", "--store", "store", "--out", "cats.html", **away)
    place = run(installed / "bin/python", "-c", "import prep_ops.airflow.operators as o; print(o.__file__)", **away)

    assert (built["rows"]["kept"], place.startswith(str(installed))) == (1, True)
    assert built["release"] in (project.folder / "cats.html").read_text()
