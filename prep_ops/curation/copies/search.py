"""Finding the hashes of a corpus that lie close together, in a time that follows their number.

For each band, the hashes are sorted by that band's bits and then by further ones. Each is compared with the next few
that agree on the band. So the more hashes share a band, the more bits its neighbours share, as if the band were wider.
"""

import itertools
import math
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from prep_ops.concurrency import thread_map, usable_cores
from prep_ops.curation.copies.bands import Bands
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import as_numpy

_NEIGHBOURS = 32
_FEWEST_IN_A_PILE = 2**15  # So many stay in the processor's cache.
_FEWEST_IN_A_READ = 512
_MIXER = 0x9E3779B97F4A7C15
# A hash is a line of five numbers: its four words, and its node. That stands for its look, and is odd if it is new.
_NUMBERS, _NODE = 5, 4
_LINE_BYTES = _NUMBERS * 8
_BELOW_THE_BAND = 36  # Of the key that lines are sorted by. These bits are further ones, and then the line's number.
_CLOSE = pa.schema({"one": pa.uint64(), "other": pa.uint64(), "distance": pa.uint16()})


def write_hashes(db: Database, hashed: Relation) -> list[Path]:
    """A file of the new ones, and one of the old. `hashed` has a `look`, its hash in `a` to `d`, and `is_old`."""
    new, old = (f"SELECT look, a, b, c, d FROM {hashed} WHERE is_old = {is_old}" for is_old in (False, True))
    new = f"SELECT DISTINCT * FROM ({new}) WHERE look NOT IN (SELECT look FROM ({old}) SEMI JOIN ({new}) USING (look))"
    folder = Path(tempfile.mkdtemp(dir=db.scratch))
    for name, blocks in ("new", _lines(db, new, 1)), ("old", _lines(db, old, 0)):
        with (folder / name).open("wb") as file:
            file.writelines(block.data for block in blocks)
    return [folder / "new", folder / "old"]


def close_hashes(db: Database, files: Sequence[Path], bands: Bands, numbers: Iterable[int]) -> str:
    """A query for the close pairs among the hashes of those files that share one of these bands."""
    with tempfile.TemporaryDirectory(dir=db.scratch) as folder:
        search = _Search(Path(folder), bands, *files)
        some = thread_map(search.in_band, numbers if search.new else (), min(4, usable_cores()))
        return f"SELECT one, other, min(distance) AS distance FROM {db.attach_stream(some, _CLOSE)} GROUP BY ALL"


def close_looks(db: Database, hashed: Relation, found: Relation) -> Relation:
    """Those pairs as `one` look and an `other`, with their `distance`. A new look is the `one` in each of its pairs."""
    close = db.table(f"SELECT one, other, min(distance) AS distance FROM {found} GROUP BY ALL")
    looks = db.table(
        f"""SELECT DISTINCT look, hash(look) >> 1 AS number FROM {hashed}
            WHERE number IN (SELECT unnest([one, other]) >> 1 FROM {close})"""
    )
    return db.view(
        f"""SELECT first.look AS one, second.look AS other, distance
            FROM (FROM {close} UNION ALL SELECT other, one, distance FROM {close})
            JOIN {looks} AS first ON first.number = one >> 1 JOIN {looks} AS second ON second.number = other >> 1
            WHERE one & 1 = 1"""
    )


def _lines(db: Database, query: str, is_new: int) -> Iterator[np.ndarray]:
    """In a fixed order, since that settles which of many equal hashes are neighbours."""
    node = f"(hash(look) >> 1 << 1) | {is_new}::UBIGINT"
    for batch in db.batches(f"SELECT a, b, c, d, {node} AS node FROM ({query}) ORDER BY node"):
        yield np.stack([as_numpy(column) for column in pa.table(batch).columns], axis=1)


def _band_keys(lines: np.ndarray, masks: list[int]) -> np.ndarray:
    """Their bits are spread evenly."""
    keys: np.ndarray = lines[:, 0] & masks[0]
    for word in 1, 2, 3:
        keys |= lines[:, word] & masks[word]
    keys *= _MIXER
    keys ^= keys >> 32
    keys *= _MIXER
    return keys


class _Search:
    """The hashes stay on disk. For each band they are dealt into piles, which are sorted one by one."""

    def __init__(self, folder: Path, bands: Bands, new: Path, old: Path) -> None:
        self._folder, self._bands, self._masks, self._files = folder, bands, bands.masks(), {"new": new, "old": old}
        self.new, self._old = (each.stat().st_size // _LINE_BYTES for each in (new, old))
        self._pile_size = max(_FEWEST_IN_A_PILE, math.isqrt((self.new + self._old) * _FEWEST_IN_A_READ))

    def _blocks(self, name: str) -> Iterator[np.ndarray]:
        with self._files[name].open("rb") as file:
            while data := file.read(self._pile_size * _LINE_BYTES):
                yield np.frombuffer(data, np.uint64).reshape(-1, _NUMBERS)

    def _in_play(self, masks: list[int]) -> Iterator[np.ndarray]:
        """The new hashes, and the old ones that may share the band with one."""
        bits = min(26, self.new.bit_length() + 5)
        is_taken, held = np.zeros(2**bits, bool), []
        for block in self._blocks("new"):
            if self._old:
                is_taken[_band_keys(block, masks) >> 64 - bits] = True
            yield block
        for block in self._blocks("old"):
            held.append(block.compress(is_taken[(_band_keys(block, masks) >> 64 - bits).view(np.int64)], axis=0))
            if sum(map(len, held)) >= self._pile_size:
                yield np.concatenate(held)
                held = []
        yield from [np.concatenate(held)] if held else ()

    def _piles(self, masks: list[int]) -> Iterator[np.ndarray]:
        """Hashes that agree on the band are in one pile."""
        count, starts = (self.new + self._old) // self._pile_size + 1, []
        # To write over a file takes far less time than to make one.
        (path := self._folder / f"piles-{threading.get_ident()}").touch()
        with path.open("r+b", buffering=0) as file:
            for block in self._in_play(masks):
                piles = ((_band_keys(block, masks) & 2**32 - 1) * count >> 32).astype(np.min_scalar_type(count))
                starts.append(file.tell() + np.r_[0, np.bincount(piles, minlength=count).cumsum()] * _LINE_BYTES)
                block.take(piles.argsort(kind="stable"), axis=0).tofile(file)
            for first, last in itertools.pairwise(np.transpose(starts)):
                spans = zip((last - first).tolist(), first.tolist(), strict=True)
                data = b"".join(os.pread(file.fileno(), *span) for span in spans)
                yield np.frombuffer(data, np.uint64).reshape(-1, _NUMBERS)

    def in_band(self, band: int) -> pa.Table:
        found = (self._in_pile(pile, band) for pile in self._piles(self._masks[band]))
        return pa.table(list(map(np.concatenate, zip(*found, strict=True))), schema=_CLOSE)

    def _sorted(self, pile: np.ndarray, band: int) -> tuple[np.ndarray, np.ndarray]:
        """The lines' numbers in order, with the bits that stand for each one's band."""
        keys, number_bits = _band_keys(pile, self._masks[band]) & 2**64 - 2**_BELOW_THE_BAND, len(pile).bit_length()
        further = pile[:, band % 4] >> band * 5 % 48 << _BELOW_THE_BAND - 16
        keys |= further & 2**_BELOW_THE_BAND - 2**number_bits
        keys |= np.arange(len(pile), dtype=np.uint64)
        keys.sort()
        return (keys & 2**number_bits - 1).view(np.int64), keys >> _BELOW_THE_BAND

    def _in_pile(self, pile: np.ndarray, band: int) -> list[np.ndarray]:
        (order, shared), most = self._sorted(pile, band), self._bands.most_differing_bits
        ways = [_neighbours(pile, order[::way], shared[::way], most) for way in ((1, -1) if self._old else (1,))]
        one, other = (pile.take(np.concatenate(each), axis=0) for each in zip(*itertools.chain(*ways), strict=True))
        distance = np.bitwise_count(one ^ other)[:, :4] @ np.ones(4, np.uint16)
        one, other = one[:, _NODE], other[:, _NODE]
        wanted = np.flatnonzero((distance <= most) & (one != other))
        return [each[wanted] for each in (np.minimum(one, other), np.maximum(one, other), distance)]


def _neighbours(pile: np.ndarray, order: np.ndarray, shared: np.ndarray, most: int) -> Iterator[list[np.ndarray]]:
    """The numbers of new lines, and of later ones that may be close. Half of the bits rule out most strangers."""
    first, second, goes_on = pile[:, 0][order], pile[:, 1][order], np.append(shared[1:] == shared[:-1], False)
    at = np.flatnonzero(goes_on[: len(order)] & (pile[:, _NODE] & 1).astype(bool)[order])
    for step in range(1, _NEIGHBOURS + 1):
        bits = np.bitwise_count(first.take(at) ^ first[step:].take(at))
        bits += np.bitwise_count(second.take(at) ^ second[step:].take(at))
        close = at.compress(bits <= most)
        yield [order[close], order[close + step]]
        if not len(at := at.compress(goes_on[step:].take(at))):
            return
