"""Writing a large file so that little is left to do when it ends."""

import ctypes
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

_WRITEBACK_BYTES = 16 * 2**20
_SYNC_FILE_RANGE_WRITE = 2
_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)


def start_writeback(path: Path) -> None:
    """Sets the disk to work, without waiting. The sync that publishes the file is still needed, but is short."""
    if _sync_file_range:
        descriptor = os.open(path, os.O_RDONLY)
        _sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)
        os.close(descriptor)


def uncache(path: Path) -> None:
    """Gives the system back the memory that caches a file which is not read again soon, for the next file to use."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class HashedFile(io.BufferedWriter):
    """A new file that is hashed, and sent to the disk, as it is written. One that is not to be stored needs neither."""

    def __init__(self, path: Path, *, to_store: bool = True) -> None:
        super().__init__(io.FileIO(path, "w"), 2**16)
        self.path = path
        self.size = 0
        self._hasher = xxh3_128() if to_store else None

    @property
    def checksum(self) -> str:
        assert self._hasher
        return self._hasher.hexdigest()

    def write(self, data: Any, /) -> int:
        length = super().write(data)
        self.size += length
        if self._hasher:
            self._hasher.update(data)
            if self.size % _WRITEBACK_BYTES < length:
                start_writeback(self.path)
        return length
