"""Fetching samples from S3 ahead of their use.

A rank's own process does it, and hands the bytes to its workers with the indexes. Neighbours go to different batches,
and so to different workers, which could not share a request.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from prep_ops.concurrency import thread_map
from prep_ops.errors import StoreError
from prep_ops.releases.streaming import Sample

Window = list[list[int]]  # Batches whose samples are fetched together.
_REQUESTS_AT_ONCE = 32


class Fetched(int):
    """An index that brings its sample with it. It passes through any code that expects a plain one."""

    sample: Sample


def fetched(index: int, sample: Sample) -> Fetched:
    made = Fetched(index)
    made.sample = sample
    return made


class Fetchable(Protocol):
    def _neighbours(self, indexes: Sequence[int]) -> list[list[int]]:
        """The indexes that are on S3, in groups that one request may serve."""

    def _fetch(self, group: list[int], ranks: int) -> list[Sample]: ...


def fetched_now(dataset: Fetchable, indexes: Sequence[int]) -> list[int]:
    groups = dataset._neighbours([index for index in indexes if not isinstance(index, Fetched)])
    samples = thread_map(lambda group: dataset._fetch(group, 1), groups, _REQUESTS_AT_ONCE)
    found = {
        at: each for group, some in zip(groups, samples, strict=True) for at, each in zip(group, some, strict=True)
    }
    return [fetched(index, found[index]) if index in found else index for index in indexes]


def fetched_ahead(dataset: Fetchable, windows: Iterator[Window], ranks: int) -> Iterator[list[int]]:
    """The windows' batches. The next window is fetched while one is in use."""
    pool, failures = ThreadPoolExecutor(_REQUESTS_AT_ONCE), list[Exception]()

    def fetch(group: list[int]) -> list[Sample]:
        if failures:  # Else each request that waits would take its own time to fail.
            raise failures[0]
        try:
            return dataset._fetch(group, ranks)
        except StoreError as error:
            failures.append(error)
            raise

    def start(window: Window | None) -> Iterator[list[int]] | None:
        return _started(dataset, window, lambda group: pool.submit(fetch, group)) if window else None

    try:
        current = start(next(windows, None))
        while current:
            yield next(current)  # Before the next window takes any of the machine's time.
            following = start(next(windows, None))
            yield from current
            current = following
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _started(
    dataset: Fetchable, window: Window, submit: Callable[[list[int]], Future[list[Sample]]]
) -> Iterator[list[int]]:
    """Submits the window's requests at once, in the order in which its batches need them."""
    indexes = [index for batch in window for index in batch]
    group_of = {index: group for group in dataset._neighbours(indexes) for index in group}
    coming: dict[int, tuple[Future[list[Sample]], int]] = {}
    for index in indexes:
        if index in group_of and index not in coming:
            future = submit(group := group_of[index])
            coming |= {each: (future, at) for at, each in enumerate(group)}

    def arrived(index: int) -> int:
        future, at = coming[index]
        return fetched(index, future.result()[at])

    return ([arrived(index) if index in coming else index for index in batch] for batch in window)
