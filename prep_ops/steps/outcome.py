"""How a build ended."""

from typing import TYPE_CHECKING, Any

from prep_ops.errors import CheckError
from prep_ops.steps.run import Run

if TYPE_CHECKING:
    from prep_ops.steps.select import Selection

Outcome = dict[str, Any]


def outcome_of(run: Run, selection: "Selection", release: str | None, **facts: Any) -> Outcome:
    return {
        "name": run.spec.name,
        "date": run.date,
        "release": release,
        "published": False,
        "moved_latest": False,
        "trial": run.is_trial,
        "content_digest": selection.content_digest,
        "failed_checks": [],
        "rows": selection.rows.model_dump(),
        "splits": {name: counts.model_dump() for name, counts in selection.splits.items()},
        "hosts": selection.summary["hosts"][:10],
        "examples": {reason: rows[:3] for reason, rows in selection.summary["examples"].items()},
        "warnings": run.warnings + selection.summary["warnings"],
        **facts,
    }


class RefusedError(CheckError):
    """A gate stopped the build. Nothing that it fetched is lost."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"{outcome['name']} was refused: {'; '.join(outcome['failed_checks'])}")
        self.outcome = outcome
