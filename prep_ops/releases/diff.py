"""What changed between two indexes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import INDEX
from prep_ops.passwords import without_passwords
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository

_IDENTITY = "hash(id, sha256, split)"


class Difference:
    """The kept rows of two indexes, compared."""

    def __init__(self, db: Database, old: Sequence[str | Path], new: Sequence[str | Path]) -> None:
        self._db, self._old, self._new = db, db.attach(old, INDEX), db.attach(new, INDEX)
        sides = " UNION ALL ".join(
            f"SELECT {_IDENTITY} AS identity, hash(ref) AS name, {sign} AS sign FROM {side} WHERE fate = 'kept'"
            for side, sign in ((self._old, -1), (self._new, 1))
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
        return f"""SELECT {columns} FROM {side} WHERE fate = 'kept' AND {_IDENTITY} IN (
                       SELECT identity FROM {self._differing} WHERE surplus {">" if side == self._new else "<"} 0)
                   ORDER BY position"""


def diff_indexes(
    db: Database, old: tuple[Repository, list[Blob]], new: tuple[Repository, list[Blob]], scratch: Path
) -> Difference:
    """Segments that both sides share are not read."""
    shared = set(old[1]) & set(new[1])
    before, after = (
        corpus.tables((blob for blob in blobs if blob not in shared), scratch) for corpus, blobs in (old, new)
    )
    return Difference(db, before, after)
