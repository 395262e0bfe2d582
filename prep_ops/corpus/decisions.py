"""People's decisions on pictures. Each is a document that only a purge ever changes."""

from collections.abc import Iterable, Iterator
from typing import Literal

from prep_ops.concurrency import thread_map
from prep_ops.corpus.history import latest
from prep_ops.corpus.manifest import Tombstone
from prep_ops.store.documents import Data, Document
from prep_ops.store.repository import SPARES, Repository

_UNDONE = "-undone"


class DecisionLine(Data):
    """What was decided of one picture. Without a `sha256`, it is of whatever its `ref` gives."""

    ref: str | None = None
    sha256: str | None = None
    crop: str | None = None
    verdict: Literal["keep", "drop"] | None = None
    caption: str | None = None
    replaces: str | None = None  # The source's caption, which tells a picture's rows apart.
    label: str | None = None  # A class's name, since its number can change.
    no_copy_of: str | None = None  # The SHA-256 of another picture, which may be a benchmark's.


class Decision(Document):
    id: str
    author: str
    made: str  # An id that gives the time.
    lines: list[DecisionLine] = []

    def without(self, barred: Tombstone) -> "Decision":
        items = {*barred.refs, *barred.hashes}
        return self.but(lines=[line for line in self.lines if items.isdisjoint((line.ref, line.sha256))])


def decision_path(name: str) -> str:
    return f"decisions/{name}.json"


def decision_names(corpus: Repository) -> list[str]:
    """Oldest first. Also those that only a spare or `latest` still tells of, so that none is lost in silence."""
    applied = manifest.curation.decisions if (manifest := latest(corpus)) else []
    return sorted({*corpus.names("decisions"), *corpus.names(f"{SPARES}/decisions"), *applied})


def load_decision(corpus: Repository, name: str) -> Decision:
    if decision := corpus.load(Decision, decision_path(name)):
        return decision
    raise corpus.damage(f"{corpus.describe(decision_path(name))} is missing")


def load_decisions(corpus: Repository, names: Iterable[str]) -> Iterator[Decision]:
    return thread_map(lambda name: load_decision(corpus, name), names)


def standing_decisions(corpus: Repository, names: list[str]) -> Iterator[Decision]:
    """Those that were not undone."""
    undone = undone_among(names)
    return load_decisions(corpus, (name for name in names if name not in undone and not name.endswith(_UNDONE)))


def undone_among(names: Iterable[str]) -> set[str]:
    return {name.removesuffix(_UNDONE) for name in names if name.endswith(_UNDONE)}


def undoing(name: str) -> str:
    """The name of the decision, with no lines, that undoes one."""
    return name + _UNDONE


def save_decision(corpus: Repository, decision: Decision) -> Decision:
    corpus.replace(decision_path(decision.id), decision)
    return decision


def decisions_without(corpus: Repository, barred: Tombstone) -> Iterator[Decision]:
    """What is left of each decision that tells of a barred picture."""
    for decision in corpus.load_all(Decision, "decisions"):
        if (rest := decision.without(barred)) != decision:
            yield rest
