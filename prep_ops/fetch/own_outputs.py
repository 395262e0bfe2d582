"""Recognising a store, and the corpus's own exports, where they lie among a source's files."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from prep_ops.fetch.access import current_corpus
from prep_ops.store.base import Store
from prep_ops.store.destination import read_note

_FIRST_RECORDS = ("listing", "input", "pack")
_IN_A_CORPUS = re.compile(rf"(.+/)records/(?:{'|'.join(_FIRST_RECORDS)})/[0-9a-f]{{32}}")
_IN_AN_EXPORT = re.compile(r"(.+/)\d{8}T\d{6}-\d{6}-[0-9a-f]{4}-[0-9a-f]{8}/")
_NOTE = re.compile(r"\.(.+)\.prep-ops\.json")


def own_entries(folder: str, names: Collection[str]) -> set[str]:
    """The names in a folder on disk that prep-ops wrote. `names` has a slash after each subfolder."""
    own = {name for name in names if name.endswith("/") and _is_a_corpus(f"{folder}/{name}")}
    for note in filter(None, map(_NOTE.fullmatch, names)):
        own |= {note[0], f".{note[1]}.prep-ops-new/"}
        if read_note(Path(folder, note[1])).get("corpus") == current_corpus():
            own |= {note[1], f"{note[1]}/"}
    return own


def _is_a_corpus(folder: str) -> bool:
    return os.path.isdir(f"{folder}records") and any(
        os.path.isdir(f"{folder}records/{each}") for each in _FIRST_RECORDS
    )


def own_prefixes(store: Store, top: str, names: Collection[str]) -> tuple[str, ...]:
    """The prefixes that prep-ops wrote, among the keys below `top` in a bucket."""
    own = {found[1] for found in map(_IN_A_CORPUS.match, names) if found}
    for export in {found[1] for found in map(_IN_AN_EXPORT.match, names) if found}:
        with suppress(ValueError, TypeError, KeyError):
            note, _ = store.read(f"{top}/{export}latest.json".lstrip("/")) or (b"", "")
            own |= {export} if json.loads(note)["corpus"] == current_corpus() else set()
    return tuple(own)
