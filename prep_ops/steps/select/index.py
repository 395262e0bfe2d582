"""Putting the judged rows and their text together again, as the index."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.errors import CheckError
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import ERASED_COLUMNS, INDEX, RowStream, conform, read_batches, write_segments
from prep_ops.progress import Advance
from prep_ops.releases.signals import arrow_type
from prep_ops.steps.select.judging import Judging
from prep_ops.steps.select.rules import NEAR

_WIDE_COLUMNS = ["position", "ref", "crop", *ERASED_COLUMNS]
_VECTOR_PLACE = pa.struct({"record": pa.string(), "line": pa.int32()})
_ONLY_OF_KEPT_ROWS = ("split", "part", "slot", '"offset"', "length")


def _later_occurrences(db: Database, judged: Relation, key: str, condition: str) -> Relation:
    return db.table(
        f"""SELECT position, row_number() OVER (PARTITION BY {key} ORDER BY position) - 1 AS occurrence
            FROM {judged} WHERE {condition} AND hash({key}) IN (
                SELECT hash({key}) FROM {judged} WHERE {condition} GROUP BY ALL HAVING count(*) > 1)
            QUALIFY occurrence > 0"""
    )


def index_schema(judging: Judging) -> pa.Schema:
    schema = INDEX
    if judging.build.curation.conditions:
        schema = schema.append(pa.field("was_null", pa.bool_()))
    if shapes := judging.signals.shapes():
        types = {name: _VECTOR_PLACE if shape == "vector" else arrow_type(shape) for name, shape in shapes.items()}
        schema = schema.append(pa.field("signals", pa.struct(types)))
    return schema


def write_index(judging: Judging, judged: Relation, parts: list[str], advance: Advance = lambda _: None) -> list[Path]:
    schema = index_schema(judging)

    def tables() -> Iterator[pa.Table]:
        for table in _index_tables(judging, judged, parts):
            yield conform(table, schema)
            advance(len(table))

    return write_segments(judging.scratch, "index", tables(), schema)


def _index_tables(judging: Judging, judged: Relation, parts: list[str]) -> Iterator[pa.Table]:
    """In source order."""
    db = judging.db
    content = "lower(hex(content::BLOB))"
    named = db.view(
        f"""SELECT *, if(occurrence IS NULL, {content}, sha256({content} || ' ' || occurrence)[:32]) AS id
            FROM {judged} LEFT JOIN {_later_occurrences(db, judged, "content", "true")} USING (position)"""
    )
    originals = db.table(
        f"""SELECT position AS copy_of, 'copy of row ' || id AS original FROM {named}
            WHERE position IN (SELECT copy_of FROM {judged})"""
    )
    repeats = _later_occurrences(db, judged, "picture, split", "fate = 'kept'")
    kept_only = ", ".join(f"CASE WHEN fate = 'kept' THEN {name} END AS {name}" for name in _ONLY_OF_KEPT_ROWS)
    query = f"""
        SELECT position, id, fate, coalesce(if(detail = '{NEAR}', 'a near ', 'a ') || original, detail) AS detail,
               lower(hex(sha256)) AS sha256, width, height,
               {kept_only}, CASE WHEN fate = 'kept' THEN lower(hex(converted_sha256)) END AS converted_sha256,
               fate = 'kept' AND repeats.occurrence IS NULL AS "first", was_null{", signals" * bool(judging.values)}
        FROM {named} LEFT JOIN {repeats} AS repeats USING (position) LEFT JOIN {originals} USING (copy_of)
        {f"LEFT JOIN {judging.values} USING (position)" * bool(judging.values)}
        ORDER BY position"""
    keys = pa.array(parts, pa.string())
    narrow_rows = RowStream(db.batches(query))
    for wide in read_batches(judging.listing_paths, _WIDE_COLUMNS):
        narrow = narrow_rows.take(len(wide))
        if narrow is None or not narrow["position"].equals(pa.chunked_array([wide["position"]])):
            raise CheckError("the judged rows do not line up with the listing")
        columns = {name: table[name] for table in (narrow, wide) for name in table.column_names}
        columns["part"] = keys.take(narrow["part"])
        taken_down = pc.equal(narrow["fate"], "taken_down")
        for name in ERASED_COLUMNS:
            columns[name] = pc.if_else(taken_down, None, columns[name])
        yield pa.table(columns)
