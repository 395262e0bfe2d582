"""Where the oldest libraries that we support differ from the newest. Airflow's are in `prep_ops.airflow.compat`."""

import importlib
from contextlib import suppress
from typing import Any


def simd_resizer() -> Any:
    """None where it is not installed. It was renamed in version 4."""
    for name in ("cykooz_resizer", "cykooz.resizer"):
        with suppress(ModuleNotFoundError):
            return importlib.import_module(name)
    return None


def lmdb_engine_0_9() -> dict[str, Any]:
    """Arguments for `lmdb.open`. Before the binding had a choice of engines, 0.9 was its only one."""
    import lmdb

    return {"lib_version": 0} if hasattr(lmdb.Environment, "lib_version") else {}


def null_where(condition: Any, values: Any) -> Any:
    """Of Arrow arrays. Given a bare null and a slice of texts, pyarrow 21's `if_else` returns other bytes."""
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.if_else(condition, pa.nulls(len(values), values.type), values)
