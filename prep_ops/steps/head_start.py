"""Decoding a build's first part while it is still arriving, when the image workers would otherwise be idle."""

import os
import pickle
import queue
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from prep_ops.concurrency import in_background
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import Job, Picture, Recipe

_SPOOL_BYTES = 10**9


class HeadStart:
    """Stands in for the pool. Results wait on disk, since images arrive in one order and are stored in another."""

    def __init__(self, pool: ImagePool, recipe: Recipe, scratch: Path) -> None:
        self._pool = pool
        self._recipe = recipe
        self._pack = str(scratch / "arriving.pack")
        self._spool = scratch / "results"
        self._offered: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._places: dict[tuple[object, ...], int] = {}
        self._has_pack = self._is_over = False
        self._spool.touch()
        self._work = in_background(self._work_ahead)

    def offer(self, job: Job) -> None:
        """All jobs must be in one pack."""
        if not self._has_pack:  # The download removes its own name for the pack.
            with suppress(OSError):  # Without hard links, the jobs fail and there is no head start.
                os.link(job.path, self._pack)
            self._has_pack = True
        self._offered.put(job._replace(path=self._pack))

    def close(self) -> None:
        self._is_over = True
        self._offered.put(None)

    def map(self, jobs: Iterable[Job], recipe: Recipe) -> Iterator[list[Picture]]:
        self.close()
        self._work.exception()  # Whatever failed ahead of time is done again now, where the failure counts.
        places = self._places if recipe == self._recipe else {}
        planned = [(job, places.get((job.sha256, job.crops))) for job in jobs]
        fresh = self._pool.map((job for job, place in planned if place is None), recipe)
        with self._spool.open("rb") as spool:
            for _, place in planned:
                if place is None:
                    yield next(fresh)
                else:
                    spool.seek(place)
                    yield pickle.load(spool)

    def _work_ahead(self) -> None:
        sent: queue.SimpleQueue[Job] = queue.SimpleQueue()

        def jobs() -> Iterator[Job]:
            """Without their hashes: these bytes have just been hashed, and the whole pack is read back later."""
            while (job := self._offered.get()) and not self._is_over and spool.tell() < _SPOOL_BYTES:
                sent.put(job)
                yield job._replace(sha256=None)

        with self._spool.open("wb") as spool:
            for pictures in self._pool.map(jobs(), self._recipe):
                job, place = sent.get(), spool.tell()
                if pictures[0].reason == "missing_file":
                    return
                pickle.dump(pictures, spool)
                spool.flush()
                self._places[job.sha256, job.crops] = place
