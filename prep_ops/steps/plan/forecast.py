"""A dry run: what a build would do, worked out by the build's own rules and gates from what the store has."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple, cast

from prep_ops.columns.decoding import WANTED_VALUES
from prep_ops.columns.estimates import USUAL_IMAGE_BYTES, resized_bytes
from prep_ops.corpus.columns import IMAGE_COLUMN, INHERITED, VIEWS_COLUMN, Column, key_in_the_spec
from prep_ops.corpus.curation_summary import Extent, count_rows, summary_of
from prep_ops.corpus.diff import Difference, Side
from prep_ops.corpus.index_stats import IndexStats, Slices, index_stats
from prep_ops.corpus.records import Selection
from prep_ops.corpus.run import Run
from prep_ops.corpus.turn import turn_of_another
from prep_ops.curation.conditions import signals_in
from prep_ops.curation.fates import decide_fates
from prep_ops.curation.judging import Judging
from prep_ops.curation.rules import UNFETCHED
from prep_ops.errors import DELIBERATE_REASONS
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.formats.tables import INDEX, place_column
from prep_ops.progress import counted
from prep_ops.spec.levels import Stage
from prep_ops.spec.model import Spec
from prep_ops.steps.order import OUTPUT_STEPS
from prep_ops.steps.outputs import missing_outputs, wanted_outputs
from prep_ops.steps.plan.disk import disk_forecast
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.planner import Plan, open_planner
from prep_ops.steps.select.index import IndexWriter, numbered_rows
from prep_ops.steps.validate.decision import PublishDecision, decide_publish
from prep_ops.steps.validate.gates import ROW_COUNT_GATES, fewest_rows, gate_name
from prep_ops.steps.wanted_values import missing_of
from prep_ops.store.repository import Repository, as_blob

_NEW_PART = "new"


def dry_run(corpus: Repository, spec: Spec, options: Options) -> dict[str, Any]:
    """It fetches no image and writes nothing to the store. A row whose image is still to come is counted as kept."""
    with open_planner(corpus, spec, options) as planner:
        drawn, db, scratch = planner.draw_up(), planner.db, planner.inputs.scratch
        run, known = drawn.run, drawn.judging.parts
        paths, undecided, to_measure, to_resize = _best_case(drawn)
        index = db.attach(paths, INDEX)
        selection = _selection(db, index, stats := index_stats(db, index), drawn)
        decision = decide_publish(corpus, run, selection)
        changes = {"added": selection.rows.kept, "changed": 0, "removed": 0}
        if previous := decision.previous:
            before = Side(corpus.tables(previous.index_files, scratch), previous.traits.classes)
            changes = Difference(db, before, Side(paths, run.traits.classes)).counts()
        tables = [*paths, *map(Path, planner.listing.new_paths())]
        is_a_choice = (
            f"({among('fate', DELIBERATE_REASONS)} OR rule = 'max_bytes') AND rule NOT IN ('source', 'picture')"
        )
        by_rule = dict(db.rows(f"SELECT rule, count(*) FROM {index} WHERE {is_a_choice} GROUP BY 1 ORDER BY 2 DESC, 1"))
        outputs = _output_bytes(corpus, db, drawn, index, stats.slices)
        rewritten = sum(outputs.values()) + _bytes_not_stored(corpus, tables)
        row_tables = sum(path.stat().st_size for path in (*paths, *map(Path, drawn.judging.listing_paths.values())))
        disk = disk_forecast(db, drawn, index, row_tables)
    resizing, new_parts = run.outputs.resizing, drawn.new_parts
    rows = selection.rows
    certain = [each for each in decision.failed_checks if not undecided or gate_name(each) in ROW_COUNT_GATES]
    return {
        "name": spec.name,
        "date": run.date,
        "trial": run.is_trial,
        "compared_with": previous and {"release": previous.id, "date": previous.date},
        "rows": {
            "source": rows.source,
            **changes,
            "kept": rows.kept - undecided,
            "undecided": undecided,
            "dropped": rows.dropped,
            "dropped_by_rule": by_rule,
            "null_by_rule": {name: each["null"] for name, each in selection.summary["rules"].items() if each["null"]},
        },
        "parts": {"new": len(new_parts), "reused": len(known)},
        "images_to_fetch": sum(part.images for part in new_parts),
        "pictures_to_resize": sum(part.pictures for part in new_parts) + to_resize if resizing else 0,
        "rows_to_measure": max(to_measure.values(), default=0),
        "values_to_compute": to_measure,
        "bytes_to_write": sum(part.output_bytes for part in new_parts)
        + round(to_resize * resized_bytes(resizing, USUAL_IMAGE_BYTES))
        + rewritten,
        "shard_bytes_to_rewrite": outputs["shards"],
        **disk,
        "failed_checks": certain,
        "waived_checks": decision.waived_checks,
        "unchanged": bool(decision.identical_release),
        "latest_stays": decision.why_latest_stays(run),
        "unknown": _unknowns(corpus, drawn, options, selection, decision, undecided, certain),
        "warnings": run.warnings,
    }


class _BestCase(NamedTuple):
    """What a build gives if it keeps every row whose image or signals are still to come."""

    segments: list[Path]
    undecided: int
    to_measure: dict[str, int]  # By signal, at most.
    to_resize: int  # Stored pictures.


def _best_case(drawn: Plan) -> _BestCase:
    db, judging, run = drawn.judging.db, drawn.judging, drawn.run
    judged, found = decide_fates(judging), judging.row_values.found
    pending = (
        f"position IN (SELECT position FROM {found[name]} WHERE is_pending)"
        for name in signals_in(run.curation.conditions)
    )
    waiting = db.value(f"SELECT count(*) FROM {judged} WHERE fate = 'kept' AND ({' OR '.join(['false', *pending])})")
    again = f"SELECT item FROM {judging.values.failures(IMAGE_COLUMN)} WHERE {run.failures_to_try_again}"
    undecided = db.table(
        f"""SELECT position, picture FROM {judged}
            WHERE fate = '{UNFETCHED}' OR (NOT {among("fate", ("kept", *DELIBERATE_REASONS))} AND (
                item IN ({again}) OR picture IN (SELECT picture FROM {drawn.listed} WHERE is_wanted)))"""
    )
    count = db.value(
        f"""UPDATE {judged} SET fate = 'kept', rule = NULL, detail = NULL, part = {len(judging.parts)},
                                sha256 = unhex(sha256(picture::BLOB))
            WHERE position IN (SELECT position FROM {undecided})"""
    )
    to_measure = Counter[str]()
    for column in (each for each in run.curation.functions if each.runs_on != INHERITED):
        to_measure[key_in_the_spec(column).removeprefix("signals.")] += _values_to_compute(judging, column, undecided)
    to_resize, sizes = 0, judging.values.stored.of_kind("size")
    if sizes and sizes[0].runs_on == "sizes":
        to_resize = max(_values_to_compute(judging, each, db.view(f"FROM {undecided} LIMIT 0")) for each in sizes)
    elif sizes:
        tables = (drawn.tables[each.wanted] for each in drawn.parts if each.wanted and each.task == "convert")
        wanted, identities = db.attach(list(tables), WANTED_VALUES), [each.identity for each in sizes]
        to_resize = db.value(f"SELECT count(*) FROM {wanted} WHERE list_has_any(identities, {identities})")
    writer = IndexWriter(judging, numbered_rows(judging, judged), [*judging.parts.keys, _NEW_PART])
    return _BestCase(list(writer.write().values()), count + waiting, dict(to_measure), to_resize)


def _values_to_compute(judging: Judging, column: Column, undecided: Relation) -> int:
    """At most: a row whose picture or inputs are yet to come may be dropped, or have the same inputs as another."""
    missing = missing_of(judging, [column], cast(Run, judging.build).failures_to_try_again)
    each = "position" if column.reads_text or column.inputs else "DISTINCT picture"
    counts = (
        f"count(*) FROM {missing}",
        f"count(*) FROM {judging.row_values.found[column.name]} WHERE is_pending AND key IS NULL",
        f"count({each}) FROM {undecided} WHERE {column.stage != Stage.BEFORE}",
    )
    return sum(judging.db.value(f"SELECT {count}") for count in counts)


def _selection(db: Database, index: Relation, stats: IndexStats, drawn: Plan) -> Selection:
    extent = Extent(rows=stats.rows.source, kept=stats.rows.kept, ranges={})
    summary = summary_of(db, count_rows(db, index, drawn.run, {}, extent), drawn.run, {}, extent)
    return Selection(key="", index=[], summary=summary, signals=drawn.judging.values.stored.shapes(), **stats.totals)


def _output_bytes(corpus: Repository, db: Database, drawn: Plan, index: Relation, slices: Slices) -> dict[str, int]:
    """Of the shards and LMDBs that stored parts must write."""
    run, found = drawn.run, dict.fromkeys(OUTPUT_STEPS, 0)
    resized = " + ".join(["0", *(f"coalesce({place_column(size)}.length, 0)" for size in run.outputs.lmdb_sizes)])
    query = f"""SELECT part, split, coalesce(sum(place.length + coalesce(strlen(text), 0) + strlen(meta)), 0),
                       coalesce(sum({resized}) FILTER ("first"), 0)
                FROM {index} WHERE fate = 'kept' GROUP BY ALL"""
    sizes = {(part, split): {"shards": rows, "lmdb": pictures} for part, split, rows, pictures in db.rows(query)}
    for each in missing_outputs(corpus, wanted_outputs(run, drawn.judging.values.stored.shapes(), slices)):
        found[each.name] += sizes.get((each.part, each.split), {}).get(each.name, 0)
    return found


def _bytes_not_stored(corpus: Repository, tables: list[Path]) -> int:
    blobs = (as_blob("tables", path) for path in tables)
    return sum(blob.size for blob in blobs if not corpus.store.stat(corpus.key(blob.path)))


def _unknowns(
    corpus: Repository,
    drawn: Plan,
    options: Options,
    selection: Selection,
    decision: PublishDecision,
    undecided: int,
    certain: list[str],
) -> list[str]:
    run, unknown = drawn.run, []
    if undecided:
        unknown.append(
            f"which of {counted(undecided, 'row')} will be kept, and their true size: each image may fail to arrive "
            "or to decode, or a rule may drop it. They are counted as kept"
        )
        needed = fewest_rows(run.gates, selection.rows, decision.to_replace) - (selection.rows.kept - undecided)
        if needed > 0 and not certain and not run.is_forced:
            unknown.append(f"whether the gates pass: they need at least {needed:,} of those {undecided:,}")
    unknown += [f"whether this gate still fails: {each}" for each in decision.failed_checks if each not in certain]
    if drawn.new_parts and run.levels(Stage.BEFORE):
        unknown.append(
            "how many of the images need not be fetched: the build first applies the rules on signals of the text"
        )
    if options.refetch:
        unknown.append("which images have changed behind their URLs")
    has_unconverted = any(part.task == "convert" for part in drawn.parts)
    if run.hash_lengths and has_unconverted:
        unknown.append("which further stored images the listed hashes match: the build works those out")
    if VIEWS_COLUMN in drawn.judging.values.stored.columns and has_unconverted:
        unknown.append("which of the stored pictures are copies: the build looks at them first")
    if turn := turn_of_another(corpus):
        unknown.append(f"how much {turn.holder} will have fetched: a build would wait for it")
    return unknown
