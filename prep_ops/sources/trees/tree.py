"""The files under a folder, on disk, in a bucket or inside archives. Each ends up used, or named in a warning."""

import fnmatch
import hashlib
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from prep_ops.clouds import cloud_of
from prep_ops.concurrency import thread_map
from prep_ops.errors import AbsentError
from prep_ops.fetch.containers.container import Container
from prep_ops.fetch.containers.files import as_member
from prep_ops.fetch.inputs.inputs import InputFile, Inputs
from prep_ops.fetch.locations import (
    Found,
    expand,
    find_file,
    has_archive_suffix,
    is_clutter,
    is_http,
    is_pattern,
    join,
    matches,
    ranged,
    split_at_archive,
    walk,
)
from prep_ops.imaging.signatures import SIGNATURE_BYTES, has_image_extension, is_picture
from prep_ops.sources.base import Row, below
from prep_ops.sources.lists.text import MAX_LINE
from prep_ops.sources.passed_over import PassedOver, extension, name_bytes, printable
from prep_ops.sources.trees.archive_entries import copy_out, load_entries
from prep_ops.sources.trees.catalogues import Catalogue, scratch_database
from prep_ops.store.documents import new_id

_SIDECARS = ("txt", "caption", "json")
_ADVICE = dict.fromkeys(
    ("zip", "tar", "tgz", "gz"), "to read the pictures in archives, name those in `source.path` of another spec"
)


class File(NamedTuple):
    name: str  # Below the top. It holds surrogates where its bytes are not UTF-8.
    size: int
    version: str  # Empty for a broken link.
    container: str | None
    member: str | None
    content: bytes | None  # Of a small text in an archive.


def stem(name: str) -> str:
    return name[: -len(kind) - 1] if (kind := extension(name)) else name


class Tree(Catalogue):
    is_remote = False

    def __init__(self, location: str, inputs: Inputs, name: str, ignore: Sequence[str], encoding: str | None) -> None:
        self.location, self.name, self.encoding, self.inputs = location, name, encoding, inputs
        self.containers: dict[str, Container] = {}
        self.ignore(ignore)
        self._hidden, self._replaced = PassedOver(), PassedOver()
        self._spellings: dict[str, dict[str, None]] = {}

    def ignore(self, patterns: Sequence[str]) -> None:
        anywhere = (fnmatch.translate(start + pattern) for pattern in patterns for start in ("", "*/"))
        self._is_ignored = re.compile("|".join(anywhere) or "(?!)").match

    def _entries(self) -> Iterable[tuple[Any, ...]]:
        """Each file's fields, and then whether it is a picture, or None if its bytes must tell."""
        raise NotImplementedError

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = scratch_database(self.inputs)
        database.executescript(
            """CREATE TABLE files (name BLOB PRIMARY KEY, size, version, container, member, content, is_picture)
                   WITHOUT ROWID;
               CREATE TABLE used (name BLOB PRIMARY KEY) WITHOUT ROWID"""
        )
        database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", self._visible(self._entries()))
        return database

    def _visible(self, entries: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        for name, *facts in entries:
            if is_hidden(name):
                if facts[-1] and not is_mac_clutter(name):
                    self._hidden.add(name)
                continue
            if not facts[-1] and (kind := name.rpartition(".")[2]).isalpha() and len(kind) < 20:
                self._spellings.setdefault(kind.lower(), {})[kind] = None
            yield name_bytes(name), *facts

    def _select(self, condition: str, *values: Any) -> Iterator[File]:
        query = f"SELECT name, size, version, container, member, content FROM files WHERE {condition} ORDER BY name"
        return (File(os.fsdecode(name), *facts) for name, *facts in self._database.execute(query, values))

    def file(self, name: str) -> File | None:
        return next(self._select("name = ?", name_bytes(name)), None)

    def with_extension(self, start: str, kind: str) -> File | None:
        """The file `<start>.<kind>`, with its extension in any case."""
        return next(filter(None, (self.file(f"{start}.{each}") for each in self._spellings.get(kind, ()))), None)

    def has_folder(self, name: str) -> bool:
        return any(self._select("name > ? AND name < ?", name_bytes(f"{name}/"), name_bytes(f"{name}0")))

    def is_beside_a_picture(self, name: str) -> bool:
        start = name_bytes(stem(name))
        neighbours = self._select("is_picture AND name >= ? AND name < ?", start, start + b"/")
        return any(stem(name) in (file.name, stem(file.name)) for file in neighbours)

    def find(self, member: str) -> Found | None:
        return Found(*file[:3]) if (file := self.file(member)) else None

    def place(self, row: Row, member: str | None = None) -> Row:
        return self.place_file(row, file) if (file := self.file(member or row.ref)) else super().place(row, member)

    def place_file(self, row: Row, file: File) -> Row:
        if not file.version:
            return row._replace(reason="missing_file", detail=f"{file.name} is a link to nothing in {self.name}")
        member = file.member or as_member(file.name)
        where = {"container": file.container or self.name, "member": None if member == row.ref else member}
        return row._replace(**where, version=file.version, size=file.size)  # type: ignore[arg-type]

    def shown(self, name: str) -> str:
        return printable(name, self.encoding)

    @cached_property
    def _looked_at(self) -> sqlite3.Connection:
        """A caption file is looked at only when it is read, which saves a request for each."""
        unknown = self._select("is_picture IS NULL AND size > 0")
        files = (f for f in unknown if not (extension(f.name) in _SIDECARS and self.is_beside_a_picture(f.name)))
        found = thread_map(self._name_if_picture, files, 16) if self.is_remote else map(self._name_if_picture, files)
        for name in filter(None, found):
            self._database.execute("UPDATE files SET is_picture = 1 WHERE name = ?", (name,))
        return self._database

    def _name_if_picture(self, file: File) -> bytes | None:
        try:
            return name_bytes(file.name) if is_picture(file.name, self._read(file, SIGNATURE_BYTES)) else None
        except ValueError:
            return None

    def _classified(self, condition: str) -> Iterator[File]:
        assert self._looked_at
        return self._select(condition)

    def pictures(self) -> Iterator[File]:
        return (file for file in self._classified("is_picture") if not self._is_ignored(file.name))

    def others(self) -> Iterator[File]:
        return self._classified("is_picture IS NOT 1")

    def matching(self, patterns: Sequence[str]) -> list[File]:
        return [
            file for file in self.others() if any(file.name == each or matches(file.name, each) for each in patterns)
        ]

    def read(self, file: File) -> bytes:
        """A small text, from any thread. Raises ValueError for anything else."""
        if file.size > MAX_LINE:
            raise ValueError(f"{self.shown(file.name)} is longer than 4 MiB")
        if is_picture("", data := self._read(file, file.size)):
            raise ValueError(f"{self.shown(file.name)} holds a picture, and not text")
        return data

    def _read(self, file: File, length: int) -> bytes:
        raise NotImplementedError

    def as_input(self, file: File) -> InputFile:
        raise NotImplementedError

    def use(self, *files: File | None) -> None:
        names = ((name_bytes(file.name),) for file in files if file)
        self._database.executemany("INSERT OR IGNORE INTO used VALUES (?)", names)

    def use_all(self, locations: Iterable[str]) -> None:
        """Marks these files as used, where they lie in this tree."""
        top = join(self.location, "")
        self.use(*(self.file(each.removeprefix(top)) for each in locations if each.startswith(top)))

    def warnings(self, advice: Mapping[str, str] = {}, about_unused: str | None = None) -> list[str]:
        """Without `about_unused`, every picture that is not ignored counts as used."""
        ignored, unused = PassedOver(), PassedOver()
        for file in self._classified("is_picture AND name NOT IN used"):
            if self._is_ignored(file.name):
                ignored.add(file.name)
            elif about_unused:
                unused.add(file.name)
        others = PassedOver(file.name for file in self._classified("is_picture IS NOT 1 AND name NOT IN used"))
        return [
            *unused.warnings(about_unused or ""),
            *ignored.warnings("the pictures that `source.ignore` names"),
            *self._hidden.warnings("hidden pictures"),
            *self._replaced.warnings("members that a later one of the same name replaces"),
            *others.warnings("other files", advice_by_extension={**_ADVICE, **advice}),
        ]


def is_hidden(name: str) -> bool:
    might_be = name.startswith(".") or "/." in name or "__MACOSX" in name
    return might_be and any(is_clutter(part) and part not in (".", "..") for part in name.split("/"))


def is_mac_clutter(name: str) -> bool:
    return name.rpartition("/")[2].startswith("._") or "__MACOSX" in name.split("/")


class FolderTree(Tree):
    """One walk of a folder, which joins the source's fingerprint."""

    def __init__(
        self,
        location: str,
        inputs: Inputs,
        name: str = "the image folder",
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> None:
        super().__init__(location, inputs, name, ignore, encoding)
        self.container = self.containers[name] = Container(kind="folder", location=location)
        self.is_remote = bool(cloud_of(location))
        assert self._database

    def _entries(self) -> Iterator[tuple[Any, ...]]:
        hasher = hashlib.sha256()
        for file in walk(self.location, hidden=True):
            is_named_so = has_image_extension(file.name)
            if not is_hidden(file.name) or (is_named_so and not is_mac_clutter(file.name)):
                hasher.update(b"%s\0%s\0" % (os.fsencode(file.name), file.version.encode()))
                yield *file, None, None, None, is_named_so or None
        self.inputs.note(self.name, hasher.hexdigest())

    def _read(self, file: File, length: int) -> bytes:
        try:
            whole = ranged(join(self.location, file.name), file.size)
            return whole.read(0, min(length, file.size)) if file.size else b""
        except OSError as error:
            raise ValueError(f"{self.shown(file.name)}: {error.strerror}") from None

    def as_input(self, file: File) -> InputFile:
        return self.inputs.file(join(self.location, file.name))


class ArchiveTree(Tree):
    """Archives are read only when a row is needed. Where there are several, each is a folder of its own name."""

    def __init__(self, location: str, inputs: Inputs, ignore: Sequence[str], encoding: str | None) -> None:
        outer, self._inner = split_at_archive(location)
        super().__init__(location, inputs, outer.partition("?")[0].rpartition("/")[2], ignore, encoding)
        if not (archives := expand(outer)):
            raise AbsentError(f"{outer}: no such folder or archive; check `source.path`")
        self._are_several = archives != [outer]
        self._archives = {below(outer, each): inputs.file(each, by_content=False) for each in archives}
        self.containers = {name: file.container("archive") for name, file in self._archives.items()}
        inputs.note(list(self._archives), self._inner)

    def _entries(self) -> Iterator[tuple[Any, ...]]:
        inner, table = f"{self._inner}/".lstrip("/"), scratch_database(self.inputs)
        for container, archive in self._archives.items():
            load_entries(table, archive)
            top = f"{stem(container).removesuffix('.tar')}/" * self._are_several
            for (name,) in table.execute("SELECT name FROM entries GROUP BY name HAVING count(*) > 1"):
                self._replaced.add(top + os.fsdecode(name))
            query = "SELECT name, size, version, member, content, is_picture FROM entries ORDER BY rowid"
            for name, size, version, *rest in table.execute(query):
                if (name := os.fsdecode(name).lstrip("/")).startswith(inner):
                    yield top + name.removeprefix(inner), size, version, container, *rest

    def _read(self, file: File, length: int) -> bytes:
        if file.content is None:
            raise ValueError(f"{self.shown(file.name)} is not text, or is damaged in its archive")
        return file.content[:length]

    def as_input(self, file: File) -> InputFile:
        copy = self.inputs.scratch / new_id()
        if file.content is None:
            copy_out(self._archives[file.container or ""], file.member or "", copy)
        else:
            copy.write_bytes(file.content)
        return InputFile(join(self.location, file.name), file.size, file.version, lambda: copy, lambda: copy.open("rb"))


def is_in_archives(location: str) -> bool:
    outer, inner = split_at_archive(location)
    if inner or is_http(outer):
        return bool(inner) or has_archive_suffix(outer)
    return not os.path.isdir(outer) and bool(find_file(outer) or (is_pattern(outer) and has_archive_suffix(outer)))


def open_tree(location: str, inputs: Inputs, ignore: Sequence[str] = (), encoding: str | None = None) -> Tree:
    if is_in_archives(location):
        return ArchiveTree(location, inputs, ignore, encoding)
    return FolderTree(location, inputs, ignore=ignore, encoding=encoding)
