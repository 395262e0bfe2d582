"""Notes of the damage that a build or `verify` has met, so that a page need not read every file to tell of it.

They are only for people: no build relies on one, and a store that cannot be written simply has none.
"""

from collections.abc import Sequence
from contextlib import suppress

from prep_ops.errors import CheckError, StoreError
from prep_ops.store.documents import Document
from prep_ops.store.repository import Repository

FAULTS = "faults"
VERIFIED = "verify"  # The name of the note that `verify` leaves. A build's has the id of its run.
PROGRESS = "progress"  # See progress_notes.py.
_MOST_LINES = 20


class FaultNote(Document):
    lines: list[str]


def fault_path(name: str) -> str:
    return f"{FAULTS}/{name}.json"


def note_faults(corpus: Repository, name: str, lines: Sequence[str]) -> None:
    """Without lines, the note goes."""
    with suppress(StoreError):
        if lines:
            corpus.replace(fault_path(name), FaultNote(lines=list(lines[:_MOST_LINES])))
        elif corpus.store.stat(corpus.key(fault_path(name))):
            corpus.delete([fault_path(name)])


def noted_faults(corpus: Repository, name: str) -> list[str]:
    with suppress(CheckError):
        if note := corpus.load(FaultNote, fault_path(name)):
            return note.lines
    return []


def forget_faults(corpus: Repository) -> None:
    with suppress(StoreError):
        corpus.delete([*corpus.paths(FAULTS), *corpus.paths(PROGRESS)])
