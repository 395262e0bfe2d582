"""Everything that the rules can look at while they judge a build's rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from prep_ops.columns.row_values import RowValues
from prep_ops.columns.stored import StoredValues, ValueTables
from prep_ops.corpus.barred import Items, excluded_items, tombstone_items
from prep_ops.corpus.columns import Operand
from prep_ops.corpus.curation_settings import Benchmark
from prep_ops.corpus.ledger import attach_packs
from prep_ops.corpus.manifest import BuildInputs, Tombstone
from prep_ops.corpus.operands import with_repeats
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.tombstones import load_tombstones
from prep_ops.formats.sql import Database, Relation, database, literal
from prep_ops.formats.tables import LISTING
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository

OCCURRENCES = "occurrences"
# Joins spill to disk, but the least memory that they need still grows with the rows.
_BYTES_OF_A_LONG_LISTING, _MEMORY_FOR_A_LONG_LISTING = 2**30, "1300MB"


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
    listing_paths: dict[int, str]
    parts: Records[PackRecord]
    barred: Tombstone
    takedowns: Items
    exclusions: Items
    values: ValueTables
    unstored: Mapping[Blob, Path] = field(default_factory=dict)  # The files that only a dry run has.
    is_dry: bool = False
    placeholders: list[str] | None = None  # The SHA-256s of pictures that hosts give for dead links.
    groups: Relation | None = None  # With `split_by`: a hash of each row's value, as `lot`.
    warnings: set[str] = field(default_factory=set)
    # Examples of pairs that `not_duplicates` names in vain, since both have the same bytes.
    same_bytes: set[tuple[str, str]] = field(default_factory=set)
    decision_lines: Relation | None = None
    # By `position`: a person's `verdict`, `new_text`, `new_label` and `source_text`, and a late join's `new_meta`.
    decided: Relation | None = None
    source_rows: Relation | None = None  # `listing` as it was before those corrections.
    amended: str = ""  # When those were made: `before` the download, or `after` it.
    pairs: Relation | None = None  # Of looks that are copies, once a rule has asked for them,
    pair_files: list[Any] = field(default_factory=list)  # and their files, as `search_for_pairs` gives them.

    def files(self, blobs: list[Blob]) -> list[str]:
        return local_tables(self.corpus, blobs, self.unstored, self.db.scratch)

    @cached_property
    def ledgers(self) -> Relation:
        """A line's `file_number` is its part's place in `parts`. For some of the rows, their own lines will do."""
        return attach_packs(self.corpus, self.db, self.parts)

    @cached_property
    def row_values(self) -> RowValues:
        """It fills as the rules are applied."""
        return RowValues(self.db, self.values)

    @cached_property
    def by_row(self) -> dict[str, Relation]:
        """The tables that say something of a `position`, and follow from all rows. A share is given its lines."""
        return {}

    def of_all_rows(self, name: str, query: Callable[[], str]) -> Relation:
        if name not in self.by_row:
            self.by_row[name] = self.db.table(query())
        return self.by_row[name]

    def occurrences(self) -> Relation:
        return self.of_all_rows(OCCURRENCES, lambda: occurrences_in(self.listing))

    def with_repeats(self, operands: list[Operand]) -> Relation:
        """The listing, with all that the operands read."""
        return with_repeats(self.db, self.listing, operands, partial(self.of_all_rows, f"repeats {self.amended}"))


def occurrences_in(rows: Relation) -> str:
    """A query for the rows whose `content` repeats. `alike` counts them, and the first has no `occurrence`."""
    repeated = f"SELECT hash(content) FROM {rows} GROUP BY 1 HAVING count(*) > 1"
    return f"""SELECT * REPLACE (nullif(occurrence, 0) AS occurrence) FROM (
                   SELECT position, file_number AS its_segment, content, count(*) OVER (PARTITION BY content) AS alike,
                          row_number() OVER (PARTITION BY content ORDER BY position) - 1 AS occurrence
                   FROM {rows} WHERE hash(content) IN ({repeated}))"""


def judging_in(
    db: Database,
    corpus: Repository,
    build: BuildInputs,
    segments: Mapping[int, Blob],
    parts: Records[PackRecord],
    stored: StoredValues,
) -> Judging:
    """Of these segments of the listing, by their numbers."""
    paths = dict(zip(segments, corpus.tables(segments.values(), db.scratch), strict=True))
    takedowns = tombstone_items(db, barred := load_tombstones(corpus, build.tombstones))
    exclusions = excluded_items(db, corpus.checked(build.exclusions, db.scratch) if build.exclusions else None)
    rows = db.attach_numbered(paths, LISTING)
    return Judging(corpus, db, build, rows, paths, parts, barred, takedowns, exclusions, ValueTables(stored, db))


@contextmanager
def open_judging(
    corpus: Repository, build: BuildInputs, listing: list[Blob], parts: Records[PackRecord], stored: StoredValues
) -> Iterator[Judging]:
    is_long = sum(segment.size for segment in listing) > _BYTES_OF_A_LONG_LISTING
    with database(memory=_MEMORY_FOR_A_LONG_LISTING) if is_long else database() as db:
        yield judging_in(db, corpus, build, dict(enumerate(listing)), parts, stored)
