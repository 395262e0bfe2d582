"""Finding the picture of any row, and the benchmark's picture that a row leaks."""

import hashlib
import io
from contextlib import suppress
from typing import NamedTuple

from prep_ops.corpus.history import resolve
from prep_ops.corpus.tombstones import load_tombstones, tombstone_names
from prep_ops.errors import InputError, PrepOpsError
from prep_ops.fetch.locations import ranged
from prep_ops.formats.sql import among
from prep_ops.formats.tables import BENCHMARK, place_column
from prep_ops.imaging.settings import DecodeSettings, Recipe, ResizeSettings, size_outputs
from prep_ops.lookup.index import Index, Line, open_index
from prep_ops.reading.contents import Contents
from prep_ops.store.repository import Repository


def why_no_picture(line: Line) -> str | None:
    """A list of things to exclude is often a safety list, so its pictures are never shown."""
    if line["fate"] == "taken_down":
        return "it was taken down"
    if line["fate"] == "excluded" and line["rule"] != "like":
        return "a list in `exclude` bars it"
    if line["fate"] in ("kept", "filtered", "duplicate", "excluded", "signal_failed") and line["width"] is not None:
        return "it was dropped before `edits` changed it" if line["part"] and not line["place"] else None
    return "it was dropped before the download" if line["fate"] == "filtered" else f"it failed as {line['fate']}"


def require_place(index: Index, line: Line) -> Line:
    if line["part"] is None or why_no_picture(line):
        why = why_no_picture(line) or "the store no longer has it"
        raise InputError(f"row {line['position'] + 1} of {index.contents.ref} has no picture to show: {why}")
    return line


def picture_in_format(data: bytes, suffix: str) -> bytes:
    """The very bytes, unless a file's extension names another format."""
    from PIL import Image

    with Image.open(io.BytesIO(data)) as image:
        wanted = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP"}.get(suffix.lower())
        if wanted in (None, {"MPO": "JPEG"}.get(image.format or "", image.format)):
            return data
        has_alpha = image.has_transparency_data and wanted != "JPEG"
        image.convert("RGBA" if has_alpha else "RGB").save(buffer := io.BytesIO(), wanted, quality=95, lossless=True)
    return buffer.getvalue()


class Leaked(NamedTuple):
    """The benchmark's picture that a row is a copy of."""

    corpus: str | None  # Where the benchmark is a release.
    location: str
    offset: int
    length: int
    sha256: bytes


def leaked_picture(index: Index, line: Line) -> Leaked:
    for benchmark in index.manifest.curation.benchmarks if (line["fate"], line["rule"]) == ("excluded", "like") else ():
        table = index.db.attach(index.fetch([benchmark.files["pictures"]]), BENCHMARK)
        is_it = among("lower(hex(sha256))", filter(None, [line["copy_of"]]))
        for found in index.db.rows(
            f'SELECT location, "offset", length, sha256 FROM {table} WHERE {is_it} ORDER BY line LIMIT 1'
        ):
            return Leaked(benchmark.name[:-2] if benchmark.name.endswith(": ") else None, *found)
    raise InputError(f"row {line['position'] + 1} of {index.contents.ref} is no copy of a benchmark's picture")


def read_leaked(corpus: Repository, leaked: Leaked) -> bytes:
    """The store keeps no copy of a benchmark, so it is read where the build found it. Only the same bytes are given."""
    owners = [corpus, *([corpus.sibling(leaked.corpus)] if leaked.corpus else [])]
    if any(leaked.sha256.hex() in load_tombstones(each, tombstone_names(each)).hashes for each in owners):
        raise InputError("the benchmark's picture was taken down")
    try:
        if leaked.location.startswith(f"{corpus.store.url}/"):
            key = leaked.location.removeprefix(f"{corpus.store.url}/")
            data = corpus.store.read_range(key, leaked.offset, leaked.length)
        else:
            data = ranged(leaked.location, leaked.offset + leaked.length).read(leaked.offset, leaked.length)
    except (OSError, PrepOpsError):
        if leaked.corpus and (moved := _in_its_latest_release(owners[-1], leaked.sha256)):
            return moved
        raise InputError(f"this machine cannot read {leaked.location}") from None
    if hashlib.sha256(data).digest() != leaked.sha256:
        raise InputError(f"{leaked.location} has changed since the build")
    return data


def _in_its_latest_release(corpus: Repository, sha256: bytes) -> bytes | None:
    """A purge or a `gc` moves the pictures that it leaves."""
    with suppress(PrepOpsError), open_index(Contents(*resolve(corpus.name, corpus.store))) as index:
        for line in index.lines(f"FROM {index.rows()} WHERE fate = 'kept' AND sha256 = '{sha256.hex()}' LIMIT 1"):
            return index.contents.image(line)
    return None


def picture_at(contents: Contents, line: Line, size: int | str | None) -> bytes:
    """A release has the sizes of its kept rows only, so those of another row are made here."""
    if line[place_column(size)] or not (size and (resizing := contents.manifest.outputs.resizing)):
        return contents.image(line, size)
    return resized_now(contents, contents.image(line), resizing._replace(sizes=(size,)))


def resized_now(contents: Contents, data: bytes, settings: ResizeSettings) -> bytes:
    from prep_ops.imaging.pipeline import process

    decoding = DecodeSettings(max_pixels=contents.manifest.outputs.decoding.max_pixels)
    ((result,),) = process(data, (None,), Recipe(decoding, size_outputs(settings)))
    if not result.data:
        raise InputError(f"the picture cannot be shown: {result.detail}")
    return result.data
