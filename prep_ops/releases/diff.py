"""What changed between two indexes, or two listings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import INDEX, LISTING
from prep_ops.passwords import without_passwords
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository


class Difference:
    """Two tables of rows, compared by the columns in `identity`."""

    def __init__(self, db: Database, old: Relation, new: Relation, identity: str, condition: str) -> None:
        self._db, self._old, self._new, self._identity, self._condition = db, old, new, identity, condition
        sides = " UNION ALL ".join(
            f"SELECT hash({identity}) AS identity, hash(ref) AS name, {sign} AS sign FROM {side} WHERE {condition}"
            for side, sign in ((old, -1), (new, 1))
        )
        self._differing = db.table(
            f"SELECT identity, name, sum(sign)::INTEGER AS surplus FROM ({sides}) GROUP BY ALL HAVING surplus != 0"
        )

    def counts(self) -> dict[str, int]:
        """A reference that both lost and gained a row has changed."""
        added, changed, removed = self._db.rows(
            f"""SELECT sum(gained - least(gained, lost)), sum(least(gained, lost)), sum(lost - least(gained, lost))
                FROM (SELECT sum(greatest(surplus, 0)) AS gained, sum(greatest(-surplus, 0)) AS lost
                      FROM {self._differing} GROUP BY name)"""
        )[0]
        return {"added": added or 0, "changed": changed or 0, "removed": removed or 0}

    def new_positions(self) -> Iterator[pa.RecordBatch]:
        """Where the added and changed rows are."""
        return self._db.batches(self._only_in(self._new, "position"))

    def examples(self, count: int) -> dict[str, list[dict[str, str]]]:
        """The first rows that only one side has."""
        columns = ("id", "ref", "split", "text")
        return {
            name: [
                {column: value and without_passwords(value) for column, value in zip(columns, row, strict=True)}
                for row in self._db.rows(f"{self._only_in(side, ', '.join(columns))} LIMIT {count}")
            ]
            for name, side in (("only_in_old", self._old), ("only_in_new", self._new))
        }

    def _only_in(self, side: Relation, columns: str) -> str:
        return f"""SELECT {columns} FROM {side} WHERE {self._condition} AND hash({self._identity}) IN (
                       SELECT identity FROM {self._differing} WHERE surplus {">" if side == self._new else "<"} 0)
                   ORDER BY position"""


def diff_listings(db: Database, old: Sequence[str | Path], new: Sequence[str | Path]) -> Difference:
    return Difference(db, db.attach(old, LISTING), db.attach(new, LISTING), "content, picture", "true")


def diff_indexes(
    db: Database, old: tuple[Repository, list[Blob]], new: tuple[Repository, list[Blob]], scratch: Path
) -> Difference:
    """Of kept rows. Segments that both sides share are not read."""
    shared = set(old[1]) & set(new[1])
    before, after = (
        db.attach(corpus.tables((blob for blob in blobs if blob not in shared), scratch), INDEX)
        for corpus, blobs in (old, new)
    )
    return Difference(db, before, after, "id, sha256, split", "fate = 'kept'")
