"""Signals of a user's own that note what they are called for."""

import json
import textwrap

from tests.support.pictures import jpeg

_PREAMBLE = """
import json, os, pathlib, time
import numpy as np

HERE = pathlib.Path(__file__).parent

def note(name, inputs):
    with (HERE / "calls.jsonl").open("a") as file:
        file.write(json.dumps([name, [getattr(each, "width", each) for each in inputs]], default=str) + "\\n")
"""


class Functions:
    """A picture is noted by its width."""

    def __init__(self, project, code):
        self._path = project.folder / "calls.jsonl"
        project.write("own.py", _PREAMBLE + textwrap.dedent(code))

    def batches(self):
        """Since it was last asked."""
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self._path.unlink(missing_ok=True)
        return list(map(json.loads, lines))

    def calls(self):
        found = {}
        for name, inputs in self.batches():
            found.setdefault(name, []).extend(inputs)
        return {name: sorted(inputs) for name, inputs in found.items()}


def own(name, **keys):
    return {"kind": "python", "call": f"own:{name}", **keys}


def wide(width):
    """A picture that is known by its width."""
    return jpeg(width, (width, 30))
