"""Finding barred images in packs, and making packs without them."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from prep_ops.corpus.barred import Items
from prep_ops.corpus.ledger import LedgerLine, attach_packs, rewrite_packs
from prep_ops.corpus.records import PackRecord
from prep_ops.formats.sql import Database, Relation
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository

Holding = list[tuple[PackRecord, list[int]]]  # Packs, each with some lines of its ledger.


def attach_ledgers(corpus: Repository, db: Database, packs: Iterable[PackRecord]) -> Relation:
    """With each hash as text, as an index has it."""
    return db.view(f"SELECT * REPLACE (lower(hex(sha256)) AS sha256) FROM {attach_packs(corpus, db, packs)}")


def lines_with_bytes(corpus: Repository, db: Database, barred: Items, packs: list[PackRecord] | None = None) -> Holding:
    """Those of the packs that hold a barred image. By default, all of the corpus's are searched, oldest first."""
    packs = corpus.records(PackRecord) if packs is None else packs
    found = db.rows(
        f"""SELECT file_number, list(line ORDER BY line) FROM {attach_ledgers(corpus, db, packs)}
            WHERE "offset" IS NOT NULL AND ({barred.has_ref()} OR {barred.has("sha256")}) GROUP BY ALL ORDER BY 1"""
    )
    return [(packs[number], lines) for number, lines in found]


def erased_key(pack: PackRecord, lines: list[int]) -> str:
    return digest(pack.key, pack.files["ledger"].checksum, "purged", lines)


def without_the_bytes_of(
    erased: Collection[int], only: list[int] | None, _: PackRecord, ledger: list[LedgerLine]
) -> Iterator[LedgerLine]:
    """An erased line keeps its hash, so that it is never fetched again."""
    for at in range(len(ledger)) if only is None else only:
        yield ledger[at].without_bytes("taken_down", "takedown") if at in erased else ledger[at]


def pack_without(corpus: Repository, pack: PackRecord, lines: list[int]) -> str:
    """Gives the new part."""
    return rewrite_packs(corpus, erased_key(pack, lines), [pack], partial(without_the_bytes_of, set(lines), None)).key
