"""What commands print: results on standard output; progress, logs and errors on standard error."""

import functools
import json
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NoReturn

import typer

from prep_ops.api.display import working
from prep_ops.errors import (
    NEEDS_THE_FULL_PACKAGE,
    InputError,
    PrepOpsError,
    RefusedError,
    UsersCodeError,
)
from prep_ops.progress import as_text
from prep_ops.redaction import without_secrets


@contextmanager
def until_the_reader_leaves() -> Iterator[None]:
    """As in `prep-ops rows cats | head`. Python would fail to flush the pipe again at exit."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show(result: Any, lines: Iterable[str], as_json: bool) -> None:
    with until_the_reader_leaves():
        for line in [json.dumps(result, indent=2)] if as_json else map(as_text, lines):
            print(line)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Collection[int] = ()) -> list[str]:
    """The columns in `numbers` are set to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if at in numbers else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]


@contextmanager
def written_whole(path: Path, corpus: str) -> Iterator[IO[bytes]]:
    """The file appears only once it is complete, and replaces only an unedited one that a command wrote."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file's name")
    if (path.exists() and not path.is_file()) or str(path).startswith("/dev/std"):  # Such as /dev/stdout.
        with path.open("wb") as file:
            yield file
        return
    from prep_ops.store.destination import destination

    with destination(path) as place:
        place.require_ours()
        with place.staged.open("wb") as file:
            yield file
        place.swap_in(corpus=corpus)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + as_text(without_secrets(record.getMessage())), file=sys.stderr, flush=True)


Outcome = tuple[dict[str, Any], PrepOpsError | None]


def outcome(function: Callable[..., Any], *arguments: Any, **options: Any) -> Outcome:
    """A public function's report as plain values, also where it was refused or failed after some work."""
    try:
        return function(*arguments, **options).model_dump(), None
    except PrepOpsError as error:
        if not error.report:
            raise
        return error.report.model_dump() | ({} if isinstance(error, RefusedError) else {"error": str(error)}), error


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
        try:
            with working(), _missing_libraries_explained():
                command(**arguments)
        except PrepOpsError as error:
            if arguments.get("as_json"):
                show({"release": None, "published": False, "error": str(error)}, (), as_json=True)
            fail(error)
        finally:
            logger.removeHandler(handler)

    return run
