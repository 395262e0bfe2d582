"""The files that one source reads. Together they are its fingerprint."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from prep_ops.clouds import cloud_of
from prep_ops.errors import AbsentError, InputError, StoreError
from prep_ops.fetch.containers.container import Container
from prep_ops.fetch.inputs.staging import SHARED, Remote, Staging
from prep_ops.fetch.locations import expand, find_file, in_bucket, is_http, ranged, walk
from prep_ops.store.base import file_sha256
from prep_ops.store.documents import Blob, digest, new_id
from prep_ops.store.repository import Repository


class InputFile(NamedTuple):
    location: str
    size: int
    version: str
    local: Callable[[], Path]  # The whole file on this machine; fetched when first asked for.
    open: Callable[[], IO[bytes]]  # Seekable, and read in place.
    stored_at: str | None = None  # Its key in the store, if it is staged.

    @property
    def name(self) -> str:
        return (self.location.partition("?")[0] if is_http(self.location) else self.location).rpartition("/")[2]

    def container(self, kind: str, **options: Any) -> Container:
        return Container(kind=kind, location=self.location, size=self.size, stored_at=self.stored_at, options=options)


class Inputs:
    def __init__(
        self, corpus: Repository, scratch: Path, locks: ExitStack, offline: bool, reads_in_place: bool
    ) -> None:
        self.scratch = scratch
        self.offline = offline
        # For a source that users' code reads.
        self.date = ""
        self.spec_folder = ""
        self.limit: int | None = None
        self.store = corpus.store
        self.locks = locks
        self._reads_in_place = reads_in_place
        self._own = Staging(corpus, locks, offline, overflow=scratch if reads_in_place else True)
        shared = Repository(corpus.store, SHARED)
        shared.work = corpus.work
        self._shared = Staging(shared, locks, offline)
        self._noted: list[Any] = []
        self._versions: dict[str, str] = {}
        # The hashes of the files that it has opened. A step that starts again hands these back, to save opening them.
        self.known: dict[str, str] = {}
        self._on_demand: dict[str, Remote] = {}

    @property
    def fingerprint(self) -> str:
        return digest(self._noted)

    @property
    def records(self) -> list[str]:
        return [staged.record.path for staged in self._own.staged.values()]

    def note(self, *facts: Any) -> None:
        self._noted.append(facts)

    def commit(self) -> None:
        self._own.commit()
        self._shared.commit()

    def check_staged(self, containers: Iterable[Container]) -> None:
        """Hashes the stored files now, since download tasks read only ranges of them and cannot."""
        locations = {container.location for container in containers}
        for url in sorted(locations.intersection(self._on_demand)):
            self._own.stage(self._on_demand[url])
        for staging in (self._own, self._shared):
            for url in locations.intersection(staging.staged):
                staging.checked(url)
        self.commit()

    def require_unchanged(self) -> None:
        for location, version in self._versions.items():
            if not (found := find_file(location)) or found.version != version:
                raise StoreError(f"{location} changed while it was being read; try again when it is complete")

    def files(self, pattern: str, by_content: bool = True) -> list[InputFile]:
        if not (locations := expand(pattern)):
            raise AbsentError(f"{pattern}: {'the folder is empty' if os.path.isdir(pattern) else 'no such file'}")
        return [self.file(location, by_content) for location in locations]

    def file(self, location: str, by_content: bool = True) -> InputFile:
        """A user's own file. A local one is known by its hash, or else by its size and time."""
        if is_http(location):
            return self._staged(Remote(location), self._own)
        if not (found := find_file(location)):
            is_folder = bool(next(iter(walk(location)), None)) if cloud_of(location) else os.path.isdir(location)
            raise AbsentError(f"{location}: {'a folder, where a file is needed' if is_folder else 'no such file'}")
        self._versions[location] = found.version
        if cloud_of(location):
            file = InputFile(
                location,
                found.size,
                found.version,
                lambda: self._from_its_bucket(location),
                ranged(location, found.size).open,
            )
        else:
            if not os.access(location, os.R_OK):
                raise InputError(f"{location}: permission denied")
            version, name = found.version, digest(location, found.version)
            if by_content:
                version = self.known[name] = self.known.get(name) or file_sha256(location)
            file = InputFile(location, found.size, version, lambda: Path(location), lambda: open(location, "rb"))  # noqa: SIM115
        self.note(file.name, file.version)
        return file

    def signpost(self, remote: Remote) -> bytes:
        """A remote file that only says where the others are. It is kept for offline use, but not fingerprinted."""
        file = self._staged(remote, self._own)
        self._noted.pop()
        return file.local().read_bytes()

    def fixed(self, url: str, size: int, checksum: str) -> InputFile:
        """A user's remote file whose hash is known. It is fetched when it is first read, and by range for a trial."""
        remote = Remote(url, may_change=False, checksum=checksum, is_known_by_checksum=True)
        is_held = bool(self._own.held(remote))
        if self._reads_in_place and not (is_held or self.offline):
            file = InputFile(url, size, checksum, _never_local, ranged(url, size).open)
        elif is_held or len(checksum) != 64:  # Where it will be stored follows from its SHA-256.
            file = self._file(remote, self._own, self._own.stage(remote).blob)._replace(version=checksum)
        else:
            self._on_demand[url] = remote
            file = self._file(remote, self._own, Blob(path=f"inputs/{checksum}", size=size, checksum=checksum))
        self.note(file.name, file.version)
        return file

    def upstream(self, url: str, *, may_change: bool, checksum: str | None = None, by_range: bool = False) -> InputFile:
        """A published file, staged once for all corpora. With `by_range`, a trial reads it where it is."""
        remote = Remote(url, may_change, checksum)
        if by_range and self._reads_in_place and not self.offline and not self._shared.held(remote):
            from prep_ops.fetch.http_files import describe_ranged

            if described := describe_ranged(url):
                size, validators = described
                version = digest(size, validators) if any(validators) else new_id()
                self.note(url, version)
                return InputFile(url, size, version, _never_local, ranged(url, size).open)
        return self._staged(remote, self._shared)

    def _staged(self, remote: Remote, staging: Staging) -> InputFile:
        remote = remote._replace(may_change=remote.may_change and remote.key not in self.known)
        file = self._file(remote, staging, staging.stage(remote).blob)
        self.known[remote.key] = file.version
        self.note(file.name, file.version)
        return file

    def _file(self, remote: Remote, staging: Staging, blob: Blob) -> InputFile:
        repository, key = staging.repository, staging.repository.key(blob.path)

        def download() -> Path | None:
            staging.stage(remote)
            return staging.checked(remote.url).download

        def local() -> Path:
            return download() or repository.checked(blob, self.scratch)

        def open_in_place() -> IO[bytes]:
            return path.open("rb") if (path := download()) else ranged(repository.store.describe(key), blob.size).open()

        return InputFile(remote.url, blob.size, blob.checksum, local, open_in_place, key)

    def _from_its_bucket(self, location: str) -> Path:
        target = self.scratch / digest(location)
        if not target.exists():
            store, key = in_bucket(location)
            store.download(key, target)
        return target


def _never_local() -> Path:
    raise RuntimeError("a file that is read by range has no local copy")


@contextmanager
def open_inputs(
    corpus: Repository, scratch: Path, *, offline: bool = False, reads_in_place: bool = False
) -> Iterator[Inputs]:
    with ExitStack() as locks:
        yield Inputs(corpus, scratch, locks, offline, reads_in_place)
