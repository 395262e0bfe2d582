"""A store in a local or network folder."""

import errno
import hashlib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from prep_ops.checksums import file_has
from prep_ops.errors import store_error
from prep_ops.store.base import Store, StoredFile
from prep_ops.store.scratch import locked

_NO_HARD_LINKS = (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_FOLDER_OF_ONE_THING = re.compile(r"[^/]+/(lmdb|shards|work)/[^/]+/[^/]+")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        shutil.copyfile(source, target)


class FolderStore(Store):
    def __init__(self, root: str) -> None:
        self.url = os.path.abspath(os.path.expanduser(root))
        self._root = Path(self.url)

    def path(self, key: str) -> Path:
        return self._root / key

    def read(self, key: str) -> tuple[bytes, str] | None:
        with self._explained("read", key):
            try:
                data = self.path(key).read_bytes()
            except FileNotFoundError:
                return None
        return data, hashlib.sha256(data).hexdigest()

    def read_range(self, key: str, offset: int, length: int) -> bytes:
        with self._explained("read", key), open(self.path(key), "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, offset)

    def write(self, key: str, data: bytes, *, if_version: str | None) -> bool:
        with self._staged(key) as (staged, target):
            staged.write_bytes(data)
            sync(staged)
            with locked(self._root / ".lock"):
                current = self.read(key)
                if (current and current[1]) != if_version:
                    return False
                os.replace(staged, target)
        return True

    def leave(self, key: str, data: bytes) -> None:
        with self._staged(key) as (staged, target):
            staged.write_bytes(data)
            os.replace(staged, target)

    def upload(self, key: str, path: Path, checksum: str, *, over_damage: bool = False) -> bool:
        present = None if over_damage else self.stat(key)
        if present and present.size == path.stat().st_size:
            with self._explained("read", key):  # A hard link to the file that was just hashed needs no second look.
                if self.path(key).samefile(path) or self.holds(key, checksum):
                    return False
        with self._staged(key) as (staged, target):
            link_or_copy(path, staged)
            sync(staged)
            os.replace(staged, target)
        return True

    def copy(self, key: str, new_key: str) -> None:
        with self._staged(new_key) as (staged, target):
            link_or_copy(self.path(key), staged)
            sync(staged)
            os.replace(staged, target)

    def download(self, key: str, path: Path) -> None:
        with self._explained("read", key):
            shutil.copyfile(self.path(key), path)

    def holds(self, key: str, checksum: str) -> bool:
        with self._explained("read", key):
            return file_has(self.path(key), checksum)

    def stat(self, key: str) -> StoredFile | None:
        with self._explained("read", key):
            try:
                status = os.stat(f"{self.url}/{key}")
            except FileNotFoundError:
                return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return StoredFile(key, status.st_size, f"{status.st_size}:{status.st_mtime_ns}")

    def entries(self, prefix: str) -> Iterator[StoredFile]:
        def unless_absent(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with self._explained("list", prefix):
            for folder, _, names in os.walk(self.path(prefix), onerror=unless_absent):
                for name in names:
                    if entry := self.stat(f"{folder}/{name}"[len(self.url) + 1 :]):
                        yield entry

    def folders(self) -> list[str]:
        with self._explained("list", ""):
            return sorted(path.name for path in self._root.iterdir() if path.is_dir()) if self._root.exists() else []

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._explained("delete", key):
                self.path(key).unlink(missing_ok=True)
            if _FOLDER_OF_ONE_THING.fullmatch(key):  # Writers rely on every other folder staying.
                with suppress(OSError):
                    self.path(key).parent.rmdir()

    @contextmanager
    def _staged(self, key: str) -> Iterator[tuple[Path, Path]]:
        target = self.path(key)
        staged = target.with_name(f".{uuid.uuid4().hex}.tmp")
        with self._explained("write", key):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield staged, target
            finally:
                staged.unlink(missing_ok=True)
            sync(target.parent)

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise store_error(f"store {self.url}: cannot {action} {key}", error) from error
