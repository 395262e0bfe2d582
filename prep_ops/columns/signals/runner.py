"""What every kind of signal is to the task that computes it, and how its results become stored values."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from PIL.Image import Image

from prep_ops.corpus.shapes import plain_value
from prep_ops.errors import InputError
from prep_ops.formats.npy import array_bytes
from prep_ops.imaging.settings import Value

Inputs = dict[str, list[Any]]  # By parameter, with one item for each row.


class Runner:
    """Other threads prepare the next batches while one runs."""

    batch_size = 32
    batch_pixels = 32_000_000
    pixels_ahead = 50_000_000  # In all the batches that are being prepared.
    model_commit: str | None = None

    def group(self, image: Image) -> Hashable:
        """Only pictures of one group share a batch."""
        return None

    def prepare(self, inputs: Inputs) -> Any:
        return inputs

    def run(self, prepared: Any) -> list[Value]:
        values: list[Value] = prepared  # Where preparing is all that there is to do.
        return values

    def close(self) -> None:
        pass


def one_for_each(given: Any, rows: int, what: str) -> list[Any]:
    if hasattr(given, "itertuples"):  # A DataFrame would give its column names.
        given = given.to_dict("records")
    is_one_value = isinstance(given, str | bytes | dict) or getattr(given, "shape", None) == ()
    values = list(given) if isinstance(given, Iterable) and not is_one_value else None
    if values is None or len(values) != rows:
        found = f"one {type(given).__name__}" if values is None else f"{len(values)} values"
        raise InputError(f"{what} gave {found} for {rows} pictures; it must give a list, with one for each")
    return values


def as_values(results: list[Any], what: str, are_arrays: bool = False) -> list[Value]:
    """An array with one element counts as a number, unless the signal has larger ones."""
    try:
        if are_arrays or any(map(_has_an_array, results)):
            return [Value() if each is None else Value(data=array_bytes(each)) for each in results]
        return [Value(plain_value(each)) for each in results]
    except ValueError as error:
        raise InputError(f"{what}: {error}") from None


def _has_an_array(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_an_array, value.values()))
    return math.prod(getattr(value, "shape", ())) != 1
