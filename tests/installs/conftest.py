"""New environments, away from the checkout, with the package from a wheel or from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import ROOT

# The day after Airflow 3.1.0 came out, and the day of our pins.
DAYS = {"oldest": "2025-09-26", "newest": "2026-12-25"}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments, **options):
    return run(Path(sys.executable).with_name("uv"), *arguments, **options)


def commit(folder):
    run("git", "init", "--initial-branch", "main", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "x", cwd=folder)


class Environment:
    def __init__(self, folder, day="newest"):
        self.folder, self.bin, self._day = folder, folder / "bin", DAYS[day]
        uv("venv", "--python", sys.executable, folder)

    def install(self, *requirements):
        uv("pip", "install", "--python", self.folder, "--exclude-newer", self._day, *requirements)

    def replace(self, name, requirement):
        uv("pip", "uninstall", "--python", self.folder, name)
        self.install(f"{name} @ {requirement}")

    def borrow_torch(self):
        torch = os.environ.get("TORCH_FOLDER") or str(ROOT / ".venv/torch")
        (next(self.folder.glob("lib/*/site-packages")) / "torch.pth").write_text(torch)

    def versions(self):
        lines = uv("pip", "list", "--python", self.folder, "--format", "freeze").splitlines()
        return dict(line.split("==") for line in lines)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A git repository of the checkout as it is now."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("prep_ops", "reader"):
        ignored = shutil.ignore_patterns("__pycache__", "build", "*.egg-info")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    commit(folder)
    return folder


def wheel_of(project):
    uv("build", "--wheel", project)
    return next(project.glob("dist/*.whl"))
