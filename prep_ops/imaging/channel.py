"""Messages over a socket. `multiprocessing` would copy and allocate each long one several times."""

import pickle
import socket
from typing import Any

_SOCKET_BYTES = 4 * 2**20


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
