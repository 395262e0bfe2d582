"""Cutting the pictures that must be fetched into new parts."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from prep_ops.columns.estimates import PART_BYTES, USUAL_IMAGE_BYTES, resized_bytes, shrunk_bytes
from prep_ops.concurrency import read_ahead, thread_map
from prep_ops.corpus.ledger import WANTED, fetch_policy
from prep_ops.corpus.manifest import Outputs
from prep_ops.corpus.run import Run, RunPart
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import conform, write_table
from prep_ops.store.documents import digest
from prep_ops.store.repository import as_blob

_STRETCH = 250_000
ROWS_IN_A_BLOCK = 2_000_000  # No part reaches from one block of the listing into the next, so shares can cut them.


def blocks_in(rows: int) -> int:
    return -(-rows // ROWS_IN_A_BLOCK)


def image_starts(listing: Relation) -> str:
    """A query for the first position of each image that has crops."""
    return f"SELECT image, min(position) AS start FROM {listing} WHERE image IS NOT NULL GROUP BY image"


def wanted_pictures(listed: Relation, starts: str) -> str:
    return f"""SELECT position, segment, file_number, line, falls_short, coalesce(start, position) AS start,
                      coalesce(start, position) // {ROWS_IN_A_BLOCK} AS block
               FROM {listed} LEFT JOIN (SELECT image, min(start) AS start FROM ({starts}) GROUP BY image) USING (image)
               WHERE is_wanted"""


def _wanted_in_order(db: Database, listing: Relation, wanted: Relation, attempts: Relation) -> Iterator[pa.RecordBatch]:
    """By `start`, each image's first position.

    Wide rows are joined a stretch at a time, which bounds the memory. Each join reads only the files and the sorted
    lines that it needs, or the time would grow with the square of the list.
    """
    stretches = f"""SELECT min(start), max(start), min(position), max(position), list(DISTINCT segment),
                           list(DISTINCT file_number) FILTER (file_number IS NOT NULL)
                    FROM {wanted} GROUP BY block, start // {_STRETCH} ORDER BY 1"""
    for first_start, last_start, first, last, segments, ledgers in db.rows(stretches):
        yield from db.batches(
            f"""WITH here AS (FROM {wanted} WHERE start BETWEEN {first_start} AND {last_start}),
                earlier AS (
                    SELECT position, attempts, checked_at, if(falls_short, NULL, etag) AS etag,
                           if(falls_short, NULL, last_modified) AS last_modified,
                           CASE WHEN reason IS NULL THEN sha256 END AS sha256,
                           CASE WHEN reason IS NOT NULL THEN sha256 END AS withdrawn
                    FROM {db.some_files(attempts, ledgers or ())} JOIN here USING (file_number, line))
                SELECT picture::BLOB AS picture, image::BLOB AS image, ref, crop, container, member, version,
                       expected_hash, attempts, checked_at, sha256, etag, last_modified, withdrawn, start, block,
                       coalesce(size, {USUAL_IMAGE_BYTES}) AS size,
                       nullif(falls_short, false) AS falls_short
                FROM (FROM {db.some_files(listing, segments)} WHERE position BETWEEN {first} AND {last})
                JOIN here USING (position) LEFT JOIN earlier USING (position)
                ORDER BY start, position"""
        )


class _Cut(NamedTuple):
    pieces: list[pa.RecordBatch]
    totals: np.ndarray  # Its pictures, images, source bytes and output bytes.


def _cuts(batches: Iterator[pa.RecordBatch], outputs: Outputs) -> Iterator[_Cut]:
    fixed_bytes, copies = resized_bytes(outputs.resizing, 0), 1 + bool(outputs.shard_rows)
    bytes_per_kept_byte = copies + resized_bytes(outputs.resizing, 1) - fixed_bytes
    most_kept = shrunk_bytes(outputs.decoding) if outputs.decoding.shrinks else math.inf
    pieces, totals, previous_start = list[pa.RecordBatch](), np.zeros(4), -1
    for batch in batches:
        starts, sizes = np.from_dlpack(batch["start"]), np.from_dlpack(batch["size"])
        is_new_image, previous_start = np.diff(starts, prepend=previous_start) != 0, starts[-1]
        made = np.minimum(sizes, most_kept) * bytes_per_kept_byte + fixed_bytes
        amounts, begin = np.column_stack((np.ones(len(batch)), is_new_image, sizes, made)), 0
        while True:
            before = np.cumsum(np.vstack((totals, amounts[begin:])), axis=0)  # The totals before each picture.
            is_full = (before[:-1, 0] >= outputs.part_size) | (np.maximum(*before[:-1, 2:].T) >= PART_BYTES)
            cuts = np.flatnonzero(is_full & is_new_image[begin:])
            count = int(cuts[0]) if len(cuts) else len(batch) - begin
            pieces.append(batch.slice(begin, count))
            totals, begin = before[count], begin + count
            if not len(cuts):
                break
            yield _Cut(pieces, totals)
            pieces, totals = [], np.zeros(4)
    yield _Cut(pieces, totals)


def cut_parts(
    db: Database, listing: Relation, wanted: str, attempts: Relation, run: Run, nonce: str | None
) -> list[tuple[RunPart, Path]]:
    """New parts in source order, each with its table of wanted pictures. An image's crops stay together."""
    in_order = db.table(f"FROM ({wanted}) ORDER BY start")
    policy = fetch_policy(run.download, run.outputs.decoding)

    def written(numbered: tuple[int, _Cut]) -> tuple[RunPart, Path]:
        number, (pieces, totals) = numbered
        table = conform(pa.Table.from_batches(pieces), WANTED)
        path = write_table(db.scratch / f"wanted-{number}.parquet", table)
        wanted = as_blob("tables", path)
        # The table holds the time of each picture's last attempt, so every retry has a key of its own.
        key = digest(wanted.checksum, policy, nonce)
        counts = dict(zip(("pictures", "images", "source_bytes", "output_bytes"), map(round, totals), strict=True))
        return RunPart(key=key, task="download", wanted=wanted, **counts), path

    batches = read_ahead(_wanted_in_order(db, listing, in_order, attempts))
    blocks = itertools.groupby(batches, lambda batch: batch["block"][0].as_py())
    cuts = (cut for _, block in blocks for cut in _cuts(block, run.outputs))
    return list(thread_map(written, enumerate(cuts), threads=2))
