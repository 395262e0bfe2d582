"""Sending stored images to the decode."""

import hashlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from prep_ops.concurrency import thread_map
from prep_ops.corpus.ledger import LedgerLine
from prep_ops.errors import StoreError
from prep_ops.fetch.locations import ranged
from prep_ops.formats.pack import PackWriter, Place, ScratchPack
from prep_ops.formats.tables import Key, read_table, schema_of, to_lines
from prep_ops.imaging.geometry import parse_box
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import Job, Recipe, Value
from prep_ops.store.documents import Blob
from prep_ops.store.pieces import Piece, stream_pieces
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import machine_folder, owned_folder, remove_abandoned


class Wanted(NamedTuple):
    """A key that lacks values, and where any image is: in a `pack`, or else at `location`."""

    item: Key
    sha256: bytes
    crop: str | None
    ref: str
    offset: int
    length: int
    kept_sha256: bytes | None = None
    width: int | None = None
    height: int | None = None
    checksum: int | None = None
    pack: Blob | None = None
    location: str | None = None
    inputs: str | None = None  # See `inputs_sql`.
    identities: Sequence[str] = ()

    @property
    def place(self) -> Place:
        return Place(self.kept_sha256 or self.sha256, self.offset, self.length, self.checksum)


WANTED_VALUES = schema_of(Wanted)
Crops = list[list[Wanted]]  # The lines of one image, by crop.
Jobs = Iterable[tuple[Job, Crops]]


def wanted_of(lines: Iterable[LedgerLine], **more: Any) -> list[Wanted]:
    """The items in a ledger, each once."""
    found = {}
    for line in lines:
        if (item := line.item) and item not in found:
            found[item] = Wanted(item, *(getattr(line, name) for name in Wanted._fields[1:10]), **more)
    return list(found.values())


def read_wanted(path: Path) -> list[Wanted]:
    lines = to_lines(read_table(path))
    return [Wanted(**line)._replace(pack=line["pack"] and Blob(**line["pack"])) for line in lines]


def _images(lines: Iterable[Wanted]) -> Iterator[Crops]:
    """The crops of one image share one decode."""
    for _, image in itertools.groupby(lines, lambda line: (line.kept_sha256 or line.sha256, line.width, line.height)):
        yield [list(some) for _, some in itertools.groupby(image, lambda line: line.crop)]


def _job(crops: Crops, path: object, place: Place) -> tuple[Job, Crops]:
    line, boxes = crops[0][0], tuple(parse_box(some[0].crop) for some in crops)
    true_size = (line.width, line.height) if line.width and line.height else None
    return Job(line.ref, str(path), place.offset, place.length, place.checksum, boxes, true_size), crops


def jobs_in(pack: PackWriter, lines: Iterable[Wanted]) -> Jobs:
    """For images that this process has just written."""
    return (_job(crops, pack.path, crops[0][0].place) for crops in _images(lines))


def stored_jobs(corpus: Repository, lines: Iterable[Wanted], scratch: Path) -> Jobs:
    """A pack on this machine is read in place. Other images are brought into `scratch`, a little ahead."""
    for pack, same in itertools.groupby(_images(lines), lambda crops: crops[0][0].pack):
        if pack and not corpus.is_remote:
            path = corpus.unchecked(pack)
            yield from (_job(crops, path, crops[0][0].place) for crops in same)
            continue
        places = ((crops, crops[0][0].place) for crops in same)
        pieces = ((crops, [Piece(pack, at.offset, at.length, at.checksum)]) for crops, at in places if pack)
        with ScratchPack(Path(tempfile.mkdtemp(dir=scratch), "images.pack")) as copy:
            for crops, (data,) in stream_pieces(corpus, pieces) if pack else thread_map(_from_its_location, same):
                place = copy.add(data, crops[0][0].place.sha256)
                copy.flush()
                yield _job(crops, copy.path, place)


def _from_its_location(crops: Crops) -> tuple[Crops, list[bytes]]:
    line = crops[0][0]
    if hashlib.sha256(data := ranged(str(line.location), 0).read(line.offset, line.length)).digest() != line.sha256:
        raise StoreError(f"{line.location} has changed since this run was planned; start a new run")
    return crops, [data]


def decoded(pool: ImagePool, jobs: Jobs, recipe: Recipe) -> Iterator[tuple[Wanted, list[Value]]]:
    """Each line, with a value for each output."""
    sent, named = itertools.tee(jobs)
    for results, (_, crops) in zip(pool.map((job for job, _ in sent), recipe), named, strict=True):
        for lines, values in zip(crops, results, strict=True):
            yield from ((line, values) for line in lines)


@contextmanager
def shared_pool(workers: int | None) -> Iterator[ImagePool]:
    """Unless told how many workers to use, the pools of one machine split its cores evenly."""
    register = machine_folder()
    with owned_folder(register), ImagePool(workers, neighbours=lambda: len(remove_abandoned(register))) as pool:
        yield pool
