"""LMDB databases with keys `<size>-<index:05>` and `length`."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import lmdb

from prep_ops.compat import lmdb_engine_0_9
from prep_ops.errors import CheckError, StoreError
from prep_ops.formats.writeback import start_writeback, uncache

DATA_FILE = "data.mdb"
LENGTH_KEY = b"length"
_TRANSACTION_BYTES = 16 * 2**20
_OPEN_AT_ONCE = 64


def picture_key(size: int | str, index: int) -> bytes:
    return f"{size}-{index:05}".encode()


class LmdbWriter:
    """Writes one data file in large transactions, and grows its map as needed."""

    def __init__(self, path: Path, map_size: int = 2**28, *, is_read_next: bool = True) -> None:
        self._path = path
        self._is_read_next = is_read_next
        self._map_size = map_size
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes = 0
        # Engine 0.9 on purpose: older readers cannot open 1.0 files. Whoever publishes the file syncs it.
        with self._explained():
            self._environment = lmdb.open(
                str(path), map_size=map_size, subdir=False, lock=False, sync=False, mode=0o666, **lmdb_engine_0_9()
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._commit()
        finally:
            self._environment.close()

    def put(self, key: bytes, value: bytes) -> None:
        self._pending.append((key, value))
        self._pending_bytes += len(value) + 100
        if self._pending_bytes >= _TRANSACTION_BYTES:
            self._commit()
            start_writeback(self._path)
            if not self._is_read_next:
                uncache(self._path)

    def put_picture(self, index: int, sizes: Iterable[int | str], encoded: Iterable[bytes]) -> None:
        for size, data in zip(sizes, encoded, strict=True):
            self.put(picture_key(size, index), data)

    def put_length(self, length: int) -> None:
        self.put(LENGTH_KEY, str(length).encode())

    def _commit(self) -> None:
        self._pending.sort()
        with self._explained():
            while self._pending:
                try:
                    with self._environment.begin(write=True) as transaction:
                        transaction.cursor().putmulti(self._pending)
                    self._pending, self._pending_bytes = [], 0
                except lmdb.MapFullError:
                    self._map_size *= 4
                    self._environment.set_mapsize(self._map_size)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            raise StoreError(f"{self._path}: cannot write the LMDB; is the disk full? ({error})") from None


# lmdb refuses a second open of one inode in a process, so readers share handles, and few stay open.
_handles: OrderedDict[tuple[int, int], lmdb.Environment] = OrderedDict()
_lock = threading.RLock()


def _forget_inherited_handles() -> None:
    global _lock
    _lock = threading.RLock()
    while _handles:
        _handles.popitem()[1].close()


os.register_at_fork(after_in_child=_forget_inherited_handles)


@contextmanager
def opened(path: Path, size: int | None = None) -> Iterator[lmdb.Environment]:
    """A shared read-only handle. Reading past the end of a cut file is SIGBUS, so its size is checked every time."""
    status = os.stat(path)
    if size not in (None, status.st_size):
        raise CheckError(f"{path} is damaged: it has {status.st_size} bytes, not {size}")
    identity = status.st_dev, status.st_ino
    with _lock:
        try:
            if identity not in _handles:
                _handles[identity] = _open(path, status.st_size)
                if len(_handles) > _OPEN_AT_ONCE:
                    _handles.popitem(last=False)[1].close()
            _handles.move_to_end(identity)
            yield _handles[identity]
        except lmdb.Error as error:
            raise CheckError(f"{path} cannot be read as an LMDB: {error}") from None


def _open(path: Path, size: int) -> lmdb.Environment:
    environment = lmdb.open(str(path), subdir=False, readonly=True, lock=False, readahead=False)
    if (environment.info()["last_pgno"] + 1) * environment.stat()["psize"] > size:
        environment.close()
        raise CheckError(f"{path} is damaged: it is cut short")
    return environment


def close(path: Path) -> None:
    """Let go of a file, so that other code in this process may open it."""
    status = os.stat(path)
    with _lock:
        if environment := _handles.pop((status.st_dev, status.st_ino), None):
            environment.close()


def read_value(path: Path, key: bytes) -> bytes:
    with opened(path) as environment, environment.begin() as transaction:
        value = transaction.get(key)
    if value is None:
        raise CheckError(f"{path} has no key {key.decode()}")
    return bytes(value)
