"""The select step: every decision that spans parts. It writes the index."""

from typing import Any

from prep_ops.formats.sql import database
from prep_ops.formats.tables import INDEX, PICTURES, write_segments
from prep_ops.progress import progress
from prep_ops.releases.history import load_tombstones
from prep_ops.releases.model import RowCounts, Segment, SplitCounts
from prep_ops.releases.summary import summarise
from prep_ops.releases.tally import Slice, tally
from prep_ops.steps.joins import attach_outcomes, attach_rows
from prep_ops.steps.run import PartRecords, Run, load_parts
from prep_ops.store.documents import FORMAT_VERSION, Data, Record, digest
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder


class Selection(Data):
    key: str
    content_digest: str
    rows: RowCounts
    splits: dict[str, SplitCounts]
    index: list[Segment]
    parts: dict[str, dict[str, Slice]]  # Also the parts that give only dropped rows.
    summary: dict[str, Any]


def select(corpus: Repository, run: Run) -> Selection:
    parts = load_parts(corpus, run, run.all_parts)
    key = digest(
        FORMAT_VERSION,
        run.listing,
        [
            (
                part.convert.key,
                part.convert.files["pictures"].sha256,
                (part.lmdb and part.lmdb.facts["failures"]) or None,
            )
            for part in parts
        ],
        {name: run.settings[name] for name in ("filters", "dedupe", "splits", "offline")},
        run.spec.download.max_bytes,
        run.exclusions and run.exclusions.sha256,
        run.tombstones,
    )
    record = corpus.record("select", key) or corpus.commit(_write_index(corpus, run, parts, key))
    return Selection(**record.facts)


def load_selection(corpus: Repository, key: str) -> Selection:
    return Selection(**corpus.required_record("select", key).facts)


def _write_index(corpus: Repository, run: Run, parts: list[PartRecords], key: str) -> Record:
    from prep_ops.steps.fates import decide_fates, index_tables

    listing = corpus.required_record("listing", run.listing)
    with scratch_folder() as scratch:
        with database(scratch) as db, progress("select", listing.counts["rows"]) as advance:
            listed = corpus.tables(listing.files.values(), scratch)
            exclusions = corpus.table(run.exclusions, scratch) if run.exclusions else None
            tombstone = load_tombstones(corpus, run.tombstones)
            attach_rows(db, listed, run.spec, exclusions, tombstone)
            attach_outcomes(db, corpus.tables((part.convert.files["pictures"] for part in parts), scratch), PICTURES)
            decide_fates(db, run, parts, bool(tombstone.refs or tombstone.hashes))
            used = [
                parts[number].pack.key
                for (number,) in db.rows("SELECT DISTINCT part FROM judged WHERE part IS NOT NULL ORDER BY 1")
            ]
            tables = (advance(len(table)) or table for table in index_tables(db, listed, parts))
            paths = write_segments(scratch, "index", tables, INDEX)
            db.run("DROP TABLE judged")
            db.attach("release_index", paths, INDEX)
            counted = tally(db)
            summary = summarise(db, bool(counted.rows.dropped), 1 if run.spec.splits else len(counted.splits))
        blobs = [corpus.put("tables", path) for path in paths]
    selection = Selection(
        key=key,
        content_digest=counted.content_digest,
        rows=counted.rows,
        splits=counted.splits,
        index=[
            Segment(file=blob, rows=rows, splits=splits)
            for blob, (rows, splits) in zip(blobs, counted.segments, strict=True)
        ],
        parts=counted.slices | {part: {} for part in used if part not in counted.slices},
        summary=summary,
    )
    files = {f"{number:05}": blob for number, blob in enumerate(blobs)}
    return Record(step="select", key=key, files=files, facts=selection.model_dump(mode="json"))
