"""What changed between two indexes, or two listings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from prep_ops.formats.sql import Database
from prep_ops.formats.tables import INDEX, LISTING
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository


def _count_changes(db: Database) -> dict[str, int]:
    """A reference that both lost and gained a row has changed."""
    added, changed, removed = db.rows(
        """SELECT sum(gained - least(gained, lost)), sum(least(gained, lost)), sum(lost - least(gained, lost))
           FROM (SELECT sum(greatest(surplus, 0)) AS gained, sum(greatest(-surplus, 0)) AS lost
                 FROM differing GROUP BY name)"""
    )[0]
    return {"added": added or 0, "changed": changed or 0, "removed": removed or 0}


def _compare(db: Database, identity: str, condition: str) -> dict[str, int]:
    sides = " UNION ALL ".join(
        f"SELECT hash({identity}) AS identity, hash(ref) AS name, {sign} AS sign FROM {side} WHERE {condition}"
        for side, sign in (("old_side", -1), ("new_side", 1))
    )
    db.run(
        f"""CREATE OR REPLACE TEMP TABLE differing AS
            SELECT identity, name, sum(sign)::INTEGER AS surplus FROM ({sides}) GROUP BY ALL HAVING surplus != 0"""
    )
    return _count_changes(db)


def diff_listings(db: Database, old: Sequence[str | Path], new: Sequence[str | Path]) -> dict[str, int]:
    db.attach("old_side", old, LISTING)
    db.attach("new_side", new, LISTING)
    return _compare(db, "content, picture", "true")


def diff_indexes(
    db: Database, old: tuple[Repository, list[Blob]], new: tuple[Repository, list[Blob]], scratch: Path
) -> dict[str, int]:
    """Kept rows added, changed and removed. Segments that both sides share are not read."""
    shared = set(old[1]) & set(new[1])
    for side, (corpus, blobs) in (("old_side", old), ("new_side", new)):
        db.attach(side, corpus.tables((blob for blob in blobs if blob not in shared), scratch), INDEX)
    return _compare(db, "id, sha256, split", "fate = 'kept'")


def _one_side(side: str, columns: str) -> str:
    return f"""SELECT {columns} FROM {side} WHERE fate = 'kept' AND hash(id, sha256, split) IN (
                   SELECT identity FROM differing WHERE surplus {">" if side == "new_side" else "<"} 0)
               ORDER BY position"""


def new_positions(db: Database) -> Iterator[pa.RecordBatch]:
    """After `diff_indexes`: where the added and changed rows are."""
    return db.batches(_one_side("new_side", "position"))


def example_rows(db: Database, count: int) -> dict[str, list[dict[str, str]]]:
    """After `diff_indexes`: the first rows that only one side has."""
    columns = ("id", "ref", "split", "text")
    return {
        name: [
            dict(zip(columns, row, strict=True))
            for row in db.rows(f"{_one_side(side, ', '.join(columns))} LIMIT {count}")
        ]
        for name, side in (("only_in_old", "old_side"), ("only_in_new", "new_side"))
    }
