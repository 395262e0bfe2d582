"""Building a corpus once for all the tests that start from it. Each test gets a copy, which it may change."""

import copy
import functools
import inspect
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.web import Site

NAMES = set()


@functools.cache
def lasting_site():
    """A stored corpus knows its pictures by their URLs, so every copy needs the same port."""
    return Site().__enter__()


def shared(build):
    """Makes a fixture of a function of `project`, and perhaps of `site`. It gives the project, or else plain data."""
    NAMES.add(build.__name__)
    saved = {}

    def fixture(project, site, tmp_path_factory):
        if not saved:
            result = build(*(project, site)[: len(inspect.signature(build).parameters)])
            folder = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))
            shutil.copytree(project.folder, folder, dirs_exist_ok=True)
            saved.update(folder=folder, settings=copy.deepcopy(project.settings), routes=dict(site.routes))
            saved["result"] = None if result is project else pickle.dumps(result)
        shutil.rmtree(project.folder)
        shutil.copytree(saved["folder"], project.folder)
        project.settings = copy.deepcopy(saved["settings"])
        site.routes.update(saved["routes"])
        site.take_requests()
        return pickle.loads(saved["result"]) if saved["result"] else project

    return pytest.fixture(fixture, name=build.__name__)
