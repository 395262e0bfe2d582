"""Passing or refusing a run, and drafting its manifest."""

from collections.abc import Callable, Iterable
from typing import NoReturn

from prep_ops.releases.model import Manifest, Part
from prep_ops.steps.publish.decision import decide_publish
from prep_ops.steps.records import DraftRecord, ListingRecord, Selection
from prep_ops.steps.report import RefusedError, build_report
from prep_ops.steps.run import Run
from prep_ops.steps.validate.manifest import bare_manifest, checked_manifest, with_changes
from prep_ops.store.repository import Repository

LoadParts = Callable[[Iterable[str]], list[Part]]


def validate(corpus: Repository, run: Run, selection: Selection, load_parts: LoadParts) -> None:
    decision = decide_publish(corpus, run, selection)
    if decision.failed_checks:
        if run.gates.on_refusal == "ask":  # The draft lets a person see the pictures before deciding.
            draft(corpus, run, selection, load_parts, decision.previous)
        refuse(corpus, run, selection, decision.failed_checks)
    if not decision.identical_release:
        draft(corpus, run, selection, load_parts, decision.previous)


def refuse(corpus: Repository, run: Run, selection: Selection, failed_checks: list[str]) -> NoReturn:
    corpus.save(f"refused/{run.id}.json", bare_manifest(run, selection, failed_checks=failed_checks))
    raise RefusedError(build_report(corpus.name, run, selection, None, failed_checks=failed_checks))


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


def last_draft(corpus: Repository, run_id: str) -> Manifest | None:
    keys = [key for key in corpus.names("records/validate") if key.partition("_")[0] == run_id]
    record = corpus.record(DraftRecord, keys[-1]) if keys else None
    return record.facts if record else None
