"""Real image workers, kept from one build to the next: starting them is an eighth of a test's time.

A build in a process of its own, and a test that changes the workers' command or environment, still start new ones.
"""

import os
import threading
from contextlib import suppress

from prep_ops.errors import StoreError
from prep_ops.imaging import pool

_Worker, _USUAL = pool.Worker, (os.getpid(), list(pool.WORKER_COMMAND), pool.SECONDS_FOR_A_BATCH)
_UNREAD_BY_WORKERS = ("PREP_OPS_SCRATCH", "PREP_OPS_CACHE", "PREP_OPS_STORE", "PYTEST_CURRENT_TEST", "AWS_")
_spare = []


def kept_worker(command, seconds):
    return _Loan() if (os.getpid(), command, seconds) == _USUAL else _Worker(command, seconds)


class _Loan:
    def __init__(self):
        settings = {name: value for name, value in os.environ.copy().items() if not name.startswith(_UNREAD_BY_WORKERS)}
        self._surroundings, self._in_use, self._has_ended = (os.getcwd(), settings), threading.Lock(), False
        self._worker = self._take_spare() or _Worker(*_USUAL[1:])

    def _take_spare(self):
        with suppress(IndexError):
            while True:
                surroundings, worker = _spare.pop()
                if surroundings == self._surroundings and worker._process.poll() is None:
                    return worker
                worker.stop()

    def call(self, message):
        if not self._in_use.acquire(blocking=False):
            raise StoreError("the image workers were stopped")
        answer = self._worker.call(message)
        self._in_use.release()  # Not after an error, which may leave half a message.
        return answer

    def stop(self):
        if self._has_ended:
            return
        self._has_ended = True
        if self._in_use.acquire(blocking=False):
            _spare.append((self._surroundings, self._worker))
        else:
            self._worker.stop()
