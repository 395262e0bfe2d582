"""A row's metadata as JSON: of one row, and of many at once."""

import json
import math
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.sources.base import as_json_value

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=as_json_value).encode
_ESCAPED = b'"\\' + bytes(range(0x20))


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def meta_json(fields: dict[str, Any] | None) -> str:
    try:
        return _to_json(fields) if fields else "{}"
    except ValueError:
        return _to_json(_without_nan(fields))


def as_text_column(column: pa.Array) -> pa.Array | None:
    """None unless it holds only text and nulls."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return column.cast(pa.string()) if kind in (pa.string(), pa.large_string(), pa.null()) else None


def may_hold(texts: pa.Array, characters: bytes) -> bool:
    """False if no text has any of them. A look at the bytes is many times as fast as a pattern."""
    data = b"".join(filter(None, texts.buffers()[2:]))
    return any(character in data for character in characters)


def meta_column(columns: Mapping[str, pa.Array]) -> pa.Array:
    """What `meta_json` gives for each row of one or more columns."""
    pieces: list[str | pa.Array] = []
    for name, column in columns.items():
        pieces += [f"{',' if pieces else '{'}{_to_json(name)}:", _as_json(column).fill_null("null")]
    return pc.binary_join_element_wise(*pieces, "}", "")


def _as_json(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.string())
    if column.type in (pa.float32(), pa.float64()):  # Arrow spells them otherwise.
        is_finite = pc.is_finite(column)
        values = pc.if_else(is_finite, column, 0).fill_null(0).cast(pa.float64()).to_numpy().tolist()
        return pc.if_else(is_finite, pa.array(map(repr, values), pa.string()), None)
    if (texts := as_text_column(column)) is None:
        return _one_by_one(column)
    quoted = pc.binary_join_element_wise('"', texts, '"', "")
    if not may_hold(texts, _ESCAPED):
        return quoted
    needs_escapes = pc.match_substring_regex(texts, r'["\\\x00-\x1f]').fill_null(False)
    return pc.replace_with_mask(quoted, needs_escapes, _one_by_one(texts.filter(needs_escapes)))


def _one_by_one(column: pa.Array) -> pa.Array:
    return pa.array([_to_json(_without_nan(value)) for value in column.to_pylist()], pa.string())
