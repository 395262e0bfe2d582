"""Making a manifest, once every file that it names is there and the counts add up."""

import random
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.columns.kinds import output_digest
from prep_ops.concurrency import thread_map
from prep_ops.corpus.damage import refuse_damaged
from prep_ops.corpus.diff import diff_releases
from prep_ops.corpus.files import FILES
from prep_ops.corpus.index_stats import stored_stats
from prep_ops.corpus.lists import as_table, load_table, put_table, save_table
from prep_ops.corpus.manifest import BuildInputs, Manifest
from prep_ops.corpus.records import Selection
from prep_ops.errors import CheckError
from prep_ops.formats.sql import database
from prep_ops.formats.tables import CHANGES
from prep_ops.reading.verify import miscounted_outputs
from prep_ops.steps.outputs import output_files, wanted_outputs, wants_outputs
from prep_ops.store.documents import Blob, lender_of, record_path
from prep_ops.store.repository import Repository

FILES_SAMPLED = 50
FILES_IN_A_LISTING = 1_000  # As many as one request gives.


def bare_manifest(build: BuildInputs, selection: Selection, warnings: Sequence[str] = ()) -> Manifest:
    """Enough to read the rows and pictures. It names no output."""
    selected = {
        name: getattr(selection, name) for name in ("content_digest", "rows", "splits", "signals", "index", "files")
    }
    summary = selection.summary | {"warnings": [*warnings, *selection.summary["warnings"]]}
    return Manifest(**build.build_inputs(), **selected, output_digest=output_digest(build), summary=summary)


def checked_manifest(
    corpus: Repository,
    bare: Manifest,
    selection: Selection,
    listing: list[Blob],
    listed_rows: int,
    previous: Manifest | None,
) -> Manifest:
    stats = stored_stats(corpus, selection)
    slices = stats.slices if wants_outputs(bare) else {}
    outputs = output_files(corpus, wanted_outputs(bare, selection.signals, slices))
    _reconcile(selection, listed_rows, stats.rows.kept)
    if faults := miscounted_outputs(bare, outputs, slices):
        raise CheckError(f"the counts do not add up: {faults[0]}")
    tables = [*bare.files, *(save_table(corpus, outputs) if len(outputs) else ())]
    blobs = _listed_files(corpus, tables, [*bare.index_files, *listing])
    blobs = blobs.group_by(blobs.column_names, use_threads=False).aggregate([])  # Records may share a file.
    _require_present(corpus, blobs, bare, previous)
    return bare.but(
        listing_files=listing,
        files=tables,
        records=[record_path("listing", bare.listing), record_path("select", selection.key)],
        size=pc.sum(blobs["size"]).as_py(),
    )


def _listed_files(corpus: Repository, listed_in: list[Blob], others: list[Blob]) -> pa.Table:
    listed = load_table(corpus, listed_in, pa.schema([FILES.field("file")]))["file"]
    return pa.concat_tables([pa.Table.from_struct_array(listed), as_table(Blob, others)])


def with_changes(corpus: Repository, manifest: Manifest, previous: Manifest | None) -> Manifest:
    """The manifest, with what it adds to the release before it."""
    if not previous:
        return manifest.but(previous=None, changes={}, added=None)
    with database() as db:
        difference = diff_releases(db, (corpus, previous), (corpus, manifest))
        added = put_table(corpus, difference.changes(), CHANGES)
        return manifest.but(previous=previous.id, changes=difference.counts(), added=added)


def _reconcile(selection: Selection, listed_rows: int, in_parts: int) -> None:
    rows = selection.rows
    sums = {
        "kept and dropped rows": (rows.kept + sum(rows.dropped.values()), listed_rows),
        "lines in the index": (sum(segment.rows for segment in selection.index), listed_rows),
        "rows in splits": (sum(counts.rows for counts in selection.splits.values()), rows.kept),
        "rows in parts": (in_parts, rows.kept),
    }
    for name, (found, expected) in sums.items():
        if found != expected:
            raise CheckError(f"the counts do not add up: {name} come to {found:,}, not {expected:,}")


def _require_present(corpus: Repository, blobs: pa.Table, bare: Manifest, previous: Manifest | None) -> None:
    """Files from earlier builds are not read again, but a listing of the store shows any that are gone or cut.

    Where that would take more requests, it looks at the new files and at a sample of the others.
    """
    rehashed = set(bare.index_files) - set(previous.index_files if previous else ())
    if (some := _new_files_and_a_sample(corpus, blobs, previous)) is not None:
        found = thread_map(lambda blob: corpus.fault(blob, rehash=False) and blob, some, threads=16)
        suspects = {blob for blob in found if isinstance(blob, Blob)}
    else:
        paths, sizes = blobs["path"].to_pylist(), blobs["size"].to_pylist()
        there = corpus.blob_sizes(set(filter(None, map(lender_of, paths))))
        wrong = [at for at, path in enumerate(paths) if there.get(path) != sizes[at]]
        suspects = {Blob(**each) for each in blobs.take(pa.array(wrong, pa.int64())).to_pylist()}
    in_order = sorted(suspects | rehashed, key=lambda blob: blob.path)
    faults = thread_map(lambda blob: (blob.path, corpus.fault(blob, rehash=True)), in_order)
    refuse_damaged(corpus, {path: fault for path, fault in faults if fault})


def _new_files_and_a_sample(corpus: Repository, blobs: pa.Table, previous: Manifest | None) -> list[Blob] | None:
    if not previous or len(blobs) <= FILES_SAMPLED * FILES_IN_A_LISTING:
        return None
    before = _listed_files(corpus, previous.files, [*previous.index_files, *previous.listing_files])
    new = blobs.filter(pc.invert(pc.is_in(blobs["path"], before["path"])))
    if len(blobs) <= (len(new) + FILES_SAMPLED) * FILES_IN_A_LISTING:
        return None
    sample = blobs.take(random.sample(range(len(blobs)), FILES_SAMPLED))
    return [Blob(**each) for each in (*new.to_pylist(), *sample.to_pylist())]
