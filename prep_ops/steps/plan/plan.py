"""The plan step: storing a run, and what it needs."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from prep_ops.columns.erasing import erase_values
from prep_ops.concurrency import thread_map
from prep_ops.corpus.barred import tombstone_items
from prep_ops.corpus.barred_packs import pack_without
from prep_ops.corpus.lists import save_list
from prep_ops.corpus.run import Run, RunPart
from prep_ops.corpus.tombstones import adopt_tombstones, all_tombstones, purges_among
from prep_ops.corpus.turn import NotOurTurn, Turn
from prep_ops.fetch.inputs.inputs import Inputs
from prep_ops.progress import counted
from prep_ops.rounds.rounds import Rounds, shares_for
from prep_ops.spec.model import Spec
from prep_ops.steps.listing.shares import Sharing
from prep_ops.steps.plan.fetching import Draft
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.planner import Plan, Planner, open_planner
from prep_ops.steps.shares import SharedRows
from prep_ops.store.documents import Blob, Record
from prep_ops.store.repository import Repository

log = logging.getLogger(__name__)


def plan(
    corpus: Repository,
    spec: Spec,
    options: Options,
    lease: str,
    start_writing: Callable[[], Turn | None],
    dag_run: tuple[str, str] | None = None,
) -> Run:
    """`start_writing` gives any turn that is in the way. It is called before the first write, as late as can be."""
    start_writing = cache(start_writing)
    with Rounds(corpus) as rounds:
        if draft := rounds.saved("draft", Draft):
            _start_in_our_turn(corpus, start_writing)
        planned = draft or _draw_up(corpus, spec, options, rounds, start_writing)
        run, parts, rows = (
            _finish_in_shares(corpus, rounds, planned, options) if isinstance(planned, Draft) else planned
        )
        run = run.but(lease=lease, dag_run=dag_run and tuple(dag_run))
        corpus.save(run.path, run)
    new = [part for part in parts if part.task == "download"]
    log.info(
        "Run %s of %s as of %s%s: %s, %s to fetch in %s",
        run.id, spec.name, run.date, " (a trial)" * run.is_trial, counted(rows, "row"),
        counted(sum(part.images for part in new), "image"), counted(len(new), "new part"),
    )  # fmt: skip
    return run


class _Planned(NamedTuple):
    run: Run
    parts: list[RunPart]
    rows: int


def _start_in_our_turn(corpus: Repository, start_writing: Callable[[], Turn | None]) -> None:
    if other := start_writing():
        raise NotOurTurn(corpus, other)


def _draw_up(
    corpus: Repository, spec: Spec, options: Options, rounds: Rounds, start_writing: Callable[[], Turn | None]
) -> _Planned | Draft:
    """A draft, where shares are to find the parts. They then need neither the source nor the spec."""

    def sharing(inputs: Inputs) -> Sharing:
        def start() -> None:
            _start_in_our_turn(corpus, start_writing)
            inputs.commit()
            rounds.once("inputs", dict[str, str], lambda: inputs.known)

        inputs.known |= rounds.saved("inputs", dict[str, str]) or {}
        return Sharing(rounds, start)

    with open_planner(corpus, spec, options, sharing) as planner:
        rounds.stop_a_helper()
        other = start_writing()
        planner.inputs.commit()
        if planner.parents:
            planner.parents.hold()
        adopt_tombstones(corpus, planner.inherited_tombstones())
        planner.listing.look_up()  # Again: until now, gc was free to delete it.
        if not other and (run := planner.quiet_run()):
            _store_tables(corpus, planner.curation.tables, planner.curation.records)
            return _Planned(run, [], planner.listing.rows)
        # This process may have to pack images that the source holds itself, and then needs the parts.
        count = 1 if planner.listing.source.containers else shares_for(planner.listing.rows)
        drawn = planner.draw_up(cuts_parts=count == 1 and not other)
        segments = planner.listing.commit(drawn.taken_down)
        _start_in_our_turn(corpus, start_writing)  # Only now, so that the next try finds the listing.
        _store(corpus, planner, drawn)
        if not drawn.draft:
            run = _with_parts(corpus, _packed_ahead(corpus, planner, drawn), drawn.parts)
            return _Planned(run, drawn.parts, planner.listing.rows)
        listing = [each if isinstance(each, Blob) else rounds.keep(each) for each in segments]
        SharedRows.save(rounds, drawn.run, listing, drawn.judging.parts, drawn.judging.values.stored, count)
        return rounds.save("draft", Draft, drawn.draft)


def _finish_in_shares(corpus: Repository, rounds: Rounds, draft: Draft, options: Options) -> _Planned:
    from prep_ops.steps.plan.shares import parts_in_shares

    if not (rows := SharedRows.saved(rounds, corpus, draft.run)):
        raise corpus.unfinished("plan", draft.run.id)
    run, parts = parts_in_shares(rounds, rows, draft, options)
    return _Planned(_with_parts(corpus, run, parts), parts, draft.rows)


def _store_tables(corpus: Repository, tables: dict[Blob, Path], records: Sequence[Record]) -> None:
    corpus.put_each(tables)
    for record in records:
        corpus.commit(record)


def _store(corpus: Repository, planner: Planner, drawn: Plan) -> None:
    _store_tables(corpus, drawn.tables, planner.curation.records)
    list(thread_map(corpus.commit, drawn.borrowed))
    for pack, lines in drawn.to_erase:
        pack_without(corpus, pack, lines)
    if drawn.to_erase:
        purged = tombstone_items(planner.db, purges_among(all_tombstones(corpus)))
        erase_values(corpus, planner.db, purged)


def _packed_ahead(corpus: Repository, planner: Planner, drawn: Plan) -> Run:
    if not (drawn.new_parts and (containers := drawn.run.containers)):
        return drawn.run
    from prep_ops.steps.download.ahead import pack_in_the_plan

    planner.inputs.check_staged(containers.values())
    return drawn.run.but(is_packed_ahead=pack_in_the_plan(corpus, drawn.run, drawn.new_parts))


def _with_parts(corpus: Repository, run: Run, parts: list[RunPart]) -> Run:
    return run.but(parts=save_list(corpus, RunPart, parts), unfinished=sum(part.task is not None for part in parts))
