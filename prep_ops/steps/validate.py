"""The validate step: check the outputs, reconcile the counts, apply the gates, and draft the manifest."""

from typing import Any, NoReturn

import pyarrow as pa

from prep_ops.concurrency import thread_map
from prep_ops.errors import CheckError, StoreError
from prep_ops.formats.sql import database
from prep_ops.formats.tables import write_stream
from prep_ops.releases.contents import write_parts
from prep_ops.releases.diff import diff_indexes, new_positions
from prep_ops.releases.model import Basis, Manifest, Part
from prep_ops.steps.checks import check_part, refuse_damaged, unchecked
from prep_ops.steps.outcome import RefusedError, outcome_of
from prep_ops.steps.run import PartRecords, Run, load_parts
from prep_ops.steps.select import Selection
from prep_ops.steps.shard import describe_part
from prep_ops.steps.standing import judge
from prep_ops.store.documents import Blob, Record, record_path
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder


def validate(corpus: Repository, run: Run, selection: Selection) -> None:
    standing = judge(corpus, run, selection)
    if standing.failed_checks:
        refuse(corpus, run, selection, standing.failed_checks)
    if not standing.twin:
        draft(corpus, run, selection, standing.previous)


def refuse(corpus: Repository, run: Run, selection: Selection, failed_checks: list[str]) -> NoReturn:
    corpus.save(f"refused/{run.id}.json", _manifest(run, selection, failed_checks=failed_checks))
    raise RefusedError(outcome_of(run, selection, None, failed_checks=failed_checks))


def draft(corpus: Repository, run: Run, selection: Selection, previous: Manifest | None) -> Manifest:
    """The checked manifest of a run. It is a release only once it is published."""
    if record := corpus.record("validate", run.id):
        return Manifest(**record.facts)
    listing = corpus.required_record("listing", run.listing)
    parts = _checked_parts(corpus, run, selection)
    _reconcile(run, selection, listing, parts)
    index = [segment.file for segment in selection.index]
    blobs = {
        blob.path: blob for blob in (*index, *listing.files.values(), *(b for part in parts for b in part.blobs()))
    }
    _require_present(
        corpus, blobs, rehashed=set(index) - {segment.file for segment in (previous.index if previous else ())}
    )
    changes: dict[str, Any] = {}
    with scratch_folder() as scratch:
        table = corpus.put("tables", write_parts(scratch / "parts.arrow", parts))
        if previous:
            with database(scratch) as db:
                counts = diff_indexes(
                    db, (corpus, [segment.file for segment in previous.index]), (corpus, index), scratch
                )
                added = write_stream(scratch / "added.parquet", new_positions(db), pa.schema({"position": pa.int64()}))
            changes = {"previous": previous.id, "changes": counts, "added": corpus.put("tables", added)}
    manifest = _manifest(
        run,
        selection,
        index=selection.index,
        listing_files=list(listing.files.values()),
        parts=table,
        records=[listing.path, record_path("select", selection.key)],
        size=sum(blob.size for blob in blobs.values()),
        **changes,
    )
    files = {blob.path: blob for blob in (table, manifest.added) if blob}
    record = corpus.commit(Record(step="validate", key=run.id, files=files, facts=manifest.model_dump(mode="json")))
    return Manifest(**record.facts)


def _manifest(run: Run, selection: Selection, **fields: Any) -> Manifest:
    return Manifest(
        **{name: getattr(run, name) for name in Basis.model_fields},
        content_digest=selection.content_digest,
        output_digest=run.output_digest,
        rows=selection.rows,
        splits=selection.splits,
        summary=selection.summary | {"warnings": run.warnings + selection.summary["warnings"]},
        **fields,
    )


def _checked_parts(corpus: Repository, run: Run, selection: Selection) -> list[Part]:
    checked = set(corpus.names("records/check"))

    def finished(records: PartRecords) -> Part:
        if not (part := describe_part(corpus, run, selection, records)):
            raise StoreError(f"part {records.pack.key} lacks a shard: the shard step has not finished")
        if records.lmdb and records.lmdb.facts["pictures"] != records.convert.files["pictures"].sha256:
            refuse_damaged(corpus, {records.lmdb.path: f"the LMDB of part {part.key} numbers its pictures otherwise"})
        if unchecked(part, checked):
            check_part(corpus, run, part)
        return part

    parts = {part.key: part for part in thread_map(finished, load_parts(corpus, run, selection.parts))}
    return [parts[key] for key in selection.parts]


def _reconcile(run: Run, selection: Selection, listing: Record, parts: list[Part]) -> None:
    rows = selection.rows
    sums = {
        "kept and dropped rows": (rows.kept + sum(rows.dropped.values()), listing.counts["rows"]),
        "lines in the index": (sum(segment.rows for segment in selection.index), listing.counts["rows"]),
        "rows in splits": (sum(counts.rows for counts in selection.splits.values()), rows.kept),
    }
    if run.spec.shards:
        sums["rows in shards"] = (
            sum(each.rows for part in parts for some in part.shards.values() for each in some),
            rows.kept,
        )
    for name, (found, expected) in sums.items():
        if found != expected:
            raise CheckError(f"the counts do not add up: {name} come to {found:,}, not {expected:,}")


def _require_present(corpus: Repository, blobs: dict[str, Blob], rehashed: set[Blob]) -> None:
    """Files from earlier builds are not read again, but one listing of the store shows any that are gone or cut."""
    sizes = corpus.blob_sizes()
    suspects = [blob for blob in blobs.values() if blob in rehashed or sizes.get(blob.path) != blob.size]
    faults = thread_map(lambda blob: (blob.path, corpus.fault(blob, rehash=True)), suspects)
    refuse_damaged(corpus, {path: fault for path, fault in faults if fault})
