"""Several corpora as one data set, with one list of classes."""

import bisect
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch.utils.data import ConcatDataset

from prep_ops.releases.release import Release
from prep_ops.releases.streaming import Sample
from prep_ops.torch.datasets import ImageDataset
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
    are_labelled = all(release._contents.manifest.traits.has_labels for release in releases)
    if not are_labelled or all(release.classes == releases[0].classes for release in releases):
        return releases[0].classes if are_labelled else [], [None] * len(releases)
    numbers: dict[tuple[str, int], int] = {}
    renumberings: list[list[int] | None] = []
    for release in releases:
        seen: Counter[str] = Counter()  # Two classes of one corpus may share a name, as ImageNet's cranes do.
        renumbering = []
        for name in _class_names(release):
            seen[name] += 1
            renumbering.append(numbers.setdefault((name, seen[name]), len(numbers)))
        renumberings.append(renumbering)
    return [name for name, _ in numbers], renumberings


class Mixture(ConcatDataset[dict[str, Any]]):
    """Items keep only the targets and signals that every corpus has, so that any of them can share a batch."""

    def __init__(self, datasets: list[ImageDataset]) -> None:
        super().__init__(datasets)
        self._members, self._starts = datasets, [0, *self.cumulative_sizes[:-1]]
        traits = [dataset._traits for dataset in datasets]
        self._uneven = ["label"] * (not all(each.has_labels for each in traits))
        self._uneven += ["attributes"] * any(each.attributes != traits[0].attributes for each in traits)
        signals = [dataset._signals for dataset in datasets]
        self._uneven += [
            name
            for some in signals
            for name, shape in some.items()
            if any(each.get(name, "") != shape for each in signals)
        ]

    def __getitem__(self, index: int) -> dict[str, Any]:
        if isinstance(index, Fetched):
            dataset, start = self._owner(index)
            item = dataset[fetched(index - start, index.sample)]
        else:
            item = super().__getitem__(index)
        return {name: value for name, value in item.items() if name not in self._uneven}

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
