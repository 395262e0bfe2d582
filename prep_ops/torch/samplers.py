"""Dealing an epoch's samples to ranks in batches, so that each rank gets the same number of them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch.distributed
from torch.utils.data import Sampler

from prep_ops.errors import InputError
from prep_ops.torch.datasets import ImageDataset
from prep_ops.torch.order import Order, permute

_STEPS_AT_ONCE = 64


class StepsTaken(NamedTuple):
    """Steps of an epoch that were taken under one layout. Replaying them gives what is left."""

    world_size: int
    batch_size: int
    steps: int


class RankSampler(Sampler[list[int]]):
    def __init__(
        self, batch_size: int, drop_last: bool, may_repeat: bool, rank: int | None, world_size: int | None
    ) -> None:
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if world_size is None:
            world_size = torch.distributed.get_world_size() if is_distributed else 1
        if rank is None:
            rank = torch.distributed.get_rank() if is_distributed else 0
        if batch_size < 1 or not 0 <= rank < world_size:
            raise InputError(f"cannot deal batches of {batch_size} to rank {rank} of {world_size}")
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._may_repeat = may_repeat
        self._rank = rank
        self._world_size = world_size
        self._epoch = 0
        self._taken: list[StepsTaken] = []

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._taken = epoch, []

    def _require_repeats(self, samples: int, world_size: int) -> None:
        if not self._may_repeat:
            raise InputError(
                f"{samples} samples cannot be dealt once each, in equally many batches, to {world_size} ranks"
            )


class PlainSampler(RankSampler):
    def __init__(
        self, order: Order, batch_size: int, drop_last: bool, may_repeat: bool, rank: int | None, world_size: int | None
    ) -> None:
        super().__init__(batch_size, drop_last, may_repeat, rank, world_size)
        self._order = order

    def _bounds(self, start: int, world_size: int, batch_size: int) -> np.ndarray:
        """Where each remaining step begins, and where the last one ends."""
        end, step = self._order.size, world_size * batch_size
        bounds = np.arange(start, end + 1, step)
        if self._drop_last or bounds[-1] == end:
            return bounds
        if end - bounds[-1] < world_size:  # Too few to go round: share them with the step before.
            if len(bounds) == 1:
                self._require_repeats(end - start, world_size)
            elif batch_size > 1:
                bounds[-1] = end - world_size
            else:
                bounds = bounds[:-1]
        return np.append(bounds, end)

    def _remaining(self) -> np.ndarray:
        start = 0
        for taken in self._taken:
            start = int(self._bounds(start, taken.world_size, taken.batch_size)[taken.steps])
        return self._bounds(start, self._world_size, self.batch_size)

    def __len__(self) -> int:
        return len(self._remaining()) - 1

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches(self._remaining(), self._epoch)

    def _batches(self, bounds: np.ndarray, epoch: int) -> Iterator[list[int]]:
        for first in range(0, len(bounds) - 1, _STEPS_AT_ONCE):
            some = bounds[first : first + _STEPS_AT_ONCE + 1].tolist()
            # A rank that would get nothing takes a sample from the start of the epoch again.
            steps = [
                np.arange(low + self._rank, max(high, low + self._rank + 1), self._world_size)
                for low, high in itertools.pairwise(some)
            ]
            indexes = iter(self._order.indexes(epoch, np.concatenate(steps) % self._order.size).tolist())
            yield from (list(itertools.islice(indexes, len(step))) for step in steps)


class ShapeSampler(RankSampler):
    def __init__(
        self,
        shapes: np.ndarray,
        order: Order,
        seed: int | None,
        batch_size: int,
        drop_last: bool,
        may_repeat: bool,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        super().__init__(batch_size, drop_last, may_repeat, rank, world_size)
        self._shapes = np.unique(shapes, return_inverse=True)[1].astype(np.int32)
        self._order = order
        self._seed = seed
        self._dealt: tuple[object, list[np.ndarray]] = (None, [])

    def _epoch_batches(self) -> list[np.ndarray]:
        indexes = self._order.indexes(self._epoch, np.arange(self._order.size))
        indexes = indexes[np.argsort(self._shapes[indexes], kind="stable")]
        buckets = np.split(indexes, np.flatnonzero(np.diff(self._shapes[indexes])) + 1)
        batches = [
            bucket[at : at + self.batch_size] for bucket in buckets for at in range(0, len(bucket), self.batch_size)
        ]
        if self._drop_last:
            batches = [batch for batch in batches if len(batch) == self.batch_size]
        if self._seed is None:
            return batches
        return [batches[at] for at in permute(np.arange(len(batches)), len(batches), self._seed, 4, self._epoch)]

    def _evened(self, batches: list[np.ndarray], world_size: int) -> list[np.ndarray]:
        """Splits the last batches until their number goes into the ranks."""
        if self._drop_last:
            return batches[: len(batches) - len(batches) % world_size]
        batches, at = list(batches), len(batches) - 1
        while len(batches) % world_size and at >= 0:
            if len(batches[at]) > 1:
                batches[at : at + 1] = np.array_split(batches[at], 2)
                at += 2
            at -= 1
        if short := -len(batches) % world_size:
            self._require_repeats(len(batches), world_size)
            batches += [batches[number % len(batches)] for number in range(short)]
        return batches

    def _remaining(self) -> list[np.ndarray]:
        if self._dealt[0] != (state := (self._epoch, tuple(self._taken))):
            batches = self._epoch_batches()
            for taken in self._taken:
                if taken.batch_size != self.batch_size:
                    raise InputError(f"an epoch in buckets must resume with its own batch size, {taken.batch_size}")
                batches = self._evened(batches, taken.world_size)[taken.steps * taken.world_size :]
            self._dealt = state, self._evened(batches, self._world_size)[self._rank :: self._world_size]
        return self._dealt[1]

    def __len__(self) -> int:
        return len(self._remaining())

    def __iter__(self) -> Iterator[list[int]]:
        return (batch.tolist() for batch in self._remaining())


class BucketBatchSampler(ShapeSampler):
    """Batches whose pictures all have one shape, for a `DataLoader`'s `batch_sampler`. Call `set_epoch` each epoch.

    `rank` and `world_size` come from `torch.distributed` when left out.
    """

    def __init__(
        self,
        dataset: ImageDataset,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        key = seed if shuffle else None
        super().__init__(
            dataset._shapes(), Order([len(dataset)], seed=key), key, batch_size, drop_last, True, rank, world_size
        )
