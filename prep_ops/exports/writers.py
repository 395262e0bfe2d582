"""One writer for each export format. Each fills a path that does not exist yet."""

import io
import itertools
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.errors import InputError
from prep_ops.exports.card import write_card
from prep_ops.exports.croissant import croissant
from prep_ops.exports.imagefolder import write_imagefolder
from prep_ops.exports.job import ExportJob
from prep_ops.exports.kohya import write_kohya
from prep_ops.exports.lmdb_pictures import write_pictures
from prep_ops.exports.tars import write_webdataset
from prep_ops.formats.lmdb_file import LmdbWriter
from prep_ops.formats.shard import example_batches, write_shard
from prep_ops.reading.contents import IndexLine

PMD_SHARD_ROWS = 50_000


def write_lmdb(job: ExportJob, target: Path) -> None:
    def captions_of(line: IndexLine) -> list[str]:
        query = "SELECT text FROM captions WHERE part = ? AND slot = ? ORDER BY position, number"
        return [text for (text,) in captions.execute(query, (line["part"], line["slot"]))]

    contents, with_captions = job.contents, job.settings.captions
    if not (sizes := [job.settings.size] if job.settings.size else contents.sizes):
        raise InputError(f"{contents.ref} has no resized pictures to export; build it with `resized`")
    # A picture's rows can lie anywhere in the source, so its captions are gathered on disk first.
    with closing(sqlite3.connect("")) as captions:
        if with_captions:
            captions.execute(
                "CREATE TABLE captions (part, slot, position, number, text, PRIMARY KEY (part, slot, position, number))"
            )
            rows = (
                (line["part"], line["slot"], line["position"], number, text)
                for line in contents.kept_lines(job.splits[0])
                for number, text in contents.captions(line).items()
                if text is not None
            )
            captions.executemany("INSERT INTO captions VALUES (?, ?, ?, ?, ?)", rows)
        signals = [name for name, shape in contents.manifest.signals.items() if shape != "array"]
        write_pictures(contents, job.pictures(), sizes, target, signals, captions_of if with_captions else None)


def write_pickled_lmdb(job: ExportJob, target: Path) -> None:
    """One file of pickled (planar RGB pixels, label) pairs."""
    import numpy as np
    from PIL import Image

    with LmdbWriter(target) as writer:
        length = 0
        for line, (data,), _ in job.contents.with_bytes(job.pictures(), [job.settings.size]):
            image = Image.open(io.BytesIO(data)).convert("RGB")
            if image.width != image.height or line["label"] is None:
                fault = "has no label" if line["label"] is None else "is not square; export a cropped `size`"
                raise InputError(f"pickled-lmdb holds labelled squares, and {line['ref']} {fault}")
            planes = np.asarray(image).transpose(2, 0, 1).flatten()
            writer.put(b"%d" % length, pickle.dumps((planes, line["label"]), protocol=4))
            length += 1
        # The format counts one key more than it has, and its reader takes one off.
        writer.put(b"__keys__", pickle.dumps([b"%d" % number for number in range(length + 1)], protocol=4))
        writer.put(b"__len__", pickle.dumps(length + 1, protocol=4))


def write_pmd(job: ExportJob, target: Path) -> None:
    target.mkdir()
    for split in job.splits:
        rows = job.contents.manifest.splits[split].rows
        count = -(-rows // (job.settings.shard_rows or PMD_SHARD_ROWS))
        examples = job.examples(split)
        for number in range(count):
            share = itertools.islice(examples, rows // count + (number < rows % count))
            identity = f"{job.contents.ref} {split} {number} {count} {job.settings.size} {job.settings.shuffle} {rows}"
            write_shard(target / split / f"{number:05}-{count:05}", share, job.layout, identity)


def write_parquet(job: ExportJob, target: Path) -> None:
    (target / "data").mkdir(parents=True)
    schema = pa.unify_schemas(
        [job.layout.schema, pa.schema({"id": pa.string()}), job.own_cells(pa.array([], pa.string())).schema]
    )
    for split in job.splits:
        for number, rows in enumerate(job.files(split, None)):
            path = target / "data" / f"{split}-{number:05}.parquet"
            with pq.ParquetWriter(path, schema, use_dictionary=["source"], write_statistics=False) as writer:
                examples, again = itertools.tee(example for _, example in rows)
                for batch in example_batches(examples, job.layout):
                    ids = [each.id for each in itertools.islice(again, len(batch))]
                    writer.write_table(
                        pa.table([*batch.columns, ids, *job.own_cells(batch["meta"]).columns], schema=schema)
                    )
    write_card(job, target, {split: f"data/{split}-*.parquet" for split in job.splits})
    (target / "croissant.json").write_text(croissant(job, target, schema), encoding="utf-8")


WRITERS = {
    "lmdb": write_lmdb,
    "pickled-lmdb": write_pickled_lmdb,
    "pmd": write_pmd,
    "webdataset": write_webdataset,
    "parquet": write_parquet,
    "imagefolder": write_imagefolder,
    "kohya": write_kohya,
}
