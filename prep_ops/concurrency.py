"""Streaming helpers for threads and batches."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 8
) -> Generator[Result, None, None]:
    """Like `map`, in order, but running a bounded number of calls ahead."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Makes each item in another thread while the one before it is used. No item may be None."""
    iterator = iter(items)
    with closing(thread_map(lambda _: next(iterator, None), itertools.count(), threads=1)) as made:
        for item in made:
            if item is None:
                return
            yield item


def in_background(function: Callable[[], Result]) -> Future[Result]:
    """Run a call in a daemon thread, so that an error or Ctrl-C elsewhere need not wait for it."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class Once(Generic[Item, Result]):
    """Remembers a function's newest results. Threads that ask for the same one at the same time share a call."""

    def __init__(self, function: Callable[[Item], Result], most: int) -> None:
        self._function, self._most = function, most
        self._results: dict[Item, Result] = {}
        self._locks: dict[tuple[int, Item], threading.Lock] = {}  # By process too: a fork may copy one that is held.

    def __call__(self, item: Item) -> Result:
        if (result := self._results.get(item)) is not None:
            return result
        with self._locks.setdefault(key := (os.getpid(), item), threading.Lock()):
            if (result := self._results.get(item)) is None:
                result = self._results[item] = self._function(item)
            self._locks.pop(key, None)
        if len(self._results) > self._most:
            for old in list(self._results)[: self._most // 10 + 1]:
                self._results.pop(old, None)
        return result


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # No cgroup, or a quota of "max".
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, -(-int(quota) // int(period)))
    return cores
