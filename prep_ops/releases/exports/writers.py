"""One writer for each export format. Each fills a path that does not exist yet."""

import io
import itertools
import json
import pickle
import sqlite3
import tarfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from prep_ops.errors import InputError
from prep_ops.formats.lmdb_file import DATA_FILE, LmdbWriter
from prep_ops.formats.shard import Example, example_batches, write_shard
from prep_ops.imaging.signatures import extension_of
from prep_ops.releases.contents import Contents, Line, as_example, shard_layout
from prep_ops.releases.exports.card import data_card
from prep_ops.spec.sections import Export

PMD_SHARD_ROWS = 50_000
TAR_ROWS = 10_000
FILE_BYTES = 500 * 10**6


class Job(NamedTuple):
    contents: Contents
    settings: Export
    splits: list[str]
    advance: Callable[[int], None]

    def lines(self, split: str) -> Iterator[Line]:
        for line in self.contents.kept_lines(split):
            self.advance(1)
            yield line

    def pictures(self) -> Iterator[Line]:
        return (line for line in self.lines(self.splits[0]) if line["first"])

    def examples(self, split: str) -> Iterator[Example]:
        return (as_example(line, self.contents.image(line, self.settings.size)) for line in self.lines(split))


def write_lmdb(job: Job, target: Path) -> None:
    contents = job.contents
    if not (sizes := [job.settings.size] if job.settings.size else contents.sizes):
        raise InputError(f"{contents.ref} was built with `lmdb: null`, so it has no resized pictures to export")
    target.mkdir()
    # A picture's rows can lie anywhere in the source, so its captions are gathered on disk first.
    with LmdbWriter(target / DATA_FILE) as writer, closing(sqlite3.connect("")) as captions:
        if job.settings.captions:
            captions.execute("CREATE TABLE captions (part, slot, position, text, PRIMARY KEY (part, slot, position))")
            lines = (line for line in contents.kept_lines(job.splits[0]) if line["text"] is not None)
            captions.executemany("INSERT INTO captions VALUES (:part, :slot, :position, :text)", lines)
        length = 0
        for line in job.pictures():
            writer.put_picture(length, sizes, [contents.image(line, size) for size in sizes])
            if job.settings.captions:
                query = "SELECT text FROM captions WHERE part = :part AND slot = :slot ORDER BY position"
                texts = [text for (text,) in captions.execute(query, line)]
                writer.put(f"caption-{length:05}".encode(), json.dumps(texts, ensure_ascii=False).encode())
            length += 1
        writer.put_length(length)


def write_pickled_lmdb(job: Job, target: Path) -> None:
    """One file of pickled (planar RGB pixels, label) pairs."""
    import numpy as np
    from PIL import Image

    with LmdbWriter(target) as writer:
        length = 0
        for line in job.pictures():
            image = Image.open(io.BytesIO(job.contents.image(line, job.settings.size))).convert("RGB")
            if image.width != image.height or line["label"] is None:
                fault = "has no label" if line["label"] is None else "is not square; export a cropped `size`"
                raise InputError(f"pickled-lmdb holds labelled squares, and {line['ref']} {fault}")
            planes = np.asarray(image).transpose(2, 0, 1).flatten()
            writer.put(b"%d" % length, pickle.dumps((planes, line["label"]), protocol=4))
            length += 1
        # The format counts one key more than it has, and its reader takes one off.
        writer.put(b"__keys__", pickle.dumps([b"%d" % number for number in range(length + 1)], protocol=4))
        writer.put(b"__len__", pickle.dumps(length + 1, protocol=4))


def write_pmd(job: Job, target: Path) -> None:
    target.mkdir()
    for split in job.splits:
        rows = job.contents.manifest.splits[split].rows
        count = -(-rows // PMD_SHARD_ROWS)
        examples = job.examples(split)
        for number in range(count):
            share = itertools.islice(examples, rows // count + (number < rows % count))
            identity = f"{job.contents.ref} {split} {number} {job.settings.size}"
            write_shard(
                target / split / f"{number:05}-{count:05}", share, shard_layout(job.contents.manifest), identity
            )


def _files(examples: Iterator[Example], max_rows: int | None) -> Iterator[Iterator[Example]]:
    """Cuts a stream into files' worth. Each must be used up before the next is asked for."""

    def until_full(first: Example) -> Iterator[Example]:
        size = 0
        for rows, example in enumerate(itertools.chain([first], examples), 1):
            yield example
            if (size := size + len(example.image)) >= FILE_BYTES or rows == max_rows:
                return

    return map(until_full, examples)


def write_webdataset(job: Job, target: Path) -> None:
    target.mkdir()
    for split in job.splits:
        for number, examples in enumerate(_files(job.examples(split), TAR_ROWS)):
            with tarfile.open(target / f"{split}-{number:05}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
                for example in examples:
                    texts = {"txt": example.text, "json": example.meta, "cls": example.label}
                    members = {extension_of(example.image): example.image}
                    members |= {
                        extension: str(value).encode() for extension, value in texts.items() if value is not None
                    }
                    for extension, data in members.items():
                        entry = tarfile.TarInfo(f"{example.id}.{extension}")
                        entry.size = len(data)
                        archive.addfile(entry, io.BytesIO(data))


def write_parquet(job: Job, target: Path) -> None:
    (target / "data").mkdir(parents=True)
    layout = shard_layout(job.contents.manifest)
    for split in job.splits:
        for number, examples in enumerate(_files(job.examples(split), None)):
            path = target / "data" / f"{split}-{number:05}.parquet"
            with pq.ParquetWriter(path, layout.schema, use_dictionary=["source"], write_statistics=False) as writer:
                for batch in example_batches(examples, layout):
                    writer.write_batch(batch)
    (target / "README.md").write_text(data_card(job.contents, job.splits), encoding="utf-8")


WRITERS = {
    "lmdb": write_lmdb,
    "pickled-lmdb": write_pickled_lmdb,
    "pmd": write_pmd,
    "webdataset": write_webdataset,
    "parquet": write_parquet,
}
