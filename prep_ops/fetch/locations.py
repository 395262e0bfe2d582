"""Files on disk and in buckets that a source names: finding them, and reading any part of one."""

import fnmatch
import functools
import glob
import io
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

from prep_ops.clouds import bucket_and_key, cloud_of
from prep_ops.errors import AbsentError, InputError
from prep_ops.fetch.access import connection_for
from prep_ops.fetch.own_outputs import own_entries, own_prefixes
from prep_ops.spans import read_span
from prep_ops.store.base import Store
from prep_ops.store.opening import open_store

_WILDCARD = re.compile(r"[*?\[]")
_BRACES = re.compile(r"\{[^{}/]*\.\.[^{}/]*\}|\{[^{}]*,[^{}]*\}")
_MOST_IN_BRACES = 10**6
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz|zst))(?=/|$|\?)", re.IGNORECASE)


class Found(NamedTuple):
    name: str  # Relative to the folder that was walked, or else the whole location.
    size: int
    version: str


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def in_bucket(location: str) -> tuple[Store, str]:
    bucket, key = bucket_and_key(location)
    return open_store(bucket, connection_for(location)), key.rstrip("/")


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def stays_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/") and "\0" not in name


def _found(name: str, status: os.stat_result) -> Found:
    return Found(name, status.st_size, f"{status.st_size}:{status.st_mtime_ns}")


def find_file(location: str) -> Found | None:
    if cloud_of(location):
        store, key = in_bucket(location)
        entry = store.stat(key) if key else None
        return Found(location, entry.size, entry.version) if entry else None
    try:
        status = os.stat(location)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"{location}: {error.strerror}") from None
    return _found(location, status) if stat.S_ISREG(status.st_mode) else None


def walk(folder: str, hidden: bool = False) -> Iterator[Found]:
    """Every file under a folder, ordered as their relative paths sort. A broken link has no version."""
    if is_http(folder):
        raise InputError(f"{folder}: a folder cannot be listed over HTTP; use a path, a bucket, or an archive")
    if cloud_of(folder):
        store, prefix = in_bucket(folder)
        found = [Found(key[len(prefix) :].lstrip("/"), size, version) for key, size, version in store.entries(prefix)]
        own = own_prefixes(store, prefix, [file.name for file in found])
        found = [file for file in found if not file.name.startswith(own)]
        # Some servers list by folder, not by byte.
        yield from sorted(file for file in found if hidden or not any(map(is_clutter, file.name.split("/"))))
    elif os.path.isdir(folder):
        yield from _walk_disk(folder, "", hidden, frozenset())
    else:
        raise AbsentError(
            f"{folder}: {'a file, where a folder is needed' if os.path.exists(folder) else 'no such folder'}"
        )


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _names_in(folder: str) -> list[str]:
    """In order, with a slash after each subfolder, and without what prep-ops wrote there."""
    with os.scandir(folder) as entries:
        names = {entry.name + "/" * entry.is_dir() for entry in entries}
    return sorted(names - own_entries(folder, names))


def _walk_disk(folder: str, prefix: str, hidden: bool, above: frozenset[str]) -> Iterator[Found]:
    if (real := os.path.realpath(folder)) in above:  # A link back to a folder that is being walked.
        return
    try:
        names = [name for name in _names_in(folder) if hidden or not is_clutter(name.rstrip("/"))]
    except OSError as error:
        if any(map(is_clutter, prefix.split("/"))):
            return
        raise InputError(f"{folder}: {error.strerror}") from None
    for name in names:
        if name.endswith("/"):
            yield from _walk_disk(f"{folder}/{name[:-1]}", prefix + name, hidden, above | {real})
            continue
        try:
            status = os.stat(f"{folder}/{name}")
        except OSError:
            yield Found(prefix + name, 0, "")
        else:
            if stat.S_ISREG(status.st_mode):
                yield _found(prefix + name, status)


def has_archive_suffix(name: str) -> bool:
    return bool(_ARCHIVE.search(name.rpartition("/")[2]))


def is_pattern(location: str) -> bool:
    return bool(_BRACES.search(location) or (_WILDCARD.search(location) and not is_http(location)))


def split_at_archive(location: str) -> tuple[str, str]:
    """The archive that a location passes through, and the path inside it; or else the location and nothing."""
    for suffix in _ARCHIVE.finditer(location):
        outer, inner = location[: suffix.end()], location[suffix.end() :]
        is_the_host = outer.count("/") < 3 and "://" in outer
        if inner.startswith("/") and not is_the_host and (is_http(outer) or is_pattern(outer) or find_file(outer)):
            return outer, inner.strip("/")
    return location, ""


def without_braces(pattern: str) -> list[str]:
    """What `{00..09}` and `{a,b}` stand for."""
    if not _BRACES.search(pattern):
        return [pattern]
    from braceexpand import braceexpand

    try:
        spelled = list(itertools.islice(braceexpand(pattern, escape=False), _MOST_IN_BRACES + 1))
    except ValueError:
        raise InputError(f"{pattern}: its braces do not pair up") from None
    if len(spelled) > _MOST_IN_BRACES:
        raise InputError(f"{pattern}: its braces name over {_MOST_IN_BRACES:,} files")
    return list(dict.fromkeys(spelled))


def matches(name: str, pattern: str) -> bool:
    """As a glob would: only `**` crosses folders."""
    if "**" in pattern:
        return fnmatch.fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatch.fnmatchcase(name, pattern)


def expand(pattern: str) -> list[str]:
    """The files that a location names: itself, what its wildcards and braces match, or what is in it."""
    if not _BRACES.search(pattern) or (not is_http(pattern) and (find_file(pattern) or os.path.isdir(pattern))):
        return _expand(pattern)
    spelled = without_braces(pattern)
    found = list(map(_expand, spelled))
    if any(found) and not all(found):
        raise AbsentError(f"{spelled[found.index([])]}: no such file, though the braces in `source.path` name it")
    return list(dict.fromkeys(itertools.chain.from_iterable(found)))


def _expand(pattern: str) -> list[str]:
    if is_http(pattern) or find_file(pattern):
        return [pattern]
    if cloud_of(pattern) and (wildcard := _WILDCARD.search(pattern)):
        folder = pattern[: wildcard.start()].rpartition("/")[0]
        return [location for file in walk(folder) if matches(location := join(folder, file.name), pattern)]
    if cloud_of(pattern) or os.path.isdir(pattern):
        return [join(pattern, file.name) for file in walk(pattern)]
    names_in, fixed = functools.cache(lambda folder: set(_names_in(folder))), len(_WILDCARD.split(pattern)[0])

    def is_the_user_s(path: str) -> bool:
        levels = (level for level in re.finditer(r"[^/]+/?", path) if level.end() > fixed)
        return all(level[0] in names_in(path[: level.start()] or ".") for level in levels)

    return sorted(path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path) and is_the_user_s(path))


class Ranged(NamedTuple):
    """A file that can be read anywhere, from any thread."""

    name: str
    size: int
    read: Callable[[int, int], bytes]
    is_remote: bool

    def open(self) -> IO[bytes]:
        if not self.is_remote:
            return open(self.name, "rb", 2**16)
        from prep_ops.fetch.remote_file import RemoteFile

        return io.BufferedReader(RemoteFile(self.name, self.size, self.read), 4 * 2**20)


def ranged(location: str, size: int) -> Ranged:
    if is_http(location):
        from prep_ops.fetch.http_files import read_range

        return Ranged(location, size, lambda offset, length: read_range(location, offset, length), True)
    if cloud_of(location):
        store, key = in_bucket(location)
        return Ranged(location, size, lambda offset, length: store.read_range(key, offset, length), True)

    return Ranged(location, size, partial(read_span, location), False)
