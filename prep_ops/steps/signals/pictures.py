"""The decoded pictures that a table of unmeasured values asks for."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from prep_ops.concurrency import thread_map
from prep_ops.errors import StoreError
from prep_ops.fetch.locations import ranged
from prep_ops.imaging.decode import open_original
from prep_ops.imaging.geometry import clip, parse_box
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.steps.records import PackRecord
from prep_ops.store.repository import Repository
from prep_ops.store.spans import read_spans

Line = dict[str, Any]
_BATCH_PIXELS = 200_000_000


class Wanted(NamedTuple):
    picture: Image.Image
    lines: list[Line]


def _encoded(corpus: Repository, lines: list[Line], scratch: Path) -> Iterator[tuple[bytes, list[Line]]]:
    for part, of_part in itertools.groupby(lines, lambda line: line["part"]):
        images = [list(some) for _, some in itertools.groupby(of_part, lambda line: (line["location"], line["offset"]))]
        spans = [(some[0]["offset"], some[0]["length"]) for some in images]
        if part:
            pack = corpus.required_record(PackRecord, part).files["pack"]
            found = read_spans(corpus, pack, spans, scratch)
        else:
            found = thread_map(
                lambda some: ranged(some[0]["location"], 0).read(some[0]["offset"], some[0]["length"]), images
            )
        for data, some in zip(found, images, strict=True):
            if hashlib.sha256(data).digest() == some[0]["sha256"]:
                yield data, some
            elif part:
                raise corpus.damage(f"{corpus.describe(pack.path)} is damaged at byte {some[0]['offset']}")
            else:
                raise StoreError(f"{some[0]['location']} has changed since this run was planned; start a new run")


def _decoded(data: bytes, lines: list[Line], settings: DecodeSettings) -> list[Wanted]:
    """Always at full size, so that a value depends on nothing but the picture."""
    array = open_original(data, settings).pixels().array
    height, width, channels = array.shape
    mode = {1: "L", 3: "RGB", 4: "RGBX"}[channels]
    whole = Image.frombuffer(mode, (width, height), array.tobytes(), "raw", mode, 0, 1).convert("RGB")
    wanted = []
    for crop, some in itertools.groupby(lines, lambda line: line["crop"]):
        picture = whole
        if box := parse_box(crop):
            left, top, across, down = clip(box, width, height)
            picture = whole.crop((left, top, left + across, top + down))
        wanted.append(Wanted(picture, list(some)))
    return wanted


def picture_batches(
    corpus: Repository, lines: list[Line], settings: DecodeSettings, most: int, threads: int, scratch: Path
) -> Iterator[list[Wanted]]:
    """`convert` has proved that each decodes, so threads will do where it needed processes."""
    Image.MAX_IMAGE_PIXELS = max(settings.max_pixels, Image.MAX_IMAGE_PIXELS or 0)
    batch: list[Wanted] = []
    pixels = 0
    for some in thread_map(lambda each: _decoded(*each, settings), _encoded(corpus, lines, scratch), threads):
        for wanted in some:
            batch.append(wanted)
            if (pixels := pixels + wanted.picture.width * wanted.picture.height) >= _BATCH_PIXELS or len(batch) == most:
                yield batch
                batch, pixels = [], 0
    if batch:
        yield batch
