"""Editing a release's index. No rule is applied again, so every other row keeps its fate, whatever version runs."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.columns.row_values import RowValues, cell, edited_sql
from prep_ops.columns.stored import ValueTables, place_sql
from prep_ops.corpus.columns import IMAGE_COLUMN, Column, size_column
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.shapes import is_bytes
from prep_ops.formats.sql import Database, Relation, among, literal
from prep_ops.formats.tables import GROUP_BYTES, ROW_GROUP, RowStream, conform, place_column, write_segment
from prep_ops.spec.levels import EDITS
from prep_ops.store.documents import Blob

_MOVES = pa.schema({"part": pa.string(), "new_part": pa.string(), "number": pa.int32()})


def with_edits(db: Database, index: Relation, values: ValueTables) -> Relation:
    """As `RowValues.joined` gives rows. An edited picture is known by its hash, and is null once it is gone."""
    cells = "0 AS segment, false AS awaits, NULL::VARCHAR AS lacks"
    if EDITS not in values.stored.columns:
        return db.view(f"SELECT *, {cells} FROM {index}")
    edits = db.table(
        f"""SELECT DISTINCT ON (edited) {edited_sql("value")} AS edited,
                   {", ".join(f"{each} AS {cell(EDITS, each)}" for each in ("file_number", "value", "place"))}
            FROM {values.lines(EDITS)} WHERE edited IN (SELECT edited FROM {index}) ORDER BY file_number, line"""
    )
    return db.view(f"SELECT *, {cells} FROM {index} LEFT JOIN {edits} USING (edited)")


def rows_that_need(db: Database, rows: Relation, column: Column, has_edits: bool) -> Relation:
    """Of those that `with_edits` gives. Only kept rows have sizes."""
    condition = "part IS NOT NULL" if column.reads_picture else "signals IS NOT NULL"
    if column.kind == "size":
        condition = "fate = 'kept'" + f" AND (edited IS NULL OR {cell(EDITS, 'place')} NOTNULL)" * has_edits
    return db.view(f"FROM {rows} WHERE {condition}")


def with_new_places(
    index: Relation,
    db: Database,
    build: Manifest,
    moved: Mapping[str, str | None],
    packs: Records[PackRecord],
    ledgers: Relation,
    values: ValueTables,
) -> Relation:
    """Each row's bytes are looked for in the packs and chunks as they are now. A kept row that has none is `lost`.

    `moved` gives the part that now has each part's pictures, or None where it is gone. `packs` has all of those.
    """
    numbers, stored = {pack.key: number for number, pack in enumerate(packs)}, values.stored
    moves = db.attach_rows(((old, new, numbers.get(new or "")) for old, new in moved.items()), _MOVES)
    lines = db.table(
        f"""SELECT DISTINCT ON (number, item, ref) file_number AS number, item, ref, line AS slot, kept_sha256,
                   {place_sql(packs)} AS place
            FROM {ledgers} WHERE item IN (SELECT item FROM {index}) ORDER BY checked_at DESC, line"""
    )
    row_values, rows = RowValues(db, values), with_edits(db, index, values)
    columns = [
        each
        for each in stored.columns.values()
        if each.kind in ("image", "size") or is_bytes(build.signals.get(each.name))
    ]
    for column in columns:
        row_values.look_up(column, rows_that_need(db, rows, column, bool(build.curation.edit)))
    found = row_values.together(index, [each.name for each in columns])
    image, place = (cell(IMAGE_COLUMN, what) for what in ("value", "place"))
    sizes = {place_column(size): cell(size_column(size), "place") for size in build.outputs.sizes}
    cells = {
        "part": "new_part",
        "slot": "ledger.slot",
        "place": f"CASE WHEN {place} IS NULL THEN ledger.place ELSE {place} END",
        "converted_sha256": f"lower(hex(coalesce({image}.sha256, kept_sha256)))",
        **{name: f"{image}.{name}" for name in ("stored_width", "stored_height")},
        **{name: f"CASE WHEN old.fate = 'kept' THEN {cell} END" for name, cell in sizes.items()},
    }
    # The original never takes the place of an edited picture, or of one that was left unedited.
    if build.curation.edit:
        cells = {
            name: f"if(old.edited IS NULL, {sql}, old.{name})" if name.startswith(("stored", "converted")) else sql
            for name, sql in cells.items()
        }
        cells["place"] = (
            f"CASE WHEN old.edited NOTNULL THEN {cell(EDITS, 'place')} WHEN old.place NOTNULL THEN {cells['place']} END"
        )
        found = db.view(f"FROM {found} JOIN (SELECT position, {cell(EDITS, 'place')} FROM {rows}) USING (position)")
    is_whole = " AND ".join(f"{each} IS NOT NULL" for each in ("ledger.slot", image))
    cells = {name: f"CASE WHEN {is_whole} THEN {sql} END" for name, sql in cells.items()}
    is_placed = " AND ".join(f"{cells[name]} IS NOT NULL" for name in ("part", "place", *sizes))
    cells["fate"] = f"if(old.fate != 'kept' OR {is_placed}, old.fate, 'lost')"
    if any(map(is_bytes, build.signals.values())):
        cells["signals"] = _with_new_tensors(build)
    placed = f"""SELECT old.* REPLACE ({", ".join(f"{sql} AS {name}" for name, sql in cells.items())})
                 FROM {index} AS old LEFT JOIN {moves} AS move ON move.part = old.part
                 LEFT JOIN {lines} AS ledger
                     ON ledger.number = move.number AND ledger.item = old.item AND ledger.ref = old.ref
                 LEFT JOIN {found} AS found ON found.position = old.position"""
    return db.view(
        f"""SELECT * REPLACE (if(fate = 'kept', split, NULL) AS split, "first" AND fate = 'kept' AS "first")
            FROM ({placed})"""
    )


def _with_new_tensors(build: Manifest) -> str:
    """A kept row whose tensor is gone keeps its old place, so that readers are told of the loss."""
    fields = {name: f"struct_extract(old.signals, {literal(name)})" for name in build.signals}
    for name in (name for name, shape in build.signals.items() if is_bytes(shape)):
        now = cell(name, "place")
        fields[name] = f"""CASE WHEN old.fate = 'kept' THEN coalesce({now}, {fields[name]})
                                WHEN {fields[name]} NOTNULL THEN {now} END"""
    struct = ", ".join(f"{literal(name)}: {sql}" for name, sql in fields.items())
    return f"CASE WHEN old.signals IS NOT NULL THEN {{{struct}}} END"


def names_a_file(build: Manifest, files: Iterable[Blob]) -> str:
    """SQL that is true of the rows that have bytes in one of these."""
    vectors = (f"struct_extract(signals, {literal(name)})" for name, shape in build.signals.items() if is_bytes(shape))
    numbers = [each.number for each in files]
    return " OR ".join(
        among(f"({each}).file", numbers) for each in (*map(place_column, (None, *build.outputs.sizes)), *vectors)
    )


def rewritten_segments(db: Database, rows: Relation, paths: Mapping[int, str], schema: pa.Schema) -> dict[int, Path]:
    """`rows` stand for those of these segments, line for line."""
    stream = RowStream(
        db.batches(f"SELECT * REPLACE (item::BLOB AS item, edited::BLOB AS edited) FROM {rows} ORDER BY position")
    )

    def tables(path: str) -> Iterator[pa.Table]:
        left = pq.read_metadata(path).num_rows
        while left and (table := stream.take(min(left, ROW_GROUP), GROUP_BYTES)):
            left -= len(table)
            yield conform(table, schema)

    written = {at: write_segment(db.scratch / f"index-{at}.parquet", tables(paths[at]), schema) for at in sorted(paths)}
    stream.take(1)  # Its query stays open until it is asked for more than it has.
    return written
