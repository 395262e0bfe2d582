"""Build and refresh image and image-text training corpora.

The public names are those in `__all__` here, in `prep_ops.torch`, `prep_ops.airflow` and
`prep_ops.airflow.operators`. Every other module is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from prep_ops.errors import CheckError, InputError, PrepOpsError, StoreError

if TYPE_CHECKING:
    from prep_ops.lookup.nearest import search
    from prep_ops.reading.release import Release, open_release
    from prep_ops.spec.signals import SignalSettings
    from prep_ops.spec.source_base import SourceSettings

__version__ = "0.2.0"
__all__ = [
    "CheckError",
    "InputError",
    "PrepOpsError",
    "Release",
    "SignalSettings",
    "SourceSettings",
    "StoreError",
    "open_release",
    "search",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use: DAG parsing and image workers import this package and need none of them.
    homes = {"SignalSettings": "spec.signals", "SourceSettings": "spec.source_base", "search": "lookup.nearest"}
    if name not in __all__:
        raise AttributeError(f"module 'prep_ops' has no attribute {name!r}")
    return getattr(import_module(f"prep_ops.{homes.get(name, 'reading.release')}"), name)
