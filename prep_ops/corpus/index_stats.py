"""Counting an index: its rows by fate, its splits, and its content digest."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.corpus.lists import load_table
from prep_ops.corpus.manifest import RowCounts, SplitCounts
from prep_ops.corpus.records import Selection
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import CORRECTIONS, conform, schema_of, text_scalar
from prep_ops.store.documents import Data, digest
from prep_ops.store.repository import Repository


class Slice(NamedTuple):
    """One split's kept rows in one part."""

    rows: int
    pictures: int
    digest: str
    digest_of_pictures: str
    segments: list[int]


Slices = dict[str, dict[str, Slice]]  # By part, in source order, then by split.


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


TALLY = schema_of(TallyLine)
_LANES = [f"lane {at}" for at in range(5)]


def tally(db: Database, index: Relation) -> pa.Table:
    lanes = ", ".join(f"sum(('0x' || substring(hash, {at + 1}, 16))::UBIGINT)" for at in range(0, 64, 16))
    pictures = """coalesce(sum(('0x' || right(coalesce(edited, item)::VARCHAR, 12))::UBIGINT) FILTER ("first"), 0)"""
    row = f"id || ' ' || sha256 || ' ' || split || {CORRECTIONS}"
    found = db.arrow(
        f"""SELECT file_number, fate, split, if(fate = 'kept', part, NULL) AS its_part, count(*),
                   count(*) FILTER ("first"), min(position), if(fate = 'kept', [{lanes}, {pictures}], [])::VARCHAR[]
            FROM (SELECT *, CASE WHEN fate = 'kept' THEN sha256({row}) END AS hash FROM {index})
            GROUP BY file_number, fate, split, its_part ORDER BY ALL"""
    )
    return conform(found.rename_columns(TALLY.names), TALLY)


def _sums(lines: pa.Table, keys: list[str], summed: list[str], *others: tuple[str, str]) -> list[dict[str, Any]]:
    """A column that is summed keeps its name."""
    found = lines.group_by(keys, use_threads=False).aggregate([*((name, "sum") for name in summed), *others])
    return list(found.rename_columns([name.removesuffix("_sum") for name in found.column_names]).to_pylist())


def _digest(lines: Sequence[dict[str, Any]]) -> str:
    """It adds up the rows' hashes, so it depends neither on their order nor on their parts."""
    totals = (sum(int(line[name]) for line in lines) for name in ("rows", *_LANES[:4]))
    return hashlib.sha256(" ".join(map(str, totals)).encode()).hexdigest()


def _split_counts(lines: Iterable[dict[str, Any]]) -> dict[str, SplitCounts]:
    rows, pictures = Counter[str](), Counter[str]()
    for line in lines:
        rows[line["split"]] += line["rows"]
        pictures[line["split"]] += line["pictures"]
    return {split: SplitCounts(rows=rows[split], pictures=pictures[split]) for split in sorted(rows)}


class IndexStats:
    """A tally, added up. It has a line for each part, so only `slices` makes an object of each."""

    def __init__(self, lines: pa.Table) -> None:
        import pyarrow.compute as pc

        kept = lines.filter(pc.equal(lines["fate"], text_scalar("kept")))
        columns = {name: kept[name] for name in ("segment", "rows", "pictures", "first")}
        columns |= {name: pc.fill_null(kept[name], text_scalar("")) for name in ("part", "split")}
        columns |= {name: pc.list_element(kept["lanes"], at).cast(pa.decimal128(38)) for at, name in enumerate(_LANES)}
        self._kept, fates = pa.table(columns), {each["fate"]: each["rows"] for each in _sums(lines, ["fate"], ["rows"])}
        sums, by_segment = _sums(self._kept, ["segment", "split"], ["rows", "pictures", *_LANES]), defaultdict(list)
        for line in sums:
            by_segment[line["segment"]].append(line)
        segments = sorted((each["segment"], each["rows"]) for each in _sums(lines, ["segment"], ["rows"]))
        self.segments = [(rows, _split_counts(by_segment[at])) for at, rows in segments]
        self.content_digest, self.splits = _digest(sums), _split_counts(sums)
        source, kept_rows = sum(fates.values()), fates.pop("kept", 0)
        commonest_first = dict(sorted(fates.items(), key=lambda item: (-item[1], item[0])))
        self.rows = RowCounts(source=source, kept=kept_rows, dropped=commonest_first)

    @property
    def totals(self) -> dict[str, Any]:
        return {"content_digest": self.content_digest, "rows": self.rows, "splits": self.splits}

    @cached_property
    def slices(self) -> Slices:
        more, by_part = (("first", "min"), ("segment", "distinct")), defaultdict[str, dict[str, Slice]](dict)
        lines = _sums(self._kept, ["part", "split"], ["rows", "pictures", *_LANES], *more)
        for line in sorted(lines, key=lambda line: line["first_min"]):
            digests = _digest([line]), digest(line["pictures"], int(line[_LANES[4]]))
            segments = sorted(line["segment_distinct"])
            by_part[line["part"]][line["split"]] = Slice(line["rows"], line["pictures"], *digests, segments)
        return dict(by_part)


def index_stats(db: Database, index: Relation) -> IndexStats:
    return IndexStats(tally(db, index))


def stored_stats(corpus: Repository, selection: Selection) -> IndexStats:
    return IndexStats(load_table(corpus, selection.tally, TALLY))
