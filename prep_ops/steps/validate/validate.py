"""Passing or refusing a run, and drafting its manifest."""

from typing import NoReturn

from prep_ops.corpus.history import refusal_path
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.records import DraftRecord, ListingRecord, Selection
from prep_ops.corpus.run import Run
from prep_ops.formats.tables import LISTING, conform, read_batches, without_secrets_in, write_segment
from prep_ops.steps.report import build_report
from prep_ops.steps.validate.decision import PublishDecision, decide_publish
from prep_ops.steps.validate.manifest import bare_manifest, checked_manifest, with_changes
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder


def validate(corpus: Repository, run: Run, selection: Selection) -> None:
    decision = decide_publish(corpus, run, selection)
    if decision.failed_checks:
        refuse(corpus, run, selection, decision)
    if not decision.identical_release:
        draft(corpus, run, selection, decision.previous)


def refuse(corpus: Repository, run: Run, selection: Selection, decision: PublishDecision) -> NoReturn:
    """The account is a whole manifest, so that people can see the rows and pictures before they decide."""
    failed = {"failed_checks": decision.failed_checks}
    account = draft(corpus, run, selection, decision.previous).but(**failed)
    corpus.save(refusal_path(run.id), account)
    verdict = failed | {"previous": account.previous, "changes": account.changes, "refused_build": run.id}
    report = build_report(corpus.name, run, selection, None, **verdict)
    raise report.as_refusal()


def draft(corpus: Repository, run: Run, selection: Selection, previous: Manifest | None) -> Manifest:
    """The checked manifest of a run. It is drafted again if another release has become the one before it."""
    key = f"{run.id}_{previous.id}" if previous else run.id
    if record := corpus.record(DraftRecord, key):
        return record.facts
    listing = corpus.required_record(ListingRecord, run.listing)
    files, bare = _listing_to_hand_on(corpus, listing), bare_manifest(run, selection, run.warnings)
    manifest = checked_manifest(corpus, bare, selection, files, listing.counts["rows"], previous)
    manifest = with_changes(corpus, manifest, previous)
    made = {blob.path: blob for blob in (*manifest.files, manifest.added, *files) if blob}
    return corpus.commit(DraftRecord(key=key, files=made, facts=manifest)).facts


def _listing_to_hand_on(corpus: Repository, listing: ListingRecord) -> list[Blob]:
    """A release is copied and shared, so it gets a listing without the secrets that downloads need."""

    def cleaned(segment: Blob) -> Blob:
        with scratch_folder() as scratch:
            batches = read_batches([corpus.checked(segment, scratch)])
            tables = (conform(without_secrets_in(batch, ["member"]), LISTING) for batch in batches)
            return corpus.put("tables", write_segment(scratch / "listing.parquet", tables, LISTING))

    return list(map(cleaned, listing.files.values()) if listing.facts.has_secrets else listing.files.values())
