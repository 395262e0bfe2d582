"""Reading upstream pickles, which may name only what NumPy arrays need."""

import pickle
from typing import IO, Any

from prep_ops.errors import InputError

_ALLOWED = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),  # How protocol 2 spells bytes.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would call {module}.{name}, which is not on the allow-list")
        return super().find_class(module, name)


def load_pickle(file: IO[bytes], origin: str) -> Any:
    try:
        return _Unpickler(file, encoding="latin1").load()  # CIFAR-10 was pickled by Python 2.
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{origin}: cannot read this pickle: {error}") from None
