"""What changed between two indexes, and whether they are of one corpus at all."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from prep_ops.corpus.manifest import BuildInputs, Manifest, Segment
from prep_ops.formats.sql import Database, class_name_sql, database
from prep_ops.formats.tables import CORRECTIONS, INDEX
from prep_ops.store.repository import Repository

KINDS = ("added", "changed", "removed")


class Side(NamedTuple):
    paths: Sequence[str | Path]
    classes: list[str]


class Difference:
    """The kept rows of two indexes, compared. A reference that both lost and gained a row has changed."""

    def __init__(self, db: Database, old: Side, new: Side) -> None:
        self._db = db
        by_name = bool(old.classes and new.classes) and old.classes != new.classes
        sides = " UNION ALL ".join(
            f"""SELECT {_identity(side, by_name)} AS identity, hash(ref) AS name, position, {is_new} AS is_new
                FROM {db.attach(side.paths, INDEX)} WHERE fate = 'kept'"""
            for side, is_new in ((old, False), (new, True))
        )
        self._rows = db.table(
            f"""SELECT position, is_new,
                       CASE WHEN row_number() OVER (PARTITION BY name, is_new ORDER BY position)
                                 <= least(count(*) FILTER (is_new) OVER same, count(*) FILTER (NOT is_new) OVER same)
                            THEN 'changed' WHEN is_new THEN 'added' ELSE 'removed' END AS change
                FROM (SELECT name, min(position) AS position, bool_or(is_new) AS is_new FROM ({sides})
                      GROUP BY identity, name HAVING bool_or(is_new) = bool_and(is_new))
                WINDOW same AS (PARTITION BY name)"""
        )

    def counts(self) -> dict[str, int]:
        found = dict(self._db.rows(f"SELECT change, count(*) FROM ({self._changes}) GROUP BY 1"))
        return {kind: found.get(kind, 0) for kind in KINDS}

    def changes(self) -> Iterator[pa.RecordBatch]:
        """As the table `CHANGES`."""
        return self._db.batches(f"{self._changes} ORDER BY change, position")

    def first_positions(self, count: int, is_new: bool) -> list[int]:
        """Of the rows that only one side has."""
        return self._db.column(f"SELECT position FROM {self._rows} WHERE is_new = {is_new} ORDER BY 1 LIMIT {count}")

    @property
    def _changes(self) -> str:
        return f"SELECT position, change FROM {self._rows} WHERE is_new OR change = 'removed'"


def _identity(side: Side, by_name: bool) -> str:
    """A row's id covers its label's number, which a new class shifts. Its class's name stays."""
    if not by_name:
        return f"hash(id, sha256, split, {CORRECTIONS})"
    content = f"hash(ref, crop, text, meta, attributes, {class_name_sql(side.classes)}, sha256, split)"
    return f"hash({content}, row_number() OVER (PARTITION BY {content}))"


def diff_releases(db: Database, old: tuple[Repository, Manifest], new: tuple[Repository, Manifest]) -> Difference:
    """Segments that both sides share are not read."""
    shared = set(old[1].index_files) & set(new[1].index_files)
    if new[1].traits.classes[: len(old[1].traits.classes)] != old[1].traits.classes:
        shared = set()

    def side(corpus: Repository, build: Manifest) -> Side:
        own = (blob for blob in build.index_files if blob not in shared)
        return Side(corpus.tables(own, db.scratch), build.traits.classes)

    before, after = side(*old), side(*new)
    return Difference(db, before, after)


_OF_A_SOURCE = ("path", "images", "dataset", "subset", "call", "from")


def source_of(build: BuildInputs) -> str:
    source = build.settings.get("source", {})
    return " ".join(str(source[key]) for key in ("kind", *_OF_A_SOURCE) if source.get(key))


def is_another_corpus(old: tuple[Repository, Manifest], new: tuple[Repository, BuildInputs, list[Segment]]) -> bool:
    """Data may be moved, and a source may be all new overnight, but not both."""
    if source_of(old[1]) == source_of(new[1]) or not old[1].rows.kept:
        return False
    with database() as db:
        before = db.attach_stored(old[0], old[1].index_files, INDEX)
        after = db.attach_stored(new[0], (segment.file for segment in new[2]), INDEX)
        is_shared = f"fate = 'kept' AND sha256 IN (SELECT sha256 FROM {after})"
        shared = db.value(f"SELECT count(*) FROM {before} WHERE {is_shared}")
    return bool(2 * shared < old[1].rows.kept)
