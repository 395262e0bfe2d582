"""Reading a source stretch by stretch, on several cores, and passing over those that an earlier listing has."""

import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.concurrency import thread_map, usable_cores
from prep_ops.corpus.records import ReadStretch
from prep_ops.formats.tables import LISTING, write_segments
from prep_ops.progress import Advance
from prep_ops.sources.base import Row, RowBlock, Source
from prep_ops.sources.stretches import Stretch
from prep_ops.spec.model import Spec
from prep_ops.steps.listing.earlier import EarlierListing, Found
from prep_ops.steps.listing.lines import encodable, table_of_plain_rows, table_of_rows
from prep_ops.store.documents import digest

MOST_COLUMNS = 10_000
_MOST_THREADS = 4  # One thread cuts the list into lines, and one writes the listing, so more would only wait.


class _Start(NamedTuple):
    key: str | None
    place: str


def is_in_split(row: Row, split: str) -> bool:
    return (row.split or "train") == split or row.reason == "bad_row"


def moved(tables: Iterable[pa.Table], start: int) -> Iterator[pa.Table]:
    """The rows at the positions from `start` on. Some faults name their row's place."""
    for table in tables:
        positions = np.arange(start, start := start + len(table))
        if pc.any(pc.starts_with(table["detail"], "row ")).as_py():
            lines = zip(table["detail"].to_pylist(), table["position"].to_pylist(), positions, strict=True)
            details = [text and re.sub(f"^row {old + 1}: ", f"row {new + 1}: ", text) for text, old, new in lines]
            table = table.set_column(LISTING.names.index("detail"), "detail", pa.array(details, pa.string()))
        yield table.set_column(0, "position", pa.array(positions))


def write_stretches(reading: "Reading", scratch: Path) -> list[Path]:
    assert reading.source.stretches
    earlier, same = reading.earlier, 0
    with closing(reading.pieces(reading.source.stretches())) as pieces:
        rest: Iterator[pa.Table | Found] = pieces
        for piece in pieces:
            if not isinstance(piece, Found) or piece.start != same:
                rest = itertools.chain([piece], pieces)
                break
            same += piece.stretch.rows
        kept, start = earlier.whole_segments(same)
        later = (earlier.tables(each.start, each.stretch.rows) if isinstance(each, Found) else [each] for each in rest)
        tables = itertools.chain(earlier.tables(start, same - start), itertools.chain.from_iterable(later))
        return kept + write_segments(scratch, "listing", moved(tables, start), LISTING, start)


class Reading:
    """`identity` is what a stretch's rows depend on, beside its own key."""

    def __init__(self, source: Source, spec: Spec, identity: str, earlier: EarlierListing, advance: Advance) -> None:
        self.source, self._spec, self._identity, self.earlier, self.advance = source, spec, identity, earlier, advance
        self.rows = 0
        self.stretches: list[ReadStretch] = []

    def pieces(self, stretches: Iterable[Stretch[RowBlock]]) -> Generator[pa.Table | Found, None, None]:
        """The rows, or where the earlier listing has them."""
        place = ""
        with closing(thread_map(self._prepared, self._jobs(stretches), min(usable_cores(), _MOST_THREADS))) as done:
            for piece in done:
                if isinstance(piece, Found):
                    self.stretches.append(piece.stretch)
                    self.rows += piece.stretch.rows
                    self.advance(piece.stretch.rows)
                    yield piece
                elif isinstance(piece, _Start):
                    self.stretches.append(ReadStretch(key=piece.key))
                    place = piece.place
                else:
                    yield self._merged(piece, place)

    def _jobs(self, stretches: Iterable[Stretch[RowBlock]]) -> Iterator[_Start | Found | Callable[[], RowBlock]]:
        for stretch in stretches:
            key = stretch.key and digest(stretch.key, self._identity)
            if found := self.earlier.find(key, encodable(stretch.place)):
                yield found
                continue
            for number, block in enumerate(stretch.blocks):
                if not number:
                    yield _Start(key, stretch.place)
                yield block

    def _prepared(self, job: _Start | Found | Callable[[], RowBlock]) -> _Start | Found | RowBlock:
        """The work that another thread can do. It leaves the plain rows as lines of a listing."""
        if not callable(job):
            return job
        block = job()
        if (plain := block.plain) is not None and (split := self._spec.source.split):
            plain = plain.filter(pc.equal(plain["split"].fill_null("train"), split))
        return block._replace(plain=table_of_plain_rows(plain)) if plain else RowBlock(None, [], block.odd)

    def _merged(self, block: RowBlock, place: str) -> pa.Table:
        split = self._spec.source.split
        odd = [(number, row) for number, row in block.odd if not split or is_in_split(row, split)]
        rows, plain = [row for _, row in odd], block.plain or LISTING.empty_table()
        count = len(plain) + len(rows)
        # Each odd row comes after the plain ones of earlier lines, and after the odd ones before it.
        before = np.searchsorted(plain["position"].to_numpy(), [number for number, _ in odd])
        odd_places = before + np.arange(len(odd))
        positions = self.rows + np.delete(np.arange(count), odd_places)
        table = plain.set_column(0, "position", pa.array(positions))
        has_faults = False
        if rows:
            others = table_of_rows(rows, (self.rows + odd_places).tolist(), self.source.classes)
            table = pa.concat_tables([table, others]).sort_by("position") if len(plain) else others
            has_faults = others["detail"].null_count < len(others)
        meta_keys = itertools.chain(block.meta_keys, *(row.meta or () for row in rows))
        self._note(count, place if has_faults else None, meta_keys)
        return table

    def _note(self, rows: int, place: str | None, meta_keys: Iterator[str]) -> None:
        stretch = self.stretches.pop()
        keys = stretch.meta_keys
        if self._spec.names_columns and len(keys) < MOST_COLUMNS:
            keys = list(dict.fromkeys(itertools.chain(keys, map(encodable, map(str, meta_keys)))))
        place = stretch.place if place is None else encodable(place)
        self.stretches.append(ReadStretch(key=stretch.key, place=place, rows=stretch.rows + rows, meta_keys=keys))
        self.rows += rows
        self.advance(rows)
