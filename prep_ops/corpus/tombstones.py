"""The permanent notes of what has been taken down."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from prep_ops.concurrency import in_background
from prep_ops.corpus.history import latest
from prep_ops.corpus.manifest import Tombstone
from prep_ops.errors import CheckError
from prep_ops.store.documents import digest
from prep_ops.store.repository import SPARES, Repository

# Where the takedowns of a name stay once its corpus has gone. No corpus can have this name.
FORMER = "_takedowns"


def tombstone_path(name: str) -> str:
    return f"tombstones/{name}.json"


def tombstone_names(corpus: Repository) -> list[str]:
    """Also those that only a spare or `latest` still tells of: to lose a file must not lift a takedown."""
    listed = in_background(lambda: [*corpus.names("tombstones"), *corpus.names(f"{SPARES}/tombstones")])
    obeyed = manifest.tombstones if (manifest := latest(corpus)) else []
    return sorted({*listed.result(), *obeyed})


def load_tombstone(corpus: Repository, name: str) -> Tombstone:
    if tombstone := corpus.load(Tombstone, tombstone_path(name)):
        return tombstone
    raise corpus.damage(f"{corpus.describe(tombstone_path(name))} is missing")


def load_tombstones(corpus: Repository, names: Iterable[str]) -> Tombstone:
    return combined([load_tombstone(corpus, name) for name in names])


def combined(stones: list[Tombstone]) -> Tombstone:
    matched = defaultdict(set)
    for given, found in (each for stone in stones for each in stone.matched.items()):
        matched[given].update(found)
    return Tombstone(
        refs=sorted({ref for stone in stones for ref in stone.refs}),
        hashes=sorted({sha256 for stone in stones for sha256 in stone.hashes}),
        unmatched=sorted({each for stone in stones for each in stone.unmatched}),
        matched={given: sorted(found) for given, found in matched.items()},
        marks={mark: bits for stone in stones for mark, bits in stone.marks.items()},
        lookalikes=sorted({sha256 for stone in stones for sha256 in stone.lookalikes}),
    )


def purges_among(stones: Iterable[Tombstone]) -> Tombstone:
    return combined([stone for stone in stones if stone.is_purge]).but(is_purge=True)


def all_tombstones(corpus: Repository) -> list[Tombstone]:
    return [load_tombstone(corpus, name) for name in tombstone_names(corpus)]


def save_tombstone(corpus: Repository, tombstone: Tombstone) -> None:
    corpus.replace(tombstone_path(digest(tombstone.model_dump())), tombstone)


def adopt_tombstones(corpus: Repository, stones: list[Tombstone]) -> None:
    held = set(corpus.paths("tombstones")) if stones else set()
    for stone in stones:
        if tombstone_path(digest(stone.model_dump())) not in held:
            save_tombstone(corpus, stone)


def for_others(tombstone: Tombstone) -> Tombstone:
    """A file's name means another picture in another corpus, so only URLs and hashes are passed on."""
    return tombstone.but(refs=[ref for ref in tombstone.refs if "://" in ref])


def tombstones_for_others(corpus: Repository) -> list[Tombstone]:
    return list(map(for_others, all_tombstones(corpus)))


def leave_tombstones_behind(corpus: Repository) -> None:
    """A nightly build may still use the name of a corpus that is renamed or deleted."""
    with suppress(CheckError):  # A damaged corpus must still be deletable.
        adopt_tombstones(corpus.sibling(f"{FORMER}/{corpus.name}"), tombstones_for_others(corpus))


def former_tombstones(corpus: Repository) -> list[Tombstone]:
    return list(corpus.sibling(f"{FORMER}/{corpus.name}").load_all(Tombstone, "tombstones"))
