"""The one reader of stored bytes. From S3 it reads by range, with one request for pieces that lie close together."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from prep_ops.checksums import Checksum, has_checksum
from prep_ops.concurrency import thread_map
from prep_ops.errors import CheckError, StoreError
from prep_ops.spans import read_span
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository

Bytes = bytes | memoryview
Owner = TypeVar("Owner")

_BYTES_IN_A_BATCH, _PIECES_IN_A_BATCH = 4 * 2**20, 128


class Piece(NamedTuple):
    file: Blob
    offset: int
    length: int
    checksum: Checksum

    def is_sound(self, data: Bytes) -> bool:
        return len(data) == self.length and has_checksum(data, self.checksum)


class DamagedPiece(CheckError):
    def __init__(self, message: str, file: Blob | None = None) -> None:
        super().__init__(message)
        self.file = file


class ReadPolicy(NamedTuple):
    keeps: bool = False  # Whether what is fetched goes into the machine's cache.
    spare_share: float = 0  # The unwanted bytes that may be read to save requests, as a share of the wanted ones.
    spare_less: float = 0  # That allowance shrinks by this many bytes for each piece that is asked for.
    readahead: int = 0  # The bytes that the system is told to read from a disk, from each piece on.


_JUST_THOSE, _IN_BULK = ReadPolicy(), ReadPolicy(keeps=True, spare_share=1)


def read_pieces(corpus: Repository, pieces: Sequence[Piece], policy: ReadPolicy = _JUST_THOSE) -> list[bytes]:
    if corpus.is_remote:
        return list(map(bytes, _gathered(corpus, pieces, policy, checks=True)))
    return [_from_disk(corpus, piece, policy) for piece in pieces]


def stream_pieces(
    corpus: Repository, wanted: Iterable[tuple[Owner, Sequence[Piece]]]
) -> Iterator[tuple[Owner, list[bytes]]]:
    """Each owner with the bytes of its pieces, in order. From S3, later ones are fetched while these are used."""

    def read(batch: list[tuple[Owner, Sequence[Piece]]]) -> list[tuple[Owner, list[bytes]]]:
        found = iter(read_pieces(corpus, [piece for _, pieces in batch for piece in pieces], _IN_BULK))
        return [(owner, [next(found) for _ in pieces]) for owner, pieces in batch]

    batches = _batches(wanted)
    return itertools.chain.from_iterable(thread_map(read, batches, 16) if corpus.is_remote else map(read, batches))


def _batches(wanted: Iterable[tuple[Owner, Sequence[Piece]]]) -> Iterator[list[tuple[Owner, Sequence[Piece]]]]:
    batch, size = [], 0
    for each in wanted:
        batch.append(each)
        size += sum(piece.length for piece in each[1])
        if size >= _BYTES_IN_A_BATCH or len(batch) == _PIECES_IN_A_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _from_disk(corpus: Repository, piece: Piece, policy: ReadPolicy) -> bytes:
    with suppress(FileNotFoundError):
        data = read_span(corpus.describe(piece.file.path), piece.offset, piece.length, policy.readahead)
        if piece.is_sound(data):
            return data
    raise damage_in(corpus, piece)


def unchecked_pieces(corpus: Repository, pieces: Sequence[Piece], policy: ReadPolicy) -> list[Bytes]:
    """For a caller that checks each where it is used. They are not copied out of the replies."""
    return _gathered(corpus, pieces, policy, checks=False)


def _gathered(corpus: Repository, pieces: Sequence[Piece], policy: ReadPolicy, checks: bool) -> list[Bytes]:
    by_file: dict[str, dict[int, Piece]] = defaultdict(dict)
    for piece in pieces:
        by_file[piece.file.path][piece.offset] = piece
    found = {}
    for path, by_offset in by_file.items():
        some = [by_offset[offset] for offset in sorted(by_offset)]
        cached = _cached(corpus, some) if corpus.is_remote else {}
        missing = [piece for piece in some if piece.offset not in cached]
        spare = sum(piece.length * policy.spare_share - policy.spare_less for piece in missing)
        for request in _requests(missing, spare):
            cached |= _fetched(corpus, request, policy.keeps, checks)
        found[path] = cached
    return [found[piece.file.path][piece.offset] for piece in pieces]


def cached_copy(corpus: Repository, file: Blob) -> Path | None:
    """The machine's copy of a file, which may have holes."""
    cache = corpus.cache
    return cache.find(file.path, file.size) or cache.find(cache.pieces_key(file.path), file.size)


def damage_in(corpus: Repository, piece: Piece) -> CheckError:
    fault = f"{corpus.describe(piece.file.path)} is damaged: what it holds at byte {piece.offset}"
    error = corpus.damage(corpus.fault(piece.file, rehash=False) or f"{fault} does not match its checksum")
    return DamagedPiece(str(error), piece.file)


def _cached(corpus: Repository, pieces: list[Piece]) -> dict[int, Bytes]:
    """A hole fails its checksum as damage does, so nothing need record which ranges a copy has."""
    found: dict[int, Bytes] = {}
    if path := cached_copy(corpus, pieces[0].file):
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as copy:
            for piece in pieces if _has_data(copy.fileno(), pieces[len(pieces) // 2]) else ():
                if piece.is_sound(data := os.pread(copy.fileno(), piece.length, piece.offset)):
                    found[piece.offset] = data
    return found


def _has_data(descriptor: int, piece: Piece) -> bool:
    """Neighbours are fetched together, so where one is a hole the others are not worth a look."""
    return os.pread(descriptor, piece.length, piece.offset) != bytes(piece.length)


def _requests(pieces: list[Piece], spare: float) -> list[list[Piece]]:
    """The narrowest gaps are read too, for as long as the spare bytes last."""
    gaps = [after.offset - before.offset - before.length for before, after in itertools.pairwise(pieces)]
    narrowest_first = sorted(range(len(gaps)), key=gaps.__getitem__)
    totals = itertools.accumulate(gaps[at] for at in narrowest_first)
    cuts = sorted(at + 1 for at, total in zip(narrowest_first, totals, strict=True) if total > max(spare, 0))
    return [pieces[first:end] for first, end in itertools.pairwise([0, *cuts, len(pieces)]) if first < end]


def _fetched(corpus: Repository, pieces: list[Piece], keeps: bool, checks: bool) -> dict[int, Bytes]:
    file, start = pieces[0].file, pieces[0].offset
    for _ in range(2):  # Once more, in case the damage was done on the way.
        try:
            data = corpus.store.read_range(corpus.key(file.path), start, pieces[-1].offset + pieces[-1].length - start)
        except StoreError:
            if corpus.fault(file, rehash=False):
                raise damage_in(corpus, pieces[0]) from None
            raise
        view = memoryview(data)
        found: dict[int, Bytes] = {piece.offset: view[piece.offset - start :][: piece.length] for piece in pieces}
        if not (unsound := [piece for piece in pieces if checks and not piece.is_sound(found[piece.offset])]):
            if keeps:
                _keep(corpus, file, start, data)
            return found
    raise damage_in(corpus, unsound[0])


def _keep(corpus: Repository, file: Blob, offset: int, data: bytes) -> None:
    def make_hollow(target: Path) -> None:
        target.touch()
        os.truncate(target, file.size)

    cache = corpus.cache
    # A full disk, or an eviction, costs only a later request.
    with suppress(OSError), cache.get(cache.pieces_key(file.path), make_hollow, file.size).open("r+b", 0) as copy:
        os.pwrite(copy.fileno(), data, offset)
