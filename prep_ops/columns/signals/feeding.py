"""From a table of wanted values to batches of inputs, which are prepared ahead of their use."""

import io
import itertools
import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image

from prep_ops.columns.chunks import packs_by_number, piece_at
from prep_ops.columns.decoding import Wanted, stored_jobs
from prep_ops.columns.signals.runner import Inputs, Runner
from prep_ops.columns.stored import StoredValues
from prep_ops.concurrency import read_ahead, thread_map
from prep_ops.corpus.shapes import is_bytes
from prep_ops.errors import StoreError
from prep_ops.formats.npy import read_array, read_vector
from prep_ops.imaging.settings import PILLOW, DecodeSettings, Recipe
from prep_ops.imaging.worker import run_job
from prep_ops.store.pieces import Piece, stream_pieces

_PIXELS_HELD = 100_000_000  # In all the batches that are still filling.


Opener = Callable[[bytes], Any]
_OPENERS: dict[str, Opener] = {"vector": read_vector, "array": read_array}


class Row(NamedTuple):
    line: Wanted
    inputs: dict[str, Any]

    @property
    def pixels(self) -> int:
        return int(image.width * image.height) if (image := self.inputs.get("images")) else 0


class Batch(NamedTuple):
    identity: str
    rows: list[Row]


def inputs_of(rows: list[Row]) -> Inputs:
    return {name: [row.inputs[name] for row in rows] for name in rows[0].inputs}


class InputReader:
    """`convert` has proved that each picture decodes, so threads will do where it needed processes."""

    def __init__(self, stored: StoredValues, decoding: DecodeSettings, threads: int) -> None:
        self._stored, self._threads, self._recipe = stored, threads, Recipe(decoding, (PILLOW,))
        self._columns = {column.identity: column for column in stored.columns.values()}
        self._packs = packs_by_number(*stored.chunks.values())
        PIL.Image.MAX_IMAGE_PIXELS = max(decoding.max_pixels, PIL.Image.MAX_IMAGE_PIXELS or 0)

    def rows(self, lines: list[Wanted], scratch: Path) -> Iterator[Row]:
        """A row for each of a line's columns. An original is decoded once for all of them."""
        single = [line._replace(identities=[each]) for line in lines for each in line.identities]
        of_originals = [line for line in single if self._reads_the_original(line)]
        others = ((line, None) for line in single if not self._reads_the_original(line))
        wanted = map(self._with_its_pieces, itertools.chain(others, self._originals(of_originals, scratch)))
        for has_bytes, some in itertools.groupby(wanted, lambda each: bool(each[1])):
            if has_bytes:
                yield from thread_map(self._opened, stream_pieces(self._stored.corpus, some), self._threads)
            else:
                yield from (row for (row, _), _ in some)

    def _reads_the_original(self, line: Wanted) -> bool:
        column = self._columns[line.identities[0]]
        return column.reads_picture and not column.size

    def _originals(self, lines: list[Wanted], scratch: Path) -> Iterator[tuple[Wanted, PIL.Image.Image]]:
        jobs = stored_jobs(self._stored.corpus, lines, scratch)
        for values, crops in thread_map(lambda each: (run_job(each[0], self._recipe), each[1]), jobs, self._threads):
            for (picture,), some in zip(values, crops, strict=True):
                if picture.reason:
                    raise StoreError(f"{some[0].ref} no longer decodes: {picture.detail}")
                yield from ((line, picture.value) for line in some)

    def _with_its_pieces(self, pair: tuple[Wanted, Any]) -> tuple[tuple[Row, dict[str, Opener]], list[Piece]]:
        line, image = pair
        column, inputs = self._columns[line.identities[0]], json.loads(line.inputs or "{}")
        sources = {each.path[0]: self._stored.columns[each.key] for each in column.inputs if each.origin == "signal"}
        shapes = {name: self._stored.shape(source) for name, source in sources.items()}
        openers: dict[str, Opener] = {"images": _resized_picture} if column.size else {}
        openers |= {name: _OPENERS[shape] for name, shape in shapes.items() if is_bytes(shape) and inputs[name]}
        pieces = [piece_at(self._packs, inputs[name]) for name in openers]
        return (Row(line, inputs | ({"images": image} if image else {})), openers), pieces

    @staticmethod
    def _opened(found: tuple[tuple[Row, dict[str, Opener]], list[bytes]]) -> Row:
        (row, openers), pieces = found
        opened = {name: openers[name](data) for name, data in zip(openers, pieces, strict=True)}
        return row._replace(inputs=row.inputs | opened)


def _resized_picture(data: bytes) -> PIL.Image.Image:
    return PIL.Image.open(io.BytesIO(data)).convert("RGB")


def batches(rows: Iterable[Row], runners: Mapping[str, Runner]) -> Iterator[Batch]:
    """Bounded by their runners' counts and pixels, and by what all unfinished ones hold together."""
    filling: dict[tuple[str, Hashable], list[Row]] = defaultdict(list)
    pixels = Counter[tuple[str, Hashable]]()

    def taken(key: tuple[str, Hashable]) -> Batch:
        del pixels[key]
        return Batch(key[0], filling.pop(key))

    for row in rows:
        runner = runners[identity := row.line.identities[0]]
        key = identity, runner.group(row.inputs["images"]) if row.pixels else None
        if key in filling and pixels[key] + row.pixels > runner.batch_pixels:
            yield taken(key)
        filling[key].append(row)
        pixels[key] += row.pixels
        if len(filling[key]) >= runner.batch_size:
            yield taken(key)
        elif row.pixels and pixels.total() > _PIXELS_HELD:
            yield taken(pixels.most_common(1)[0][0])
    yield from map(taken, list(filling))


def prepared_ahead(
    all_batches: Iterable[Batch], runners: Mapping[str, Runner], threads: int
) -> Generator[tuple[Batch, Future[Any]], None, None]:
    """Another thread also reads and decodes the rows, so that the caller has only to run the models."""

    def submitted() -> Iterator[tuple[Batch, Future[Any]]]:
        pending, pixels = deque[tuple[Batch, Future[Any]]](), 0
        for batch in all_batches:
            pending.append((batch, pool.submit(runners[batch.identity].prepare, inputs_of(batch.rows))))
            pixels += sum(row.pixels for row in batch.rows)
            while len(pending) > threads or pixels > max(each.pixels_ahead for each in runners.values()):
                pixels -= sum(row.pixels for row in pending[0][0].rows)
                yield pending.popleft()
        yield from pending

    pool = ThreadPoolExecutor(threads)
    try:
        yield from read_ahead(submitted())
    finally:
        pool.shutdown(cancel_futures=True)
