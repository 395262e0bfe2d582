"""Reading the pictures that `exclude` names with `like`: a folder's, or another corpus's."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from prep_ops.clouds import cloud_of
from prep_ops.columns.chunks import ChunkWriter
from prep_ops.columns.decoding import shared_pool
from prep_ops.columns.kinds import views_column
from prep_ops.concurrency import batched, thread_map
from prep_ops.corpus.curation_settings import Benchmark
from prep_ops.corpus.history import resolve
from prep_ops.corpus.ledger import item_of
from prep_ops.corpus.records import BenchmarkRecord
from prep_ops.errors import InputError
from prep_ops.fetch.locations import Found, join, ranged, walk
from prep_ops.formats.pack import PackWriter
from prep_ops.formats.tables import BENCHMARK, write_table
from prep_ops.imaging.settings import COPY_VIEWS, DecodeSettings, Job, Recipe
from prep_ops.imaging.signatures import SIGNATURE_BYTES, has_image_extension, is_picture
from prep_ops.progress import progress
from prep_ops.reading.contents import Contents, IndexLine
from prep_ops.spec.base import NAME_PATTERN
from prep_ops.spec.curation import Like
from prep_ops.store.documents import Blob, digest
from prep_ops.store.pieces import read_pieces
from prep_ops.store.repository import Repository, as_blob

_IMAGES_AT_ONCE = 1_000


class _Image(NamedTuple):
    name: str
    location: str
    offset: int
    length: int
    read: Callable[[], bytes]


class _Pictures(NamedTuple):
    prefix: str  # Of each picture's name in a row's detail.
    version: object
    images: Callable[[], Iterator[_Image]]


def _of_folder(like: Like, folder: str) -> _Pictures:
    if like.split or like.store:
        raise InputError("`split` and `store` are for a release; name the split's own folder")

    def holds_a_picture(file: Found) -> bool:
        if has_image_extension(file.name) or not file.size:
            return has_image_extension(file.name)
        return is_picture(
            file.name, ranged(join(folder, file.name), file.size).read(0, min(file.size, SIGNATURE_BYTES))
        )

    def images() -> Iterator[_Image]:
        for file in filter(holds_a_picture, walk(folder)):
            location, name = join(folder, file.name), file.name.encode(errors="backslashreplace").decode()
            read = partial(ranged(location, file.size).read, 0, file.size) if file.size else bytes
            yield _Image(name, location, 0, file.size, read)

    versions = hashlib.sha256()
    for file in walk(folder):
        versions.update(repr(tuple(file)).encode())
    return _Pictures(f"{like.like.rstrip('/')}/", [folder, versions.hexdigest()], images)


def _of_release(like: Like, corpus: Repository) -> _Pictures:
    contents = Contents(*resolve(like.like, like.store or corpus.store))
    if (contents.corpus.name, contents.corpus.store.url) == (corpus.name, corpus.store.url) and "@" not in like.like:
        raise InputError("that is this corpus itself; `dedupe: near` keeps copies out of its own splits")
    if like.split:
        contents.require_split(like.split)

    def stored_bytes(line: IndexLine) -> bytes:
        return read_pieces(contents.corpus, [contents.piece(line, None)])[0]

    def images() -> Iterator[_Image]:
        for split in [like.split] if like.split else contents.manifest.splits:
            for line in (line for line in contents.kept_lines(split) if line["first"]):
                place = contents.piece(line, None)
                location = contents.corpus.describe(place.file.path)
                yield _Image(line["ref"], location, place.offset, place.length, partial(stored_bytes, line))

    manifest = contents.manifest
    version = [
        contents.corpus.store.url,
        manifest.content_digest,
        [each.checksum for each in manifest.files],
        like.split,
    ]
    return _Pictures(f"{contents.corpus.name}: ", version, images)


def _read(pictures: _Pictures, settings: DecodeSettings, scratch: Path) -> tuple[dict[str, Path], list[str]]:
    """The files of a benchmark, and the names of its images that cannot be decoded."""
    rows, unreadable = [], []
    with ChunkWriter(scratch) as views, shared_pool(None) as pool, progress("read the benchmark") as advance:
        for some in batched(pictures.images(), _IMAGES_AT_ONCE):
            with PackWriter(pack := scratch / "images.pack") as writer:
                places = [writer.add(data) for data in thread_map(lambda image: image.read(), some)]
            jobs = (
                Job(image.name, str(pack), place.offset, place.length)
                for image, place in zip(some, places, strict=True)
            )
            found = pool.map(jobs, Recipe(settings, (COPY_VIEWS,)))
            for image, place, ((picture,),) in zip(some, places, found, strict=True):
                if picture.reason:
                    unreadable.append(image.name)
                    continue
                views.add(item_of(place.sha256), place.sha256, None, picture)
                location = image.location.encode(errors="backslashreplace").decode()
                rows.append((image.name, place.sha256, location, image.offset, image.length))
            pack.unlink()
            advance(len(some))
    if not rows:
        raise InputError("it has no picture that can be read")
    table = write_table(scratch / "pictures.parquet", pa.table(list(zip(*rows, strict=True)), schema=BENCHMARK))
    return views.files("views") | {"pictures": table}, unreadable


def read_benchmark(
    corpus: Repository, like: Like, folder: str, settings: DecodeSettings, scratch: Path
) -> tuple[Benchmark, BenchmarkRecord, dict[Blob, Path]]:
    """With its record, and the files of that record if the store does not have it yet."""
    path = like.like if cloud_of(like.like) else os.path.normpath(os.path.join(folder, os.path.expanduser(like.like)))
    is_release = (
        re.fullmatch(NAME_PATTERN, like.like.partition("@")[0]) and "/" not in like.like and not os.path.isdir(path)
    )
    try:
        pictures = _of_release(like, corpus) if is_release else _of_folder(like, path)
        key, new = digest(views_column(settings).identity, pictures.version), {}
        if not (record := corpus.record(BenchmarkRecord, key)):
            paths, unreadable = _read(pictures, settings, Path(tempfile.mkdtemp(dir=scratch)))
            files = {role: as_blob("tables", each) for role, each in paths.items()}
            new = {files[role]: each for role, each in paths.items()}
            warning = f"exclude: like {like.like}: {len(unreadable):,} of its images cannot be read, such as "
            record = BenchmarkRecord(key=key, files=files, facts=[warning + name for name in unreadable[:1]])
    except InputError as error:
        hint = f". Nor is there a folder {path}" if is_release and not like.split else ""
        raise InputError(f"exclude: like {like.like}: {error}{hint}") from None
    return Benchmark(name=pictures.prefix, files=record.files), record, new
