"""The publish step: write the manifest, then move `latest` by compare-and-swap."""

import logging

from prep_ops.errors import StoreError
from prep_ops.releases.history import (
    POINTER,
    SWAP_ATTEMPTS,
    load_manifest,
    manifest_path,
    mark_date,
    swap_pointer,
)
from prep_ops.releases.model import Pointer
from prep_ops.steps.outcome import Outcome, outcome_of
from prep_ops.steps.run import Run
from prep_ops.steps.select import Selection, select
from prep_ops.steps.shard import shard, unsharded
from prep_ops.steps.standing import Standing, judge
from prep_ops.steps.validate import draft, refuse
from prep_ops.store.repository import Repository

log = logging.getLogger(__name__)


def publish(corpus: Repository, run: Run, selection: Selection) -> Outcome:
    """Order, gates and takedowns are judged anew on every attempt, since any of them may have changed."""
    for _ in range(SWAP_ATTEMPTS):
        standing = judge(corpus, run, selection)
        pointer = standing.pointer
        if pointer and pointer.moved_by == run.planned:  # An earlier try got this far, and may not have told anyone.
            mark_date(corpus, run.date, run.planned, pointer.release)
            return outcome_of(run, selection, pointer.release, published=True, moved_latest=True)
        # Read after the pointer: a takedown that comes later also writes the pointer, and so fails our swap.
        if (tombstones := corpus.names("tombstones")) != run.tombstones:
            log.info("A takedown came during this build; selecting its rows again")
            _withdraw(corpus, run, standing)
            run = run.again(tombstones)
            selection = select(corpus, run)
            shard(corpus, run, selection, unsharded(corpus, run, selection))
        elif standing.failed_checks:
            _withdraw(corpus, run, standing)
            refuse(corpus, run, selection, standing.failed_checks)
        elif outcome := _try_to_publish(corpus, run, selection, standing):
            return outcome
    raise StoreError(f"{corpus.describe(POINTER)} keeps changing; try again")


def _withdraw(corpus: Repository, run: Run, standing: Standing) -> None:
    """Remove a manifest that was written for a swap that then lost."""
    was_published = any(run.planned in mark for mark in corpus.names(f"dates/{run.date}"))
    is_latest = standing.pointer and standing.pointer.release == run.id
    if not (was_published or is_latest or run.is_trial) and load_manifest(corpus, run.id):
        corpus.delete([manifest_path(run.id)])


def _try_to_publish(corpus: Repository, run: Run, selection: Selection, standing: Standing) -> Outcome | None:
    pointer, twin = standing.pointer, standing.twin
    if twin:
        _withdraw(corpus, run, standing)
    else:
        corpus.save(manifest_path(run.id), draft(corpus, run, selection, standing.previous))
    release = twin.id if twin else run.id
    stays_put = run.is_trial or standing.is_behind
    moves = not (stays_put or twin or (pointer and pointer.is_held))
    if not stays_put:
        checked = {"date": run.date, "planned": run.planned}
        if pointer and not moves:
            successor = pointer.model_copy(update=checked)
        else:
            successor = Pointer(release=release, moved_by=run.planned, revision="", date=run.date, planned=run.planned)
        if not swap_pointer(corpus, successor, standing.version):
            return None
    if not run.is_trial:
        mark_date(corpus, run.date, run.planned, release)
    return outcome_of(run, selection, release, published=release == run.id, moved_latest=moves)
