"""Putting a finished export in place: whole, and never over files that are not ours."""

import ctypes
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prep_ops.errors import InputError
from prep_ops.store.folder import sync
from prep_ops.store.scratch import locked

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LEFT_BY_READERS = {"lock.mdb", ".DS_Store"}
_TRAINERS_CACHES = (".npz", ".safetensors", ".pt")


class Destination:
    """A hidden note beside the target says what we wrote there, and from which release."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.staged = target.with_name(f".{target.name}.prep-ops-new")
        self._note_path = note_path(target)
        self._note = json.loads(self._note_path.read_text() or "{}")

    def holds(self, stamp: str) -> bool:
        return self._note.get("stamp") == stamp and self._note["entries"] == _entries(self.target)

    def require_ours(self) -> None:
        if foreign := sorted(set(_entries(self.target)) - set(self._note.get("entries", ()))):
            what = f"holds {foreign[0]!r}" if self.target.is_dir() else "exists"
            raise InputError(f"{self.target} {what}, which no export wrote; remove it or choose another path")

    def require_unedited(self) -> None:
        """People add pictures to a folder of them, and mend its captions. Trainers leave only caches."""
        written = self._note_path.stat().st_mtime_ns
        for folder, _, names in os.walk(self.target):
            for path in (Path(folder, name) for name in names if name not in _LEFT_BY_READERS):
                if path.suffix not in _TRAINERS_CACHES and path.lstat().st_mtime_ns > written:
                    raise InputError(
                        f"{path} was added or edited after the export; move it away, or choose another path"
                    )

    def swap_in(self, stamp: str) -> None:
        for path in (self.staged, *self.staged.rglob("*")):
            sync(path)
        entries = _entries(self.staged)
        self._note_path.write_text(json.dumps({"entries": sorted({*entries, *_entries(self.target)})}))
        if self.target.exists():
            _exchange(self.staged, self.target)
        else:
            self.staged.rename(self.target)
        self._note_path.write_text(json.dumps({"stamp": stamp, "entries": entries}))


def note_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.prep-ops.json")


@contextmanager
def destination(target: Path) -> Iterator[Destination]:
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with locked(note_path(target)):
        place = Destination(target)
        _remove(place.staged)
        try:
            yield place
        finally:
            _remove(place.staged)


def _entries(path: Path) -> list[str]:
    if path.is_dir():
        return sorted(set(os.listdir(path)) - _LEFT_BY_READERS)
    return ["."] if path.exists() else []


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
