"""Build and refresh image and image-text training corpora.

The public names are those in `__all__` here, in `prep_ops.torch`, `prep_ops.airflow` and
`prep_ops.airflow.operators`. Every other module is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from prep_ops.errors import CheckError, InputError, PrepOpsError, RefusedError, StoreError

if TYPE_CHECKING:
    from prep_ops.api.building import build, plan
    from prep_ops.api.upkeep import ExportReport, GcReport, TakedownReport, export, gc, takedown
    from prep_ops.lookup.nearest import search
    from prep_ops.reading.release import Release, open_release
    from prep_ops.spec.model import Spec
    from prep_ops.spec.signals import SignalSettings
    from prep_ops.spec.source_base import SourceSettings
    from prep_ops.steps.plan.report import PlanReport
    from prep_ops.steps.report import BuildReport

__version__ = "0.3.0"
__all__ = [
    "BuildReport", "CheckError", "ExportReport", "GcReport", "InputError", "PlanReport", "PrepOpsError", "RefusedError",
    "Release", "SignalSettings", "SourceSettings", "Spec", "StoreError", "TakedownReport",
    "build", "export", "gc", "open_release", "plan", "search", "takedown",
]  # fmt: skip
_HOMES = {
    "api.building": ("build", "plan"),
    "api.upkeep": ("ExportReport", "GcReport", "TakedownReport", "export", "gc", "takedown"),
    "lookup.nearest": ("search",),
    "reading.release": ("Release", "open_release"),
    "spec.model": ("Spec",),
    "spec.signals": ("SignalSettings",),
    "spec.source_base": ("SourceSettings",),
    "steps.plan.report": ("PlanReport",),
    "steps.report": ("BuildReport",),
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: DAG parsing and image workers import this package and need none of them.
    for module in (module for module, names in _HOMES.items() if name in names):
        return getattr(import_module(f"prep_ops.{module}"), name)
    raise AttributeError(f"module 'prep_ops' has no attribute {name!r}")
