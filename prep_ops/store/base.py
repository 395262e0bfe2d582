"""What a store can do. Keys are relative paths with forward slashes."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from prep_ops.errors import InputError
from prep_ops.store.s3_client import ConnectionSource


class Entry(NamedTuple):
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
    def upload(self, key: str, path: Path, sha256: str) -> bool:
        """Store a finished file under a key that its content decides. False means that it was there."""

    @abstractmethod
    def download(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def sha256(self, key: str) -> str:
        """The hash of the bytes that the store holds now, past any cache."""

    @abstractmethod
    def stat(self, key: str) -> Entry | None: ...

    @abstractmethod
    def entries(self, prefix: str) -> Iterator[Entry]:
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


def open_store(location: str | os.PathLike[str] | None, connection: ConnectionSource | None = None) -> Store:
    url = os.fspath(location) if location else os.environ.get("PREP_OPS_STORE")
    if not url:
        raise InputError("no store was given: pass --store, set `store` in the spec, or set $PREP_OPS_STORE")
    if url.startswith("s3://"):
        from prep_ops.store.s3 import S3Store

        return S3Store(url, connection)
    if "://" in url:
        raise InputError(f"{url}: a store is a folder or s3://bucket/prefix")
    from prep_ops.store.folder import FolderStore

    return FolderStore(url)


def file_sha256(path: str | Path) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
