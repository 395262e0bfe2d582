"""What rows can be sorted and filtered by: signals, the picture's size and shape, and the caption's length."""

import json
import re
from typing import Any, NamedTuple

from prep_ops.corpus.curation_summary import signal_fields
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.shapes import Shape
from prep_ops.corpus.summary import HISTOGRAMS
from prep_ops.errors import InputError, suggestion
from prep_ops.formats.sql import quoted
from prep_ops.spec.sections import Filters

_TITLES = {
    "shorter_side": "Shorter side, in pixels",
    "aspect_ratio": "Width over height",
    "caption_length": "Caption length, in characters",
}
_FILTERS = {  # The built-in ones that set a threshold, by measure and by whether they keep the higher values.
    ("shorter_side", True): "min_side",
    ("caption_length", True): "min_text_length",
    ("caption_length", False): "max_text_length",
}


class Measure(NamedTuple):
    name: str
    title: str
    sql: str  # Over an index.
    in_a_rule: str  # As a spec writes it.
    shape: Shape

    def replaced_rules(self, keeps_higher: bool, filters: dict[str, Any]) -> list[str]:
        """The names of the spec's rules that are a threshold on this measure, in the same direction."""
        same = rf"\s*{re.escape(self.in_a_rule)}\s*{'>' if keeps_higher else '<'}=?\s*[-+.\de]+\s*"
        names = [name for name, sql in filters.get("where", {}).items() if re.fullmatch(same, sql, re.IGNORECASE)]
        built_in = _FILTERS.get((self.name, keeps_higher), "")
        return names + [built_in] * bool(filters.get(built_in))

    def spec_lines(self, threshold: float, keeps_higher: bool, filters: dict[str, Any]) -> str:
        """The spec's whole `filters`, since YAML has no way to add to a key."""
        rule = re.sub(r"\W", "_", self.name, flags=re.ASCII)[:40] + ("_at_least" if keeps_higher else "_below")
        condition = f"{self.in_a_rule} {'>=' if keeps_higher else '<'} {exactly(threshold)}"
        gone, where = self.replaced_rules(keeps_higher, filters), filters.get("where", {})
        rule = next((name for name in gone if name in where), rule)
        where = {name: sql for name, sql in where.items() if name == rule or name not in gone} | {rule: condition}
        defaults = Filters().model_dump(mode="json")
        others = {
            key: value for key, value in filters.items() if key not in ("where", *gone) and value != defaults.get(key)
        }
        return "\n".join(["filters:", *_yaml_lines(others, 2), "  where:", *_yaml_lines(where, 4)])


def _yaml_lines(values: dict[str, Any], indent: int) -> list[str]:
    return [f"{' ' * indent}{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]


def exactly(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def measures_of(manifest: Manifest) -> dict[str, Measure]:
    found = {name: Measure(name, _TITLES[name], sql, sql, "number") for name, (sql, *_) in HISTOGRAMS.items()}
    if not manifest.traits.has_text:
        del found["caption_length"]
    for field in signal_fields(manifest.signals):
        path = (key if re.fullmatch(r"[A-Za-z_]\w*", key) else quoted(key) for key in field.path)
        found[field.name] = Measure(field.name, field.name, field.sql, ".".join(path), field.shape or "number")
    return found


def measure_named(manifest: Manifest, name: str) -> Measure:
    if name not in (known := measures_of(manifest)):
        raise InputError(f"this build has no signal {name!r}{suggestion(name, known)}")
    return known[name]
