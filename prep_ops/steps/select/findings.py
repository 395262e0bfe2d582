"""What `select` learns from judging some rows, beside their fates. The findings of several shares add up."""

from collections import Counter, defaultdict
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.columns import IMAGE_COLUMN
from prep_ops.corpus.files import file_table
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.shortfall import falls_short
from prep_ops.curation.judging import Judging
from prep_ops.curation.rules import UNFETCHED
from prep_ops.errors import CheckError
from prep_ops.formats.sql import Database, Relation, literal
from prep_ops.progress import counted
from prep_ops.steps.order import steps_of_level
from prep_ops.store.documents import Data


class Findings(Data):
    lacking: dict[str, int] = {}  # By column, the rows whose values are yet to come.
    too_small: int = 0  # The kept rows whose pictures were shrunk further than the spec now allows.
    same_bytes: list[tuple[str, str]] = []  # As in `Judging`.
    other_warnings: list[str] = []

    @classmethod
    def of(cls, judging: Judging, judged: Relation) -> Self:
        db, build, columns, found = judging.db, judging.build, judging.values.stored.columns, judging.row_values.found
        lacking = {IMAGE_COLUMN: f"{judged} WHERE fate = '{UNFETCHED}'"}
        lacking |= {name: f"{rows} WHERE is_pending" for name, rows in found.items() if name in columns}
        is_small = None if build.lineage.parents else falls_short(judging.parts, build.outputs.decoding, "part")
        return cls(
            lacking={name: db.value(f"SELECT count(*) FROM {rows}") for name, rows in lacking.items()},
            too_small=db.value(f"SELECT count(*) FROM {judged} WHERE fate = 'kept' AND {is_small}") if is_small else 0,
            same_bytes=list(judging.same_bytes),
            other_warnings=list(judging.warnings),
        )

    def __add__(self, other: Self) -> Self:
        lacking = Counter(self.lacking)
        lacking.update(other.lacking)
        sums = {
            name: getattr(self, name) + getattr(other, name) for name in ("too_small", "same_bytes", "other_warnings")
        }
        return self.but(lacking=dict(lacking), **sums)

    def require_every_value(self, stored: StoredValues) -> None:
        for name, count in ((name, count) for name, count in self.lacking.items() if count):
            level = stored.columns[name].runs_on
            tasks = "convert" if level == "convert" else " and then ".join(steps_of_level(level))
            raise CheckError(
                f"the store lacks the {name} of {counted(count, 'row')}. That needs the task "
                f"{tasks} before `select`; if the DAG has that, run it again from `plan`"
            )

    @property
    def warnings(self) -> list[str]:
        rows = counted(self.too_small, "row")
        shrunk = f"pictures in {rows} were shrunk with other `images` settings, and stay so until a refetch succeeds"
        copies = (
            f"dedupe.not_duplicates: pictures with the same bytes stay copies, as {one} and {other} do"
            for one, other in sorted(self.same_bytes)[:1]
        )
        return [shrunk] * bool(self.too_small) + sorted({*copies, *self.other_warnings})


def first_uses(judging: Judging, judged: Relation) -> str:
    """A query for the first `segment` that relies on each `number` of a column's chunks. The packs have no `name`."""
    found = judging.row_values.found
    users = [("", judged, "part"), (IMAGE_COLUMN, judged, "image_chunk")]
    users += [(name, found[name], "file_number") for name in judging.values.stored.chunks if name in found]
    return " UNION ALL ".join(
        f"""SELECT {literal(name)} AS name, {number} AS number, min(segment) AS segment FROM {rows}
            WHERE {number} NOTNULL GROUP BY 2"""
        for name, rows, number in users
    )


def files_in_use(
    db: Database, uses: str, parts: Records[PackRecord], stored: StoredValues, known: dict[str, int]
) -> pa.Table:
    """Also the parts that give only failures. `known` has, by key, the uses of the segments that were not judged.

    The oldest come first, so that the list's start stays as it is.
    """
    first = defaultdict(list)
    for name, at, use in db.rows(f"SELECT name, number, min(segment) FROM ({uses}) GROUP BY ALL"):
        first[name].append((at, use))
    users: dict[str, Records[Any]] = {"": parts, **stored.chunks}
    tables = []
    for name, records in users.items():
        segments = list(map(known.get, records.keys))
        for at, use in first[name]:
            segments[at] = use if (earlier := segments[at]) is None else min(use, earlier)
        lines = file_table(records, name=[name or None] * len(records), first_use=segments)
        created = records.column("created").take(pc.index_in(lines["key"], records.column("key")))
        tables.append(lines.append_column("created", created))
    lines = pa.concat_tables(tables)
    order = pc.sort_indices(lines["created"])
    return lines.drop_columns("created").take(order.filter(lines["first_use"].is_valid().take(order)))
