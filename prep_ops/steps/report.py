"""How a build ended."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, Field, PrivateAttr

from prep_ops.corpus.manifest import RowCounts, SplitCounts
from prep_ops.corpus.records import JoinCounts, Selection
from prep_ops.corpus.run import Run
from prep_ops.describe import describe_build
from prep_ops.errors import InputError, RefusedError
from prep_ops.progress import as_text
from prep_ops.store.documents import Data
from prep_ops.store.repository import Repository

if TYPE_CHECKING:
    from prep_ops.reading.release import Release


class Report(Data):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    name: str
    _corpus: Repository = PrivateAttr()

    def of(self, corpus: Repository) -> Self:
        self._corpus = corpus
        return self

    def _open(self, release: str) -> "Release":
        from prep_ops.reading.release import open_release  # It loads Arrow, which a quiet run can do without.

        return open_release(f"{self.name}@{release}", self._corpus.store.url)

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))


class ReleaseReport(Report):
    release_id: str | None = Field(validation_alias="release", serialization_alias="release")

    @cached_property
    def release(self) -> "Release":
        """The release that now stands for it."""
        if not self.release_id:
            raise InputError(f"there is no release of {self.name} to open")
        return self._open(self.release_id)


class BuildReport(ReleaseReport):
    """What a build did. Printed, it is what the command says, and `model_dump()` gives what `--json` does."""

    date: str
    published: bool = False
    moved_latest: bool = False
    trial: bool
    content_digest: str
    failed_checks: list[str] = []
    refused_build: str | None = None  # The id by which `rows`, `show`, `diff` and `report` open it.
    waived_checks: list[str] = []  # The gates that it was forced or approved through.
    latest_stays: str | None = None  # Why, where a new release does not become the latest.
    previous: str | None = None
    changes: dict[str, int] = {}  # Rows added, changed and removed since `previous`.
    parents: list[str] = []  # The releases that a corpus of corpora was made from.
    rows: RowCounts
    splits: dict[str, SplitCounts]
    without_caption: int | None = None  # Kept rows.
    rules: dict[str, dict[str, int]]
    signals: dict[str, dict[str, Any]]
    joins: list[JoinCounts]
    hosts: list[dict[str, Any]]
    examples: dict[str, list[dict[str, Any]]]
    warnings: list[str]
    work: dict[str, int] = {}  # What this process did.

    def as_refusal(self) -> RefusedError:
        return RefusedError(f"{self.name} was refused: {'; '.join(self.failed_checks)}", self)

    def __str__(self) -> str:
        return "\n".join(map(as_text, describe_build(self.model_dump())))


def build_report(name: str, run: Run, selection: Selection, release: str | None, **verdict: Any) -> BuildReport:
    return BuildReport(
        name=name,
        date=run.date,
        release_id=release,
        trial=run.is_trial,
        content_digest=selection.content_digest,
        parents=run.lineage.parents,
        rows=selection.rows,
        splits=selection.splits,
        without_caption=selection.rows.kept - selection.summary["annotated"]["caption"],
        rules=selection.summary["rules"],
        signals=selection.summary["signals"],
        joins=run.joins,
        hosts=selection.summary["hosts"][:10],
        examples={reason: rows[:3] for reason, rows in selection.summary["examples"].items()},
        warnings=run.warnings + selection.summary["warnings"],
        **verdict,
    )
