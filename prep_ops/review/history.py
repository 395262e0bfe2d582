"""The decisions that a corpus has: listing them, telling which are pending, and undoing them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from prep_ops.concurrency import thread_map
from prep_ops.corpus.decisions import (
    Decision,
    DecisionLine,
    decision_names,
    load_decision,
    save_decision,
    undoing,
    undone_among,
)
from prep_ops.corpus.history import load_pointer
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.run import Run
from prep_ops.corpus.tombstones import load_tombstones, tombstone_names
from prep_ops.errors import CheckError, InputError
from prep_ops.store.documents import new_id
from prep_ops.store.repository import Repository


class Entry(NamedTuple):
    decision: Decision
    undone: Decision | None  # The one that undoes it.
    is_pending: bool  # Whether the build has yet to take it in, or to take it back.

    @property
    def summary(self) -> str:
        kinds = Counter(kind for line in self.decision.lines for kind in kinds_of(line))
        return ", ".join(f"{kind} {count:,}" for kind, count in kinds.items()) or "nothing is left of it"


def kinds_of(line: DecisionLine) -> list[str]:
    kinds = {line.verdict: line.verdict, "caption": line.caption, "label": line.label, "not copies": line.no_copy_of}
    return [kind for kind, value in kinds.items() if kind and value]


class History:
    """As one build sees it."""

    def __init__(self, corpus: Repository, build: Manifest | None) -> None:
        self._corpus, names = corpus, decision_names(corpus)
        self._undone = undone_among(names)
        self.ids = sorted(set(names) - set(map(undoing, self._undone)), reverse=True)
        applied = _applied_in(corpus, build) if build and names else []
        stood = set(applied) - undone_among(applied)
        self.pending = [each for each in self.ids if (each in stood) == (each in self._undone)]

    def entries(self, ids: Iterable[str]) -> Iterator[Entry]:
        """Without the pictures that were taken down."""
        if not (ids := list(ids)):
            return iter(())
        corpus, pending = self._corpus, set(self.pending)
        barred = load_tombstones(corpus, tombstone_names(corpus))

        def entry(name: str) -> Entry:
            undone = load_decision(corpus, undoing(name)) if name in self._undone else None
            return Entry(load_decision(corpus, name).without(barred), undone, name in pending)

        return thread_map(entry, ids)

    def undo(self, ids: list[str], author: str) -> None:
        for name in set(ids) - set(self.ids):
            raise InputError(f"{self._corpus.name} has no decision {name[:80]!r}")
        for name in set(ids) - self._undone:
            save_decision(self._corpus, Decision(id=undoing(name), made=new_id(), author=author))


def _applied_in(corpus: Repository, build: Manifest) -> list[str]:
    """Decisions that change no kept row make no new release. The last run then has them, and `latest` stands for it."""
    with suppress(CheckError):
        pointer = load_pointer(corpus)
        is_latest = pointer and pointer.release == build.id and not pointer.is_held
        if pointer and is_latest and (run := corpus.load(Run, f"runs/{pointer.planned}.json")):
            return run.curation.decisions
    return build.curation.decisions
