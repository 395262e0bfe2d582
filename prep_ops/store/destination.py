"""Putting a finished file or folder in place: whole, and never over files that are not ours."""

import ctypes
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prep_ops.errors import InputError
from prep_ops.store.folder import link_or_copy, sync
from prep_ops.store.scratch import locked

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LEFT_BY_READERS = "lock.mdb"
# The names of the files that hold an export's rows. A reader would take any such file for a part of the export.
ROWS_FILE = re.compile(
    r"\w+-\d{5}\.(tar|parquet)|data\.mdb|data-\d+-of-\d+\.arrow|metadata\.jsonl|attribution\.csv"
    r"|[0-9a-f]{32}\.(jpg|png|webp|gif|bmp|tif|avif|jp2|ppm|txt)"
)


class Destination:
    """A hidden note beside the target says whose it is. All that we write gets one time, so an edit shows."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.staged = target.with_name(f".{target.name}.prep-ops-new")
        self._note_path = note_path(target)
        self.note: dict[str, Any] = read_note(target)

    def holds(self, stamp: str) -> bool:
        return self.note.get("stamp") == stamp and all(
            os.path.exists(self.target / each) for each in self.note["entries"]
        )

    def _is_ours(self, path: Path) -> bool:
        changed = path.lstat().st_mtime_ns
        if "times" in self.note or not self.note:
            return changed in self.note.get("times", ())
        # The notes of version 0.2 have no times.
        is_named = path == self.target or path.relative_to(self.target).parts[0] in self.note["entries"]
        return is_named and changed <= self._note_path.stat().st_mtime_ns

    def others_files(self) -> Iterator[Path]:
        """Those that may stay beside ours. Any other that somebody has added or edited is an error."""
        for path in _files(self.target):
            if self._is_ours(path) or (path == self.target and not path.stat().st_size):
                continue
            if path == self.target or ROWS_FILE.fullmatch(path.name) or not (self.note or path.name == ".DS_Store"):
                what = "was added or edited after prep-ops wrote there" if self.note else "was not written by prep-ops"
                raise InputError(f"{path} {what}; move it away, or choose another path")
            yield path

    def our_files(self) -> Iterator[Path]:
        return filter(self._is_ours, _files(self.target))

    def require_ours(self) -> None:
        for _ in self.others_files():
            pass

    def keep(self, path: Path) -> None:
        """Carry one of the target's files over."""
        (new := self.staged / path.relative_to(self.target)).parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(new):
            if path.name != "README.md":
                raise InputError(f"{path} was edited after prep-ops wrote it; move it away, or choose another path")
            new.unlink()
        if path.is_symlink():
            new.symlink_to(path.readlink())
        else:
            link_or_copy(path, new)
            shutil.copystat(path, new)

    def swap_in(self, **facts: Any) -> None:
        # In the past, so that no edit gets the same time, even where a file system rounds it.
        os.utime(self.staged, ns=(earlier := time.time_ns() - 3 * 10**9, earlier))
        ours, entries = self.staged.stat().st_mtime_ns, os.listdir(self.staged) if self.staged.is_dir() else [""]
        others = list(self.others_files())
        if "times" in self.note or not self.note:  # Should we be killed, both the old files and the new are ours.
            self._write_note({**self.note, **facts, "stamp": None, "times": [*self.note.get("times", ()), ours]})
        for path in _files(self.staged):
            os.utime(path, ns=(ours, ours))
            sync(path)
        if others and not self.staged.is_dir():
            raise InputError(f"{self.target} is a folder, and holds {others[0].name}; choose another path")
        for path in others:
            self.keep(path)
        for folder, _, _ in os.walk(self.staged):
            sync(Path(folder))
        if self.target.exists():
            _exchange(self.staged, self.target)
        else:
            self.staged.rename(self.target)
        self._write_note({**facts, "times": [ours], "entries": entries})

    def _write_note(self, note: dict[str, Any]) -> None:
        self._note_path.write_text(json.dumps(note))


def note_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.prep-ops.json")


def read_note(target: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(note_path(target).read_text()))
    return {}


@contextmanager
def destination(target: Path) -> Iterator[Destination]:
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if not note_path(target).exists():  # A refusal then leaves nothing behind.
        Destination(target).require_ours()
    with locked(note_path(target)):
        place = Destination(target)
        _remove(place.staged)
        try:
            yield place
        finally:
            _remove(place.staged)


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir() and not path.is_symlink():
        with os.scandir(path) as entries:
            for entry in entries:
                yield from _files(Path(entry.path)) if entry.name != _LEFT_BY_READERS else ()
    elif os.path.lexists(path):
        yield path


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _exchange(first: Path, second: Path) -> None:
    """Atomic where the system can; else the target is absent for an instant, but never half written."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and exchange(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE) == 0:
        return
    aside = first.with_name(f"{first.name}-old")
    _remove(aside)
    second.rename(aside)
    first.rename(second)
    aside.rename(first)
