"""The order of an epoch, as a function of seed, epoch and position. Nothing is held for each sample."""

from collections.abc import Sequence

import numpy as np

_ROUNDS = 6


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Written out, since a library's stream may change between versions and break a resume."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def permute(positions: np.ndarray, size: int, *keys: int | np.ndarray) -> np.ndarray:
    """Where a keyed shuffle of `range(size)` sends each position: a Feistel network, repeated until it lands inside."""
    key = np.zeros(len(positions), np.uint64)
    for part in keys:
        key = _mix(key + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    half = np.uint64(max(2, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    values = positions.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & mask
        for number in range(_ROUNDS):
            left, right = right, left ^ _mix(key[pending] + (right << np.uint64(8) | np.uint64(number))) & mask
        values[pending] = left << half | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


class Order:
    """Maps an epoch's positions to indexes of data sets laid end to end."""

    def __init__(
        self,
        sizes: Sequence[int],
        weights: Sequence[float] | None = None,
        seed: int | None = None,
        block: int | None = None,
    ) -> None:
        """Without a seed, the order is the data sets' own."""
        self.size = sum(sizes)
        self.sizes = sizes
        self._seed = seed
        self._block = block
        self._bounds = (
            np.rint(np.cumsum([0, *weights]) / sum(weights) * self.size).astype(np.int64) if weights else None
        )

    @property
    def shares(self) -> np.ndarray:
        """How many samples each data set gives to an epoch."""
        return np.array(self.sizes) if self._bounds is None else np.diff(self._bounds)

    def indexes(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        if self._seed is None:
            return positions
        drawn = self._shuffle(positions, self._seed, epoch)
        if self._bounds is None:
            return drawn
        # Each data set gives its share of the epoch from an endless run of its own shuffles, so none is drawn twice
        # before all of its samples have been.
        indexes, offset = np.empty_like(drawn), 0
        for number, size in enumerate(self.sizes):
            low, high = self._bounds[number : number + 2]
            ours = (low <= drawn) & (drawn < high)
            cycle, position = np.divmod(drawn[ours] - low + epoch * (high - low), size)
            indexes[ours] = offset + permute(position, size, self._seed, number + 1, cycle)
            offset += size
        return indexes

    def _shuffle(self, positions: np.ndarray, seed: int, epoch: int) -> np.ndarray:
        if not self._block:
            return permute(positions, self.size, seed, 0, epoch)
        whole, rest = divmod(self.size, self._block)
        block, inside = np.divmod(positions, self._block)
        last = block == whole
        inside[last] = permute(inside[last], rest, seed, 1, epoch)
        inside[~last] = permute(inside[~last], self._block, seed, 2, epoch, block[~last])
        block[~last] = permute(block[~last], whole, seed, 3, epoch)
        return block * self._block + inside
