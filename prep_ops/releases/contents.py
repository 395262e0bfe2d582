"""Reading the files of one release."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.errors import CheckError, InputError
from prep_ops.formats import lmdb_file
from prep_ops.formats.pack import Place, checked, read_image
from prep_ops.formats.shard import Example, Layout
from prep_ops.formats.tables import read_batches
from prep_ops.releases.model import Basis, Manifest, Part
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository

Line = dict[str, Any]  # One row of the index.
_PARTS = pa.schema({"key": pa.string(), "part": pa.string()})
_PARTS_REMEMBERED = 4096


def write_parts(path: Path, parts: Iterable[Part]) -> Path:
    """An Arrow file, so that one part is found without reading the others."""
    rows = [{"key": part.key, "part": part.model_dump_json()} for part in parts]
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, _PARTS) as writer:
        writer.write_table(pa.Table.from_pylist(rows, _PARTS))
    return path


def shard_layout(basis: Basis) -> Layout:
    return Layout(basis.spec.source_label, basis.traits.has_labels, tuple(basis.traits.classes))


def stored_place(line: Line) -> tuple[str, Place]:
    """Which of its part's packs holds a kept row's bytes, and where."""
    sha256 = bytes.fromhex(line["converted_sha256"] or line["sha256"])
    return "converted" if line["converted_sha256"] else "pack", Place(sha256, line["offset"], line["length"])


def as_example(line: Line, image: bytes) -> Example:
    return Example(line["id"], image, line["text"], line["meta"], line["label"])


class Contents:
    def __init__(self, corpus: Repository, manifest: Manifest) -> None:
        self.corpus = corpus
        self.manifest = manifest
        self._parts: dict[str, Part] = {}
        self._lmdbs_in_place: dict[str, Path] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, (self.corpus, self.manifest)

    @property
    def ref(self) -> str:
        return f"{self.corpus.name}@{self.manifest.id}"

    @property
    def sizes(self) -> list[int | str]:
        lmdb = self.manifest.spec.lmdb
        return lmdb.size_list if lmdb else []

    def require_split(self, split: str) -> None:
        if split not in self.manifest.splits:
            raise InputError(f"{self.ref} has no split {split!r}; it has {', '.join(self.manifest.splits) or 'none'}")

    def require_size(self, size: int | str) -> None:
        if size not in self.sizes:
            built = ", ".join(map(str, self.sizes)) or "none"
            raise InputError(f"{self.ref} was not built at size {size!r}; its sizes are: {built}")

    @cached_property
    def _part_table(self) -> pa.Table:
        if not self.manifest.parts:
            return _PARTS.empty_table()
        return pa.ipc.open_file(pa.py_buffer(self.corpus.table(self.manifest.parts).read_bytes())).read_all()

    def parts(self) -> Iterator[Part]:
        return (Part.model_validate_json(cell.as_py()) for cell in self._part_table["part"])

    def part(self, key: str) -> Part:
        if (part := self._parts.get(key)) is None:
            if (at := self._part_table["key"].index(key).as_py()) < 0:
                raise CheckError(f"{self.ref}: its index names a part, {key}, that it does not have")
            if len(self._parts) >= _PARTS_REMEMBERED:
                self._parts.clear()
            part = self._parts[key] = Part.model_validate_json(self._part_table["part"][at].as_py())
        return part

    def blobs(self) -> list[Blob]:
        blobs = [*self.manifest.own_blobs(), *(blob for part in self.parts() for blob in part.blobs())]
        return list({blob.path: blob for blob in blobs}.values())

    def records(self) -> list[str]:
        return [*self.manifest.records, *(path for part in self.parts() for path in part.records)]

    def index_paths(self, hold_in: Path) -> list[str]:
        return self.corpus.tables((segment.file for segment in self.manifest.index), hold_in)

    def kept_lines(self, split: str) -> Iterator[Line]:
        """The split's rows, in source order."""
        import pyarrow.compute as pc

        paths = (self.corpus.table(segment.file) for segment in self.manifest.index if split in segment.splits)
        for batch in read_batches(paths):
            yield from batch.filter(pc.field("split") == split).to_pylist()

    def image(self, line: Line, size: int | str | None = None, readahead: bool = False) -> bytes:
        """A kept row's encoded picture: the original, or one size of it."""
        try:
            return self._image(line, size, readahead)
        except FileNotFoundError:  # Evicted from the cache between finding and opening, or deleted.
            self._lmdbs_in_place.clear()
            return self._image(line, size, readahead)

    def _image(self, line: Line, size: int | str | None, readahead: bool) -> bytes:
        files = self.part(line["part"]).files
        if size is None:
            role, place = stored_place(line)
            return read_image(self.corpus.local(files[role]), place)
        blob = files["lmdb"]
        # Reading checks the size, so a file that is read in place need be found only once.
        if not (path := self._lmdbs_in_place.get(blob.path)):
            path = self.corpus.local(blob)
            if not self.corpus.is_remote:
                self._lmdbs_in_place[blob.path] = path
        return lmdb_file.read_value(path, lmdb_file.picture_key(size, line["slot"]), blob.size, readahead)

    def original_by_range(self, line: Line) -> bytes:
        """One original, without fetching the rest of its pack."""
        role, place = stored_place(line)
        path = self.part(line["part"]).files[role].path
        data = self.corpus.store.read_range(self.corpus.key(path), place.offset, place.length)
        return checked(data, place, self.corpus.describe(path))

    def close(self) -> None:
        """Let go of the LMDB handles that reading has opened."""
        for part in self._parts.values():
            blob = part.files.get("lmdb")
            path = blob and (self.corpus.store.path(self.corpus.key(blob.path)) or self.corpus.cache.find(blob.path))
            if path and os.path.exists(path):
                lmdb_file.close(path)
