"""Running the code that a spec names."""

import datetime
import functools
import importlib
import inspect
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from prep_ops.errors import InputError, PrepOpsError, UsersCodeError, suggestion
from prep_ops.spec.base import GIVEN_MODULE, Section
from prep_ops.spec.kinds import installed_kinds
from prep_ops.spec.loading import explain
from prep_ops.spec.source_base import SourceSettings
from prep_ops.spec.sources import PythonSource

Settings = TypeVar("Settings", bound=Section)
_further_folders: list[str] = []
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def is_out_of_memory(error: BaseException) -> bool:
    """torch's error is a RuntimeError, and is known here by its name. Another task may have filled the GPU."""
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def also_import_from(folders: list[str]) -> None:
    """Airflow adds its own folders, such as `plugins/`, to the path of a task, but not to that of its child."""
    _further_folders[:] = folders


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Reports an exception with its own frames, and keeps what the code prints away from a command's result."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, PrepOpsError) or getattr(error, "code", None) == 128 + signal.SIGTERM:
            raise
        shown = traceback.TracebackException.from_exception(error)
        ours = (_PACKAGE + os.sep, "<frozen", os.path.dirname(importlib.__file__), pkgutil.__file__)
        shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
        traceback.clear_frames(error.__traceback__)  # Their tensors would fill the GPU while a smaller batch is tried.
        raise UsersCodeError(
            f"{what} failed:\n{''.join(shown.format()).rstrip()}",
            may_pass=isinstance(error, ConnectionError | TimeoutError) or is_out_of_memory(error),
            cause=f"{type(error).__name__}: {error}",
            needs_fewer=is_out_of_memory(error),
        ) from None


@contextmanager
def importable_from(folder: str) -> Iterator[None]:
    """The folder comes last on the path, so that a file in it cannot stand in for a library."""
    added = [each for each in dict.fromkeys([folder, *_further_folders]) if each not in sys.path]
    before, wrote_none = set(sys.modules), sys.dont_write_bytecode
    sys.path.extend(added)
    sys.dont_write_bytecode = True  # Cached bytecode misses an edit within the same second.
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_none
        sys.path[:] = [each for each in sys.path if each not in added]
        if folder in added:
            # Another spec may have a module of the same name beside it.
            for name in set(sys.modules) - before:
                own = os.path.join(folder, name.partition(".")[0])
                if str(getattr(sys.modules[name], "__file__", "")).startswith((f"{own}.", own + os.sep)):
                    del sys.modules[name]


def describe(settings: SourceSettings) -> str:
    return (
        f"source.call {settings.call}" if isinstance(settings, PythonSource) else f"the source kind {settings.kind!r}"
    )


def named_function(call: str, key: str) -> Callable[..., Any]:
    """The function that the spec's `key` names as `module:function`."""
    module, _, name = call.partition(":")
    with users_code(f"{key} {call}"):
        try:
            found: Any = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            if module.startswith(GIVEN_MODULE):
                raise InputError(f"{key}: this was given to prep_ops.build as an object; give it again") from None
            raise InputError(f"{key}: no module {module!r} is on the Python path or beside the spec") from None
    offered = dir(found)
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    if not callable(found):
        raise InputError(f"{key}: the module {module!r} has no function {name!r}{suggestion(name, offered)}")
    return cast(Callable[..., Any], found)


def loaded_kind(group: str, base: type[Settings], data: dict[str, Any], key: str, folder: str) -> Settings:
    """The settings of another package's kind, in that package's own model."""
    entry, what = installed_kinds(group)[data["kind"]], f"the {key} kind {data['kind']!r}"
    with users_code(what):
        model = entry.load()
    if not (isinstance(model, type) and issubclass(model, base)):
        raise InputError(f"{what} names {entry.value}, which is not a prep_ops.{base.__name__}")
    try:
        settings = model.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        raise InputError(f"{key}: {explain(error, data)}") from None
    paths = {name: Path(folder, value.expanduser()) for name, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths)


def row_function(settings: SourceSettings) -> functools.partial[Any]:
    """What yields the rows, with every argument but the date."""
    if not isinstance(settings, PythonSource):
        return functools.partial(settings.rows)
    function = named_function(settings.call, "source.call")
    bound = functools.partial(function, **settings.arguments)
    try:
        inspect.signature(function).bind(**settings.arguments, **({"date": ""} if takes_date(bound) else {}))
    except TypeError as error:
        raise InputError(f"source.arguments do not fit {settings.call}: {error}") from None
    return bound


def takes_date(function: functools.partial[Any]) -> bool:
    return "date" in inspect.signature(function.func).parameters and "date" not in function.keywords


def with_date(function: functools.partial[Any], date: str) -> Callable[[], Any]:
    if not takes_date(function):
        return function
    annotation = inspect.signature(function.func).parameters["date"].annotation
    wants_object = annotation in (datetime.date, "date", "datetime.date")
    return functools.partial(function, date=datetime.date.fromisoformat(date) if wants_object else date)
