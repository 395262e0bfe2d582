"""A build's index as SQL, as it may be shown today."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

from prep_ops.corpus.barred import blanked, matches, tombstone_items
from prep_ops.corpus.manifest import Manifest, Tombstone
from prep_ops.corpus.tombstones import load_tombstones
from prep_ops.errors import InputError
from prep_ops.formats.sql import Database, Relation, among, database
from prep_ops.formats.tables import INDEX
from prep_ops.reading.contents import Contents
from prep_ops.reading.withdrawn import later_takedowns
from prep_ops.store.documents import Blob

Line = dict[str, Any]
Fetch = Callable[[list[Blob]], list[str]]
IS_LEAK = "(fate = 'excluded' AND rule = 'like')"
# The id of the row that a duplicate is a copy of.
COPY_OF = "if(fate = 'duplicate', copy_of, NULL)"


def segment_ranges(manifest: Manifest) -> list[range]:
    """The positions in each segment of its index."""
    ends = accumulate(segment.rows for segment in manifest.index)
    return [range(end - segment.rows, end) for segment, end in zip(manifest.index, ends, strict=True)]


class Index:
    """`fetch` gives tables of the corpus as checked files on this machine."""

    def __init__(
        self, contents: Contents, db: Database, fetch: Fetch | None = None, barred: Tombstone | None = None
    ) -> None:
        self.contents, self.manifest, self.db = contents, contents.manifest, db
        self.fetch = fetch or (lambda blobs: contents.corpus.tables(blobs, db.scratch))
        self.barred = barred or load_tombstones(contents.corpus, later_takedowns(contents))
        self.ranges = segment_ranges(self.manifest)

    def rows(self, segments: Iterable[int] | None = None) -> Relation:
        """Of all segments, or of those with these numbers."""
        files = self.manifest.index_files
        paths = self.fetch(files if segments is None else [files[number] for number in segments])
        rows = self.db.attach(paths, INDEX)
        return rows if self.barred.is_empty else blanked(self.db, rows, matches(tombstone_items(self.db, self.barred)))

    def lines(self, query: str) -> list[Line]:
        return [line for batch in self.db.batches(query) for line in batch.to_pylist()]

    def segments_of(self, positions: list[int]) -> list[int]:
        return [number for number, held in enumerate(self.ranges) if any(each in held for each in positions)]

    def at(self, positions: list[int]) -> list[Line]:
        """The whole lines, in the order asked for. Only their own segments are read."""
        segments = self.segments_of(positions)
        found = self.lines(f"FROM {self.rows(segments)} WHERE {among('position', positions)}") if segments else []
        by_position = {line["position"]: line for line in found}
        return [by_position[each] for each in positions if each in by_position]


@contextmanager
def open_index(contents: Contents, fetch: Fetch | None = None, barred: Tombstone | None = None) -> Iterator[Index]:
    with database() as db:
        yield Index(contents, db, fetch, barred)


def line_at(index: Index, position: int) -> Line:
    if found := index.at([position]):
        return found[0]
    raise InputError(f"{index.contents.ref} has no row {position + 1:,}")
