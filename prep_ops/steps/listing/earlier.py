"""The last build's listing, from which a new one takes the stretches of the source that have not changed."""

import bisect
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep_ops.corpus.records import ListingRecord, ReadStretch
from prep_ops.corpus.run import newest_run
from prep_ops.errors import CheckError, StoreError
from prep_ops.formats.tables import read_table, segment_rows, segment_starts
from prep_ops.store.folder import link_or_copy
from prep_ops.store.repository import Repository


class Found(NamedTuple):
    stretch: ReadStretch
    start: int  # Its first row's position in the earlier listing.


class _Segment(NamedTuple):
    path: Path
    erased: list[int]  # Positions.


def last_listing(corpus: Repository) -> ListingRecord | None:
    with suppress(CheckError):
        if run := newest_run(corpus):
            return corpus.record(ListingRecord, run.listing)
    return None


class EarlierListing:
    """It is only a short cut, so a segment that is damaged or gone has nothing to give."""

    def __init__(self, corpus: Repository, record: ListingRecord | None, scratch: Path) -> None:
        self._corpus, self._folder = corpus, Path(tempfile.mkdtemp(dir=scratch))
        self.files, stretches = (list(record.files.values()), record.stretches) if record else ([], [])
        starts = list(itertools.accumulate((each.rows for each in stretches), initial=0))
        self._by_key: dict[tuple[str | None, str | None], Found] = {
            (each.key, each.place): Found(each, at) for each, at in zip(stretches, starts, strict=False) if each.key
        }
        self.starts, self._segment = segment_starts(starts[-1]), cache(self._open)
        self._group: tuple[tuple[int, int], pa.Table] | None = None

    def _open(self, number: int) -> _Segment | None:
        """Linked, since nothing keeps `gc` away yet."""
        try:
            link_or_copy(
                self._corpus.checked(self.files[number], self._folder), path := self._folder / f"{number}.parquet"
            )
            reasons = read_table(path, ["reason"])["reason"]
        except (CheckError, StoreError, FileNotFoundError):
            return None
        erased = [self.starts[number] + at for at in pc.indices_nonzero(pc.equal(reasons, "taken_down")).to_pylist()]
        return _Segment(path, erased) if len(reasons) == self.starts[number + 1] - self.starts[number] else None

    def _numbers(self, start: int, end: int) -> range:
        return range(bisect.bisect_right(self.starts, start) - 1, bisect.bisect_left(self.starts, end))

    def _path(self, number: int) -> Path:
        if not (segment := self._segment(number)):
            raise StoreError(f"{self._corpus.describe(self.files[number].path)} has just been damaged; try again")
        return segment.path

    def find(self, key: str | None, place: str) -> Found | None:
        """A stretch that has lost a row's text to a takedown is read again, and judged anew."""
        if not (found := self._by_key.get((key, None)) or self._by_key.get((key, place))):
            return None
        rows = range(found.start, found.start + found.stretch.rows)
        segments = map(self._segment, self._numbers(rows.start, rows.stop))
        return found if all(each and not any(at in rows for at in each.erased) for each in segments) else None

    def whole_segments(self, rows: int) -> tuple[list[Path], int]:
        """The full segments among the first rows, and how many rows they hold."""
        bounds = itertools.pairwise(self.starts)
        count = sum(1 for _ in itertools.takewhile(lambda at: at[0] + segment_rows(at[0]) == at[1] <= rows, bounds))
        return list(map(self._path, range(count))), self.starts[count]

    def tables(self, start: int, count: int) -> Iterator[pa.Table]:
        end = start + count
        for number in self._numbers(start, end) if count else ():
            with pq.ParquetFile(self._path(number)) as file:
                first = self.starts[number]
                for group in range(file.num_row_groups):
                    after = first + file.metadata.row_group(group).num_rows
                    if start < after and first < end:
                        if not self._group or self._group[0] != (number, group):  # The next stretch starts in it too.
                            self._group = (number, group), file.read_row_group(group)
                        yield self._group[1][max(start - first, 0) : end - first]
                    first = after
