"""Counting an index: its rows by fate, its splits, and its content digest."""

import hashlib
from collections import defaultdict
from typing import NamedTuple

from prep_ops.formats.sql import Database, Relation
from prep_ops.releases.model import RowCounts, Slice, SplitCounts


class IndexStats(NamedTuple):
    content_digest: str
    rows: RowCounts
    splits: dict[str, SplitCounts]
    segments: list[tuple[int, dict[str, SplitCounts]]]
    slices: dict[str, dict[str, Slice]]  # By part, in source order, then by split.


def _digest(rows: int, lanes: list[int]) -> str:
    return hashlib.sha256(" ".join(map(str, (rows, *lanes))).encode()).hexdigest()


def index_stats(db: Database, index: Relation) -> IndexStats:
    """The digest adds up the rows' hashes, so it depends neither on their order nor on their parts."""
    fates: dict[str, int] = defaultdict(int)
    segment_rows: dict[int, int] = defaultdict(int)
    segment_splits: dict[int, dict[str, SplitCounts]] = defaultdict(dict)
    splits: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for segment, fate, split, rows, pictures in db.rows(
        f'SELECT file_number, fate, split, count(*), count(*) FILTER ("first") FROM {index} GROUP BY ALL ORDER BY ALL'
    ):
        fates[fate] += rows
        segment_rows[segment] += rows
        if fate == "kept":
            segment_splits[segment][split] = SplitCounts(rows=rows, pictures=pictures)
            splits[split] = [splits[split][0] + rows, splits[split][1] + pictures]

    lane_sums = ", ".join(f"sum(('0x' || hash[{at + 1}:{at + 16}])::UBIGINT)" for at in range(0, 64, 16))
    total = [0, 0, 0, 0]
    slices: dict[str, dict[str, Slice]] = defaultdict(dict)
    for part, split, rows, segments, *lanes in db.rows(
        f"""SELECT part, split, count(*), list_sort(list(DISTINCT file_number)), {lane_sums}
            FROM (SELECT part, split, position, file_number, sha256(id || ' ' || sha256 || ' ' || split) AS hash
                  FROM {index} WHERE fate = 'kept')
            GROUP BY part, split ORDER BY min(position)"""
    ):
        slices[part][split] = Slice(rows=rows, digest=_digest(rows, lanes), segments=segments)
        total = [sum(pair) for pair in zip(total, lanes, strict=True)]

    source, kept = sum(fates.values()), fates.pop("kept", 0)
    return IndexStats(
        _digest(kept, total),
        RowCounts(source=source, kept=kept, dropped=dict(sorted(fates.items(), key=lambda item: (-item[1], item[0])))),
        {split: SplitCounts(rows=rows, pictures=pictures) for split, (rows, pictures) in sorted(splits.items())},
        [(segment_rows[segment], segment_splits[segment]) for segment in sorted(segment_rows)],
        dict(slices),
    )
