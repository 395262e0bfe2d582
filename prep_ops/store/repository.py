"""One corpus's share of a store: files named by their content, and create-only documents."""

import re
import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from prep_ops.checksums import file_has
from prep_ops.concurrency import thread_map
from prep_ops.errors import REPAIR_ADVICE, CheckError, StoreError
from prep_ops.store.base import Store, file_sha256
from prep_ops.store.cache import Cache
from prep_ops.store.documents import Blob, Document, Record, digest, is_borrowed, new_id, record_path
from prep_ops.store.folder import link_or_copy

AnyDocument = TypeVar("AnyDocument", bound=Document)
AnyRecord = TypeVar("AnyRecord", bound=Record)

# Second copies of the small files that nothing could make again, each under its own path.
SPARES = "spares"
DOCUMENTS_WITH_SPARES = ("latest.json", "releases/", "runs/", "tombstones/", "decisions/", "records/pack/")
# Where content-addressed files live.
BLOB_FOLDERS = ("packs", "columns", "tables", "lmdb", "shards", "inputs", f"{SPARES}/tables")
# See `corpus/catalog.py`.
CATALOG_FOLDER = "catalog"
CATALOG, CATALOG_NOTES = f"{CATALOG_FOLDER}/lists.json", f"{CATALOG_FOLDER}/notes"
# What the rounds of a long step leave for one another. It goes when the step ends.
WORK_FOLDER = "work"
_CATALOGUED = re.compile(r"records/(pack|column|output)/(.+)\.json")
_STORED_PATH = re.compile(
    r"(spares/)?(latest\.json|purging|renaming|(catalog|children|damaged|purged|work)/.+|(.+/)?\..+\.tmp"
    r"|(releases|layouts|refused|faults|dates|pins|tombstones|decisions|leases|readers|progress|runs|records)/.+\.json"
    r"|(packs|columns|tables|lmdb|shards|inputs)/[0-9a-f]{32}.*)"
)
_WRITE_ATTEMPTS = 50
_BYTES_IN_ONE_REQUEST = 8 * 2**20
_work_lock = threading.Lock()


def is_stored_path(path: str) -> bool:
    """Whether a file in a corpus's folder is named as we name ours."""
    return bool(_STORED_PATH.fullmatch(path))


def as_blob(folder: str, path: Path, checksum: str | None = None) -> Blob:
    """What a file will be called once it is stored."""
    checksum = checksum or file_sha256(path)
    return Blob(path=f"{folder}/{checksum}{path.suffix}", size=path.stat().st_size, checksum=checksum)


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

    @cached_property
    def is_remote(self) -> bool:
        return self.store.path("") is None

    def key(self, path: str) -> str:
        return path[1:] if is_borrowed(path) else f"{self.name}/{path}"

    def sibling(self, name: str) -> "Repository":
        return Repository(self.store, name)

    def describe(self, path: str) -> str:
        return self.store.describe(self.key(path))

    def damage(self, fault: str) -> CheckError:
        return CheckError(f"{fault}; {REPAIR_ADVICE.replace('NAME', self.name)}")

    def count(self, **amounts: int) -> None:
        """Add to the work that this process has done."""
        with _work_lock:
            self.work.update(amounts)

    def paths(self, folder: str) -> dict[str, int]:
        """The size of each file under a folder, by path."""
        return {entry.key[len(self.name) + 1 :]: entry.size for entry in self.store.entries(self.key(folder))}

    def blob_sizes(self, lenders: Iterable[str] = ()) -> dict[str, int]:
        sizes = {
            path: size for folder in BLOB_FOLDERS for path, size in self.paths(folder).items() if is_stored_path(path)
        }
        for lender in lenders:
            sizes |= {f"@{lender}/{path}": size for path, size in self.sibling(lender).blob_sizes().items()}
        return sizes

    def delete(self, paths: Iterable[str]) -> None:
        def delete_one(path: str) -> None:
            # The spare goes first: one that stood alone would be taken for a lost document, and put back.
            spare = [f"{SPARES}/{path}"] * path.startswith(DOCUMENTS_WITH_SPARES)
            self.store.delete([self.key(each) for each in (*spare, path)])

        own = [path for path in paths if not is_borrowed(path)]
        with self._noted("deleted" if any(map(_CATALOGUED.fullmatch, own)) else None, also_afterwards=True):
            for _ in thread_map(delete_one, own):
                pass

    # The catalog

    def has_catalog(self) -> bool:
        return self.store.stat(self.key(CATALOG)) is not None

    def forget_catalog(self) -> None:
        with suppress(StoreError):  # A reader may have no right to.
            self.store.delete([self.key(CATALOG)])

    @contextmanager
    def _noted(self, change: str | None, also_afterwards: bool = False) -> Iterator[None]:
        """The note comes first, so that a kill cannot lose it. A catalog that is begun meanwhile gets one later."""

        def note() -> bool:
            if is_needed := change is not None and self.has_catalog():
                self.store.leave(self.key(f"{CATALOG_NOTES}/{new_id()}_{change}"), b"")
            return is_needed

        is_noted = note()
        yield
        if also_afterwards or not is_noted:
            note()

    # Small files

    def read(self, path: str) -> bytes | None:
        found = self.store.read(self.key(path))
        return found[0] if found else None

    def overwrite(self, path: str, data: bytes) -> None:
        for _ in range(_WRITE_ATTEMPTS):
            current, version = self.store.read(self.key(path)) or (None, None)
            if current == data or self.store.write(self.key(path), data, if_version=version):
                return
        raise StoreError(f"{self.describe(path)} keeps changing; try again")

    def keep_spare(self, path: str) -> None:
        """The spare is read before the file, so that of two racing writers the slower cannot leave older bytes."""
        if is_borrowed(path):
            return
        key = self.key(f"{SPARES}/{path}")
        for _ in range(_WRITE_ATTEMPTS):
            spare, version = self.store.read(key) or (None, None)
            if (data := self.read(path)) is None or data == spare:
                return
            if self.store.write(key, data, if_version=version):
                self.count(bytes_written=len(data))
                return
        raise StoreError(f"{self.describe(path)} keeps changing; try again")

    # Documents

    def names(self, folder: str) -> list[str]:
        """The documents in a folder, in order and without their extension."""
        return sorted(path[len(folder) + 1 : -5] for path in self.paths(folder) if path.endswith(".json"))

    def load_versioned(self, kind: type[AnyDocument], path: str) -> tuple[AnyDocument, str] | None:
        if not (found := self.store.read(self.key(path))):
            return None
        try:
            return kind.from_bytes(found[0], self.describe(path)), found[1]
        except CheckError as error:
            raise type(error)(str(self.damage(str(error)))) from None

    def load(self, kind: type[AnyDocument], path: str) -> AnyDocument | None:
        found = self.load_versioned(kind, path)
        return found[0] if found else None

    def load_all(self, kind: type[AnyDocument], folder: str) -> Iterator[AnyDocument]:
        paths = (f"{folder}/{name}.json" for name in self.names(folder))
        return filter(None, thread_map(lambda path: self.load(kind, path), paths))

    def save(self, path: str, document: Document, *, if_version: str | None = None) -> bool:
        """Create a document, or replace the version that was read. False means that another writer came first."""
        data = document.to_bytes()
        with self._noted("_".join(named.groups()) if (named := _CATALOGUED.fullmatch(path)) else None):
            saved = self.store.write(self.key(path), data, if_version=if_version)
        if saved:
            self.count(bytes_written=len(data))
            if path.startswith(DOCUMENTS_WITH_SPARES):
                self.keep_spare(path)
        return saved

    def replace(self, path: str, document: Document) -> None:
        """Save a document over whatever is there."""
        self.overwrite(path, document.to_bytes())
        if path.startswith(DOCUMENTS_WITH_SPARES):
            self.keep_spare(path)

    def record(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        return self.load(kind, record_path(kind.step_name(), key))

    def records(self, kind: type[AnyRecord]) -> list[AnyRecord]:
        """All records of one step, oldest first."""
        return sorted(self.load_all(kind, f"records/{kind.step_name()}"), key=lambda record: record.created)

    def required_record(self, kind: type[AnyRecord], key: str) -> AnyRecord:
        if record := self.record(kind, key):
            return record
        raise self.unfinished(kind.step_name(), key)

    def unfinished(self, step: str, key: str) -> StoreError:
        return StoreError(
            f"{self.describe(record_path(step, key))} is missing: the {step} step has not finished, "
            "or its result has been cleaned up since; run the build again from `plan`"
        )

    def commit(self, record: AnyRecord) -> AnyRecord:
        """Create a record. Of two racing attempts, the loser adopts the winner's."""
        if standing := record if self.save(record.path, record) else self.load(type(record), record.path):
            return standing
        raise self.unfinished(record.step, record.key)

    # Files

    def put(self, folder: str, path: Path, checksum: str | None = None) -> Blob:
        blob = as_blob(folder, path, checksum)
        return self.put_at(blob.path, path, blob.checksum)

    def put_each(self, files: Mapping[Blob, Path]) -> None:
        """Files whose names `as_blob` has given."""
        list(thread_map(lambda blob: self.put_at(blob.path, files[blob], blob.checksum), files))

    def put_aside(self, folder: str, path: Path, checksum: str | None = None) -> Blob:
        """For a file that is soon deleted again. It gets a name of its own, and does not count as written."""
        blob = as_blob(folder, path, checksum).but(path=f"{folder}/{uuid.uuid4().hex}{path.suffix}")
        self.store.upload(self.key(blob.path), path, blob.checksum)
        return blob

    def put_folder(self, folder: str, source: Path, known_hashes: dict[str, str] | None = None) -> list[Blob]:
        hashes = {
            path.name: (known_hashes or {}).get(path.name) or file_sha256(path) for path in sorted(source.iterdir())
        }
        stored = (self.put_at(f"{folder}/{digest(hashes)}/{name}", source / name, hashes[name]) for name in hashes)
        return [self.read_back(blob, source / name) for blob, name in zip(stored, hashes, strict=True)]

    def put_at(self, stored_path: str, path: Path, checksum: str, *, over_damage: bool = False) -> Blob:
        blob = Blob(path=stored_path, size=path.stat().st_size, checksum=checksum)
        if self.store.upload(self.key(blob.path), path, checksum, over_damage=over_damage):
            self.count(bytes_written=blob.size)
        if self.is_remote and blob.size < self.cache.capacity:  # The next step often runs on this machine.
            self.cache.get(blob.path, lambda target: link_or_copy(path, target), blob.size)
        return blob

    def put_and_read_back(self, folder: str, path: Path, checksum: str | None = None) -> Blob:
        """For a file that later steps rely on without reading all of it."""
        return self.read_back(self.put(folder, path, checksum), path)

    def read_back(self, blob: Blob, original: Path) -> Blob:
        if self.fault(blob, rehash=True):  # It may have been there already, and damaged.
            self.put_at(blob.path, original, blob.checksum, over_damage=True)
            if fault := self.fault(blob, rehash=True):
                self.delete([blob.path])
                raise StoreError(f"{fault}, just after it was written")
        return blob

    def unchecked(self, blob: Blob, hold_in: Path | None = None) -> Path:
        """The file on this machine, for a reader that checks each piece. A link in `hold_in` saves it from eviction."""
        if path := self.store.path(self.key(blob.path)):
            self._require_sound(blob, rehash=False)
            return path
        if hold_in is None:
            return self.cache.get(blob.path, lambda target: self.download(blob, target), blob.size)
        held = hold_in / blob.path.replace("/", "-")
        if blob.path.startswith(f"{WORK_FOLDER}/") and not held.exists():
            self.download(blob, held)  # No purge would find it in the cache, once it has left the store.
        if not held.exists():
            try:
                link_or_copy(self.unchecked(blob), held)
            except FileNotFoundError:  # Evicted between the two calls.
                self.download(blob, held)
        return held

    def checked(self, blob: Blob, hold_in: Path | None = None) -> Path:
        """The file on this machine, hashed just now. A damaged copy in the cache is fetched again."""
        path = self.unchecked(blob, hold_in)
        if not self.is_remote:
            self._require_sound(blob, rehash=True)
        elif not file_has(path, blob.checksum):
            self.cache.forget(blob.path)
            path.unlink(missing_ok=True)
            return self.unchecked(blob, hold_in)
        return path

    def tables(self, blobs: Iterable[Blob], hold_in: Path) -> list[str]:
        blobs = list(blobs)
        distinct = {blob.path: blob for blob in blobs}
        found = thread_map(lambda blob: self.checked(blob, hold_in), distinct.values())
        paths = dict(zip(distinct, found, strict=True))
        return [str(paths[blob.path]) for blob in blobs]

    def download(self, blob: Blob, target: Path) -> None:
        if self.is_remote and 0 < blob.size <= _BYTES_IN_ONE_REQUEST:
            with suppress(StoreError):  # The longer way says what is wrong.
                target.write_bytes(self.store.read_range(self.key(blob.path), 0, blob.size + 1))
                if file_has(target, blob.checksum):
                    return
        self._require_sound(blob, rehash=False)
        for _ in range(2):  # Once more, in case the damage was done on the way.
            self.store.download(self.key(blob.path), target)
            if file_has(target, blob.checksum):
                return
        raise self.damage(f"{self.describe(blob.path)} is damaged: its checksum is not the recorded one")

    def _require_sound(self, blob: Blob, *, rehash: bool) -> None:
        if fault := self.fault(blob, rehash=rehash):
            raise self.damage(fault)

    def fault(self, blob: Blob, *, rehash: bool) -> str | None:
        """What is wrong with a stored file, if anything."""
        entry = self.store.stat(self.key(blob.path))
        if entry is None:
            return f"{self.describe(blob.path)} is missing"
        if entry.size != blob.size:
            return f"{self.describe(blob.path)} is damaged: it has {entry.size} bytes, not {blob.size}"
        if rehash and not self.store.holds(entry.key, blob.checksum):
            return f"{self.describe(blob.path)} is damaged: its checksum is not the recorded one"
        return None
