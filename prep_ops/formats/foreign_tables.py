"""Users' own Parquet files and Arrow files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.errors import InputError

_PARQUET, _ARROW_FILE = b"PAR1", b"ARRO"


def bytes_in(cell: Any) -> bytes | None:
    """A cell's own bytes, or those of an image feature of `datasets`."""
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return data if isinstance(data, bytes) else None


def class_names(schema: pa.Schema, column: str | None) -> list[str]:
    """The names that `datasets` gives to a column's class numbers, if any."""
    try:
        return list(map(str, json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]))
    except (KeyError, TypeError, ValueError):
        return []


@contextmanager
def _rewound(file: IO[bytes], origin: str) -> Iterator[bytes]:
    """Gives the file's first bytes."""
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    try:
        yield start
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{origin}: not a whole Parquet or Arrow file: {error}") from None


def table_schema(file: IO[bytes], origin: str) -> pa.Schema:
    with _rewound(file, origin) as start:
        if start == _PARQUET:
            return pq.read_schema(file)
        return (pa.ipc.open_file if start == _ARROW_FILE else pa.ipc.open_stream)(file).schema


def table_batches(file: IO[bytes], origin: str, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with _rewound(file, origin) as start:
        if start == _PARQUET:
            yield from pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(256, columns=columns)
            return
        if start == _ARROW_FILE:
            batches = map((whole := pa.ipc.open_file(file)).get_batch, range(whole.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        yield from (batch if columns is None else batch.select(columns) for batch in batches)
