"""An array, or a mapping of arrays, as the bytes of a `.npy` file. A mapping is a record with a field for each key."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, Mapping):
        fields = {str(key): _as_array(each) for key, each in value.items()}
        return np.array(tuple(fields.values()), [(key, each.dtype, each.shape) for key, each in fields.items()])
    if hasattr(value, "detach"):  # From torch, on any device. NumPy has no bfloat16.
        value = (value.float() if "bfloat" in str(value.dtype) else value).detach().cpu()
    if (array := np.asarray(value)).dtype.hasobject:
        raise ValueError(f"beside an array, a value must be an array, a number or text, not {type(value).__name__}")
    return array


def array_bytes(value: Any) -> bytes:
    np.save(file := io.BytesIO(), _as_array(value), allow_pickle=False)
    return file.getvalue()


def _opened(array: np.ndarray) -> Any:
    if array.dtype.names:
        return {name: _opened(array[name]) for name in array.dtype.names}
    return (
        array.item()
        if array.dtype.kind == "U" and not array.ndim
        else array.astype("f4" if array.dtype == "f2" else array.dtype)
    )


def read_array(data: bytes) -> Any:
    """16-bit floats are given as 32-bit ones."""
    return _opened(np.load(io.BytesIO(data), allow_pickle=False))


def vector_bytes(vector: np.ndarray) -> bytes:
    return vector.astype("<f2").tobytes()


def read_vector(data: bytes) -> np.ndarray:
    return np.frombuffer(data, "<f2").astype(np.float32)
