"""Looking up an image's size and version in the folder or archive that holds it."""

import hashlib
import os
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

from prep_ops.fetch.archives import archive_errors_explained, tar_files
from prep_ops.fetch.containers import Container
from prep_ops.fetch.inputs import InputFile, Inputs
from prep_ops.fetch.locations import Found, walk
from prep_ops.imaging.signatures import has_image_extension
from prep_ops.sources.base import Row
from prep_ops.store.documents import new_id


class Catalogue:
    name: str
    container: Container

    def find(self, member: str) -> Found | None:
        raise NotImplementedError

    def place(self, row: Row, member: str | None = None) -> Row:
        """The row, told where its image is; or dropped, if that is not there."""
        found = self.find(member or row.ref)
        if not found or not found.version:
            return row._replace(reason="missing_file", detail=f"{member or row.ref} is not in {self.name}")
        return row._replace(container=self.name, member=member, version=found.version, size=found.size)


def scratch_database(inputs: Inputs) -> sqlite3.Connection:
    """A private table in the scratch folder, for look-ups that could outgrow memory."""
    database = sqlite3.connect(inputs.scratch / f"{new_id()}.sqlite")
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    return inputs.locks.enter_context(closing(database))


class FolderCatalogue(Catalogue):
    """One walk of a folder, which joins the source's fingerprint."""

    def __init__(self, folder: str, inputs: Inputs, name: str = "the image folder") -> None:
        self.name = name
        self.container = Container(kind="folder", location=folder)
        self.branches: set[tuple[str, ...]] = set()  # The first two folders of each image's path.
        hasher = hashlib.sha256()

        def hashed() -> Iterator[tuple[bytes, int, str]]:
            for file in walk(folder):
                encoded = os.fsencode(file.name)
                hasher.update(b"%s\0%s\0" % (encoded, file.version.encode()))
                if has_image_extension(file.name):
                    self.branches.add(tuple(file.name.split("/")[:-1][:2]))
                yield encoded, file.size, file.version

        self._files = scratch_database(inputs)
        self._files.execute("CREATE TABLE files (name BLOB PRIMARY KEY, size, version) WITHOUT ROWID")
        self._files.executemany("INSERT INTO files VALUES (?, ?, ?)", hashed())
        inputs.note(name, hasher.hexdigest())

    def __iter__(self) -> Iterator[Found]:
        for name, size, version in self._files.execute("SELECT * FROM files ORDER BY name"):
            yield Found(os.fsdecode(name), size, version)

    def find(self, member: str) -> Found | None:
        name = member.encode(errors="surrogatepass")
        found = self._files.execute("SELECT size, version FROM files WHERE name = ?", (name,)).fetchone()
        return Found(member, *found) if found else None


class ArchiveCatalogue(Catalogue):
    """A zip's directory, or a tar's headers. They are read when first needed."""

    def __init__(self, file: InputFile) -> None:
        self.name = file.name
        self._file = file
        self.container = file.container("zip" if file.name.endswith(".zip") else "tar")

    @cached_property
    def _members(self) -> dict[str, tuple[int, str]]:
        with self._file.open() as stream, archive_errors_explained(self._file.location):
            if self.container.kind == "tar":
                entries = tar_files(stream, self._file.location)
                return {entry.name: (entry.size, self._file.version) for entry, _ in entries}
            with zipfile.ZipFile(stream) as archive:
                return {item.filename: (item.file_size, f"{item.file_size}:{item.CRC}") for item in archive.infolist()}

    def find(self, member: str) -> Found | None:
        return Found(member, *self._members[member]) if member in self._members else None


def containers_of(*catalogues: Catalogue) -> dict[str, Container]:
    return {catalogue.name: catalogue.container for catalogue in catalogues}
