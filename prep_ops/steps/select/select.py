"""Choosing a run's rows."""

from collections.abc import Callable

from prep_ops.columns.kinds import all_columns
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ListingRecord, PackRecord, Selection, SelectRecord
from prep_ops.curation.fates import decide_fates
from prep_ops.curation.judging import Judging, open_judging
from prep_ops.curation.rules import UNFETCHED, rules_identity, rules_stay_among_copies
from prep_ops.formats.sql import Relation
from prep_ops.progress import progress
from prep_ops.rounds.rounds import Rounds, shares_for
from prep_ops.steps.select.earlier import latest_record
from prep_ops.steps.select.findings import Findings, files_in_use, first_uses
from prep_ops.steps.select.selection import REVISION, commit_selection, counted_index, stored_segments
from prep_ops.steps.select.untouched import Untouched, find_untouched, touched_rows
from prep_ops.steps.shares import SharedRows
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository

_COST_OF_AN_UNTOUCHED_ROW = 0.1  # As a share of a judged row's.


def select_key(build: BuildInputs, listing: ListingRecord, parts: Records[PackRecord], stored: StoredValues) -> str:
    return digest(REVISION, listing.key, parts.identity(), *rules_identity(build), *stored.identity())


def select(
    corpus: Repository, build: BuildInputs, listing: ListingRecord, packs: Callable[[], Records[PackRecord]]
) -> Selection:
    with Rounds(corpus) as rounds:
        if not (shared := SharedRows.saved(rounds, corpus, build)):
            rounds.stop_a_helper()
            parts, stored = packs(), StoredValues(corpus, all_columns(build))
            if record := corpus.record(SelectRecord, key := select_key(build, listing, parts, stored)):
                return record.facts
            rows, files = listing.counts["rows"], list(listing.files.values())
            count = shares_for(rows) if rules_stay_among_copies(build) else 1
            earlier = latest_record(corpus)
            if count == 1 or (earlier and earlier.inputs and shares_for(rows * _COST_OF_AN_UNTOUCHED_ROW) == 1):
                with open_judging(corpus, build, files, parts, stored) as judging:
                    untouched = find_untouched(judging, files, earlier)
                    if count == 1 or shares_for(rows - untouched.rows) == 1:
                        return _in_one_piece(judging, decide_fates, files, key, untouched)
            shared = SharedRows.save(rounds, build, files, parts, stored, count)
        from prep_ops.steps.select.shares import select_in_shares

        return select_in_shares(rounds, shared, select_key(build, listing, shared.parts, shared.stored))


def select_what_is_left(judging: Judging, listing: list[Blob], key: str) -> Selection:
    """For a repair. A row whose picture or values are missing is lost."""
    return _in_one_piece(judging, _with_losses, listing, key, Untouched(latest_record(judging.corpus)))


def _with_losses(judging: Judging) -> Relation:
    judged, found = decide_fates(judging), judging.row_values.found.values()
    pending = (f"position IN (SELECT position FROM {each} WHERE is_pending)" for each in found)
    is_missing = " OR ".join([f"fate = '{UNFETCHED}'", *pending])
    judging.db.run(f"UPDATE {judged} SET fate = 'lost', rule = NULL, detail = NULL, copy_of = NULL WHERE {is_missing}")
    for each in found:
        judging.db.run(f"UPDATE {each} SET is_pending = false WHERE is_pending")
    return judged


def _in_one_piece(
    judging: Judging, decide: Callable[[Judging], Relation], listing: list[Blob], key: str, untouched: Untouched
) -> Selection:
    from prep_ops.steps.select.index import numbered_rows

    db, stored = judging.db, judging.values.stored
    with progress("select", db.value(f"SELECT count(*) FROM {judging.listing}")) as advance:
        if untouched.segments:
            judging = touched_rows(judging, untouched)
        findings = Findings.of(judging, judged := decide(judging))
        findings.require_every_value(stored)
        files = files_in_use(db, first_uses(judging, judged), judging.parts, stored, untouched.first_uses)
        rows = numbered_rows(judging, judged)
        segments = stored_segments(judging, rows, listing, untouched.earlier, untouched.segments, advance)
        db.drop(judged)
        index = counted_index(db, judging.build, list(segments.values()), stored.shapes())
        inputs = untouched.inputs and untouched.inputs.with_pairs(judging.pair_files)
        return commit_selection(judging.corpus, key, index, files, findings.warnings, inputs)
