"""Writing a stream of rows as CSV, TSV, JSON Lines or Parquet."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from prep_ops.errors import InputError

_EXTENSIONS = {"csv": "csv", "tsv": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet", "pq": "parquet"}
# What a spreadsheet takes for a formula, even in quotes. A leading apostrophe makes it text.
_FORMULA = r"^([\t\r\n]|[\s\pZ]*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}])"


def format_of(path: Path) -> str:
    if found := _EXTENSIONS.get(path.suffix[1:].lower()):
        return found
    raise InputError(f"{path}: end its name with .csv, .tsv, .jsonl or .parquet, or give --format")


def as_records(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    """For JSON, where `meta` is an object and every number is finite."""
    for batch in batches:
        for row in batch.to_pylist():
            row["meta"] = row["meta"] and json.loads(row["meta"])
            yield {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in row.items()}


def write_rows(file: IO[bytes], format: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    if format == "jsonl":
        file.writelines(json.dumps(row).encode() + b"\n" for row in as_records(batches))
    elif format == "parquet":
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for batch in filter(len, batches):
                writer.write_batch(batch)
    else:
        options = pyarrow.csv.WriteOptions(delimiter="," if format == "csv" else "\t")
        with pyarrow.csv.CSVWriter(file, schema, write_options=options) as writer:
            for batch in batches:
                writer.write_batch(pa.record_batch(list(map(_as_text, batch.columns)), schema=schema))


def _as_text(column: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(column, _FORMULA, r"'\1") if pa.types.is_string(column.type) else column
