"""The types of signals' values."""

import json
import math
from collections.abc import Mapping
from functools import reduce
from numbers import Real
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

# "number", "text", "boolean", a list of one shape, a mapping of shapes, or None while none is known.
# Or, only as a whole: "vector" for an embedding, and "array" for the bytes of a `.npy` file.
Shape = Any

_SQL_TYPES = {"number": "DOUBLE", "text": "VARCHAR", "boolean": "BOOLEAN", "array": "BOOLEAN", None: "DOUBLE"}
_ARROW_TYPES = {"number": "float64", "text": "string", "boolean": "bool", "array": "binary", None: "float64"}
_MOST_FIELDS = 2_000


def is_bytes(shape: Shape) -> bool:
    """Such values lie in packs, and an index has their places."""
    return shape in ("vector", "array")


def plain_shapes(shapes: dict[str, Shape]) -> dict[str, Shape]:
    return {name: shape for name, shape in shapes.items() if not is_bytes(shape)}


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays are left out."""
    plain = {name: value for name, value in values.items() if not isinstance(value, bytes)}
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in plain.items()}


def sql_type(shape: Shape) -> str:
    from prep_ops.formats.sql import quoted

    if isinstance(shape, dict):
        fields = (f"{quoted(key)} {sql_type(each)}" for key, each in shape.items())
        return f"STRUCT({', '.join(fields)})"
    return f"{sql_type(shape[0])}[]" if isinstance(shape, list) else _SQL_TYPES[shape]


def json_structure(shape: Shape) -> str:
    """As DuckDB's `json_transform` takes it."""

    def typed(shape: Shape) -> Any:
        if isinstance(shape, dict):
            return {key: typed(each) for key, each in shape.items()}
        return [typed(shape[0])] if isinstance(shape, list) else _SQL_TYPES[shape]

    return json.dumps(typed(shape))


def arrow_type(shape: Shape) -> "pa.DataType":
    import pyarrow as pa

    if isinstance(shape, dict):
        return pa.struct({key: arrow_type(each) for key, each in shape.items()})
    if isinstance(shape, list):
        return pa.list_(arrow_type(shape[0]))
    return pa.list_(pa.float32()) if shape == "vector" else pa.type_for_alias(_ARROW_TYPES[shape])


def plain_value(value: Any) -> Any:
    """A number, a boolean, text, None, or a list or mapping of those. A number that is not finite becomes None."""
    if hasattr(value, "shape"):  # From numpy or torch.
        value = value.item() if math.prod(value.shape) == 1 else value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    if isinstance(value, Mapping):
        if "" in value:
            raise ValueError("a mapping has an empty key")
        return {plain_value(str(key)): plain_value(each) for key, each in value.items()} or None
    raise ValueError(f"a value must be a number, text, a list, a mapping or an array, not {type(value).__name__}")


def shape_of(value: Any) -> Shape:
    if isinstance(value, dict):
        return {key: shape_of(each) for key, each in value.items()}
    if isinstance(value, list):
        return [reduce(common_shape, map(shape_of, value), None)]
    return {float: "number", str: "text", bool: "boolean"}.get(type(value))


def common_shape(first: Shape, second: Shape) -> Shape:
    if isinstance(second, dict) and isinstance(first := {} if first is None else first, dict):
        shape = {key: common_shape(first.get(key), second.get(key)) for key in first | second}
        if len(shape) > _MOST_FIELDS:
            raise ValueError(f"its mappings have over {_MOST_FIELDS:,} keys")
        if len({key.lower() for key in shape}) < len(shape):
            raise ValueError("two keys of its mappings differ only in their case, which rules cannot tell apart")
        return shape
    if isinstance(first, list) and isinstance(second, list):
        return [common_shape(first[0], second[0])]
    if first is None or second is None or first == second:
        return first or second
    raise ValueError(f"its values must be of one type, not both {shape_name(first)} and {shape_name(second)}")


def shape_name(shape: Shape) -> str:
    return "mapping" if isinstance(shape, dict) else "list" if isinstance(shape, list) else str(shape)
