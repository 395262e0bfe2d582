"""Counting an index: its rows by fate, its splits, and its content digest."""

import hashlib
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prep_ops.corpus.manifest import RowCounts, SplitCounts
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import CORRECTIONS
from prep_ops.store.documents import Data, digest


class Slice(NamedTuple):
    """One split's kept rows in one part."""

    rows: int
    pictures: int
    digest: str
    digest_of_pictures: str
    segments: list[int]


Slices = dict[str, dict[str, Slice]]  # By part, in source order, then by split.


class IndexStats(NamedTuple):
    content_digest: str
    rows: RowCounts
    splits: dict[str, SplitCounts]
    segments: list[tuple[int, dict[str, SplitCounts]]]
    slices: Slices

    @property
    def totals(self) -> dict[str, Any]:
        return {"content_digest": self.content_digest, "rows": self.rows, "splits": self.splits}


class TallyLine(Data):
    """A segment's rows of one fate, split and part."""

    segment: int
    fate: str
    split: str | None
    part: str | None
    rows: int
    pictures: int
    first: int  # The lowest position.
    lanes: list[str]  # Sums of the four quarters of kept rows' hashes, and of their pictures'. They outgrow 64 bits.


def tally(db: Database, index: Relation) -> list[TallyLine]:
    lanes = ", ".join(f"sum(('0x' || substring(hash, {at + 1}, 16))::UBIGINT)" for at in range(0, 64, 16))
    pictures = """coalesce(sum(('0x' || right(coalesce(edited, item)::VARCHAR, 12))::UBIGINT) FILTER ("first"), 0)"""
    row = f"id || ' ' || sha256 || ' ' || split || {CORRECTIONS}"
    found = db.rows(
        f"""SELECT file_number, fate, split, if(fate = 'kept', part, NULL) AS its_part, count(*),
                   count(*) FILTER ("first"), min(position), if(fate = 'kept', [{lanes}, {pictures}], [])::VARCHAR[]
            FROM (SELECT *, CASE WHEN fate = 'kept' THEN sha256({row}) END AS hash FROM {index})
            GROUP BY file_number, fate, split, its_part ORDER BY ALL"""
    )
    return [TallyLine(**dict(zip(TallyLine.model_fields, line, strict=True))) for line in found]


@dataclass
class _Sum:
    first: int
    rows: int = 0
    pictures: int = 0
    lanes: list[int] = field(default_factory=lambda: [0] * 5)
    segments: set[int] = field(default_factory=set)

    def add(self, line: TallyLine, lanes: list[int]) -> None:
        self.first = min(self.first, line.first)
        self.rows, self.pictures = self.rows + line.rows, self.pictures + line.pictures
        self.lanes = list(map(operator.add, self.lanes, lanes))
        self.segments.add(line.segment)

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(map(str, (self.rows, *self.lanes[:4]))).encode()).hexdigest()


def _split_counts(sums: dict[str, _Sum]) -> dict[str, SplitCounts]:
    return {split: SplitCounts(rows=sums[split].rows, pictures=sums[split].pictures) for split in sorted(sums)}


def added_up(lines: Iterable[TallyLine]) -> IndexStats:
    """The digest adds up the rows' hashes, so it depends neither on their order nor on their parts."""
    fates, total, counts = Counter[str](), _Sum(0), []
    splits, slices = dict[str, _Sum](), dict[tuple[str, str], _Sum]()
    for _, same in itertools.groupby(lines, lambda line: line.segment):
        here, some = dict[str, _Sum](), list(same)
        for line in some:
            fates[line.fate] += line.rows
            if line.fate == "kept":
                split, place = line.split or "", (line.part or "", line.split or "")
                of_split = (each.setdefault(split, _Sum(0)) for each in (splits, here))
                lanes = list(map(int, line.lanes))
                for each in (total, *of_split, slices.setdefault(place, _Sum(line.first))):
                    each.add(line, lanes)
        counts.append((sum(line.rows for line in some), _split_counts(here)))
    by_part: dict[str, dict[str, Slice]] = defaultdict(dict)
    for (part, split), each in sorted(slices.items(), key=lambda item: item[1].first):
        of_pictures = digest(each.pictures, each.lanes[4])
        by_part[part][split] = Slice(each.rows, each.pictures, each.digest, of_pictures, sorted(each.segments))
    source, kept = fates.total(), fates.pop("kept", 0)
    commonest_first = dict(sorted(fates.items(), key=lambda item: (-item[1], item[0])))
    rows = RowCounts(source=source, kept=kept, dropped=commonest_first)
    return IndexStats(total.digest, rows, _split_counts(splits), counts, dict(by_part))


def index_stats(db: Database, index: Relation) -> IndexStats:
    return added_up(tally(db, index))
