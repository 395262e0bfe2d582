"""The permanent notes of what has been taken down."""

from collections.abc import Iterable

from prep_ops.passwords import without_passwords
from prep_ops.releases.history import latest
from prep_ops.releases.model import Tombstone
from prep_ops.store.documents import digest
from prep_ops.store.repository import SPARES, Repository


def tombstone_path(name: str) -> str:
    return f"tombstones/{name}.json"


def tombstone_names(corpus: Repository) -> list[str]:
    """Also those that only a spare or `latest` still tells of: to lose a file must not lift a takedown."""
    obeyed = manifest.tombstones if (manifest := latest(corpus)) else []
    return sorted({*corpus.names("tombstones"), *corpus.names(f"{SPARES}/tombstones"), *obeyed})


def load_tombstone(corpus: Repository, name: str) -> Tombstone:
    if tombstone := corpus.load(Tombstone, tombstone_path(name)):
        return tombstone
    raise corpus.damage(f"{corpus.describe(tombstone_path(name))} is missing")


def load_tombstones(corpus: Repository, names: Iterable[str]) -> Tombstone:
    return combined([load_tombstone(corpus, name) for name in names])


def combined(stones: list[Tombstone]) -> Tombstone:
    return Tombstone(
        refs=sorted({without_passwords(ref) for stone in stones for ref in stone.refs}),
        hashes=sorted({sha256 for stone in stones for sha256 in stone.hashes}),
        unmatched=sorted({each for stone in stones for each in stone.unmatched}),
        matched={given: found for stone in stones for given, found in stone.matched.items()},
    )


def save_tombstone(corpus: Repository, tombstone: Tombstone) -> None:
    corpus.replace(tombstone_path(digest(tombstone.model_dump())), tombstone)
