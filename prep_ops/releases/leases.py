"""Leases keep builds and deletion apart.

Each side writes its own lease and then looks for the other's, so at least one of them sees the other.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prep_ops.errors import PrepOpsError, StoreError
from prep_ops.store.documents import Document, new_id
from prep_ops.store.repository import Repository

log = logging.getLogger(__name__)

PROCESS_SECONDS = 600.0
# An Airflow run has no process between its tasks, and may wait in a queue for hours.
RUN_SECONDS = 12 * 3600.0
_DELETING = "deleting-"


class Lease(Document):
    expires: float
    machine: str | None = None
    pid: int | None = None

    @property
    def is_live(self) -> bool:
        if self.pid and self.machine == _machine():
            try:
                os.kill(self.pid, 0)
            except ProcessLookupError:
                return False
            except PermissionError:
                pass
        return self.expires > time.time()


class BusyError(StoreError):
    """A build holds a lease, so nothing may be deleted."""


def _machine() -> str:
    """Process ids mean the same only within one host and one namespace."""
    with suppress(OSError):
        return f"{socket.gethostname()}/{os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _path(name: str) -> str:
    return f"leases/{name}.json"


def live_leases(corpus: Repository, prefix: str = "") -> list[str]:
    names = (name for name in corpus.names("leases") if name.startswith(prefix))
    return [name for name in names if (lease := corpus.load(Lease, _path(name))) and lease.is_live]


def release_lease(corpus: Repository, name: str) -> None:
    with suppress(StoreError):  # It expires anyway.
        corpus.store.delete([corpus.key(_path(name))])


def _renew(corpus: Repository, name: str, outlives_process: bool) -> None:
    seconds = RUN_SECONDS if outlives_process else PROCESS_SECONDS
    current, version = corpus.load_versioned(Lease, _path(name)) or (None, None)
    if not current or current.expires < time.time() + seconds * 0.9:
        owner = {} if outlives_process else {"machine": _machine(), "pid": os.getpid()}
        # Losing the race means that another task of the run has just renewed it.
        corpus.save(_path(name), Lease.model_validate({"expires": time.time() + seconds, **owner}), if_version=version)


@contextmanager
def _kept_alive(corpus: Repository, name: str, outlives_process: bool) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(PROCESS_SECONDS / 5):
            with suppress(PrepOpsError):  # The next beat tries again.
                _renew(corpus, name, outlives_process)

    _renew(corpus, name, outlives_process)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        if not outlives_process:
            release_lease(corpus, name)


@contextmanager
def building(corpus: Repository, run: str | None = None) -> Iterator[None]:
    """Keep `gc` away. With a run's id, the lease lasts until that run ends, across processes."""
    with _kept_alive(corpus, run or f"process-{new_id()}", outlives_process=run is not None):
        if live_leases(corpus, _DELETING):
            log.info("Waiting for a clean-up of %s to stop", corpus.name)
            while live_leases(corpus, _DELETING):
                time.sleep(0.5)
        yield


@contextmanager
def deleting(corpus: Repository, yields: bool = True) -> Iterator[Callable[[], None]]:
    """Gives a check to call before each batch of deletions. It raises `BusyError` when they must stop."""
    name = _DELETING + new_id()

    def check(yields: bool = yields) -> None:
        live = live_leases(corpus)
        if name not in live:
            raise BusyError(f"the lease on {corpus.name} ran out")
        if yields and (others := [other for other in live if other != name]):
            raise BusyError(f"{corpus.name} is in use ({corpus.describe(_path(others[0]))})")

    with _kept_alive(corpus, name, outlives_process=False):
        check(yields=True)
        yield check
