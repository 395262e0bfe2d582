"""Remote files, fetched once and kept in the store."""

import hashlib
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
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600


class InputFacts(Data):
    validators: Validators


class InputRecord(Record):
    step: str = "input"
    facts: InputFacts


class Staged(NamedTuple):
    record: InputRecord
    download: Path | None  # Set until the file is in the store.

    @property
    def blob(self) -> Blob:
        return self.record.files["file"]


class Staging:
    """Downloads wait on this machine until `commit`, so that bad input leaves the store as it was."""

    def __init__(self, repository: Repository, locks: ExitStack, offline: bool) -> None:
        self.repository = repository
        self._locks = locks
        self._offline = offline
        self.staged: dict[str, Staged] = {}
        self._checked: set[str] = set()
        self._slots: dict[str, Path] = {}

    def held(self, url: str) -> InputRecord | None:
        """The newest copy that the store has."""
        versions = self.repository.names(f"records/input/{digest(url)}")
        with suppress(CheckError):  # The file is then fetched again.
            return self.repository.record(InputRecord, f"{digest(url)}/{versions[-1]}") if versions else None
        return None

    def checked(self, url: str) -> Staged:
        """Hashes a stored copy before its first use. A damaged one is fetched again."""
        staged = self.staged[url]
        if (
            url not in self._checked
            and not staged.download
            and (fault := self.repository.fault(staged.blob, rehash=True))
        ):
            if self._offline:
                raise CheckError(f"{fault}, and the spec is `offline`, so {url} cannot be fetched again")
            copy_aside(self.repository, staged.blob.path)
            self.staged[url] = self._fetch(url, may_change=True, checksum=None, trusts_store=False)
            if self.staged[url].blob != staged.blob:
                self.commit()
                raise StoreError(f"{fault}, and {url} has changed since; try again")
        self._checked.add(url)
        return self.staged[url]

    def stage(self, url: str, *, may_change: bool, checksum: str | None = None) -> Staged:
        if url not in self.staged:
            held = self.held(url)
            if held and (self._offline or not may_change):
                self.staged[url] = Staged(held, None)
            elif self._offline:
                raise AbsentError(f"{url} is not in the store, and the spec is `offline`")
            else:
                self.staged[url] = self._fetch(url, may_change, checksum)
        return self.staged[url]

    def _fetch(self, url: str, may_change: bool, checksum: str | None, trusts_store: bool = True) -> Staged:
        from prep_ops.fetch import http_files

        if url not in self._slots:
            self._slots[url] = self._locks.enter_context(_download_slot(url))
        target = self._slots[url]
        held = self.held(url) if trusts_store else None  # Whoever had the slot may have staged it.
        if held and not may_change:
            return Staged(held, None)
        validators = http_files.download(url, target, held.facts.validators if held else Validators())
        sha256 = "" if validators is None else file_sha256(target)
        if held and (validators is None or (sha256, validators) == (held.files["file"].sha256, held.facts.validators)):
            target.unlink(missing_ok=True)
            return Staged(held, None)
        if checksum and (actual := sha256 if len(checksum) == 64 else _md5(target)) != checksum:
            target.unlink()
            raise StoreError(f"{url}: its checksum is {actual}, but the published one is {checksum}")
        blob = Blob(path=f"inputs/{sha256}", size=target.stat().st_size, sha256=sha256)
        facts = InputFacts(validators=validators or Validators())
        return Staged(InputRecord(key=f"{digest(url)}/{new_id()}", files={"file": blob}, facts=facts), target)

    def commit(self) -> None:
        for url, staged in self.staged.items():
            if staged.download:
                self.repository.put_at(staged.blob.path, staged.download, staged.blob.sha256, over_damage=True)
                self.staged[url] = Staged(self.repository.commit(staged.record), None)
                staged.download.unlink()  # The store may share its inode, so it must never be written again.


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


@contextmanager
def _download_slot(url: str) -> Iterator[Path]:
    """A file that outlives a killed task, so that its retry goes on from there."""
    folder = local_folder("PREP_OPS_CACHE", "cache") / "downloads"
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.part"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                path.unlink()
    with locked(folder / f"{digest(url)}.lock"):
        target = folder / f"{digest(url)}.part"
        if target.exists() and target.stat().st_nlink > 1:  # Left by a kill during `commit`.
            target.unlink()
        yield target
