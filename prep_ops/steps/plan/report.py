"""What a dry run foresees."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from prep_ops.describe import describe_plan
from prep_ops.progress import as_text
from prep_ops.steps.report import Report
from prep_ops.store.documents import Data

if TYPE_CHECKING:
    from prep_ops.reading.release import Release


class PlannedRows(Data):
    source: int
    added: int
    changed: int
    removed: int
    kept: int
    undecided: int  # Their pictures or signals are yet to come.
    dropped: dict[str, int]
    dropped_by_rule: dict[str, int]
    null_by_rule: dict[str, int]


class PlanReport(Report):
    """What a build would do. Printed, it is what the command says, and `model_dump()` gives what `--json` does."""

    date: str
    trial: bool
    compared_with: dict[str, str] | None
    rows: PlannedRows
    parts: dict[str, int]
    images_to_fetch: int
    pictures_to_resize: int
    rows_to_measure: int
    values_to_compute: dict[str, int]
    bytes_to_write: int
    shard_bytes_to_rewrite: int
    store_bytes: dict[str, int]
    store_savings: list[dict[str, Any]]
    failed_checks: list[str]
    waived_checks: list[str]
    unchanged: bool
    latest_stays: str | None
    unknown: list[str]
    warnings: list[str]

    @cached_property
    def release(self) -> "Release | None":
        """The release that the plan is compared with, if there is one."""
        return self._open(self.compared_with["release"]) if self.compared_with else None

    def __str__(self) -> str:
        return "\n".join(map(as_text, describe_plan(self.model_dump())))
