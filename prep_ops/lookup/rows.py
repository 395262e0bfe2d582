"""Streaming the rows of a build that meet a user's condition."""

from collections.abc import Iterator

import pyarrow as pa

from prep_ops.corpus.columns import Operand, Signal
from prep_ops.corpus.curation_summary import signal_fields
from prep_ops.corpus.operands import (
    INDEX_COLUMNS,
    ROW_COLUMNS,
    as_struct,
    operand_sql,
    with_repeats,
)
from prep_ops.corpus.records import ListingColumns, ListingRecord
from prep_ops.curation.expressions.binding import Binder
from prep_ops.formats.expressions import ExpressionError, Sandbox, faults_named, sandbox
from prep_ops.formats.sql import Relation, class_name_sql, quoted
from prep_ops.lookup.index import Index

_COLUMNS = ("id", "ref", "crop", "fate", "detail", "split", "text", "label", "width", "height", "sha256", "meta")


def _output_sql(index: Index) -> str:
    manifest = index.manifest
    columns = {"row": "position + 1"} | {name: quoted(name) for name in _COLUMNS}
    if classes := manifest.traits.classes:
        columns["class"] = class_name_sql(classes)
    for field in signal_fields(manifest.signals):
        columns[f"signals.{field.name}" if field.name.lower() in columns else field.name] = field.sql
    return ", ".join(f"{sql} AS {quoted(name)}" for name, sql in columns.items())


def row_schema(index: Index) -> pa.Schema:
    return index.db.schema(f"SELECT {_output_sql(index)} FROM {index.rows([0])}")


def matching_rows(index: Index, only_dropped: bool, where: str | None) -> Iterator[pa.RecordBatch]:
    """In source order, a segment at a time. A mistake in `where` is refused before the first."""
    if where is not None:
        with sandbox() as box, faults_named("--where", where):
            return _filtered(index, only_dropped, where, _bind(index, box, where))
    output, wanted = _output_sql(index), _fates(only_dropped)
    segments = (index.rows([number]) for number in range(len(index.ranges)))
    queries = (f"SELECT {output} FROM {rows} WHERE {wanted} ORDER BY position" for rows in segments)
    return (batch for query in queries for batch in index.db.batches(query))


def _fates(only_dropped: bool) -> str:
    return "fate != 'kept'" if only_dropped else "true"


def _as_rules_see(index: Index, rows: Relation) -> Relation:
    return index.db.view(f"SELECT * REPLACE (unhex(sha256) AS sha256), NULL::VARCHAR AS expected_hash FROM {rows}")


def _bind(index: Index, box: Sandbox, where: str) -> list[Operand]:
    """The list's own columns are found, and their types told, from the whole index. Ours need only a segment."""
    manifest, db = index.manifest, index.db
    signals = [
        Signal(name=name, identity="", runs_on="", reads_text=False, shape=shape)
        for name, shape in manifest.signals.items()
    ]
    ours = {*ROW_COLUMNS, *INDEX_COLUMNS, *manifest.signals, "width", "height", "sha256"} - {"meta"}
    is_ours = all(path[0] in ours for path in box.names_in(where))
    rows = _as_rules_see(index, index.rows([0] if is_ours else None))
    columns = ListingColumns()
    if not is_ours:
        listing = index.contents.corpus.record(ListingRecord, manifest.listing)
        keys = db.column(f"SELECT DISTINCT unnest(json_keys(meta)) FROM {rows} ORDER BY 1 LIMIT 10000")
        columns = ListingColumns(meta=keys, roles=listing.facts.columns.roles if listing else {})
    binder = Binder(db, box, rows, columns, manifest.traits.classes, signals, is_index=True)
    operands = binder.bind(where, "a condition")
    if any((each.origin, each.key) == ("picture", "file_bytes") for each in operands):
        raise ExpressionError("file_bytes is known only during a build")
    return operands


def _filtered(index: Index, only_dropped: bool, where: str, operands: list[Operand]) -> Iterator[pa.RecordBatch]:
    db, classes = index.db, index.manifest.traits.classes
    values = as_struct({tuple(each.path): operand_sql(each, classes) for each in operands})
    output = _output_sql(index).replace('"sha256" AS', "lower(hex(sha256)) AS", 1)
    counts_repeats = any(each.key == "caption_repeats" for each in operands)
    with sandbox() as box, faults_named("--where", where):
        for segments in [None] if counts_repeats else ([number] for number in range(len(index.ranges))):
            rows = with_repeats(db, _as_rules_see(index, index.rows(segments)), operands)
            for batch in db.batches(
                f"SELECT {output}, {values} FROM {rows} WHERE {_fates(only_dropped)} ORDER BY position"
            ):
                last = batch.num_columns - 1
                passes = box.evaluate(where, pa.Table.from_struct_array(batch.column(last)))
                yield batch.remove_column(last).filter(passes.combine_chunks())
