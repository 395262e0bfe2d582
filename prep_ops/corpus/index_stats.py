"""Counting an index: its rows by fate, its splits, and its content digest."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from prep_ops.corpus.lists import load_table
from prep_ops.corpus.manifest import RowCounts, SplitCounts
from prep_ops.corpus.records import Selection
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import CORRECTIONS, conform, schema_of
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository


class Slice(NamedTuple):
    """One split's kept rows in one part."""

    rows: int
    pictures: int
    digest: str
    digest_of_pictures: str
    segments: list[int]


Slices = dict[str, dict[str, Slice]]  # By part, in source order, then by split.


class TallyLine(NamedTuple):
    """A segment's rows of one fate, split and part."""

    segment: int
    fate: str
    split: str | None
    part: str | None
    rows: int
    pictures: int
    first: int  # The lowest position.
    lanes: list[str]  # Sums of the four quarters of kept rows' hashes, and of their pictures'. They outgrow 64 bits.


TALLY = schema_of(TallyLine)
Key = TypeVar("Key")


def tally(db: Database, index: Relation) -> pa.Table:
    lanes = ", ".join(f"sum(('0x' || substring(hash, {at + 1}, 16))::UBIGINT)" for at in range(0, 64, 16))
    pictures = """coalesce(sum(('0x' || right(coalesce(edited, item)::VARCHAR, 12))::UBIGINT) FILTER ("first"), 0)"""
    row = f"concat(id, ' ', sha256, ' ', split, {CORRECTIONS})"
    found = db.arrow(
        f"""SELECT file_number, fate, split, if(fate = 'kept', part, NULL) AS its_part, count(*),
                   count(*) FILTER ("first"), min(position), if(fate = 'kept', [{lanes}, {pictures}], [])::VARCHAR[]
            FROM (SELECT *, CASE WHEN fate = 'kept' THEN sha256({row}) END AS hash FROM {index})
            GROUP BY file_number, fate, split, its_part ORDER BY ALL"""
    )
    return conform(found.rename_columns(TALLY.names), TALLY)


def _grouped(lines: Iterable[TallyLine], key: Callable[[TallyLine], Key]) -> dict[Key, list[TallyLine]]:
    groups = defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    return groups


def _rows(lines: Iterable[TallyLine]) -> int:
    return sum(line.rows for line in lines)


def _lanes(lines: Iterable[TallyLine]) -> list[int]:
    return [sum(map(int, lane)) for lane in zip(*(line.lanes for line in lines), strict=True)] or [0] * 5


def _digest(rows: int, lanes: list[int]) -> str:
    """It adds up the rows' hashes, so it depends neither on their order nor on their parts."""
    return hashlib.sha256(" ".join(map(str, (rows, *lanes[:4]))).encode()).hexdigest()


def _kept(lines: Iterable[TallyLine]) -> list[TallyLine]:
    return [line for line in lines if line.fate == "kept"]


def _split_counts(lines: Iterable[TallyLine]) -> dict[str, SplitCounts]:
    return {
        split: SplitCounts(rows=_rows(some), pictures=sum(line.pictures for line in some))
        for split, some in sorted(_grouped(_kept(lines), lambda line: line.split or "").items())
    }


class IndexStats:
    """A tally, added up."""

    def __init__(self, table: pa.Table) -> None:
        lines = list(map(TallyLine, *(column.to_pylist() for column in table.columns)))
        self._kept, by_segment = _kept(lines), _grouped(lines, lambda line: line.segment)
        self.segments = [(_rows(some), _split_counts(some)) for _, some in sorted(by_segment.items())]
        fates = {fate: _rows(some) for fate, some in _grouped(lines, lambda line: line.fate).items()}
        source, kept = sum(fates.values()), fates.pop("kept", 0)
        commonest_first = dict(sorted(fates.items(), key=lambda item: (-item[1], item[0])))
        self.rows = RowCounts(source=source, kept=kept, dropped=commonest_first)
        self.content_digest, self.splits = _digest(kept, _lanes(self._kept)), _split_counts(self._kept)

    @property
    def totals(self) -> dict[str, Any]:
        return {"content_digest": self.content_digest, "rows": self.rows, "splits": self.splits}

    @cached_property
    def slices(self) -> Slices:
        in_order, by_part = sorted(self._kept, key=lambda line: line.first), defaultdict[str, dict[str, Slice]](dict)
        for (part, split), some in _grouped(in_order, lambda line: (line.part or "", line.split or "")).items():
            rows, pictures, lanes = _rows(some), sum(line.pictures for line in some), _lanes(some)
            segments = sorted({line.segment for line in some})
            by_part[part][split] = Slice(rows, pictures, _digest(rows, lanes), digest(pictures, lanes[4]), segments)
        return dict(by_part)


def index_stats(db: Database, index: Relation) -> IndexStats:
    return IndexStats(tally(db, index))


def stored_stats(corpus: Repository, selection: Selection) -> IndexStats:
    return IndexStats(load_table(corpus, selection.tally, TALLY))
