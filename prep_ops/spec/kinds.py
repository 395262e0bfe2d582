"""The kinds of source. Each is an entry point in the group `prep_ops.sources` that names its settings model."""

import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic_core import PydanticCustomError

from prep_ops.errors import NEEDS_THE_FULL_PACKAGE, InputError, suggestion
from prep_ops.spec.sources import SourceSettings, UnloadedSource

GROUP = "prep_ops.sources"


@cache
def built_in_kinds() -> dict[str, type[SourceSettings]]:
    ours = (each.entry_points.select(group=GROUP) for each in metadata.distributions(name="prep-ops"))
    entries = list(next(filter(None, ours), ()))
    if not entries:  # A checkout that is used without being installed.
        if not (path := Path(__file__).resolve().parents[2] / "pyproject.toml").exists():
            raise InputError(NEEDS_THE_FULL_PACKAGE)
        project = tomllib.loads(path.read_text())["project"]
        entries = [metadata.EntryPoint(name, value, GROUP) for name, value in project["entry-points"][GROUP].items()]
    return {entry.name: entry.load() for entry in sorted(entries, key=lambda entry: entry.name)}


def installed_kinds() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=GROUP)}


def source_settings(data: Any, context: dict[str, Any] | None) -> Any:
    """Another package's kind is only looked up here. Its code is loaded by a build, never while DAGs are parsed."""
    if not isinstance(data, dict):
        return data
    if (kind := str(data.get("kind"))) in built_in_kinds():
        return built_in_kinds()[kind].model_validate(data, context=context)
    if kind in (installed := installed_kinds()):
        return UnloadedSource.model_validate(data)
    choices = sorted({*built_in_kinds(), *installed})
    fault = f"{kind!r} is not one of {', '.join(choices)}{suggestion(kind, choices)}" if "kind" in data else "required"
    raise PydanticCustomError("unknown_key", "{fault}", {"key": "kind", "fault": fault})
