"""Train and validation loaders in one call."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from prep_ops.errors import InputError
from prep_ops.releases.release import Release, open_release
from prep_ops.torch.datasets import CaptionDataset, ImageDataset, Transform
from prep_ops.torch.mixture import Mixture, merged_classes
from prep_ops.torch.order import Order
from prep_ops.torch.samplers import PlainSampler, RankSampler, ShapeSampler, StepsTaken


class ResumableLoader(DataLoader[dict[str, Any]]):
    """The training loader that `dataloaders` gives. Every pass is a whole new epoch, however the last one ended.

    Only the first pass after `load_state_dict` is shorter: it gives what the saved epoch had left.
    """

    def __init__(
        self, dataset: Any, sampler: RankSampler, identity: dict[str, Any], classes: list[str], **arguments: Any
    ) -> None:
        super().__init__(dataset, batch_sampler=sampler, **arguments)
        self._sampler = sampler
        self._identity = identity
        self._classes = classes
        self._steps = 0  # Counted here, not in the sampler, which workers run ahead of.
        self._pass = object()

    @property
    def epoch(self) -> int:
        return self._sampler._epoch

    @property
    def classes(self) -> list[str]:
        """Class names, by label. Mixed corpora share one list, merged by name."""
        return list(self._classes)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Naming the epoch that was just resumed keeps its place."""
        if epoch != self.epoch or self._steps:
            self._go_to(epoch, [])

    def _go_to(self, epoch: int, taken: list[StepsTaken]) -> None:
        self._sampler._epoch, self._sampler._taken, self._steps, self._pass = epoch, taken, 0, object()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._steps:  # The last pass was left early.
            self._go_to(self.epoch + 1, [])
        this_pass, length = self._pass, len(self)
        for batch in super().__iter__() if length else ():
            if self._pass is this_pass:
                self._steps += 1
                if self._steps == length:  # Now, since a caller that counts batches does not ask for another.
                    self._go_to(self.epoch + 1, [])
            yield batch
        if self._pass is this_pass:
            self._go_to(self.epoch + 1, [])

    def state_dict(self) -> dict[str, Any]:
        """Plain data, and the same on every rank that has taken as many steps."""
        current = StepsTaken(self._sampler._world_size, self._sampler.batch_size, self._steps)
        taken = self._sampler._taken + [current] * bool(self._steps)
        return {"version": 1, **self._identity, "epoch": self.epoch, "stints": [list(each) for each in taken]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the first unseen sample, with any number of ranks."""
        state = {"content": self._identity["content"], **state}  # The first states did not say.
        for name, value in {"version": 1, **self._identity}.items():
            if state.get(name) != value:
                raise InputError(
                    f"cannot resume: the state has {name} = {state.get(name)!r}, and this loader {value!r}"
                )
        self._go_to(state["epoch"], [StepsTaken(*each) for each in state["stints"]])
        if state["stints"] and not len(self):
            self._go_to(self.epoch + 1, [])


def dataloaders(
    corpora: Release | str | Mapping[Any, float],
    *,
    batch_size: int,
    size: int | str | None = None,
    store: str | os.PathLike[str] | None = None,
    captions: bool | None = None,
    transform: Transform | None = None,
    validation_transform: Transform | None = None,
    target_transform: Transform | None = None,
    channels: int | None = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    seed: int = 0,
    drop_last: bool = False,
    buckets: bool = False,
    shuffle_block: int | None = None,
    signals: Sequence[str] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    **loader_arguments: Any,
) -> tuple[ResumableLoader, DataLoader[dict[str, Any]] | None]:
    """A shuffled training loader, and a loader of `validation` (else `test`; None if there is neither).

    Every rank gets the same number of batches, and each validation sample goes to exactly one rank.

    :param corpora: A release or reference, or several with the share of each epoch that each should fill.
    :param captions: An item for each row, not for each picture. The default is whether every corpus has captions.
    :param validation_transform: `transform` when left out.
    :param drop_last: Leave out the training samples that do not fill a last batch on every rank.
    :param buckets: Give each batch one shape.
    :param shuffle_block: Shuffle blocks of this many neighbours, and within them, to keep reads local.
    :param signals: The signals that batches have; all but embeddings when left out.
    :param loader_arguments: For `DataLoader`, such as `num_workers`.
    """
    shares = dict(corpora) if isinstance(corpora, Mapping) else {corpora: 1.0}
    if (
        not shares
        or min(shares.values()) <= 0
        or (shuffle_block is not None and (len(shares) > 1 or shuffle_block < 1))
    ):
        raise InputError("weights must be above 0, and `shuffle_block` is a positive size for a single corpus")
    releases = [open_release(corpus, store) if isinstance(corpus, str) else corpus for corpus in shares]
    traits = [release._contents.manifest.traits for release in releases]
    captions = all(each.has_text for each in traits) if captions is None else captions
    channels = channels or (1 if all(each.is_grey for each in traits) else 3)
    classes, renumberings = merged_classes(releases)

    def dataset(release: Release, split: str, transform: Transform | None) -> ImageDataset:
        kind = CaptionDataset if captions else ImageDataset
        made = kind(
            release,
            split,
            size,
            transform=transform,
            target_transform=target_transform,
            channels=channels,
            signals=signals,
        )
        made._new_labels = renumberings[releases.index(release)]
        return made

    def dealt(datasets: list[ImageDataset], order: Order, is_training: bool) -> tuple[Any, RankSampler]:
        layout = batch_size, drop_last and is_training, is_training, rank, world_size
        joined = datasets[0] if len(datasets) == 1 else Mixture(datasets)
        if buckets:
            shapes = np.concatenate([each._shapes() for each in datasets])
            return joined, ShapeSampler(shapes, order, seed if is_training else None, *layout)
        return joined, PlainSampler(order, *layout)

    arguments = {"collate_fn": collate_fn, **loader_arguments}
    training = [dataset(release, "train", transform) for release in releases]
    weights = [float(share) for share in shares.values()] if len(shares) > 1 else None
    order = Order([len(each) for each in training], weights, seed, shuffle_block)
    identity = {
        "releases": [f"{release.name}@{release.id}" for release in releases],
        "content": [release.content_digest for release in releases],  # A repair can cost a release a row.
        "order": [seed, weights, captions, buckets, shuffle_block, drop_last],
    }
    train = ResumableLoader(*dealt(training, order, is_training=True), identity, classes, **arguments)
    splits = (
        (release, next((name for name in ("validation", "test") if name in release.splits), None))
        for release in releases
    )
    if not (
        held_out := [dataset(release, split, validation_transform or transform) for release, split in splits if split]
    ):
        return train, None
    joined, sampler = dealt(held_out, Order([len(each) for each in held_out]), is_training=False)
    return train, DataLoader(joined, batch_sampler=sampler, **arguments)
