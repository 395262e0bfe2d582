"""Rereading a release: every hash and every count."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from prep_ops.concurrency import thread_map
from prep_ops.corpus.faults import VERIFIED, note_faults
from prep_ops.corpus.files import FILES
from prep_ops.corpus.history import load_pointer
from prep_ops.corpus.index_stats import Slices, index_stats
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.errors import CheckError
from prep_ops.formats import lmdb_file, shard
from prep_ops.formats.sql import database
from prep_ops.formats.tables import INDEX
from prep_ops.progress import progress
from prep_ops.reading.contents import Contents
from prep_ops.store.documents import Blob, Record
from prep_ops.store.repository import Repository


def count_fault(data_file: Path, name: str, rows: int, build: BuildInputs) -> str | None:
    """What is wrong with the number of rows in a shard, or of pictures in an LMDB."""
    if name == "shards":
        return None if (found := shard.count_rows(data_file)) == rows else f"holds {found} rows, not {rows}"
    with lmdb_file.opened(data_file) as environment:
        found, expected = environment.stat()["entries"], rows * len(build.outputs.lmdb_sizes) + 1
    length = lmdb_file.read_value(data_file, lmdb_file.LENGTH_KEY)
    lmdb_file.close(data_file)
    return None if (found, int(length)) == (expected, rows) else f"holds {found} entries, not {expected}"


def miscounted_outputs(build: BuildInputs, files: pa.Table, slices: Slices) -> list[str]:
    """Where the shards do not hold just the index's kept rows, or the LMDBs its pictures."""
    found, expected = Counter[tuple[object, ...]](), Counter[tuple[object, ...]]()
    for line in files.select(["name", "part", "split", "rows"]).filter(files["rows"].is_valid()).to_pylist():
        found[line["name"], line["part"], line["split"]] += line["rows"]
    for part, by_split in slices.items():
        for split, each in by_split.items():
            expected["shards", part, split] = each.rows * bool(build.outputs.shard_rows)
            expected["lmdb", part, split] = each.pictures * bool(build.outputs.lmdb_sizes)
    return [
        "the {} of part {}, split {}: ".format(*key) + f"{found[key]:,} rows, where the index has {expected[key]:,}"
        for key in {**expected, **found}
        if found[key] != expected[key]
    ]


def file_faults(corpus: Repository, blobs: list[Blob]) -> dict[str, str]:
    """It reads the stored bytes themselves, past any cache."""
    faults = {}
    with progress("verify (bytes)", sum(blob.size for blob in blobs)) as advance:
        found = thread_map(lambda blob: corpus.fault(blob, rehash=True), blobs, threads=4)
        for blob, fault in zip(blobs, found, strict=True):
            advance(blob.size)
            if fault:
                faults[blob.path] = fault
    return faults


def verify_and_note(contents: Contents) -> list[str]:
    """What is found in the latest release is noted, for `list` and the browser."""
    faults = list(verify(contents).values())
    with suppress(CheckError):
        if (pointer := load_pointer(contents.corpus)) and pointer.release == contents.manifest.id:
            note_faults(contents.corpus, VERIFIED, faults)
    return faults


def verify(contents: Contents) -> dict[str, str]:
    """The fault of each damaged file, by path. Empty if the release is whole."""
    corpus, manifest = contents.corpus, contents.manifest
    if faults := {each.path: fault for each in manifest.files if (fault := corpus.fault(each, rehash=True))}:
        return faults
    faults = file_faults(corpus, contents.blobs())

    def record_fault(path: str) -> tuple[str, str | None]:
        try:
            corpus.load(Record, path)
        except CheckError as error:
            return path, str(error)
        return path, None

    records = {*manifest.records, *(line.record for line in contents.files)}
    faults |= {path: fault for path, fault in thread_map(record_fault, records) if fault}
    return faults or count_faults(contents)


def count_faults(contents: Contents) -> dict[str, str]:
    manifest = contents.manifest
    with database() as db:
        index = db.attach_stored(contents.corpus, manifest.index_files, INDEX)
        counted = index_stats(db, index)
        distinct_ids = db.value(f"SELECT count(*) FROM (SELECT DISTINCT id::UUID FROM {index})")
    comparisons = {
        "row counts": (counted.rows, manifest.rows),
        "splits": (counted.splits, manifest.splits),
        "content digest": (counted.content_digest, manifest.content_digest),
        "distinct row ids": (distinct_ids, manifest.rows.source),
    }
    miscounted = miscounted_outputs(manifest, contents.file_columns(*FILES.names), counted.slices)
    return {each: f"{contents.ref}: {each}" for each in miscounted} | {
        name: f"{contents.ref}: {name}: the index gives {str(found)[:300]}, the manifest {str(claimed)[:300]}"
        for name, (found, claimed) in comparisons.items()
        if found != claimed
    }
