"""Reading a list of many files in shares. Only then are the rows' positions known, so a second round numbers them."""

import bisect
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.concurrency import read_ahead
from prep_ops.corpus.records import ListingRecord, ReadStretch
from prep_ops.formats.tables import GROUP_BYTES, LISTING, RowStream, segment_starts, write_segments
from prep_ops.rounds.rounds import Rounds, shares_for
from prep_ops.rounds.share import Share
from prep_ops.sources.base import Source
from prep_ops.steps.listing.earlier import EarlierListing, Found, last_listing
from prep_ops.steps.listing.stretches import Reading, moved
from prep_ops.store.documents import Blob, Data
from prep_ops.store.repository import Repository

_BYTES_IN_A_ROW = 120  # Of a usual list, with a URL and a caption.
_ROWS_IN_A_PIECE = 100_000


class Sharing(NamedTuple):
    rounds: Rounds
    start_writing: Callable[[], None]


class _Piece(Data):
    """Neighbouring rows: those of a file, or else those of the earlier listing from `start` on."""

    rows: int
    file: Blob | None = None
    start: int = 0


class _Read(Data):
    pieces: list[_Piece]
    stretches: list[ReadStretch]
    warnings: list[str]
    roles: dict[str, str]


def read_in_shares(
    sharing: Sharing, corpus: Repository, key: str, source: Source, reading: Callable[[EarlierListing], Reading]
) -> tuple[list[Blob], list[ReadStretch]] | None:
    """None where that is not worth it. The rounds are named by the listing's key, in case the source changes."""
    rounds, name = sharing.rounds, key[:8]
    count = rounds.saved(f"shares-{name}", int) or shares_for(sum(source.file_sizes) / _BYTES_IN_A_ROW)
    if count == 1:
        rounds.stop_a_helper()
        return None
    sharing.start_writing()
    rounds.once(f"shares-{name}", int, lambda: count)
    last = rounds.once("listing", ListingRecord | None, partial(last_listing, corpus))

    def read(share: Share) -> Any:
        assert source.stretches_of
        ours = reading(EarlierListing(corpus, last, share.db.scratch))
        pieces = list(_kept(share, ours.pieces(source.stretches_of(share.of(source.file_sizes)))))
        return _Read(pieces=pieces, stretches=ours.stretches, warnings=source.warnings, roles=source.roles).model_dump()

    done = list(map(_Read.model_validate, rounds.run(f"read-{name}", min(count, len(source.file_sizes)), read).results))
    source.warnings[:] = dict.fromkeys(warning for each in done for warning in each.warnings)
    source.roles = {column: role for each in done for column, role in each.roles.items()}
    pieces = [piece for each in done for piece in each.pieces]
    numbered = rounds.run(f"number-{name}", count, partial(_write_segments, pieces, last))
    segments = [Blob(**segment) for each in numbered.results for segment in each]
    return segments, [stretch for each in done for stretch in each.stretches]


def _kept(share: Share, pieces: Iterator[pa.Table | Found]) -> Iterator[_Piece]:
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    for is_found, some in itertools.groupby(pieces, lambda piece: isinstance(piece, Found)):
        if is_found:
            yield from (_Piece(rows=each.stretch.rows, start=each.start) for each in some)
            continue
        for rows in iter(partial(RowStream(some).take, _ROWS_IN_A_PIECE, 2 * GROUP_BYTES), None):
            with pa.ipc.new_file(path := share.db.scratch / "rows.arrow", LISTING, options=options) as writer:
                writer.write(rows)
            yield _Piece(rows=len(rows), file=share.keep(path))
            path.unlink()


def _write_segments(pieces: list[_Piece], last: ListingRecord | None, share: Share) -> list[Any]:
    earlier, firsts = (
        EarlierListing(share.corpus, last, share.db.scratch),
        [0, *itertools.accumulate(each.rows for each in pieces)],
    )
    bounds, old = list(itertools.pairwise(segment_starts(firsts[-1]))), list(itertools.pairwise(earlier.starts))

    def pieces_in(start: int, end: int) -> Iterator[tuple[_Piece, int]]:
        """Each with its first position."""
        numbers = range(bisect.bisect_right(firsts, start) - 1, bisect.bisect_left(firsts, end))
        return ((pieces[at], firsts[at]) for at in numbers)

    def tables(start: int, end: int) -> Iterator[pa.Table]:
        for piece, first in pieces_in(start, end):
            skipped, until = max(start - first, 0), min(end - first, piece.rows)
            if piece.file:
                yield _read(share.fetch(piece.file))[skipped:until]
            else:
                yield from earlier.tables(piece.start + skipped, until - skipped)

    def segment(number: int, start: int, end: int) -> Any:
        has_stayed = all(not piece.file and piece.start == first for piece, first in pieces_in(start, end))
        if has_stayed and old[number : number + 1] == [(start, end)]:
            return earlier.files[number].model_dump()
        rows = read_ahead(moved(tables(start, end), start))
        (path,) = write_segments(share.db.scratch, f"segment-{number}", rows, LISTING, start)
        return share.keep(path)

    return [segment(at, *bounds[at]) for at in share.of([end - start for start, end in bounds])]


def _read(path: Path) -> pa.Table:
    with pa.ipc.open_file(path) as file:
        return file.read_all()
