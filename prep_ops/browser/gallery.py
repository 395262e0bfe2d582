"""Finding a page of kept rows, and reading their pictures by range."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import LRUCache

from prep_ops.errors import InputError
from prep_ops.formats.tables import ROW_GROUP, read_table, without_passwords_in
from prep_ops.imaging.pipeline import process
from prep_ops.imaging.settings import DecodeSettings, Recipe, ResizeSettings
from prep_ops.imaging.signatures import extension_of
from prep_ops.releases.contents import Contents, IndexLine
from prep_ops.store.documents import Blob

PAGE_ROWS = 24
_SEARCH_SECONDS = 2.0
_THUMBNAIL = ResizeSettings((256,), quality=85, shape="keep_ratio", upscale=False)
_MEDIA_TYPES = {"jpg": "image/jpeg", "png": "image/png", "webp": "image/webp"}
_SHOWN = ("position", "id", "ref", "split", "text", "label", "width", "height")
_STORED = ("part", "slot", "offset", "length", "sha256", "converted_sha256")

_tables: LRUCache[object, pa.Table] = LRUCache(200 * 2**20, getsizeof=lambda table: min(table.nbytes + 1, 2**27))
_lock = threading.Lock()


class Query(NamedTuple):
    split: str | None = None
    words: str = ""
    only_added: bool = False
    start: int = 0  # A position in the source.
    backwards: bool = False


class Page(NamedTuple):
    lines: list[IndexLine]
    resume_at: int | None  # Where the next page in the same direction starts.
    is_cut_short: bool = False


def _remembered(key: object, read: Callable[[], pa.Table]) -> pa.Table:
    with _lock:
        table = _tables.get(key)
    if table is None:
        table = read()
        with _lock:
            _tables[key] = table
    return table


def _read_group(contents: Contents, blob: Blob, group: int, columns: tuple[str, ...]) -> pa.Table:
    with pq.ParquetFile(contents.corpus.checked(blob)) as file:
        return without_passwords_in(file.read_row_group(group, list(columns), use_threads=False))


def _group(contents: Contents, blob: Blob, group: int, columns: tuple[str, ...]) -> pa.Table:
    return _remembered((blob.sha256, group, columns), functools.partial(_read_group, contents, blob, group, columns))


def _groups(contents: Contents, split: str | None = None) -> Iterator[tuple[range, Blob, int]]:
    """The positions in each row group of the index that may hold kept rows."""
    start = 0
    for segment in contents.manifest.index:
        if split in segment.splits if split else segment.splits:
            for group, first in enumerate(range(start, start + segment.rows, ROW_GROUP)):
                yield range(first, min(first + ROW_GROUP, start + segment.rows)), segment.file, group
        start += segment.rows


def _added(contents: Contents) -> pa.ChunkedArray | None:
    """None for a first release, where everything is new."""
    if not (blob := contents.manifest.added):
        return None
    return _remembered(blob.sha256, lambda: read_table(contents.corpus.checked(blob)))["position"]


def find_page(contents: Contents, query: Query) -> Page:
    """A search stops after a moment with what it has, and says where to go on."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    step = -1 if query.backwards else 1
    added = _added(contents) if query.only_added else None
    ahead = pc.field("position") <= query.start if query.backwards else pc.field("position") >= query.start
    wanted = ahead & (pc.field("split") == query.split if query.split else pc.field("split").is_valid())
    for word in query.words.split()[:10]:
        wanted &= pc.match_substring(pc.field("text"), word, ignore_case=True)
    lines: list[IndexLine] = []
    has_looked = False
    for positions, blob, group in list(_groups(contents, query.split))[::step]:
        if (positions[0] > query.start) if query.backwards else (positions[-1] < query.start):
            continue
        if has_looked and time.monotonic() > deadline:
            return Page(lines[::step], positions[::step][0], is_cut_short=True)
        here = wanted
        if added is not None:
            inside = added.filter(pc.and_(pc.greater_equal(added, positions[0]), pc.less_equal(added, positions[-1])))
            if not len(inside):
                continue
            here &= pc.field("position").isin(inside.combine_chunks())
        found, has_looked = _group(contents, blob, group, _SHOWN).filter(here), True
        room = PAGE_ROWS + 1 - len(lines)
        lines += found.slice(max(0, len(found) - room) if query.backwards else 0, room).to_pylist()[::step]
        if len(lines) > PAGE_ROWS:
            return Page(lines[:PAGE_ROWS][::step], lines[PAGE_ROWS]["position"])
    return Page(lines[::step], None)


def picture(contents: Contents, position: int, size: int | str | None) -> tuple[bytes, str]:
    """A kept row's picture and its media type. Without a size, a thumbnail of the original."""
    found = next(
        ((positions, blob, group) for positions, blob, group in _groups(contents) if position in positions), None
    )
    line = found and _group(contents, *found[1:], _STORED).slice(position - found[0][0], 1).to_pylist()[0]
    if not line or line["part"] is None:
        raise InputError(f"{contents.ref} has no picture at row {position}")
    settings = _THUMBNAIL
    if size is not None:
        contents.require_size(size)
        settings = (contents.manifest.outputs.resizing or settings)._replace(sizes=(size,))
    if size is not None and ("offsets" in contents.part(line["part"]).files or not contents.corpus.is_remote):
        data = contents.image_by_range(line, size)
    else:  # An LMDB of format 1 cannot be read by range, so on S3 the same resize is made again from the original.
        recipe = Recipe(
            DecodeSettings(max_pixels=contents.manifest.outputs.decoding.max_pixels), settings, convert=False
        )
        (result,) = process(contents.image_by_range(line), (None,), recipe)
        if result.reason:
            raise InputError(f"row {position} cannot be shown: {result.detail}")
        data = result.resized[0]
    return data, _MEDIA_TYPES[extension_of(data)]
