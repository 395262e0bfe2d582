"""What rows can be sorted and filtered by: each signal's values, and three measures that every build has."""

import json
import re
from typing import NamedTuple

from prep_ops.corpus.curation_summary import signal_fields
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.shapes import Shape
from prep_ops.corpus.summary import HISTOGRAMS
from prep_ops.errors import InputError, suggestion
from prep_ops.formats.sql import quoted

_TITLES = {
    "shorter_side": "Shorter side, in pixels",
    "aspect_ratio": "Width over height",
    "caption_length": "Caption length, in characters",
}


class Measure(NamedTuple):
    name: str
    title: str
    sql: str  # Over an index.
    in_a_rule: str  # As a spec writes it.
    shape: Shape

    def spec_lines(self, threshold: float, keeps_higher: bool) -> str:
        rule = re.sub(r"\W", "_", self.name, flags=re.ASCII)[:40] + ("_at_least" if keeps_higher else "_below")
        condition = f"{self.in_a_rule} {'>=' if keeps_higher else '<'} {exactly(threshold)}"
        return f"filters:\n  where:\n    {rule}: {json.dumps(condition, ensure_ascii=False)}"


def exactly(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def measures_of(manifest: Manifest) -> dict[str, Measure]:
    found = {name: Measure(name, _TITLES[name], sql, sql, "number") for name, (sql, *_) in HISTOGRAMS.items()}
    for field in signal_fields(manifest.signals):
        path = (key if re.fullmatch(r"[A-Za-z_]\w*", key) else quoted(key) for key in field.path)
        found[field.name] = Measure(field.name, field.name, field.sql, ".".join(path), field.shape or "number")
    return found


def measure_named(manifest: Manifest, name: str) -> Measure:
    if name not in (known := measures_of(manifest)):
        raise InputError(f"this build has no signal {name!r}{suggestion(name, known)}")
    return known[name]
