"""What a store can do. Keys are relative paths with forward slashes."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple


class StoredFile(NamedTuple):
    key: str
    size: int
    version: str


class Store(ABC):
    url: str

    @abstractmethod
    def read(self, key: str) -> tuple[bytes, str] | None:
        """A small file's content and version, or None if there is none."""

    @abstractmethod
    def read_range(self, key: str, offset: int, length: int) -> bytes: ...

    @abstractmethod
    def write(self, key: str, data: bytes, *, if_version: str | None) -> bool:
        """Write a small file if its version is `if_version` (None: if it is absent). False means that it was not."""

    @abstractmethod
    def leave(self, key: str, data: bytes) -> None:
        """Write a small file that nobody else writes, with one request and no condition."""

    @abstractmethod
    def upload(self, key: str, path: Path, checksum: str, *, over_damage: bool = False) -> bool:
        """Store a finished file under a key that its content decides. False means that it was there.

        With `over_damage`, a file that is there is not trusted.
        """

    @abstractmethod
    def copy(self, key: str, new_key: str) -> None:
        """Give a file a second name, over whatever has it. Its bytes do not pass through this machine."""

    @abstractmethod
    def download(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def holds(self, key: str, checksum: str) -> bool:
        """Whether the bytes that the store holds now, past any cache, have that checksum."""

    @abstractmethod
    def stat(self, key: str) -> StoredFile | None: ...

    @abstractmethod
    def entries(self, prefix: str) -> Iterator[StoredFile]:
        """Every file under a folder, at any depth and in no promised order."""

    @abstractmethod
    def folders(self) -> list[str]:
        """The top-level folders."""

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None: ...

    def path(self, key: str) -> Path | None:
        """Where the file can be opened in place, if the store is on disk."""
        return None

    def describe(self, key: str) -> str:
        return f"{self.url}/{key}"


def file_sha256(path: str | Path) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
