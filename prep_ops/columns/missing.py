"""Finding the values that some rows need and the store lacks, and cutting them into tables for tasks to share."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pyarrow as pa

from prep_ops.columns.computing import compute
from prep_ops.columns.decoding import WANTED_VALUES, read_wanted, shared_pool
from prep_ops.columns.estimates import PART_BYTES
from prep_ops.columns.row_values import cell
from prep_ops.columns.stored import StoredValues, ValueTables
from prep_ops.corpus.columns import IMAGE_COLUMN, Column, size_column
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.operands import operand_sql
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.formats.sql import Database, Relation, literal
from prep_ops.formats.tables import conform, write_table
from prep_ops.spec.levels import EDITS
from prep_ops.store.documents import new_id
from prep_ops.store.repository import Repository

_PARTS_AT_ONCE = 50


def inputs_sql(column: Column, has_edits: bool) -> str | None:
    """JSON of what its function gets beside the original picture, by parameter. Bytes are given by their places."""
    given = {"texts": "coalesce(text, '')"} if column.reads_text else {}
    given |= {each.path[0]: operand_sql(each, []) for each in column.inputs}
    if column.size:
        given["images"] = cell(size_column(column.size), "place")
    elif column.kind == "size" and has_edits:
        given |= {what: cell(EDITS, what) for what in ("place", "value")}
        given["value"] = (
            f"[hex({given['value']}.sha256), {given['value']}.width::VARCHAR, {given['value']}.height::VARCHAR]"
        )
    return f"json_object({', '.join(f'{literal(name)}, {sql}' for name, sql in given.items())})" if given else None


def no_values(db: Database) -> Relation:
    """An empty table for `add_values` to fill."""
    return db.table("SELECT '' AS identity, NULL::UUID AS key, NULL::UUID AS item, '' AS name, '' AS inputs LIMIT 0")


def add_values(db: Database, wanted: Relation, stored: StoredValues, column: Column, rows: str) -> None:
    """A line for each `key` of the rows. They have an `item`, and any inputs of the column with their `position`."""
    identity, known = literal(column.identity), f"SELECT key FROM {wanted} WHERE identity = {literal(column.identity)}"
    rows = f"(FROM ({rows}) ANTI JOIN ({known}) USING (key) WHERE key IS NOT NULL)"
    if inputs := inputs_sql(column, EDITS in stored.columns):
        first = db.table(f"SELECT min(position) AS position FROM {rows} GROUP BY key")
        item, name = ("item", "NULL") if column.reads_picture else ("NULL", "ref")
        query = f"SELECT {identity}, key, {item}, {name}, {inputs} FROM {rows} SEMI JOIN {first} USING (position)"
    else:
        query = f"SELECT DISTINCT {identity}, key, item, NULL, NULL FROM {rows}"
    db.run(f"INSERT INTO {wanted} {query}")


def missing_values(
    db: Database, tables: ValueTables, needs: Iterable[tuple[Column, Relation]], again: str = "false"
) -> Relation:
    """Each column comes with the rows that need it. `again` is true of the stored failures that get another try."""
    missing, stored = no_values(db), tables.stored
    for column, rows in needs:
        is_settled = f"reason IS NULL OR NOT coalesce({again}, false)"
        settled = f"SELECT item AS key FROM {tables.lines(column.name)} WHERE {is_settled}"
        lacking = f"FROM (SELECT *, {stored.key_sql(column)} AS key FROM {rows}) ANTI JOIN ({settled}) USING (key)"
        # What does not decode has no other values.
        if column.kind != "image" and column.reads_picture and IMAGE_COLUMN in stored.columns:
            hopeless = f"SELECT item FROM {tables.failures(IMAGE_COLUMN)} WHERE NOT coalesce({again}, false)"
            lacking += f" ANTI JOIN ({hopeless}) USING (item)"
        add_values(db, missing, stored, column, lacking)
    return missing


def wanted_lines(db: Database, missing: Relation, packs: Records[PackRecord], ledgers: Relation) -> Iterator[pa.Table]:
    """As `WANTED_VALUES`, in the order of the packs. Wide columns are joined for a few parts at a time."""
    for batch in db.batches(
        f"SELECT key::BLOB AS item, name AS ref, inputs, [identity] AS identities "
        f"FROM {missing} WHERE item IS NULL ORDER BY key, identity"
    ):
        yield as_wanted(batch)
    if not db.value(f"SELECT count(item) FROM {missing}"):
        return
    found = db.table(
        f"""SELECT key, inputs, identities, home.* FROM (
                SELECT key, item, NULL AS inputs, list(identity ORDER BY identity) AS identities FROM {missing}
                WHERE inputs IS NULL GROUP BY key, item
                UNION ALL SELECT key, item, inputs, [identity] FROM {missing} WHERE inputs IS NOT NULL)
            JOIN (SELECT item, min({{'file_number': file_number, 'line': line}}) AS home FROM {ledgers}
                  WHERE item IN (SELECT item FROM {missing}) GROUP BY item) USING (item)"""
    )
    blobs = pa.array(packs.of_file("pack"), WANTED_VALUES.field("pack").type)
    stretches = f"""SELECT list(DISTINCT file_number) FROM {found}
                    GROUP BY file_number // {_PARTS_AT_ONCE} ORDER BY min(file_number)"""
    for numbers in db.column(stretches):
        for batch in db.batches(
            f"""SELECT * REPLACE (key::BLOB AS item)
                FROM {found} JOIN {db.some_files(ledgers, numbers)} USING (file_number, line)
                ORDER BY file_number, "offset", crop, key, identities"""
        ):
            yield as_wanted(batch.append_column("pack", blobs.take(batch["file_number"])))


def as_wanted(batch: pa.RecordBatch) -> pa.Table:
    """The columns that it lacks are null."""
    columns = dict.fromkeys(WANTED_VALUES.names, pa.nulls(len(batch))) | dict(
        zip(batch.column_names, batch.columns, strict=True)
    )
    return conform(pa.table(columns), WANTED_VALUES)


def cut_by_image(lines: Iterable[pa.Table], most: int) -> Iterator[pa.Table]:
    """Tables of `most` images or texts, or of a part's bytes. An image's lines stay together, so it is decoded once."""
    pieces: list[pa.Table] = []
    images, size, previous = 0, 0, None
    for table in lines:
        begin = 0
        hashes, lengths = table["sha256"].to_pylist(), table["length"].fill_null(0).to_pylist()
        for at, (sha256, length) in enumerate(zip(hashes, lengths, strict=True)):
            if sha256 != previous or not sha256:
                if images == most or size >= PART_BYTES:
                    yield pa.concat_tables([*pieces, table.slice(begin, at - begin)])
                    pieces, begin, images, size = [], at, 0, 0
                images, size, previous = images + 1, size + length, sha256
        pieces.append(table.slice(begin))
    if pieces:
        yield pa.concat_tables(pieces)


def compute_here(corpus: Repository, build: BuildInputs, lines: Iterable[pa.Table], scratch: Path) -> None:
    """In this process, as upkeep does. It runs no signal."""
    with ExitStack() as stack:
        pool = cache(lambda: stack.enter_context(shared_pool(None)))
        for table in cut_by_image(lines, build.outputs.part_size):
            compute(corpus, build, read_wanted(write_table(scratch / "wanted.parquet", table)), new_id(), pool)
