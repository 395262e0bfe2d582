import os
import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest


@pytest.fixture
def script():
    def find(pattern):
        folder = os.environ["PREP_OPS_PEERS"]
        found = sorted(Path(folder).glob(pattern)) if folder else []
        return found[0] if found else pytest.fail(f"no {pattern} in PEERS={folder!r}; see docs/switching.md")

    return find


@pytest.fixture
def peer(script, monkeypatch):
    """A script's names. The modules of its own project, which are not given, are stood in for."""

    def load(pattern, **modules):
        for name, members in modules.items():
            monkeypatch.setitem(sys.modules, name, MagicMock(**members))
        return runpy.run_path(str(script(pattern)))

    return load
