"""A worker process, and messages to it. `multiprocessing` would copy and allocate each long one several times."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any

from prep_ops.startup import child_environment, prepare_own_process

_SOCKET_BYTES = 4 * 2**20
# Code that trips over its input ends in one of these. A kill or an abort comes from a lack of memory, or a person.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class Channel:
    def __init__(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._reader = end.makefile("rb", buffering=2**14)
        self._writer = end.makefile("wb", buffering=2**14)

    def send(self, message: Any) -> None:
        pickle.dump(message, self._writer, protocol=5)
        self._writer.flush()

    def receive(self) -> Any:
        """Long values are read straight into place. `EOFError` means that the other side has gone."""
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError:
            raise EOFError from None


class WorkerLost(Exception):
    def __init__(self, cause: str, has_crashed: bool = False, is_timeout: bool = False) -> None:
        super().__init__(cause)
        self.may_be_the_input, self.is_timeout = has_crashed or is_timeout, is_timeout


class Worker:
    """Its command calls `channel_to_the_parent`. What it prints goes to our standard error."""

    def __init__(self, command: list[str], seconds: float, environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=2,
                pass_fds=[theirs.fileno()],
                env={**child_environment(), **(environment or {})},
            )
        self._socket, self._channel = ours, Channel(ours)
        self.set_timeout(seconds)

    def set_timeout(self, seconds: float) -> None:
        self._socket.settimeout(seconds)

    def call(self, message: Any) -> Any:
        try:
            self._channel.send(message)
            return self._channel.receive()
        except TimeoutError:
            lost = WorkerLost(f"gave no answer in {self._socket.gettimeout():g} s", is_timeout=True)
        except (EOFError, OSError):
            status = self._process.wait()
            lost = WorkerLost(f"died with status {status}", has_crashed=-status in _CRASHES)
        self.stop()
        raise lost

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()
        if self._process.stdin:
            self._process.stdin.close()


def channel_to_the_parent() -> Channel:
    """In a worker, which from now on exits when its parent goes away."""

    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # The parent never writes; this returns when its end closes.
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    prepare_own_process()
    return Channel(socket.socket(fileno=int(sys.argv[1])))
