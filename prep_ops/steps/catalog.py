"""Bringing the catalog up to date, and merging its copies of the records' lines. `corpus/catalog.py` reads it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep_ops.columns.estimates import in_groups
from prep_ops.concurrency import thread_map
from prep_ops.corpus.catalog import Catalog, catalog_state, records_in
from prep_ops.corpus.lists import load_table, write_pieces
from prep_ops.corpus.record_table import BLOB, LINES, RECORDS, Records
from prep_ops.corpus.records import ChunkFacts, ChunkRecord, OutputRecord, PackRecord
from prep_ops.errors import CheckError
from prep_ops.formats.sql import MERGED_COLUMNS
from prep_ops.formats.tables import conform, read_batches, read_table, regrouped, write_stream
from prep_ops.store.documents import Blob, Record, digest, new_id, record_path
from prep_ops.store.repository import CATALOG, CATALOG_FOLDER, Repository, as_blob
from prep_ops.store.scratch import scratch_folder

FEWEST_RECORDS = 32  # Of one step for a catalog, and of one column for a merged table. Fewer are opened as quickly.
_LINES_IN_A_TABLE, _BYTES_IN_A_TABLE = 1_000_000, 2**28
_KINDS: tuple[type[Record], ...] = (PackRecord, ChunkRecord, OutputRecord)


def update_catalog(corpus: Repository, lists_the_folders: bool = False) -> None:
    """Of two that race, the second changes nothing. Damage costs the catalog, and is left for others to report."""
    if not corpus.has_catalog():
        if all(len(corpus.names(f"records/{kind.step_name()}")) < FEWEST_RECORDS for kind in _KINDS):
            return
        corpus.save(CATALOG, Catalog(revision=new_id()))  # From here on, writers leave notes.
    if not (state := catalog_state(corpus)):
        return
    lists, found = {}, set[str | None]([None])
    try:
        for kind in _KINDS:
            records, step = records_in(corpus, kind, state, None, lists_the_folders), kind.step_name()
            table = _with_merged_lines(corpus, records) if step in LINES else records.table
            before = set(state.catalog.lists.get(step, ()))
            with scratch_folder() as scratch:
                lists[step] = [_stored(corpus, path, before) for path in write_pieces(table, scratch)]
            found.update(record_path(step, key) for key in (records.keys if state.notes else ()))
    except CheckError:
        corpus.forget_catalog()
        return
    catalog = Catalog(revision=new_id(), lists=lists)
    if lists == state.catalog.lists or corpus.save(CATALOG, catalog, if_version=state.version):
        # A note whose record is not there stays, since the record may be on its way.
        corpus.delete(note for note, record in state.notes.items() if record in found)


def _stored(corpus: Repository, path: Path, there: set[Blob]) -> Blob:
    return blob if (blob := as_blob(CATALOG_FOLDER, path)) in there else corpus.put_and_read_back(CATALOG_FOLDER, path)


def unused_catalog_files(corpus: Repository) -> dict[str, int]:
    """With their sizes. Nothing may be writing to the corpus."""
    if not (files := corpus.paths(CATALOG_FOLDER)) or not (state := catalog_state(corpus)):
        return files
    pieces = [piece for some in state.catalog.lists.values() for piece in some]
    used = {CATALOG, *(piece.path for piece in pieces)}
    used.update(note for note, record in state.notes.items() if not record or corpus.store.stat(corpus.key(record)))
    try:
        merged = load_table(corpus, pieces, pa.schema({"merged": BLOB}))["merged"]
    except CheckError:
        corpus.forget_catalog()
        return files
    used.update(pc.struct_field(merged, "path").unique().to_pylist())
    return {path: size for path, size in files.items() if path not in used}


class _Table(NamedTuple):
    """A merged table, or one record's own."""

    numbers: list[int]  # Of the records whose lines it has, and that are still there.
    fill: float  # As a share of a full merged table.
    is_merged: bool
    has_lost_records: bool


def _kind_of_lines(facts: Any) -> str:
    """Lines that share a table must have one type."""
    return json.dumps([facts.identity, facts.shape]) if isinstance(facts, ChunkFacts) else ""


def _tables_to_merge(records: Records[Any]) -> Iterator[list[_Table]]:
    """A merged table is merged again only with at least half as much, so each line is copied only a few times."""
    paths = pc.struct_field(records.column("merged"), "path").to_pylist()
    counts, role = records.column("merged_records").to_pylist(), LINES[records.kind.step_name()]
    amounts = zip(records.counts("pictures"), records.counts("lines"), records.of_file(role, "size"), strict=True)
    fills = [
        max((pictures + lines + 1) / _LINES_IN_A_TABLE, size / _BYTES_IN_A_TABLE) for pictures, lines, size in amounts
    ]
    for numbers in records.numbers_by(_kind_of_lines).values():
        by_table = defaultdict(list)
        for at in numbers:
            by_table[paths[at] or at].append(at)
        tables = [
            _Table(some, sum(fills[at] for at in some), bool(paths[some[0]]), len(some) < (counts[some[0]] or 0))
            for some in by_table.values()
        ]
        due = [each for each in tables if each.has_lost_records or not each.is_merged]
        if len(due) < FEWEST_RECORDS and not any(each.has_lost_records for each in due):
            continue
        fill = sum(each.fill for each in due)
        for each in sorted((each for each in tables if each.is_merged), key=lambda each: each.fill):
            if not each.has_lost_records and each.fill <= 2 * fill and each.fill + fill <= 1:
                due, fill = [each, *due], fill + each.fill
        yield from in_groups((each.fill, each) for each in due)


def _with_merged_lines(corpus: Repository, records: Records[Any]) -> pa.Table:
    def merged(tables: list[_Table]) -> pa.Table:
        numbers = [at for each in tables for at in each.numbers]
        file = pa.scalar(_merge(corpus, records, tables).model_dump(), BLOB)
        cells = {"merged": pa.repeat(file, len(numbers)), "number": range(len(numbers))}
        cells |= {"merged_records": [len(numbers)] * len(numbers), "at": numbers}
        old = records.take(numbers).table
        return pa.table({name: old[name] for name in RECORDS.names} | cells)

    if not (changed := list(thread_map(merged, _tables_to_merge(records), threads=2))):
        return records.table
    rows = list(range(len(records)))
    for row, at in enumerate((at for each in changed for at in each["at"].to_pylist()), len(records)):
        rows[at] = row
    return pa.concat_tables([records.table, *(conform(each, RECORDS) for each in changed)]).take(rows)


def _merge(corpus: Repository, records: Records[Any], tables: list[_Table]) -> Blob:
    """The records get their numbers in the order of the tables."""
    firsts = records.take(each.numbers[0] for each in tables)
    own = firsts.blobs(LINES[records.kind.step_name()])
    files = [
        Blob(**each) if each else blob for each, blob in zip(firsts.column("merged").to_pylist(), own, strict=True)
    ]

    def lines(paths: list[str], schema: pa.Schema) -> Iterator[pa.Table]:
        number = 0
        for path, table in zip(paths, tables, strict=True):
            if table.is_merged:
                before = records.take(table.numbers).column("number")
                for batch in read_batches([path]):
                    now = pc.add(pc.index_in(batch["record"], before), number)
                    yield conform(
                        batch.drop_columns("record").append_column("record", now).filter(now.is_valid()), schema
                    )
            else:
                rows = read_table(path)
                rows = rows.append_column("record", pa.repeat(number, len(rows)))
                yield conform(rows.append_column("its_line", pa.array(range(len(rows)), pa.int32())), schema)
            number += len(table.numbers)

    with scratch_folder() as scratch:
        paths = corpus.tables(files, scratch)
        fields = (each for each in pq.read_schema(paths[0]) if each.name not in MERGED_COLUMNS.names)
        # Other records may have the very same lines, and must get a table of another name.
        keys = records.take(at for each in tables for at in each.numbers).keys
        schema = pa.schema([*fields, *MERGED_COLUMNS], {"records": digest(keys)})
        path = write_stream(scratch / "merged.parquet", regrouped(lines(paths, schema)), schema)
        return corpus.put_and_read_back(CATALOG_FOLDER, path)
