"""Remote files, fetched once and kept in the store."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from prep_ops.errors import AbsentError, CheckError, StoreError
from prep_ops.fetch.validators import Validators
from prep_ops.store.aside import copy_aside
from prep_ops.store.base import file_sha256
from prep_ops.store.documents import Blob, Data, Record, digest, new_id
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import local_folder, locked

# Upstream files that corpora share. No corpus can have this name.
SHARED = "_upstream"
_MOST_FILES_WAITING, _MOST_BYTES_WAITING = 16, 2**29  # Each keeps a lock file open.
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600


class InputFacts(Data):
    validators: Validators


class InputRecord(Record):
    step: str = "input"
    facts: InputFacts


class Staged(NamedTuple):
    remote: "Remote"
    record: InputRecord
    download: Path | None  # Set until the file is in the store.

    @property
    def blob(self) -> Blob:
        return self.record.files["file"]


class Remote(NamedTuple):
    url: str
    may_change: bool = True
    checksum: str | None = None  # A SHA-256, an MD5, or the SHA-1 that Git knows a file by.
    is_known_by_checksum: bool = False  # Then it is the same file under any URL.
    is_paged: bool = False  # A JSON list in pages, which is stored as JSON Lines.

    @property
    def key(self) -> str:
        return digest(self.checksum if self.is_known_by_checksum else self.url)


class Staging:
    """Downloads wait on this machine until `commit`, so that bad input leaves the store as it was.

    With `overflow`, only a few wait. The others go to the store, or to that folder if nothing may be stored yet.
    """

    def __init__(self, repository: Repository, locks: ExitStack, offline: bool, overflow: Path | bool = False) -> None:
        self.repository = repository
        self._locks = locks.enter_context(ExitStack())
        self._offline, self._overflow = offline, overflow
        self.staged: dict[str, Staged] = {}
        self._checked: set[str] = set()
        self._slots: dict[str, Path] = {}

    def held(self, remote: Remote) -> InputRecord | None:
        """The newest copy that the store has."""
        versions = self.repository.names(f"records/input/{remote.key}")
        with suppress(CheckError):  # The file is then fetched again.
            return self.repository.record(InputRecord, f"{remote.key}/{versions[-1]}") if versions else None
        return None

    def checked(self, url: str) -> Staged:
        """Hashes a stored copy before its first use. A damaged one is fetched again."""
        staged = self.staged[url]
        is_trusted = url in self._checked or staged.download
        if not is_trusted and (fault := self.repository.fault(staged.blob, rehash=True)):
            if self._offline:
                raise CheckError(f"{fault}, and the spec is `offline`, so {url} cannot be fetched again")
            copy_aside(self.repository, staged.blob.path)
            self.staged[url] = self._fetch(staged.remote, trusts_store=False)
            if self.staged[url].blob != staged.blob:
                self.commit()
                raise StoreError(f"{fault}, and {url} has changed since; try again")
        self._checked.add(url)
        return self.staged[url]

    def stage(self, remote: Remote) -> Staged:
        if (url := remote.url) not in self.staged:
            held = self.held(remote)
            if held and (self._offline or not remote.may_change):
                self.staged[url] = Staged(remote, held, None)
            elif self._offline:
                raise AbsentError(f"{url} is not in the store, and the spec is `offline`")
            else:
                self._make_room()
                self.staged[url] = self._fetch(remote)
        return self.staged[url]

    def _make_room(self) -> None:
        waiting = {url: each for url, each in self.staged.items() if each.download and each.remote.key in self._slots}
        has_room = sum(each.blob.size for each in waiting.values()) < _MOST_BYTES_WAITING
        if not self._overflow or (has_room and len(self._slots) < _MOST_FILES_WAITING):
            return
        if isinstance(self._overflow, Path):
            moved = {each.download: self._overflow / new_id() for each in waiting.values()}
            for old, new in moved.items():
                shutil.move(str(old), new)
            self.staged |= {url: each._replace(download=moved[each.download]) for url, each in waiting.items()}
        else:
            self.commit()
        self._slots.clear()
        self._locks.close()

    def _fetch(self, remote: Remote, trusts_store: bool = True) -> Staged:
        from prep_ops.fetch import http_files

        twins = (each for each in self.staged.values() if each.download and each.remote.key == remote.key)
        if twin := next(twins, None):
            return twin._replace(remote=remote)
        if remote.key not in self._slots:
            self._slots[remote.key] = self._locks.enter_context(_download_slot(remote.key))
        target = self._slots[remote.key]
        held = self.held(remote) if trusts_store else None  # Whoever had the slot may have staged it.
        if held and not remote.may_change:
            return Staged(remote, held, None)
        download = http_files.download_pages if remote.is_paged else http_files.download
        validators = download(remote.url, target, held.facts.validators if held else Validators())
        sha256 = "" if validators is None else file_sha256(target)
        if held and (
            validators is None or (sha256, validators) == (held.files["file"].checksum, held.facts.validators)
        ):
            target.unlink(missing_ok=True)
            return Staged(remote, held, None)
        if (checksum := remote.checksum) and (actual := _checksum_like(checksum, target, sha256)) != checksum:
            target.unlink()
            raise StoreError(f"{remote.url}: its checksum is {actual}, but the published one is {checksum}")
        blob = Blob(path=f"inputs/{sha256}", size=target.stat().st_size, checksum=sha256)
        facts = InputFacts(validators=validators or Validators())
        return Staged(remote, InputRecord(key=f"{remote.key}/{new_id()}", files={"file": blob}, facts=facts), target)

    def commit(self) -> None:
        for url, staged in self.staged.items():
            if staged.download:
                if staged.download.exists():  # Else a file with the same content has just been stored.
                    self.repository.put_at(staged.blob.path, staged.download, staged.blob.checksum, over_damage=True)
                self.staged[url] = Staged(staged.remote, self.repository.commit(staged.record), None)
                self._checked.add(url)
                staged.download.unlink(missing_ok=True)  # The store may share its inode, so nothing may write to it.


def _checksum_like(checksum: str, path: Path, sha256: str) -> str:
    if len(checksum) == len(sha256):
        return sha256
    name, start = ("md5", b"") if len(checksum) == 32 else ("sha1", b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(name, start, usedforsecurity=False)).hexdigest()


@contextmanager
def _download_slot(key: str) -> Iterator[Path]:
    """A file that outlives a killed task, so that its retry goes on from there."""
    folder = local_folder("PREP_OPS_CACHE", "cache") / "downloads"
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.part"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                path.unlink()
    with locked(folder / f"{key}.lock"):
        target = folder / f"{key}.part"
        if target.exists() and target.stat().st_nlink > 1:  # Left by a kill during `commit`.
            target.unlink()
        yield target
