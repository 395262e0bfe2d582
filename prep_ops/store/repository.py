"""One corpus's share of a store: files named by their content, and create-only documents."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from prep_ops.concurrency import thread_map
from prep_ops.errors import CheckError, StoreError
from prep_ops.store.base import Store, file_sha256
from prep_ops.store.cache import Cache
from prep_ops.store.documents import Blob, Document, Record, digest, record_path
from prep_ops.store.folder import link_or_copy

AnyDocument = TypeVar("AnyDocument", bound=Document)

# Where content-addressed files live. Everything else under a corpus is a document.
_BLOB_FOLDERS = ("packs", "tables", "lmdb", "shards", "inputs")
_work_lock = threading.Lock()


class Repository:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self.work: Counter[str] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        return {"store": self.store, "name": self.name, "work": Counter()}

    @cached_property
    def cache(self) -> Cache:
        return Cache()

    def key(self, path: str) -> str:
        return f"{self.name}/{path}"

    def describe(self, path: str) -> str:
        return self.store.describe(self.key(path))

    def count(self, **amounts: int) -> None:
        """Tally the work that this process has done."""
        with _work_lock:
            self.work.update(amounts)

    def paths(self, folder: str) -> dict[str, int]:
        """The size of each file under a folder, by path."""
        return {entry.key[len(self.name) + 1 :]: entry.size for entry in self.store.entries(self.key(folder))}

    def blob_sizes(self) -> dict[str, int]:
        return {path: size for folder in _BLOB_FOLDERS for path, size in self.paths(folder).items()}

    def delete(self, paths: Iterable[str]) -> None:
        for _ in thread_map(lambda path: self.store.delete([self.key(path)]), paths):
            pass

    # Documents

    def names(self, folder: str) -> list[str]:
        """The documents in a folder, in order and without their extension."""
        return sorted(path[len(folder) + 1 : -5] for path in self.paths(folder) if path.endswith(".json"))

    def load_versioned(self, kind: type[AnyDocument], path: str) -> tuple[AnyDocument, str] | None:
        found = self.store.read(self.key(path))
        return (kind.from_bytes(found[0], self.describe(path)), found[1]) if found else None

    def load(self, kind: type[AnyDocument], path: str) -> AnyDocument | None:
        found = self.load_versioned(kind, path)
        return found[0] if found else None

    def load_all(self, kind: type[AnyDocument], folder: str) -> Iterator[AnyDocument]:
        paths = (f"{folder}/{name}.json" for name in self.names(folder))
        return filter(None, thread_map(lambda path: self.load(kind, path), paths))

    def save(self, path: str, document: Document, *, if_version: str | None = None) -> bool:
        """Create a document, or replace the version that was read. False means that another writer came first."""
        data = document.to_bytes()
        if saved := self.store.write(self.key(path), data, if_version=if_version):
            self.count(bytes_written=len(data))
        return saved

    def record(self, step: str, key: str) -> Record | None:
        return self.load(Record, record_path(step, key))

    def required_record(self, step: str, key: str) -> Record:
        if record := self.record(step, key):
            return record
        raise StoreError(f"{self.describe(record_path(step, key))} is missing: the {step} step has not finished")

    def commit(self, record: Record) -> Record:
        """Create a record. Of two racing attempts, the loser adopts the winner's."""
        return record if self.save(record.path, record) else self.required_record(record.step, record.key)

    # Files

    def put(self, folder: str, path: Path, sha256: str | None = None) -> Blob:
        sha256 = sha256 or file_sha256(path)
        return self.put_at(f"{folder}/{sha256}{path.suffix}", path, sha256)

    def put_folder(self, folder: str, source: Path, known_hashes: dict[str, str] | None = None) -> list[Blob]:
        hashes = {
            path.name: (known_hashes or {}).get(path.name) or file_sha256(path) for path in sorted(source.iterdir())
        }
        return [self.put_at(f"{folder}/{digest(hashes)}/{name}", source / name, hashes[name]) for name in hashes]

    def put_at(self, stored_path: str, path: Path, sha256: str) -> Blob:
        blob = Blob(path=stored_path, size=path.stat().st_size, sha256=sha256)
        if self.store.upload(self.key(blob.path), path, sha256):
            self.count(bytes_written=blob.size)
        if self.is_remote and blob.size < self.cache.capacity:  # The next step often runs on this machine.
            self.cache.get(blob.path, lambda target: link_or_copy(path, target), blob.size)
        return blob

    @property
    def is_remote(self) -> bool:
        return self.store.path("") is None

    def local(self, blob: Blob, hold_in: Path | None = None) -> Path:
        """The file on this machine, at its recorded size. A link in `hold_in` keeps it safe from eviction."""
        if path := self.store.path(self.key(blob.path)):
            if fault := self.fault(blob, rehash=False):
                raise CheckError(fault)
            return path
        if hold_in is None:
            return self.cache.get(blob.path, lambda target: self.download(blob, target), blob.size)
        held = hold_in / blob.path.replace("/", "-")
        if not held.exists():
            try:
                link_or_copy(self.local(blob), held)
            except FileNotFoundError:  # Evicted between the two calls.
                self.download(blob, held)
        return held

    def table(self, blob: Blob, hold_in: Path | None = None) -> Path:
        """Like `local`, but also hashed: a table has no checks of its own."""
        path = self.local(blob, hold_in)
        if not self.is_remote and (fault := self.fault(blob, rehash=True)):
            raise CheckError(fault)
        return path

    def tables(self, blobs: Iterable[Blob], hold_in: Path) -> list[str]:
        blobs = list(blobs)
        distinct = {blob.path: blob for blob in blobs}
        paths = dict(zip(distinct, thread_map(lambda blob: self.table(blob, hold_in), distinct.values()), strict=True))
        return [str(paths[blob.path]) for blob in blobs]

    def download(self, blob: Blob, target: Path) -> None:
        if fault := self.fault(blob, rehash=False):
            raise CheckError(fault)
        for _ in range(2):  # Once more, in case the damage was done on the way.
            self.store.download(self.key(blob.path), target)
            if file_sha256(target) == blob.sha256:
                return
        raise CheckError(f"{self.describe(blob.path)} is damaged: its SHA-256 is not the recorded one")

    def fault(self, blob: Blob, *, rehash: bool) -> str | None:
        """What is wrong with a stored file, if anything."""
        entry = self.store.stat(self.key(blob.path))
        if entry is None:
            return f"{self.describe(blob.path)} is missing"
        if entry.size != blob.size:
            return f"{self.describe(blob.path)} is damaged: it has {entry.size} bytes, not {blob.size}"
        if rehash and self.store.sha256(entry.key) != blob.sha256:
            return f"{self.describe(blob.path)} is damaged: its SHA-256 is not the recorded one"
        return None
