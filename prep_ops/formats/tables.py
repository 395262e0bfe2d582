"""The Parquet tables of a store, and how a long one is cut into segments."""

import math
import struct
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args, get_type_hints

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.redaction import SECRET_PATTERN, without_secrets

if TYPE_CHECKING:
    import numpy as np

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)

ROW_GROUP = 32_768
GROUP_BYTES = 32 * 2**20  # A row group ends sooner where its rows are long.
_MOST_PIECES = 256  # Of a table that is being put together. Each takes memory, however few rows it has.
_JSON_BYTES_AT_ONCE = 2**20
_KEY = pa.uuid()
_TEXT = pa.string()

Key = Annotated[bytes, _KEY]
_TYPES = {str: _TEXT, int: pa.int64(), float: pa.float64(), bool: pa.bool_(), bytes: pa.binary(), Key: _KEY}

# One line for each source row.
LISTING = pa.schema(
    {
        "position": pa.int64(),
        "ref": _TEXT,
        "text": _TEXT,
        "meta": _TEXT,
        "split": _TEXT,
        "label": pa.int64(),
        "attributes": _TEXT,
        "container": _TEXT,
        "member": _TEXT,
        "version": _TEXT,  # In a child, the name of the row's parent.
        "size": pa.int64(),
        "crop": _TEXT,
        "expected_hash": _TEXT,
        "reason": _TEXT,
        "detail": _TEXT,  # In a child, it is set if a person corrected the caption.
        "content": _KEY,
        "picture": _KEY,
        "image": _KEY,  # Null when the picture is the whole image.
    }
)
HASH_WORDS = {name: pa.uint64() for name in "abcd"}
LOOK_HASHES = pa.schema({"look": _KEY, **HASH_WORDS})

# A chunk of a derived column. It also has `value`, of the column's own type. Any bytes lie in a pack beside it.
CHUNK = pa.schema(
    {
        "item": _KEY,
        "sha256": pa.binary(),  # The original's, by which a purge finds the line.
        "crop": _TEXT,
        "reason": _TEXT,
        "detail": _TEXT,
        "is_transient": pa.bool_(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "checksum": pa.int64(),
    }
)


# Where some bytes lie, in one of a release's files. Without a checksum, the row has their SHA-256.
PLACE = pa.struct({"file": pa.int64(), "offset": pa.int64(), "length": pa.int64(), "checksum": pa.int64()})
# Two looks that are copies of one picture. With `is_exemplar`, the first counts as the second.
LOOK_PAIRS = pa.schema({"one": _KEY, "other": _KEY, "is_exemplar": pa.bool_()})
# Two references or hashes that a person says are no copies.
ITEM_PAIRS = pa.schema({"one": _TEXT, "other": _TEXT})
# One line for each picture of a benchmark.
BENCHMARK = pa.schema(
    {"name": _TEXT, "sha256": pa.binary(), "location": _TEXT, "offset": pa.int64(), "length": pa.int64()}
)
# The lines of the side tables that are joined by row id or picture hash, each with its join's number. `fields` is JSON.
SIDE_LINES = pa.schema({"number": pa.int32(), "key": _TEXT, "fields": _TEXT})
DECIDED_PICTURES = pa.schema({"picture": _KEY, "ref": _TEXT, "sha256": _TEXT})
# References and hashes to leave out.
ITEMS = pa.schema({"item": _TEXT})
# One line for each source row of a release. Some columns may follow:
# a place for each size; with `filters.where`, `was_null`; with signals, `signals`; and with a mix, `captions`.
INDEX = pa.schema(
    {
        "position": pa.int64(),
        "id": _TEXT,
        "ref": _TEXT,
        "crop": _TEXT,
        "fate": _TEXT,
        "rule": _TEXT,
        "detail": _TEXT,  # For people. No code reads it.
        "copy_of": _TEXT,  # The id of a kept row, or the SHA-256 of a benchmark's picture.
        "lost_because": _TEXT,  # Of a duplicate, for people: why the other stayed.
        "former_split": _TEXT,  # Of a duplicate: the split that it would have had.
        "split": _TEXT,
        "sha256": _TEXT,
        "width": pa.int32(),
        "height": pa.int32(),
        "text": _TEXT,
        "label": pa.int64(),
        "attributes": _TEXT,
        "meta": _TEXT,
        "is_corrected": pa.bool_(),  # True if a person gave its caption or its label.
        "is_joined": pa.bool_(),  # True if `meta` has fields that were joined by its id or its picture's hash.
        "source_text": _TEXT,  # What a person's caption replaces.
        "part": _TEXT,
        "slot": pa.int32(),  # Its line in the part's ledger.
        "item": _KEY,
        "edited": _KEY,  # The item of the edited picture, where `edits` changed it.
        "place": PLACE,  # Of the original, or of the bytes that stand in for it.
        "converted_sha256": _TEXT,  # Of those bytes.
        "stored_width": pa.int32(),
        "stored_height": pa.int32(),
        "first": pa.bool_(),  # The picture's first kept row in its split.
    }
)
# The kept rows that a release added or changed; and those that it removed, by their position in the release before.
CHANGES = pa.schema({"position": pa.int64(), "change": _TEXT})
# SQL for a row's id, from its `content` and, unless it is the first row with that content, its `occurrence`.
CONTENT = "lower(hex(content::BLOB))"
ROW_ID = f"if(occurrence IS NULL, {CONTENT}, sha256({CONTENT} || ' ' || occurrence)[:32])"
# SQL for what a row's id does not cover, since that outlasts a correction and such a join. For most rows it is empty.
CORRECTIONS = "if(is_corrected, concat(' ', label, ' ', text), '') || if(is_joined, meta, '')"

_REPEATING_COLUMNS = ("split", "container", "reason", "fate", "rule", "part")


def schema_of(line: type) -> pa.Schema:
    """Of the table whose lines are such named tuples or models."""
    hints = get_type_hints(line, include_extras=True)
    return pa.schema({name: _arrow_type(hints[name]) for name in getattr(line, "_fields", None) or line.model_fields})  # type: ignore[attr-defined]


def _arrow_type(kind: Any) -> pa.DataType:
    if kind in _TYPES:
        return _TYPES[kind]
    if not (inner := get_args(kind)):
        return pa.struct(schema_of(kind))
    return _arrow_type(inner[0]) if type(None) in inner else pa.list_(_arrow_type(inner[0]))


def place_column(size: int | str | None) -> str:
    """The column of the index that says where one size lies; without a size, where the whole picture does."""
    return "place" if size is None else f"place_{size}"


def conform(table: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """The schema's columns, in its types. DuckDB gives keys as plain binary, and may type a NULL as a number."""
    columns = []
    for field in schema:
        column = table[field.name]
        if column.null_count == len(column):
            column = pa.nulls(len(column), field.type)
        elif field.type == _KEY and column.type != _KEY:
            column = column.cast(pa.binary(16))
        columns.append(column.cast(field.type))
    return pa.table(columns, schema=schema)


def has_secret(texts: pa.Array | pa.ChunkedArray) -> Any:
    """For each text; null for a null."""
    import pyarrow.compute as pc

    return pc.match_substring_regex(texts, SECRET_PATTERN)


def without_secrets_in(rows: Rows, columns: Collection[str]) -> Rows:
    import pyarrow.compute as pc

    for at, name in enumerate(rows.column_names):
        if name in columns and pc.any(has_secret(rows[name])).as_py():
            texts = [text and without_secrets(text) for text in rows[name].to_pylist()]
            rows = rows.set_column(at, name, pa.array(texts, pa.string()))
    return rows


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    repeating = [name for name in _REPEATING_COLUMNS if name in schema.names]
    return pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=repeating, write_statistics=False)


def _rows_in_a_group(table: pa.Table | pa.RecordBatch) -> int:
    """To read one key, DuckDB parses the JSON of up to 2,048 rows of a group at once, at many times its size."""
    if "meta" not in table.schema.names or _bytes_of(table["meta"]) <= _JSON_BYTES_AT_ONCE:
        return ROW_GROUP
    import pyarrow.compute as pc

    rows = int(_JSON_BYTES_AT_ONCE // max(1, pc.mean(pc.binary_length(table["meta"]).fill_null(0)).as_py()))
    return max(1, rows) if rows < 2_048 else ROW_GROUP


def write_table(path: Path, table: pa.Table) -> Path:
    return write_stream(path, [table.combine_chunks()], table.schema)


def write_stream(path: Path, tables: Iterable[pa.Table | pa.RecordBatch], schema: pa.Schema) -> Path:
    with _writer(path, schema) as writer:
        for table in tables:
            for group in regrouped([table]) if _bytes_of(table) > GROUP_BYTES else [table]:
                writer.write(group, _rows_in_a_group(group))
    return path


def to_lines(table: pa.Table) -> list[dict[str, Any]]:
    """Rows as dictionaries, with keys as bytes."""
    plain = pa.schema([(field.name, pa.binary(16) if field.type == _KEY else field.type) for field in table.schema])
    lines: list[dict[str, Any]] = table.cast(plain).to_pylist()
    return lines


def text_scalar(text: str) -> pa.Scalar:
    """For comparing with a column. Given a Python string, pyarrow would spend half a second on loading pandas."""
    data = text.encode()
    return pa.Array.from_buffers(
        pa.string(), 1, [None, pa.py_buffer(struct.pack("=2i", 0, len(data))), pa.py_buffer(data)]
    )[0]


def as_numpy(column: pa.ChunkedArray) -> "np.ndarray":
    """Numbers with no nulls. `to_numpy` would import pandas, which takes longer than a loader's first batch."""
    import numpy as np

    chunks = [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]
    return np.concatenate(chunks) if chunks else np.zeros(0, int)


def read_table(path: str | Path, columns: list[str] | None = None) -> pa.Table:
    """A short one, for which waking Arrow's threads would take longer than the reading."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        return file.read(columns, use_threads=False)


def read_batches(paths: Iterable[str | Path], columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, columns).to_batches()


def _bytes_of(values: pa.Table | pa.RecordBatch | pa.ChunkedArray) -> int:
    try:
        return int(values.nbytes)
    except pa.ArrowTypeError:  # An older pyarrow cannot tell which bytes a column of views uses.
        return int(values.get_total_buffer_size())


def _rows_within(table: pa.Table, most_bytes: int) -> int:
    """At least one. Only the values count, so the answer does not depend on the batches that they came in."""
    import pyarrow.compute as pc

    views = pa.string_view(), pa.binary_view()
    of_unknown_length = (each for each in table.columns if pa.types.is_nested(each.type) or each.type in views)
    sizes = pa.repeat(sum(map(_bytes_of, of_unknown_length)) // max(1, len(table)), len(table))
    for column in table.columns:
        if column.type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
            sizes = pc.add(sizes, pc.binary_length(column).fill_null(0))
    return max(1, int(pc.sum(pc.less_equal(pc.cumulative_sum(sizes), most_bytes)).as_py() or 0))


class RowStream:
    """Hands out a stream of batches in tables of any length."""

    def __init__(self, batches: Iterable[pa.Table | pa.RecordBatch]) -> None:
        self._batches = iter(batches)
        self._rest: pa.Table | None = None

    def take(self, count: int, most_bytes: float = math.inf) -> pa.Table | None:
        pieces = [] if self._rest is None else [self._rest]
        held, size, look_at = sum(map(len, pieces)), sum(map(_bytes_of, pieces)), most_bytes
        while held < count:
            if size > look_at:
                if _rows_within(pa.concat_tables(pieces), int(most_bytes)) < held:
                    break
                look_at = size * 1.1
            if (batch := next(self._batches, None)) is None:
                break
            pieces.append(pa.table(batch))
            if len(pieces) > _MOST_PIECES:
                pieces = [pa.concat_tables(pieces).combine_chunks()]
            held, size = held + len(batch), size + _bytes_of(batch)
        if not held:
            return None
        table = pa.concat_tables(pieces)
        if size > most_bytes:
            count = min(count, _rows_within(table, int(most_bytes)))
        self._rest = table.slice(count) if count < held else None
        return table.slice(0, count).combine_chunks()


def regrouped(batches: Iterable[pa.Table | pa.RecordBatch], most_bytes: int | None = None) -> Iterator[pa.Table]:
    """The same rows, in tables of one row group each."""
    stream = RowStream(batches)
    return iter(lambda: stream.take(ROW_GROUP, most_bytes or GROUP_BYTES), None)


def write_segment(path: Path, batches: Iterable[pa.Table], schema: pa.Schema) -> Path:
    """One segment on its own, in the row groups that `write_segments` would give it."""
    return write_stream(path, regrouped(batches), schema)


def segment_rows(start: int) -> int:
    """Segments grow with the table: the first opens at once, and 70 million rows need about 120."""
    return max(2_000, min(1_000_000, start // 8))


def segment_starts(rows: int) -> list[int]:
    """Where each segment of a table starts, and where the last one ends."""
    starts = [0]
    while starts[-1] < rows:
        starts.append(min(rows, starts[-1] + segment_rows(starts[-1])))
    return starts


def write_segments(
    folder: Path, name: str, batches: Iterable[pa.Table], schema: pa.Schema, start: int = 0
) -> list[Path]:
    """Cut at fixed row numbers, so that appending rows leaves the bytes of all but the last segment as they were.

    `start` is the number of rows in the segments before these.
    """
    stream, written = RowStream(batches), start
    paths: list[Path] = []
    while True:
        left = segment_rows(written)
        if (group := stream.take(min(left, ROW_GROUP), GROUP_BYTES)) is None:
            return paths
        paths.append(path := folder / f"{name}-{len(paths)}.parquet")
        with _writer(path, schema) as writer:
            while group is not None:
                writer.write_table(group, _rows_in_a_group(group))
                written, left = written + len(group), left - len(group)
                group = stream.take(min(left, ROW_GROUP), GROUP_BYTES) if left else None
