"""A file in a bucket or over HTTP, as one that can be read and searched."""

from collections.abc import Callable

from fsspec.spec import AbstractBufferedFile


class RemoteFile(AbstractBufferedFile):
    def __init__(self, name: str, size: int, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        super().__init__(None, name, size=size, cache_type="none")

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._read(start, min(end, self.size) - start)
