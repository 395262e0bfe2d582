"""Which split each row is in, and keeping the rows of one group in one split."""

from collections.abc import Iterator

import pyarrow as pa

from prep_ops.corpus.curation_settings import Condition
from prep_ops.corpus.operands import operand_batches
from prep_ops.curation.judging import Judging
from prep_ops.formats.expressions import faults_named, sandbox
from prep_ops.formats.sql import Relation, literal

IS_HELD_OUT = "coalesce(split, 'train') != 'train'"  # By the source itself.
# Where two splits claim one thing, the first of this order keeps it.
PRECEDENCE = "NOT is_held_out, split != 'test', split = 'train', split"
_VALUES = pa.schema({"position": pa.int64(), "value": pa.string()})


def split_sql(ratios: dict[str, float] | None, lot: str) -> str:
    """Ratios divide the source's training rows by a hash, `lot`, so no refresh moves a row."""
    ratios = ratios or {"train": 1}
    *first, last = sorted(name for name, ratio in ratios.items() if ratio)
    bound, cases = 0.0, ""
    for name in first:
        bound += ratios[name]
        cases += f" WHEN hex({lot})[:13] < '{min(round(bound * 16**13), 16**13 - 1):013X}' THEN {literal(name)}"
    return f"CASE WHEN {IS_HELD_OUT} THEN split{cases} ELSE {literal(last)} END"


def groups(judging: Judging, split_by: Condition) -> Relation:
    """Each row's `lot`. A spreadsheet may have turned 007 into 7 or 7.0, so those are one group."""

    def values() -> Iterator[pa.Table]:
        rows = judging.with_repeats(split_by.operands)
        with sandbox() as box, faults_named(split_by.name, split_by.sql):
            for positions, (cells,) in operand_batches(
                judging.db, rows, [split_by.operands], judging.build.traits.classes
            ):
                yield pa.table([positions, box.evaluate(split_by.sql, cells)], schema=_VALUES)

    plain = r"regexp_replace(nullif(lower(trim(value)), ''), '^0*(\d+)(\.0)?$', '\1')"
    return judging.db.view(
        f"SELECT position, unhex(sha256({plain})) AS lot FROM {judging.db.attach_stream(values(), _VALUES)}"
    )


def rows_apart_from_their_group(judged: Relation, judging: Judging) -> str:
    """A query for the rows whose group the source has put in another split, and for those with no group."""
    rows = f"{judged} JOIN {judging.groups} USING (position) WHERE fate = 'kept'"
    return f"""
        SELECT position, 'split_by: its group is in ' || theirs AS detail FROM (
            SELECT position, split, first_value(split) OVER (PARTITION BY lot ORDER BY {PRECEDENCE}) AS theirs
            FROM {rows} AND lot IN (SELECT lot FROM {rows} GROUP BY lot HAVING min(split) != max(split)))
        WHERE split != theirs
        UNION ALL SELECT position, 'split_by: it has no value' FROM {rows} AND lot IS NULL"""
