"""The plan step: storing a run, and what it needs."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from prep_ops.columns.erasing import erase_values
from prep_ops.concurrency import thread_map
from prep_ops.corpus.barred import tombstone_items
from prep_ops.corpus.barred_packs import pack_without
from prep_ops.corpus.lists import save_list
from prep_ops.corpus.run import Run, RunPart
from prep_ops.corpus.tombstones import adopt_tombstones, all_tombstones, purges_among
from prep_ops.corpus.turn import NotOurTurn, Turn
from prep_ops.progress import counted
from prep_ops.spec.model import Spec
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.planner import Plan, Planner, open_planner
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
    """Nothing is written until the whole source has been read. `start_writing` gives any turn that is in the way."""
    with open_planner(corpus, spec, options, is_dry=False) as planner:
        other = start_writing()
        planner.inputs.commit()
        if planner.parents:
            planner.parents.hold()
        adopt_tombstones(corpus, planner.inherited_tombstones())
        planner.listing.look_up()  # Again: until now, gc was free to delete it.
        parts: list[RunPart] = []
        if not other and (run := planner.quiet_run()):
            _store_tables(corpus, planner.curation.tables, planner.curation.records)
        else:
            drawn = planner.draw_up()
            planner.listing.commit(drawn.taken_down)
            if other:  # Only now, so that the next try finds the listing.
                raise NotOurTurn(corpus, other)
            run, parts = _stored(corpus, planner, drawn), drawn.parts
        run = run.but(lease=lease, dag_run=dag_run and tuple(dag_run))
        corpus.save(run.path, run)
    new = [part for part in parts if part.task == "download"]
    log.info(
        "Run %s of %s as of %s%s: %s, %s to fetch in %s",
        run.id, spec.name, run.date, " (a trial)" * run.is_trial, counted(planner.listing.rows, "row"),
        counted(sum(part.images for part in new), "image"), counted(len(new), "new part"),
    )  # fmt: skip
    return run


def _store_tables(corpus: Repository, tables: dict[Blob, Path], records: Sequence[Record]) -> None:
    list(thread_map(lambda blob: corpus.put_at(blob.path, tables[blob], blob.checksum), tables))
    for record in records:
        corpus.commit(record)


def _stored(corpus: Repository, planner: Planner, drawn: Plan) -> Run:
    _store_tables(corpus, drawn.tables, planner.curation.records)
    list(thread_map(corpus.commit, drawn.borrowed))
    for pack, lines in drawn.to_erase:
        pack_without(corpus, pack, lines)
    if drawn.to_erase:
        purged = tombstone_items(planner.db, purges_among(all_tombstones(corpus)))
        erase_values(corpus, planner.db, purged)
    unfinished = sum(part.task is not None for part in drawn.parts)
    run = drawn.run.but(parts=save_list(corpus, RunPart, drawn.parts), unfinished=unfinished)
    if drawn.new_parts:
        planner.inputs.check_staged(run.containers.values())
    if drawn.new_parts and run.containers:
        from prep_ops.steps.download.ahead import pack_in_the_plan

        run = run.but(is_packed_ahead=pack_in_the_plan(corpus, run, drawn.new_parts))
    return run
