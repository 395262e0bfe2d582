"""Train and validation loaders in one call."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from prep_ops.errors import InputError
from prep_ops.reading.release import Release, open_release
from prep_ops.torch.collate import collate
from prep_ops.torch.datasets import CaptionDataset, Decode, ImageDataset, Transform
from prep_ops.torch.loaders import RankLoader, ResumableLoader
from prep_ops.torch.mixture import Mixture, merged_classes
from prep_ops.torch.order import Order
from prep_ops.torch.samplers import PlainSampler, RankLayout, RankSampler, ShapeSampler
from prep_ops.torch.strips import StripSampler
from prep_ops.torch.transforms import WithoutChance

_VALIDATION_NAMES = ("validation", "val", "valid", "dev", "eval", "evaluation", "holdout", "test")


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
    images: bool = True,
    decode: Decode = "tensor",
    fields: Sequence[str] = (),
    rank: int | None = None,
    world_size: int | None = None,
    **loader_arguments: Any,
) -> tuple[ResumableLoader, DataLoader[dict[str, Any]] | None]:
    """A shuffled training loader, and one of `validation` or `val` (else `test`; None if there is neither).

    Every rank gets the same number of batches, and each validation sample goes to exactly one rank.

    :param corpora: A release or reference, or several with the share of each epoch that each should fill.
    :param captions: An item for each row, not for each picture. The default is whether any corpus has captions.
    :param validation_transform: When left out, `transform` with no random crop or flip. Any other chance is an error.
    :param drop_last: Leave out the training samples that do not fill a last batch on every rank.
    :param buckets: Give each batch one shape.
    :param shuffle_block: Shuffle blocks of this many neighbours, and within them, to keep reads from a slow disk local.
    :param signals: The signals that batches have; when left out, those that are no embedding, array or list.
    :param images: With False, no picture is read. Tensors of a size with several shapes then come by bucket.
    :param decode: With `pil`, transforms get a PIL image, and a batch lists any that are left.
    :param fields: More for batches to have: `sha256` and `meta`.
    :param loader_arguments: For `DataLoader`, such as `num_workers`.
    """
    shares = dict(corpora) if isinstance(corpora, Mapping) else {corpora: 1.0}
    has_a_bad_block = shuffle_block is not None and (len(shares) > 1 or shuffle_block < 1)
    if not shares or min(shares.values()) <= 0 or has_a_bad_block:
        raise InputError("weights must be above 0, and `shuffle_block` is a positive size for a single corpus")
    releases = [open_release(corpus, store) if isinstance(corpus, str) else corpus for corpus in shares]
    traits = [release._contents.manifest.traits for release in releases]
    captions = any(each.has_text for each in traits) if captions is None else captions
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
            decode=decode,
            fields=fields,
            images=images,
            seed=seed,
        )
        made._new_labels = renumberings[releases.index(release)]
        return made

    def dealt(datasets: list[ImageDataset], is_training: bool) -> tuple[Any, RankSampler, bool]:
        layout = RankLayout(batch_size, drop_last and is_training, is_training, rank, world_size)
        joined = datasets[0] if len(datasets) == 1 else Mixture(datasets)
        is_remote = any(each._is_remote for each in datasets)
        ordered = [each._as_published() for each in datasets] if is_training else datasets
        lengths = [len(each) for each in ordered]
        order = Order(lengths, weights, seed, shuffle_block) if is_training else Order(lengths)
        sampler: RankSampler = PlainSampler(order, layout)
        if buckets:
            shapes = np.concatenate([each._shapes() for each in ordered])
            sampler = ShapeSampler(shapes, order, seed if is_training else None, layout)
        elif is_training and not shuffle_block:
            sampler = StripSampler(order, [each._stream for each in ordered], seed, is_remote, layout)
        if is_training:
            starts = zip(itertools.accumulate(lengths, initial=0), datasets, strict=False)
            sampler._pass_over([start + at for start, each in starts for at in each._samples.withdrawn], len(joined))
        return joined, sampler, is_remote

    arguments = {"collate_fn": collate_fn or collate, **loader_arguments}
    training = [dataset(release, "train", transform) for release in releases]
    buckets = buckets or (not images and any(each._has_shapes for each in training))
    weights = [float(share) for share in shares.values()] if len(shares) > 1 else None
    identity = {
        "releases": [f"{release.name}@{release.id}" for release in releases],
        "content": [release.content_digest for release in releases],  # A repair can cost a release a row.
        "order": [seed, weights, captions, buckets, shuffle_block, drop_last],
    }
    train = ResumableLoader(*dealt(training, is_training=True), identity, classes, **arguments)

    steady = validation_transform or (transform and WithoutChance(transform))
    held_out = [dataset(release, split, steady) for release in releases if (split := _validation_split(release))]
    return train, RankLoader(*dealt(held_out, is_training=False), **arguments) if held_out else None


def _validation_split(release: Release) -> str | None:
    names = {name.lower(): name for name in release.splits}
    return next((names[name] for name in _VALIDATION_NAMES if name in names), None)
