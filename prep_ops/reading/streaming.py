"""Reading a split's samples from S3 by range: which lie together, and how many bytes may be spent to join them."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tenacity

from prep_ops.corpus.columns import IMAGE_COLUMN, size_column
from prep_ops.errors import CheckError, StoreError
from prep_ops.formats.tables import place_column
from prep_ops.imaging.metadata import without_metadata
from prep_ops.reading.contents import IndexLine
from prep_ops.reading.samples import Samples
from prep_ops.spans import read_span
from prep_ops.spec.levels import EDITS
from prep_ops.store.pieces import Bytes, ReadPolicy, cached_copy, unchecked_pieces

_STRIP_BYTES = 2**20
_LONGEST_STRIP = 64
_FEWEST_STRIPS = 256  # A small split has shorter strips, so that it can still be mixed.
_MOST_BYTES_READ = 1.25  # For each byte of pictures. It covers the tables, and what lies between the pictures.
_FEW_REPEATS = 1.1  # With more rows than this for each picture, a picture's rows are brought together.


class Sample(NamedTuple):
    """What had to be fetched. The picture has yet to be checked."""

    image: Bytes | str  # Or the path of the file in the cache that now holds it. Empty if it was not asked for.
    signals: dict[str, Any]


# An outage of a minute should not end a job of days. This comes after botocore's own retries.
patiently = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(StoreError),
    wait=tenacity.wait_exponential(0.5),
    stop=tenacity.stop_after_attempt(8),
    reraise=True,
)


class Stream:
    """One size of one split."""

    def __init__(
        self, samples: Samples, size: int | str | None, signals: Collection[str], has_images: bool = True
    ) -> None:
        self._samples, self._size, self._signals, self._has_images = samples, size, signals, has_images
        self._contents = samples.contents

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self._samples, self._size, self._signals, self._has_images)

    @cached_property
    def _file_bytes(self) -> int:
        """Of the files that hold this size and the signals' tensors, for all splits."""
        pictures = (None, IMAGE_COLUMN, EDITS) if self._size is None else (size_column(self._size),)
        names = {*(pictures if self._has_images else ()), *self._signals}
        return self._contents.bytes_in_packs(names)

    @cached_property
    def strip_length(self) -> int:
        """How many neighbouring pictures are worth reading together."""
        pictures = sum(counts.pictures for counts in self._contents.manifest.splits.values())
        each = max(1, self._file_bytes / pictures)
        return max(1, min(int(_STRIP_BYTES / each), _LONGEST_STRIP, self._samples.pictures // _FEWEST_STRIPS))

    @property
    def rows_for_a_picture(self) -> float:
        return len(self._samples) / self._samples.pictures

    @cached_property
    def picture_numbers(self) -> np.ndarray | None:
        """None where rows are as good as pictures, and nothing need be held for each."""
        if self.rows_for_a_picture <= _FEW_REPEATS:
            return None
        with self._contents.loss_explained():
            return patiently(self._samples.picture_numbers)

    @cached_property
    def fits_the_cache(self) -> bool:
        return self._file_bytes <= 0.8 * self._contents.corpus.cache.capacity

    def neighbours(self, indexes: Sequence[int]) -> list[list[int]]:
        """The indexes, in groups that one request may serve."""
        rows = np.unique(indexes)
        places = rows if self.picture_numbers is None else self.picture_numbers[rows]
        groups: list[list[int]] = []
        first = last = -2
        for place, row in sorted(zip(places.tolist(), rows.tolist(), strict=True)):
            if place > last + 1 or place >= first + 2 * self.strip_length:
                groups.append([])
                first = place
            groups[-1].append(row)
            last = place
        return groups

    def read(self, indexes: Sequence[int], lot: bytes | None = None, ranks: int = 1) -> list[Sample]:
        with self._contents.loss_explained():
            return patiently(lambda: self._read(indexes, lot, self._policy(ranks)))

    def checked(self, line: IndexLine, image: Bytes | str) -> bytes:
        """A sample's picture. One that was damaged on its way, or has left the cache, is fetched again."""
        with suppress(FileNotFoundError, StoreError, CheckError):
            piece = self._contents.piece(line, self._size)
            data = read_span(image, piece.offset, piece.length) if isinstance(image, str) else bytes(image)
            if piece.is_sound(data):
                return data if self._size else without_metadata(data)
        with self._contents.loss_explained():
            return patiently(lambda: self._contents.image(line, self._size))

    def _read(self, indexes: Sequence[int], lot: bytes | None, policy: ReadPolicy) -> list[Sample]:
        place = [place_column(self._size), *([] if self._size else ["sha256", "converted_sha256"])]
        contents = self._contents
        of_signals = (
            ["signals", *["id", "captions"] * bool(contents.manifest.curation.captions)] if self._signals else []
        )
        by_index = self._samples.lines(indexes, [*place, *of_signals])
        lines = [by_index[index] for index in indexes]
        signals = contents.signals(lines, self._signals, lot, policy)
        if not self._has_images:
            return [Sample(b"", each) for each in signals]
        pieces = [contents.piece(line, self._size) for line in lines]
        images: Sequence[Bytes | str] = unchecked_pieces(contents.corpus, pieces, policy)
        if policy.keeps:  # A worker reads the cache for less than it costs to hold the bytes and send them.
            files = {piece.file.path: piece.file for piece in pieces}
            copies = {path: str(cached_copy(contents.corpus, file) or "") for path, file in files.items()}
            images = [copies[piece.file.path] or image for piece, image in zip(pieces, images, strict=True)]
        return list(map(Sample, images, signals))

    def _policy(self, ranks: int) -> ReadPolicy:
        """Every machine reads the tables, and that comes out of the same allowance."""
        machines = max(1, ranks // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))
        repeats = self.rows_for_a_picture if self.picture_numbers is None else 1
        return ReadPolicy(
            self.fits_the_cache,
            _MOST_BYTES_READ / repeats - 1,
            machines * self._samples.index_bytes / self._samples.pictures,
        )
