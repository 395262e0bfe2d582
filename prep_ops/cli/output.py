"""What commands print: results on standard output; progress, logs and errors on standard error."""

import functools
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

from prep_ops.errors import NEEDS_THE_FULL_PACKAGE, InputError, PrepOpsError, UsersCodeError, disk_errors_explained
from prep_ops.progress import Advance, use_display

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def as_text(line: str) -> str:
    """Captions and URLs are strangers' text, and must not steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)


def show(result: Any, lines: Iterable[str], as_json: bool) -> None:
    try:
        print(json.dumps(result, indent=2) if as_json else "\n".join(map(as_text, lines)), flush=True)
    except BrokenPipeError:  # As in `prep-ops releases cats | head`. Python would fail to flush it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + as_text(record.getMessage()), file=sys.stderr, flush=True)


def fail(error: PrepOpsError, what: str = "") -> NoReturn:
    lines = str(error).split("\n") if isinstance(error, UsersCodeError) else [str(error)]
    print(f"error: {what}" + "\n".join(map(as_text, lines)), file=sys.stderr)
    raise typer.Exit(error.exit_status) from None


@contextmanager
def _missing_libraries_explained() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import distributions

        if not any(distributions(name="prep-ops-reader")):
            raise
        raise InputError(f"this command needs {error.name}: {NEEDS_THE_FULL_PACKAGE}") from None


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """A known failure becomes one line and its exit status."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        logger = logging.getLogger("prep_ops")
        logger.addHandler(handler := _StandardError())
        logger.setLevel(logging.INFO)
        if sys.stderr.isatty():
            use_display(_Bars())
        try:
            with disk_errors_explained(), _missing_libraries_explained():
                command(**arguments)
        except PrepOpsError as error:
            if arguments.get("as_json"):
                show({"release": None, "published": False, "error": str(error)}, (), as_json=True)
            fail(error)
        finally:
            logger.removeHandler(handler)

    return run


class _Bars:
    def __init__(self) -> None:
        import threading

        from rich import progress
        from rich.console import Console

        self._lock = threading.Lock()
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    @contextmanager
    def __call__(self, label: str, total: int | None) -> Iterator[Advance]:
        with self._lock:
            task = self._bars.add_task(as_text(label), total=total)
            self._bars.start()
        try:
            yield functools.partial(self._bars.advance, task)
        finally:
            with self._lock:
                self._bars.remove_task(task)
                if not self._bars.tasks:
                    self._bars.stop()
