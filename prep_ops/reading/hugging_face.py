"""Each split as a data set of `datasets`: from shards, or streamed."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets

from prep_ops.checksums import file_has
from prep_ops.corpus.readers import ReaderLease
from prep_ops.corpus.shapes import plain_shapes
from prep_ops.formats.shard import DATA_FILE, SHARD_REVISION, Example, Layout, example_batches, write_shard
from prep_ops.reading.contents import Contents, shard_layout
from prep_ops.store.documents import digest
from prep_ops.store.scratch import locked


class _Description(str):
    """Every data set that is made from ours copies its description, so the lease lasts until the last one goes."""

    lease: ReaderLease


def _holding(splits: dict[str, Any], lease: ReaderLease) -> dict[str, Any]:
    for each in splits.values():
        each.info.description = description = _Description(each.info.description)
        description.lease = lease
    return splits


def _layout(contents: Contents) -> Layout:
    return shard_layout(contents.manifest, plain_shapes(contents.manifest.signals))


def _segments(contents: Contents, split: str) -> list[int]:
    """Those that still have a row of the split."""
    gone = Counter(each.segment for each in contents.withdrawn if each.split == split)
    counts = (each.splits.get(split) for each in contents.manifest.index)
    return [at for at, each in enumerate(counts) if each and each.rows > gone[at]]


def _examples(contents: Contents, split: str, segments: list[int]) -> Iterator[Example]:
    with contents.loss_explained():
        lines = contents.kept_lines(split, None, segments)
        for _, example in contents.examples(lines, None, _layout(contents).signals):
            yield example


def dataset_dict(contents: Contents) -> datasets.DatasetDict:
    def shards(split: str) -> list[datasets.Dataset]:
        if contents.manifest.outputs.shard_rows and all(each.split != split for each in contents.withdrawn):
            folders = contents.output_folders("shards", split)
        else:
            folders = [_shard_in_the_cache(contents, split, segment) for segment in _segments(contents, split)]
        return [datasets.load_from_disk(str(each)) for each in folders]

    lease = contents.lease()
    with contents.loss_explained():
        splits = {split: datasets.concatenate_datasets(shards(split)) for split in contents.manifest.splits}
    return datasets.DatasetDict(_holding(splits, lease))


def _shard_in_the_cache(contents: Contents, split: str, segment: int) -> Path:
    """In that of `datasets`, and not in ours: its workers open it by name, and `map` writes beside it.

    It follows from one segment of the index, so a later release writes only those that have changed.
    """
    layout, gone = _layout(contents), [each.position for each in contents.withdrawn if each.segment == segment]
    rows = contents.manifest.index[segment].file.checksum
    name = digest(SHARD_REVISION, rows, split, layout.features, layout.source, gone)
    parent = Path(datasets.config.HF_DATASETS_CACHE, "prep-ops", contents.corpus.name, name)
    parent.mkdir(parents=True, exist_ok=True)
    with locked(parent / ".lock"):
        for folder in filter(Path.is_dir, list(parent.iterdir())):
            with suppress(FileNotFoundError):
                if file_has(folder / DATA_FILE, folder.name):
                    return folder
            shutil.rmtree(folder)
        checksum = write_shard(parent / "unfinished", _examples(contents, split, [segment]), layout, name)
        return (parent / "unfinished").rename(parent / checksum)


def streamed(contents: Contents) -> datasets.IterableDatasetDict:
    """A loader's workers share out the segments of the index."""
    features, lease = datasets.Features.from_dict(_layout(contents).features), contents.lease()
    splits = {}
    for split in contents.manifest.splits:
        arguments = {"contents": contents, "split": split, "segments": _segments(contents, split)}
        splits[split] = datasets.IterableDataset.from_generator(_rows, features, arguments)
    return datasets.IterableDatasetDict(_holding(splits, lease))


def _rows(contents: Contents, split: str, segments: list[int]) -> Iterator[dict[str, Any]]:
    for batch in example_batches(_examples(contents, split, segments), _layout(contents)):
        yield from batch.to_pylist()
