"""A dry run: what a build would do, worked out by the build's own rules and gates from what the store has."""

from pathlib import Path
from typing import Any

from prep_ops.errors import DELIBERATE_REASONS
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.formats.tables import INDEX, LISTING, write_segments
from prep_ops.releases.diff import Difference
from prep_ops.releases.index_stats import index_stats
from prep_ops.releases.summary import annotated_rows
from prep_ops.releases.turn import turn_of_another
from prep_ops.spec.model import Spec
from prep_ops.steps.lmdb.estimate import resized_pack_bytes
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.plan import Plan, Planner, open_planner
from prep_ops.steps.publish.decision import PublishDecision, decide_publish
from prep_ops.steps.records import Selection
from prep_ops.steps.select.fates import decide_fates
from prep_ops.steps.select.index import index_tables
from prep_ops.steps.select.rules import UNFETCHED, active_rules
from prep_ops.steps.shard.shard import missing_shards
from prep_ops.steps.stage import Results
from prep_ops.steps.stages import as_part
from prep_ops.steps.validate.gates import ROW_COUNT_GATES, fewest_rows, gate_name
from prep_ops.store.repository import Repository, as_blob

_NEW_PART = "new"


def dry_run(corpus: Repository, spec: Spec, options: Options) -> dict[str, Any]:
    """It fetches no image and writes nothing to the store. A row whose image is still to come is counted as kept."""
    with open_planner(corpus, spec, options, is_dry=True) as planner:
        drawn, db, scratch = planner.draw_up(), planner.db, planner.inputs.scratch
        run = drawn.run
        parts = [results for results in drawn.known if "convert" in results]
        paths, undecided, by_rule = _best_index(corpus, planner, drawn, parts)
        index = db.attach(paths, INDEX)
        selection = _selection(db, index)
        decision = decide_publish(corpus, run, selection)
        changes = {"added": selection.rows.kept, "changed": 0, "removed": 0}
        if previous := decision.previous:
            changes = Difference(db, corpus.tables(previous.index_files, scratch), paths).counts()
        tables = [*paths, *map(Path, planner.listing.new_paths())]
        rewritten = _shard_bytes(corpus, db, drawn, selection, index, parts) + _bytes_not_stored(corpus, tables)
    resizing = run.outputs.resizing
    packs = [results["pack"] for results in drawn.stale if "lmdb" not in results]
    pictures = sum(part.pictures for part in run.new_parts) + sum(pack.counts["fetched"] for pack in packs)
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
        },
        "parts": {"new": len(run.new_parts), "reused": len(run.known_parts)},
        "images_to_fetch": sum(part.images for part in run.new_parts),
        "pictures_to_resize": pictures + sum(len(lines) for _, lines in drawn.decode_again) if resizing else 0,
        "bytes_to_write": sum(part.output_bytes for part in run.new_parts)
        + sum(resized_pack_bytes(resizing, pack) for pack in packs)
        + rewritten,
        "failed_checks": certain,
        "waived_checks": decision.waived_checks,
        "unchanged": bool(decision.identical_release),
        "latest_stays": decision.why_latest_stays(run),
        "unknown": _unknowns(corpus, drawn, options, selection, decision, undecided, certain),
        "warnings": run.warnings,
    }


def _best_index(
    corpus: Repository, planner: Planner, drawn: Plan, parts: list[Results]
) -> tuple[list[Path], int, dict[str, int]]:
    """The index if every image that is still to come is kept, the number of those rows, and each rule's drops."""
    db, scratch, listing = planner.db, planner.inputs.scratch, planner.listing.paths()
    judged = decide_fates(corpus, db, drawn.run, db.attach(listing, LISTING), parts, drawn.rule_tables, scratch)
    decoded_again = among("fate", ("undecodable", "too_many_pixels") if drawn.decode_again else ())
    undecided = db.value(
        f"""UPDATE {judged} SET fate = 'kept', detail = NULL, part = {len(parts)},
                                sha256 = unhex(sha256(picture::BLOB))
            WHERE fate = '{UNFETCHED}' OR {decoded_again} OR (NOT {among("fate", ("kept", *DELIBERATE_REASONS))}
                  AND picture IN (SELECT picture FROM {drawn.listed} WHERE is_wanted))"""
    )
    is_a_rule = among("detail", (rule.name for rule in active_rules(drawn.run)))
    by_rule = dict(db.rows(f"SELECT detail, count(*) FROM {judged} WHERE {is_a_rule} GROUP BY 1 ORDER BY 2 DESC, 1"))
    keys = [*(results["pack"].key for results in parts), _NEW_PART]
    return write_segments(scratch, "index", index_tables(db, judged, listing, keys), INDEX), undecided, by_rule


def _selection(db: Database, index: Relation) -> Selection:
    stats = index_stats(db, index)
    return Selection(
        key="",
        content_digest=stats.content_digest,
        rows=stats.rows,
        splits=stats.splits,
        index=[],
        parts=stats.slices,
        summary={"annotated": annotated_rows(db, index)},
    )


def _shard_bytes(
    corpus: Repository, db: Database, drawn: Plan, selection: Selection, index: Relation, parts: list[Results]
) -> int:
    """Of the shards that known parts must write. A part that has yet to be decoded writes about its pack."""
    if not drawn.run.outputs.shard_rows:
        return 0
    query = f"""SELECT part, split, sum(length + coalesce(strlen(text), 0) + strlen(meta))
                FROM {index} WHERE fate = 'kept' GROUP BY ALL"""
    sizes = {(part, split): size for part, split, size in db.rows(query)}
    used = [as_part(results) for results in parts if results["pack"].key in selection.parts]
    return sum(
        sizes[part.key, split] for part in used for split in missing_shards(corpus, drawn.run, selection, part)
    ) + sum(results["pack"].files["pack"].size for results in drawn.stale if "convert" not in results)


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
            f"which of {undecided:,} rows will be kept, and their true size: each image may fail to arrive or to "
            "decode, or a rule may drop it. They are counted as kept"
        )
        needed = fewest_rows(run.gates, selection.rows, decision.to_replace) - (selection.rows.kept - undecided)
        if needed > 0 and not certain and not run.is_forced:
            unknown.append(f"whether the gates pass: they need at least {needed:,} of those {undecided:,} rows")
    unknown += [f"whether this gate still fails: {each}" for each in decision.failed_checks if each not in certain]
    if options.refetch:
        unknown.append("which images have changed behind their URLs")
    if run.hash_lengths and set(run.hash_lengths) != {64} and any("digests" not in each for each in drawn.known):
        unknown.append("which stored images the listed MD5s and SHA-1s match: the build works those out")
    if turn := turn_of_another(corpus):
        unknown.append(f"how much {turn.holder} will have fetched: a build would wait for it")
    return unknown
