"""Lists that grow with the number of parts. Each is a typed table in a few files, which a document names."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from prep_ops.concurrency import thread_map
from prep_ops.formats.tables import conform, read_table, schema_of, write_stream, write_table
from prep_ops.store.documents import Blob, Data, Record
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder, scratch_folder_anywhere

Line = TypeVar("Line", bound=Data)

_FEWEST_LINES_IN_A_PIECE = 256


def put_table(corpus: Repository, rows: Iterable[pa.Table | pa.RecordBatch], schema: pa.Schema) -> Blob:
    with scratch_folder() as scratch:
        tables = (conform(each, schema) for each in rows)
        return corpus.put("tables", write_stream(scratch / "table.parquet", tables, schema))


def write_pieces(table: pa.Table, folder: Path) -> Iterator[Path]:
    """Their lengths are falling powers of two, so they are few, and an append mostly changes only short ones."""
    start = 0
    while True:  # An empty table has a piece too.
        left = len(table) - start
        length = 2 ** (left.bit_length() - 1) if left >= _FEWEST_LINES_IN_A_PIECE else left
        yield write_table(folder / f"{start}.parquet", table.slice(start, length))
        if (start := start + length) == len(table):
            return


def save_table(corpus: Repository, table: pa.Table) -> list[Blob]:
    with scratch_folder() as scratch:
        return list(thread_map(lambda path: corpus.put("tables", path), write_pieces(table, scratch), threads=4))


def load_table(corpus: Repository, pieces: Sequence[Blob], schema: pa.Schema) -> pa.Table:
    """The schema may have only some of its columns."""
    # The cache may evict one piece to make room for the next.
    with scratch_folder_anywhere() if corpus.is_remote else nullcontext() as held:
        paths = list(thread_map(lambda piece: corpus.checked(piece, held), pieces))
        tables = [conform(read_table(path, schema.names), schema) for path in paths]
    return pa.concat_tables(tables or [schema.empty_table()])


def as_table(kind: type[Line], lines: Iterable[Line]) -> pa.Table:
    return pa.Table.from_pylist([line.model_dump() for line in lines], schema_of(kind))


def save_list(corpus: Repository, kind: type[Line], lines: Iterable[Line]) -> list[Blob]:
    return save_table(corpus, as_table(kind, lines))


def load_list(corpus: Repository, kind: type[Line], pieces: Sequence[Blob]) -> list[Line]:
    return list(map(kind.model_validate, load_table(corpus, pieces, schema_of(kind)).to_pylist()))


def as_files(role: str, pieces: Iterable[Blob]) -> dict[str, Blob]:
    """For a record's `files`."""
    return {f"{role} {number}": piece for number, piece in enumerate(pieces)}


def pieces_in(record: Record, role: str) -> list[Blob]:
    return [piece for name, piece in record.files.items() if name.startswith(f"{role} ")]
