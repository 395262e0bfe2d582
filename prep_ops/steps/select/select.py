"""Choosing a run's rows, and recording the choice."""

from collections.abc import Sequence
from pathlib import Path

from prep_ops.errors import CheckError
from prep_ops.formats.sql import Database, database
from prep_ops.formats.tables import INDEX, LISTING, write_segments
from prep_ops.progress import progress
from prep_ops.releases.index_stats import index_stats
from prep_ops.releases.model import BuildInputs, Segment
from prep_ops.releases.summary import summarise
from prep_ops.releases.tombstones import load_tombstones
from prep_ops.steps.damage import refuse_damaged
from prep_ops.steps.records import ListingRecord, LmdbRecord, Selection, SelectRecord
from prep_ops.steps.select.fates import decide_fates, rule_tables
from prep_ops.steps.select.rules import UNFETCHED, rules_identity
from prep_ops.steps.stage import Results
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

# Raise it when the same rules should give another index.
_REVISION = 1


def select(corpus: Repository, build: BuildInputs, listing: ListingRecord, parts: list[Results]) -> Selection:
    key = digest(_REVISION, listing.key, [_identity(corpus, results) for results in parts], *rules_identity(build))
    if record := corpus.record(SelectRecord, key):
        return record.facts
    return select_anew(corpus, build, list(listing.files.values()), listing.counts["rows"], parts, key)


def _identity(corpus: Repository, results: Results) -> tuple[object, ...]:
    pictures, lmdb = results["convert"].files["pictures"].sha256, results.get("lmdb")
    if not isinstance(lmdb, LmdbRecord):
        return results["convert"].key, pictures, None
    if lmdb.facts.pictures != pictures:
        refuse_damaged(corpus, {lmdb.path: f"the LMDB of part {lmdb.part} numbers its pictures otherwise"})
    return results["convert"].key, pictures, lmdb.facts.failures or None


def select_anew(
    corpus: Repository,
    build: BuildInputs,
    listing: list[Blob],
    rows: int,
    parts: list[Results],
    key: str,
    unfetched_are_lost: bool = False,
) -> Selection:
    from prep_ops.steps.select.index import index_tables

    keys = [results["pack"].key for results in parts]
    with scratch_folder() as scratch, database(scratch) as db, progress("select", rows) as advance:
        listed = corpus.tables(listing, scratch)
        exclusions = corpus.checked(build.exclusions, scratch) if build.exclusions else None
        tables = rule_tables(db, load_tombstones(corpus, build.tombstones), exclusions)
        judged = decide_fates(corpus, db, build, db.attach(listed, LISTING), parts, tables, scratch)
        if unfetched_are_lost:
            db.run(f"UPDATE {judged} SET fate = 'lost', detail = NULL WHERE fate = '{UNFETCHED}'")
        if missing := db.value(f"SELECT count(*) FROM {judged} WHERE fate = '{UNFETCHED}'"):
            raise CheckError(f"{missing:,} listed rows are in none of the run's parts; run the plan step again")
        used = [keys[at] for at in db.column(f"SELECT DISTINCT part FROM {judged} WHERE part IS NOT NULL ORDER BY 1")]
        segments = (advance(len(table)) or table for table in index_tables(db, judged, listed, keys))
        paths = write_segments(scratch, "index", segments, INDEX)
        db.drop(judged)
        return commit_selection(corpus, db, build, key, [corpus.put("tables", path) for path in paths], paths, used)


def commit_selection(
    corpus: Repository,
    db: Database,
    build: BuildInputs,
    key: str,
    files: list[Blob],
    paths: Sequence[str | Path],
    parts: list[str],
) -> Selection:
    """Count an index that is in the store as `files`, and on this machine at `paths`."""
    index = db.attach(paths, INDEX)
    stats = index_stats(db, index)
    split_count = 1 if build.outputs.choices.splits else len(stats.splits)
    selection = Selection(
        key=key,
        content_digest=stats.content_digest,
        rows=stats.rows,
        splits=stats.splits,
        index=[
            Segment(file=blob, rows=rows, splits=splits)
            for blob, (rows, splits) in zip(files, stats.segments, strict=True)
        ],
        parts=stats.slices | {part: {} for part in parts if part not in stats.slices},
        summary=summarise(db, index, bool(stats.rows.dropped), split_count),
    )
    named = {f"{number:05}": blob for number, blob in enumerate(files)}
    return corpus.commit(SelectRecord(key=key, files=named, facts=selection)).facts
