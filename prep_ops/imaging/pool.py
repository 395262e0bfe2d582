"""A pool of image workers that survives the death of one, and knows which image killed it.

`ProcessPoolExecutor` cannot tell which job broke it, cannot end one stuck worker, and has a fixed size.
"""

import logging
import queue
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from prep_ops.concurrency import usable_cores
from prep_ops.errors import StoreError
from prep_ops.imaging.channel import Worker, WorkerLost
from prep_ops.imaging.settings import COPY_VIEWS, MEMORY_ADVICE, Job, Recipe, Value
from prep_ops.startup import module_command

log = logging.getLogger(__name__)

WORKER_COMMAND = module_command("prep_ops.imaging.worker")
SECONDS_FOR_A_BATCH = 300.0
_BATCH_BYTES = 2 * 2**20
_BATCH_PIXELS = 8 * 2**20
_BATCH_JOBS = 128
_THUMBNAIL_PIXELS = 128 * 128


class ImagePool:
    """Workers start when first needed. `neighbours` counts the busy pools on this machine, this one included."""

    def __init__(self, workers: int | None, neighbours: Callable[[], int] = lambda: 1) -> None:
        self._size = workers or usable_cores()
        self._neighbours = neighbours if workers is None else lambda: 1
        self._threads = ThreadPoolExecutor(self._size)
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._started: list[Worker] = []
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._started:
            worker.stop()

    def warm_up(self) -> None:
        """Start the workers now, so that their imports overlap other work."""
        for _ in range(self.share() - len(self._started)):
            self._idle.put(self._start())

    def share(self) -> int:
        return max(1, -(-self._size // max(1, self._neighbours())))

    def map(self, jobs: Iterable[Job], recipe: Recipe) -> Iterator[list[list[Value]]]:
        """What `process` gives for each job, in order."""
        pending: deque[Future[list[list[list[Value]]]]] = deque()
        window, looked = 0, -1e9
        for batch in _batches(jobs, recipe):
            if time.monotonic() - looked > 1:
                share, looked = self.share(), time.monotonic()
                # Queued batches keep a full pool busy, but would start more workers than a smaller share allows.
                window = 3 * share if share == self._size else share
            while len(pending) >= window:
                yield from pending.popleft().result()
            pending.append(self._threads.submit(self._run, batch, recipe))
        while pending:
            yield from pending.popleft().result()

    def _start(self) -> Worker:
        if self._closed:
            raise StoreError("the image workers were stopped")
        self._started.append(worker := Worker(WORKER_COMMAND, SECONDS_FOR_A_BATCH))
        return worker

    def _free_worker(self) -> Worker:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return self._start()

    def _call(self, worker: Worker, jobs: list[Job], recipe: Recipe) -> list[list[list[Value]]]:
        answer: list[list[list[Value]]] | Exception = worker.call((jobs, recipe))
        self._idle.put(worker)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _run(self, jobs: list[Job], recipe: Recipe) -> list[list[list[Value]]]:
        try:
            return self._call(self._free_worker(), jobs, recipe)
        except WorkerLost:
            return [self._run_alone(job, recipe) for job in jobs]

    def _run_alone(self, job: Job, recipe: Recipe) -> list[list[Value]]:
        """An image is blamed only when it crashes or hangs two workers that had just shown that they were alive."""
        losses = []
        for _ in range(2):
            try:
                return self._call(self._proven_worker(recipe), [job], recipe)[0]
            except WorkerLost as lost:
                losses.append(lost)
        if ours := next((lost for lost in losses if not lost.may_be_the_input), None):
            raise StoreError(f"an image worker {ours} on {job.name!r}; if it was out of memory, {MEMORY_ADVICE}")
        cause = f"the image worker {losses[-1]}"
        log.warning("Dropped %r: %s", job.name, cause)
        return recipe.failed(len(job.crops), Value(reason="undecodable", detail=cause, is_transient=True))

    def _proven_worker(self, recipe: Recipe) -> Worker:
        for source in (self._free_worker, self._start):
            worker = source()
            try:
                worker.call(([], recipe))
                return worker
            except WorkerLost as lost:
                cause = str(lost)
        raise StoreError(f"a new image worker {cause} before it was given any image")


def _batches(jobs: Iterable[Job], recipe: Recipe) -> Iterator[list[Job]]:
    """Batches large enough to hide the cost of a message, and small enough in what they read and give."""
    sizes = recipe.resize.sizes if recipe.resize else ()
    pixels_each = sum(size * size for size in sizes if isinstance(size, int))
    pixels_each += recipe.has(COPY_VIEWS) * _THUMBNAIL_PIXELS
    batch: list[Job] = []
    load = 0.0
    for job in jobs:
        batch.append(job)
        load += max(job.length / _BATCH_BYTES, len(job.crops) * pixels_each / _BATCH_PIXELS, 1 / _BATCH_JOBS)
        if load >= 1:
            yield batch
            batch, load = [], 0.0
    if batch:
        yield batch
