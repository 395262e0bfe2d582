"""Choosing a run's rows, and recording the choice."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep_ops.columns.kinds import all_columns, output_digest
from prep_ops.columns.stored import StoredValues
from prep_ops.concurrency import thread_map
from prep_ops.corpus.columns import IMAGE_COLUMN
from prep_ops.corpus.curation_summary import summarise_curation
from prep_ops.corpus.files import FILES, file_table
from prep_ops.corpus.index_stats import TallyLine, added_up, tally
from prep_ops.corpus.lists import as_files, load_table, save_list, save_table
from prep_ops.corpus.manifest import BuildInputs, Segment
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ListingRecord, PackRecord, SelectInputs, Selection, SelectRecord
from prep_ops.corpus.shapes import Shape
from prep_ops.corpus.shortfall import falls_short
from prep_ops.corpus.summary import summarise
from prep_ops.curation.fates import decide_fates
from prep_ops.curation.judging import Judging, open_judging
from prep_ops.curation.placeholders import placeholders
from prep_ops.curation.rules import UNFETCHED, rules_identity
from prep_ops.errors import CheckError
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import INDEX
from prep_ops.progress import counted, progress
from prep_ops.steps.order import steps_of_level
from prep_ops.steps.select.earlier import IndexSegment, earlier_segments, latest_record
from prep_ops.steps.select.untouched import from_segment, looks_only_back, untouched_segments
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository

# Raise it when the same rules should give another index.
_REVISION = 4


def select_key(build: BuildInputs, listing: ListingRecord, parts: Records[PackRecord], stored: StoredValues) -> str:
    return digest(_REVISION, listing.key, parts.identity(), *rules_identity(build), *stored.identity())


def rules_digest(build: BuildInputs) -> str:
    return digest(_REVISION, rules_identity(build))


def select(corpus: Repository, build: BuildInputs, listing: ListingRecord, parts: Records[PackRecord]) -> Selection:
    stored = StoredValues(corpus, all_columns(build))
    if record := corpus.record(SelectRecord, key := select_key(build, listing, parts, stored)):
        return record.facts
    with open_judging(corpus, build, list(listing.files.values()), parts, stored) as judging:
        return select_anew(judging, list(listing.files.values()), key)


def select_anew(judging: Judging, listing: list[Blob], key: str, unfetched_are_lost: bool = False) -> Selection:
    from prep_ops.steps.select.index import IndexWriter

    corpus, db, build = judging.corpus, judging.db, judging.build
    with progress("select", db.value(f"SELECT count(*) FROM {judging.listing}")) as advance:
        earlier, inputs = latest_record(corpus), None if unfetched_are_lost else _inputs(judging, listing)
        earlier_files, segments = FILES.empty_table(), {}
        with suppress(CheckError):
            if inputs and earlier:
                earlier_files = load_table(corpus, earlier.facts.files, FILES)
                segments = untouched_segments(judging, inputs, earlier, earlier_files)
        if first := len(segments):
            judging = from_segment(judging, first)
        judged = decide_fates(judging)
        if unfetched_are_lost:
            _count_as_lost(judging, judged)
        else:
            _require_every_value(judging, judged)
        writer = IndexWriter(judging, judged, judging.parts.keys)
        uses = zip(earlier_files["key"].to_pylist(), earlier_files["first_use"].fill_null(0).to_pylist(), strict=True)
        first_use = {key: at for key, at in uses if at < first}
        files = _files_in_use(judging, judged, first_use)
        names = {at: digest(_REVISION, each) for at, each in writer.keys(listing, first).items()}
        segments |= earlier_segments(corpus, earlier, names, judging.db.scratch)
        advance(sum(pq.read_metadata(each.path).num_rows for each in segments.values()))
        paths = writer.write(segments, advance)
        warnings = _shortfall_warnings(db, judged, build, judging.parts) + sorted(judging.warnings)
        db.drop(judged)
        stored = thread_map(partial(corpus.put, "tables"), paths.values(), threads=4)
        segments |= {at: IndexSegment(file, paths[at], names[at]) for at, file in zip(paths, stored, strict=True)}
        in_order = [segments[at] for at in range(len(listing))]
        shapes = judging.values.stored.shapes()
        return commit_selection(corpus, db, build, key, in_order, files, shapes, warnings, inputs)


def _inputs(judging: Judging, listing: list[Blob]) -> SelectInputs | None:
    if not looks_only_back(judging):
        return None
    build = judging.build
    # A condition may name a class, and a later row may show that an earlier one has a placeholder.
    rules = digest(rules_digest(build), build.traits.classes, placeholders(judging), output_digest(build))
    return SelectInputs(rules=rules, listing=[blob.checksum for blob in listing])


def _count_as_lost(judging: Judging, judged: Relation) -> None:
    pending = (
        f"position IN (SELECT position FROM {each} WHERE is_pending)" for each in judging.row_values.found.values()
    )
    is_missing = " OR ".join([f"fate = '{UNFETCHED}'", *pending])
    judging.db.run(f"UPDATE {judged} SET fate = 'lost', rule = NULL, detail = NULL, copy_of = NULL WHERE {is_missing}")


def _require_every_value(judging: Judging, judged: Relation) -> None:
    columns, found = judging.values.stored.columns, judging.row_values.found
    lacking = {name: f"{rows} WHERE is_pending" for name, rows in found.items() if name in columns}
    for name, rows in ({IMAGE_COLUMN: f"{judged} WHERE fate = '{UNFETCHED}'"} | lacking).items():
        if count := judging.db.value(f"SELECT count(*) FROM {rows}"):
            level = columns[name].runs_on
            tasks = "convert" if level == "convert" else " and then ".join(steps_of_level(level))
            raise CheckError(
                f"the store lacks the {name} of {counted(count, 'row')}. That needs the task "
                f"{tasks} before `select`; if the DAG has that, run it again from `plan`"
            )


def _files_in_use(judging: Judging, judged: Relation, first_use: dict[str, int]) -> pa.Table:
    """Also the parts that give only failures. `first_use` has what the segments that were not judged rely on.

    The oldest come first, so that the list's start stays as it is.
    """
    stored, found, tables = judging.values.stored, judging.row_values.found, []
    users: list[tuple[str | None, Records[Any], Relation | None, str]] = [
        (None, judging.parts, judged, "part"),
        (IMAGE_COLUMN, stored.chunks[IMAGE_COLUMN], judged, "image_chunk"),
    ]
    users += [(name, chunks, found[name], "file_number") for name, chunks in stored.chunks.items() if name in found]
    for name, records, rows, number in users:
        first = dict(judging.db.rows(f"SELECT {number}, min(segment) FROM {rows} GROUP BY 1"))
        uses = [first_use.get(key, first.get(at)) for at, key in enumerate(records.keys)]
        lines = file_table(records, name=[name] * len(records), first_use=uses)
        created = records.table["created"].take(pc.index_in(lines["key"], records.table["key"].combine_chunks()))
        tables.append(lines.append_column("created", created).filter(lines["first_use"].is_valid()))
    return pa.concat_tables(tables).sort_by("created").drop_columns("created")


def _shortfall_warnings(db: Database, judged: Relation, build: BuildInputs, parts: Records[PackRecord]) -> list[str]:
    condition = falls_short(parts, build.outputs.decoding, "part")
    query = f"SELECT count(*) FROM {judged} WHERE fate = 'kept' AND {condition}"
    if not condition or build.lineage.parents or not (count := db.value(query)):
        return []
    rows = counted(count, "row")
    return [f"pictures in {rows} were shrunk with other `images` settings, and stay so until a refetch succeeds"]


def commit_selection(
    corpus: Repository,
    db: Database,
    build: BuildInputs,
    key: str,
    segments: list[IndexSegment],
    lines: pa.Table,
    shapes: dict[str, Shape],
    warnings: Sequence[str] = (),
    inputs: SelectInputs | None = None,
) -> Selection:
    """Count an index that is in the store."""
    files = [each.file for each in segments]
    index = db.attach([each.path for each in segments], INDEX)
    counted_before = [line for each in segments for line in each.tally or ()]
    uncounted = db.some_files(index, (at for at, each in enumerate(segments) if not each.tally))
    stats = added_up(counts := sorted([*counted_before, *tally(db, uncounted)], key=lambda line: line.segment))
    tables = {"files": save_table(corpus, lines), "tally": save_list(corpus, TallyLine, counts)}
    summary = summarise(db, index, build, stats.rows, len(stats.splits) if build.curation.is_benchmark else 1)
    summary["warnings"] += warnings
    summary |= summarise_curation(db, index, build, shapes)
    counted_files = zip(files, stats.segments, strict=True)
    its_index = [Segment(file=blob, rows=rows, splits=splits) for blob, (rows, splits) in counted_files]
    selection = Selection(key=key, index=its_index, summary=summary, signals=shapes, **stats.totals, **tables)
    named = {f"{number:05}": blob for number, blob in enumerate(files)}
    keys = list(filter(None, (each.key for each in segments)))
    record = SelectRecord(
        key=key,
        files=named | as_files("files", tables["files"]) | as_files("tally", tables["tally"]),
        facts=selection,
        segment_keys=keys,
        inputs=inputs,
    )
    return corpus.commit(record).facts
