"""Putting the judged rows and their text together again, as the index."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.errors import CheckError
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import ERASED_COLUMNS, INDEX, RowStream, conform, read_batches

_WIDE_COLUMNS = ["position", "ref", "crop", *ERASED_COLUMNS]
_ONLY_OF_KEPT_ROWS = ("split", "part", "slot", '"offset"', "length")


def _later_occurrences(db: Database, judged: Relation, key: str, condition: str) -> Relation:
    return db.table(
        f"""SELECT position, row_number() OVER (PARTITION BY {key} ORDER BY position) - 1 AS occurrence
            FROM {judged} WHERE {condition} AND hash({key}) IN (
                SELECT hash({key}) FROM {judged} WHERE {condition} GROUP BY ALL HAVING count(*) > 1)
            QUALIFY occurrence > 0"""
    )


def index_tables(db: Database, judged: Relation, listing: Sequence[str], parts: list[str]) -> Iterator[pa.Table]:
    """The index, in source order."""
    content = "lower(hex(content::BLOB))"
    named = db.view(
        f"""SELECT *, if(occurrence IS NULL, {content}, sha256({content} || ' ' || occurrence)[:32]) AS id
            FROM {judged} LEFT JOIN {_later_occurrences(db, judged, "content", "true")} USING (position)"""
    )
    originals = db.table(
        f"""SELECT position AS copy_of, 'a copy of row ' || id AS original FROM {named}
            WHERE position IN (SELECT copy_of FROM {judged})"""
    )
    repeats = _later_occurrences(db, judged, "picture, split", "fate = 'kept'")
    kept_only = ", ".join(f"CASE WHEN fate = 'kept' THEN {name} END AS {name}" for name in _ONLY_OF_KEPT_ROWS)
    query = f"""
        SELECT position, id, fate, coalesce(original, detail) AS detail, lower(hex(sha256)) AS sha256, width, height,
               {kept_only}, CASE WHEN fate = 'kept' THEN lower(hex(converted_sha256)) END AS converted_sha256,
               fate = 'kept' AND repeats.occurrence IS NULL AS "first"
        FROM {named} LEFT JOIN {repeats} AS repeats USING (position) LEFT JOIN {originals} USING (copy_of)
        ORDER BY position"""
    keys = pa.array(parts, pa.string())
    narrow_rows = RowStream(db.batches(query))
    for wide in read_batches(listing, _WIDE_COLUMNS):
        narrow = narrow_rows.take(len(wide))
        if narrow is None or not narrow["position"].equals(pa.chunked_array([wide["position"]])):
            raise CheckError("the judged rows do not line up with the listing")
        columns = {name: table[name] for table in (narrow, wide) for name in table.column_names}
        columns["part"] = keys.take(narrow["part"])
        taken_down = pc.equal(narrow["fate"], "taken_down")
        for name in ERASED_COLUMNS:
            columns[name] = pc.if_else(taken_down, None, columns[name])
        yield conform(pa.table(columns), INDEX)
