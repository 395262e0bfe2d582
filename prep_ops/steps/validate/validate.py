"""Passing or refusing a run, and drafting its manifest."""

from collections.abc import Callable, Iterable
from typing import NoReturn

from prep_ops.releases.history import refusal_path
from prep_ops.releases.model import Manifest, Part
from prep_ops.steps.publish.decision import PublishDecision, decide_publish
from prep_ops.steps.records import DraftRecord, ListingRecord, Selection
from prep_ops.steps.report import RefusedError, build_report
from prep_ops.steps.run import Run
from prep_ops.steps.validate.manifest import checked_manifest, with_changes
from prep_ops.store.repository import Repository

LoadParts = Callable[[Iterable[str]], list[Part]]


def validate(corpus: Repository, run: Run, selection: Selection, load_parts: LoadParts) -> None:
    decision = decide_publish(corpus, run, selection)
    if decision.failed_checks:
        refuse(corpus, run, selection, load_parts, decision)
    if not decision.identical_release:
        draft(corpus, run, selection, load_parts, decision.previous)


def refuse(
    corpus: Repository, run: Run, selection: Selection, load_parts: LoadParts, decision: PublishDecision
) -> NoReturn:
    """The account is a whole manifest, so that people can see the rows and pictures before they decide."""
    failed = {"failed_checks": decision.failed_checks}
    account = draft(corpus, run, selection, load_parts, decision.previous).model_copy(update=failed)
    corpus.save(refusal_path(run.id), account)
    verdict = failed | {"previous": account.previous, "changes": account.changes, "refused_build": run.id}
    raise RefusedError(build_report(corpus.name, run, selection, None, **verdict))


def draft(
    corpus: Repository, run: Run, selection: Selection, load_parts: LoadParts, previous: Manifest | None
) -> Manifest:
    """The checked manifest of a run. It is drafted again if another release has become the one before it."""
    key = f"{run.id}_{previous.id}" if previous else run.id
    if record := corpus.record(DraftRecord, key):
        return record.facts
    listing = corpus.required_record(ListingRecord, run.listing)
    files, parts = list(listing.files.values()), load_parts(selection.parts)
    manifest = checked_manifest(corpus, run, selection, parts, files, listing.counts["rows"], previous)
    manifest = with_changes(corpus, manifest, previous)
    made = {blob.path: blob for blob in (manifest.parts, manifest.added) if blob}
    return corpus.commit(DraftRecord(key=key, files=made, facts=manifest)).facts
