"""Showing progress: as bars in a terminal, and as lines that are redrawn in a notebook."""

import functools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from prep_ops.errors import disk_errors_explained
from prep_ops.progress import Advance, Display, as_text, displayed_by, progress_line

_SECONDS_BETWEEN_REDRAWS = 0.25


@contextmanager
def working() -> Iterator[None]:
    """Around all that a public function or a command does."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    display: Display | None = _CellLines() if hasattr(shell, "kernel") else _Bars() if sys.stderr.isatty() else None
    with displayed_by(display) if display else nullcontext(), disk_errors_explained():
        yield


class _CellLines:
    """One output of the cell, with a line for each step. It needs no widgets."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._handle, self._lines, self._drawn, self._lock = DisplayHandle(), dict[str, str](), 0.0, threading.Lock()
        self._handle.display({"text/plain": ""}, raw=True)

    def _draw(self, label: str, line: str, is_last: bool = False) -> None:
        with self._lock:
            self._lines[label] = line
            if is_last or time.monotonic() > self._drawn + _SECONDS_BETWEEN_REDRAWS:
                self._drawn = time.monotonic()
                self._handle.update({"text/plain": "\n".join(self._lines.values())}, raw=True)

    @contextmanager
    def __call__(self, label: str, total: int | None) -> Iterator[Advance]:
        started, done = time.monotonic(), 0

        def advance(count: int, is_last: bool = False) -> None:
            nonlocal done
            if done := done + count:
                self._draw(label, progress_line(label, done, total, time.monotonic() - started), is_last)

        yield advance
        advance(0, is_last=True)


class _Bars:
    def __init__(self) -> None:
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
