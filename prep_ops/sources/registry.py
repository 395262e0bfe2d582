"""From a spec's `source` to the reader of its rows."""

import importlib
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from prep_ops.errors import InputError
from prep_ops.fetch.inputs import Inputs
from prep_ops.sources.base import Source
from prep_ops.sources.own_code import importable_from, row_function, takes_date, users_code
from prep_ops.spec.kinds import installed_kinds
from prep_ops.spec.loading import explain
from prep_ops.spec.model import Spec
from prep_ops.spec.sources import BuiltInSource, SourceSettings, UnloadedSource


def ready_settings(spec: Spec, inputs: Inputs, as_of: Callable[[bool], str]) -> SourceSettings:
    """Loads any code that the source names, and gives `inputs` the date. `as_of` is told if the source uses one."""
    settings = spec.source
    inputs.spec_folder, inputs.limit = spec._folder, spec.limit
    if isinstance(settings, BuiltInSource):
        inputs.date = as_of(any("{date}" in location for location in settings._locations.values()))
        dated = {key: location.replace("{date}", inputs.date) for key, location in settings._locations.items()}
        return settings.model_copy(update=dated)
    inputs.locks.enter_context(importable_from(spec._folder))
    if isinstance(settings, UnloadedSource):
        settings = _loaded(settings, spec._folder)
    inputs.date = as_of(takes_date(row_function(settings)))
    return settings


def _loaded(given: UnloadedSource, folder: str) -> SourceSettings:
    entry = installed_kinds()[given.kind]
    with users_code(f"the source kind {given.kind!r}"):
        model = entry.load()
    if not (isinstance(model, type) and issubclass(model, SourceSettings)):
        raise InputError(f"the source kind {given.kind!r} names {entry.value}, which is not a prep_ops.SourceSettings")
    data = given.model_dump(exclude_unset=True)
    try:
        settings = model.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        raise InputError(f"source: {explain(error, data)}") from None
    paths = {key: Path(folder, value.expanduser()) for key, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths)


def open_source(settings: SourceSettings, inputs: Inputs) -> Source:
    """Find the source's files and note them in `inputs`. No row is read yet."""
    # Imported when used: a refresh with no change must not pay for every format's libraries.
    source: Source = importlib.import_module(f"prep_ops.sources.{settings._reader}").open_source(settings, inputs)
    return source
