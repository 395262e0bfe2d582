"""Everything that the rules can look at while they judge a build's rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from prep_ops.columns.row_values import RowValues
from prep_ops.columns.stored import StoredValues, ValueTables
from prep_ops.corpus.barred import Items, excluded_items, tombstone_items
from prep_ops.corpus.curation_settings import Benchmark
from prep_ops.corpus.ledger import attach_packs
from prep_ops.corpus.manifest import BuildInputs, Tombstone
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.tombstones import load_tombstones
from prep_ops.formats.sql import Database, Relation, database, literal
from prep_ops.formats.tables import LISTING
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository


def local_tables(corpus: Repository, blobs: list[Blob], unstored: Mapping[Blob, Path], scratch: Path) -> list[str]:
    stored = iter(corpus.tables((blob for blob in blobs if blob not in unstored), scratch))
    return [str(unstored[blob]) if blob in unstored else next(stored) for blob in blobs]


def full_name_sql(benchmarks: list[Benchmark]) -> str:
    """Over their attached tables of pictures."""
    return f"([{', '.join(literal(each.name) for each in benchmarks)}]::VARCHAR[])[file_number + 1] || name"


@dataclass
class Judging:
    corpus: Repository
    db: Database
    build: BuildInputs
    listing: Relation
    listing_paths: list[str]
    parts: Records[PackRecord]
    barred: Tombstone
    takedowns: Items
    exclusions: Items
    values: ValueTables
    unstored: Mapping[Blob, Path] = field(default_factory=dict)  # The files that only a dry run has.
    is_dry: bool = False
    lines: Relation | None = None  # Where `listing` has only some of the rows: the ledgers' lines of their pictures.
    placeholders: list[str] | None = None  # The SHA-256s of pictures that hosts give for dead links.
    groups: Relation | None = None  # With `split_by`: a hash of each row's value, as `lot`.
    warnings: set[str] = field(default_factory=set)
    decision_lines: Relation | None = None
    # By `position`: a person's `verdict`, `new_text`, `new_label` and `source_text`, and a late join's `new_meta`.
    decided: Relation | None = None
    source_rows: Relation | None = None  # `listing` as it was before those corrections.
    pairs: Relation | None = None  # Of looks that are copies, once a rule has asked for them.

    def files(self, blobs: list[Blob]) -> list[str]:
        return local_tables(self.corpus, blobs, self.unstored, self.db.scratch)

    @cached_property
    def ledgers(self) -> Relation:
        """A line's `file_number` is its part's place in `parts`."""
        return attach_packs(self.corpus, self.db, self.parts)

    @cached_property
    def row_values(self) -> RowValues:
        """It fills as the rules are applied."""
        return RowValues(self.db, self.values)


@contextmanager
def open_judging(
    corpus: Repository, build: BuildInputs, listing: list[Blob], parts: Records[PackRecord], stored: StoredValues
) -> Iterator[Judging]:
    with database() as db:
        paths = corpus.tables(listing, db.scratch)
        takedowns = tombstone_items(db, barred := load_tombstones(corpus, build.tombstones))
        exclusions = excluded_items(db, corpus.checked(build.exclusions, db.scratch) if build.exclusions else None)
        rows = db.attach(paths, LISTING)
        yield Judging(corpus, db, build, rows, paths, parts, barred, takedowns, exclusions, ValueTables(stored, db))
