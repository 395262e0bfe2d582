"""The tables that pages search: fetched and checked once, and searched a stretch at a time."""

import os
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import NamedTuple

from cachetools import TTLCache

from prep_ops.concurrency import in_background
from prep_ops.formats.sql import Relation
from prep_ops.lookup.index import Index
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository

STRETCH_ROWS = 2_000_000
_FETCH_SECONDS = 3.0


def _version(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


class LocalTables:
    """One corpus's. A fetch that a page does not wait for goes on, so the next page finds more."""

    def __init__(self, corpus: Repository) -> None:
        self._corpus = corpus
        self._fetches: TTLCache[Blob, Future[tuple[str, object]]] = TTLCache(10_000, ttl=600)
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(8)

    def __call__(self, blobs: list[Blob]) -> list[str]:
        return [fetch.result()[0] for fetch in list(map(self._start, blobs))]

    def ready_soon(self, blobs: list[Blob]) -> int:
        """How many of the first tables are here after a moment."""
        fetches = list(map(self._start, blobs))
        deadline = time.monotonic() + _FETCH_SECONDS
        wait(fetches[:1])
        wait(fetches, max(deadline - time.monotonic(), 0))
        return next((at for at, fetch in enumerate(fetches) if not fetch.done()), len(fetches))

    def _start(self, blob: Blob) -> Future[tuple[str, object]]:
        def fetch() -> tuple[str, object]:
            with self._turns:
                path = str(self._corpus.checked(blob))
            return path, _version(path)

        with self._lock:
            known = self._fetches.get(blob)
            if not known or (known.done() and (known.exception() or _version(known.result()[0]) != known.result()[1])):
                known = self._fetches[blob] = in_background(fetch)
        return known


class Stretch(NamedTuple):
    """The rows that one page looks at."""

    rows: Relation
    positions: range
    is_whole: bool


def stretch_from(index: Index, start: int, backwards: bool = False) -> Stretch:
    """A bounded share of the index, so that no page takes longer for a larger corpus."""
    total = index.manifest.rows.source
    wanted = range(start + 1 - STRETCH_ROWS, start + 1) if backwards else range(start, start + STRETCH_ROWS)
    numbers = [at for at, held in enumerate(index.ranges) if held.start < wanted.stop and wanted.start < held.stop]
    numbers = numbers[:: -1 if backwards else 1]
    if isinstance(index.fetch, LocalTables):
        numbers = numbers[: index.fetch.ready_soon([index.manifest.index[at].file for at in numbers])]
    positions = range(total, total)
    if numbers:
        first, last = index.ranges[min(numbers)].start, index.ranges[max(numbers)].stop
        positions = range(first, min(last, start + 1)) if backwards else range(max(first, start), last)
    rows = index.db.view(
        f"FROM {index.rows(sorted(numbers) or [0])} WHERE position BETWEEN {positions.start} AND {positions.stop - 1}"
    )
    return Stretch(rows, positions, len(positions) == total)
