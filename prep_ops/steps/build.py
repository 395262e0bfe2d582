"""A whole build in one process, without Airflow."""

import queue
from collections.abc import Generator
from contextlib import ExitStack, closing, nullcontext
from threading import Event

from prep_ops.concurrency import in_background
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import Recipe
from prep_ops.releases.leases import building
from prep_ops.spec.model import Spec
from prep_ops.steps.checks import check_file
from prep_ops.steps.head_start import HeadStart
from prep_ops.steps.outcome import Outcome
from prep_ops.steps.plan import Options, plan
from prep_ops.steps.publish import publish
from prep_ops.steps.run import Run
from prep_ops.steps.select import Selection, select
from prep_ops.steps.shard import shard, unsharded
from prep_ops.steps.validate import validate
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder


def build(corpus: Repository, spec: Spec, options: Options, workers: int | None = None) -> Outcome:
    with ExitStack() as stack:
        run = plan(corpus, spec, options, lambda _: nullcontext(stack.enter_context(building(corpus))))
        selection = make_outputs(corpus, run, workers)
        validate(corpus, run, selection)
        return publish(corpus, run, selection)


def make_outputs(corpus: Repository, run: Run, workers: int | None = None) -> Selection:
    """Every step between plan and validate."""
    if run.unfinished:
        _download_and_convert(corpus, run, workers)
    selection = select(corpus, run)
    shard(corpus, run, selection, unsharded(corpus, run, selection), workers)
    return selection


def _download_and_convert(corpus: Repository, run: Run, workers: int | None) -> None:
    from prep_ops.steps.convert import convert, pictures_in, shared_pool

    with scratch_folder() as scratch, shared_pool(workers) as pool:
        pool.warm_up()
        ahead = HeadStart(pool, Recipe(run.decoding, run.resizing, convert=True), scratch)
        with closing(ahead), closing(_downloaded(corpus, run, pool, ahead)) as keys:
            convert(corpus, run, keys, ahead, with_lmdb=True, total=pictures_in(corpus, run, run.unfinished))


def _downloaded(corpus: Repository, run: Run, pool: ImagePool, ahead: HeadStart) -> Generator[str, None, None]:
    """Keys of parts as their packs arrive. Downloads run ahead, beside the resizing of earlier parts."""
    from prep_ops.steps.download import download

    arrived: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    abandoned = Event()

    def fetch_all() -> None:
        try:
            with closing(download(corpus, run, run.unfinished, pool, offer=ahead.offer)) as keys:
                for key in keys:
                    arrived.put(key)
                    if key == run.unfinished[-1]:  # Beside its resizing. A fault is found again, and reported, later.
                        check_file(corpus, corpus.required_record("pack", key).files["pack"], key)
                    if abandoned.is_set():
                        return
        finally:
            arrived.put(None)

    fetching = in_background(fetch_all)
    try:
        yield from iter(arrived.get, None)
    finally:
        abandoned.set()
    fetching.result()
