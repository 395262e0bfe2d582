"""The kinds of source and of signal. Each is an entry point that names its settings model."""

import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic_core import PydanticCustomError

from prep_ops.errors import NEEDS_THE_FULL_PACKAGE, InputError, suggestion
from prep_ops.spec.base import Section

SOURCES, SIGNALS = "prep_ops.sources", "prep_ops.signals"


@cache
def built_in_kinds(group: str) -> dict[str, type[Section]]:
    ours = (each.entry_points.select(group=group) for each in metadata.distributions(name="prep-ops"))
    entries = list(next(filter(None, ours), ()))
    if not entries:  # A checkout that is used without being installed.
        if not (path := Path(__file__).resolve().parents[2] / "pyproject.toml").exists():
            raise InputError(NEEDS_THE_FULL_PACKAGE)
        project = tomllib.loads(path.read_text())["project"]
        entries = [metadata.EntryPoint(name, value, group) for name, value in project["entry-points"][group].items()]
    return {entry.name: entry.load() for entry in sorted(entries, key=lambda entry: entry.name)}


def installed_kinds(group: str) -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=group)}


def settings_of_kind(group: str, unloaded: type[Section], data: Any, context: dict[str, Any] | None) -> Any:
    """Another package's kind is only looked up here. Its code is loaded by a build, never while DAGs are parsed."""
    if not isinstance(data, dict):
        return data
    if (kind := str(data.get("kind"))) in (built_in := built_in_kinds(group)):
        return built_in[kind].model_validate(data, context=context)
    if kind in (installed := installed_kinds(group)):
        return unloaded.model_validate(data)
    choices = sorted({*built_in, *installed})
    fault = f"{kind!r} is not one of {', '.join(choices)}{suggestion(kind, choices)}" if "kind" in data else "required"
    raise PydanticCustomError("unknown_key", "{fault}", {"key": "kind", "fault": fault})
