"""Several corpora as one data set, with one list of classes."""

import bisect
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import ConcatDataset

from prep_ops.corpus.shapes import Shape
from prep_ops.errors import InputError
from prep_ops.reading.release import Release
from prep_ops.reading.streaming import Sample
from prep_ops.torch.datasets import ImageDataset, without_nulls
from prep_ops.torch.fetching import Fetched, fetched, fetched_now


def _class_names(release: Release) -> list[str]:
    """Where the source names no classes, a label is named by its number."""
    if release.classes:
        return release.classes
    import pyarrow.compute as pc

    highest = (pc.max(batch["label"]).as_py() for batch in release._contents.index_batches(["label"]))
    return list(map(str, range(max(filter(None, highest), default=0) + 1)))


def merged_classes(releases: list[Release]) -> tuple[list[str], list[list[int] | None]]:
    """The classes in order of first appearance, and each corpus's new number for each of its labels."""
    labelled = [release for release in releases if release._contents.manifest.traits.has_labels]
    if all(release.classes == labelled[0].classes for release in labelled):
        return labelled[0].classes if labelled else [], [None] * len(releases)
    numbers: dict[tuple[str, int], int] = {}
    renumberings: list[list[int] | None] = []
    for release in releases:
        seen: Counter[str] = Counter()  # Two classes of one corpus may share a name, as ImageNet's cranes do.
        renumbering = []
        for name in _class_names(release) if release in labelled else ():
            seen[name] += 1
            renumbering.append(numbers.setdefault((name, seen[name]), len(numbers)))
        renumberings.append(renumbering)
    return [name for name, _ in numbers], renumberings


class Mixture(ConcatDataset[dict[str, Any]]):
    """What one corpus has and another lacks is filled in as for a row without it, so any items can share a batch."""

    def __init__(self, datasets: list[ImageDataset]) -> None:
        super().__init__(datasets)
        self._members, self._starts = datasets, [0, *self.cumulative_sizes[:-1]]
        traits, shapes = [dataset._traits for dataset in datasets], dict[str, Shape]()
        for name, shape in (each for dataset in datasets for each in dataset._signals.items()):
            if shapes.setdefault(name, shape) != shape:
                raise InputError(f"the corpora's signal {name} has different types; name the others in `signals`")
        attributes = {tuple(each.attributes) for each in traits if each.attributes}
        if len(attributes) > 1:
            raise InputError("the corpora have different attributes, which cannot share a batch")
        targets: dict[str, Any] = {"label": -1} if any(each.has_labels for each in traits) else {}
        targets |= {"attributes": torch.full([len(*attributes)], torch.nan)} if attributes else {}
        transform = datasets[0].target_transform or (lambda target: target)
        lacking = (
            name
            for name in targets
            if not all(each.has_labels if name == "label" else each.attributes for each in traits)
        )
        self._missing = {name: transform(targets[name]) for name in lacking}
        self._missing |= {name: without_nulls(None, shape) for name, shape in shapes.items()}

    def __getitem__(self, index: int) -> dict[str, Any]:
        if isinstance(index, Fetched):
            dataset, start = self._owner(index)
            item = dataset[fetched(index - start, index.sample)]
        else:
            item = super().__getitem__(index)
        return self._missing | item

    def __getitems__(self, indexes: Sequence[int]) -> list[dict[str, Any]]:
        return [self[index] for index in fetched_now(self, indexes)]

    def _owner(self, index: int) -> tuple[ImageDataset, int]:
        number = bisect.bisect_right(self.cumulative_sizes, index)
        return self._members[number], self._starts[number]

    def _neighbours(self, indexes: Sequence[int]) -> list[list[int]]:
        return [
            [start + index for index in group]
            for dataset, start in zip(self._members, self._starts, strict=True)
            for group in dataset._neighbours([index - start for index in indexes])
        ]

    def _fetch(self, group: list[int], ranks: int) -> list[Sample]:
        dataset, start = self._owner(group[0])
        return dataset._fetch([index - start for index in group], ranks)
