"""Corpora that are made of corpora. A child leaves its name with every ancestor, whose files it may borrow."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from prep_ops.corpus.files import files_of
from prep_ops.corpus.history import corpus_names
from prep_ops.corpus.manifest import BuildInputs, Manifest
from prep_ops.corpus.records import ChunkRecord, Loan, PackFacts, PackRecord, chunk_key
from prep_ops.errors import CheckError
from prep_ops.store.base import Store
from prep_ops.store.documents import Blob, Record, digest, lender_of, own_path
from prep_ops.store.repository import Repository

CHILDREN = "children"


class Child(NamedTuple):
    """A child, a grandchild, or any later descendant."""

    corpus: Repository
    builds: list[BuildInputs]  # Its releases and runs that descend from the corpus in question.

    @property
    def depth(self) -> float:
        return max((len(build.lineage.ancestors) for build in self.builds), default=math.inf)


def register(child: Repository, ancestors: list[str]) -> None:
    for name in ancestors:
        child.sibling(name).overwrite(f"{CHILDREN}/{child.name}", b"")


def registered(corpus: Repository) -> list[Repository]:
    return [corpus.sibling(path.removeprefix(f"{CHILDREN}/")) for path in corpus.paths(CHILDREN)]


def as_child(corpus: Repository, other: Repository) -> Child:
    builds = (each for folder in ("releases", "runs") for each in other.load_all(BuildInputs, folder))
    return Child(other, [build for build in builds if corpus.name in build.lineage.ancestors])


def children(corpus: Repository) -> list[Child]:
    """Each after its own parents. A name that no release or run bears out any more does not count."""
    found = (as_child(corpus, each) for each in registered(corpus))
    return sorted((child for child in found if child.builds), key=lambda child: child.depth)


def children_first(store: Store) -> list[Repository]:
    """Every corpus, before those that it borrows from. An ancestor holds the names of all its descendants."""
    corpora = [Repository(store, name) for name in corpus_names(store)]
    return sorted(corpora, key=lambda corpus: len(corpus.paths(CHILDREN)))


def lent_files(corpus: Repository) -> set[str]:
    """The paths of the corpus's own files that a child's releases or records name."""
    named: set[str] = set()
    for child, _ in children(corpus):
        manifests = (each for folder in ("releases", "layouts") for each in child.load_all(Manifest, folder))
        for manifest in manifests:
            with suppress(CheckError):  # Its table of files is damaged, and the records name the same files.
                named.update(line.file.path for line in files_of(child, manifest))
        named.update(blob.path for record in child.load_all(Record, "records") for blob in record.files.values())
    return {own_path(path) for path in named if lender_of(path) == corpus.name}


def releases_that_children_name(corpus: Repository) -> set[str]:
    """Those that a child's next build will ask for."""
    newest = (max(builds, key=lambda build: build.id) for _, builds in children(corpus))
    refs = (ref.partition("@") for build in newest for ref in build.lineage.fixed)
    return {release for name, _, release in refs if name == corpus.name}


def _lent(record: Record, parent: str) -> dict[str, Blob]:
    return {role: blob.lent_by(parent) for role, blob in record.results.items()}


def borrowed_pack_key(parent: str, key: str, ledger: Blob) -> str:
    return digest("borrowed", parent, key, ledger.checksum)


def borrowed_pack(parent: str, theirs: PackRecord, stands_for: Iterable[str] = ()) -> PackRecord:
    key = borrowed_pack_key(parent, theirs.key, theirs.files["ledger"])
    facts = PackFacts(policy=theirs.facts.policy, stands_for=list(stands_for), loan=Loan(parent=parent, key=theirs.key))
    return theirs.but(key=key, part=key, files=_lent(theirs, parent), facts=facts)


def borrowed_chunk(parent: str, theirs: ChunkRecord) -> ChunkRecord:
    key = chunk_key(theirs.facts.identity, "borrowed", parent, theirs.key)
    facts = theirs.facts.but(loan=Loan(parent=parent, key=theirs.key))
    return theirs.but(key=key, files=_lent(theirs, parent), facts=facts)
