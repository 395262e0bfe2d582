"""Users' own Parquet files and Arrow streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.errors import InputError


@contextmanager
def _rewound(file: IO[bytes], origin: str) -> Iterator[bool]:
    """Gives whether the file is Parquet."""
    file.seek(0)
    is_parquet = file.read(4) == b"PAR1"
    file.seek(0)
    try:
        yield is_parquet
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{origin}: not a whole Parquet or Arrow file: {error}") from None


def table_schema(file: IO[bytes], origin: str) -> pa.Schema:
    with _rewound(file, origin) as is_parquet:
        return pq.read_schema(file) if is_parquet else pa.ipc.open_stream(file).schema


def table_batches(file: IO[bytes], origin: str, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with _rewound(file, origin) as is_parquet:
        if is_parquet:
            yield from pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(256, columns=columns)
        else:
            yield from (batch if columns is None else batch.select(columns) for batch in pa.ipc.open_stream(file))
