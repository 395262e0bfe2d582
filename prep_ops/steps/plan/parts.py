"""Cutting the pictures that must be fetched into new parts."""

import math
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import WANTED, conform, write_table
from prep_ops.steps.download.stage import PackStage
from prep_ops.steps.estimates import USUAL_IMAGE_BYTES, resized_bytes, shrunk_bytes
from prep_ops.steps.plan.retries import fetch_policy
from prep_ops.steps.run import NewPart, Run
from prep_ops.store.documents import digest
from prep_ops.store.repository import as_blob

PART_BYTES = 2 * 10**9
_STRETCH = 250_000
_LATER_COLUMNS = ("withdrawn", "falls_short")


def _wanted_in_order(db: Database, listing: Relation, listed: Relation, attempts: Relation) -> Iterator[pa.RecordBatch]:
    """By `start`, each image's first position. Wide rows are joined a stretch at a time, which bounds the memory."""
    wanted = db.table(
        f"""SELECT position, file_number, line, falls_short, coalesce(start, position) AS start
            FROM {listed} LEFT JOIN (
                SELECT image, min(position) AS start FROM {listing} WHERE image IS NOT NULL GROUP BY image)
            USING (image) WHERE is_wanted"""
    )
    stretches = f"""SELECT start // {_STRETCH}, min(position), max(position), count(file_number) > 0
                    FROM {wanted} GROUP BY 1 ORDER BY 1"""
    for stretch, first, last, has_history in db.rows(stretches):
        yield from db.batches(
            f"""WITH here AS (FROM {wanted} WHERE start // {_STRETCH} = {stretch}),
                earlier AS (
                    SELECT position, attempts, checked_at, if(falls_short, NULL, etag) AS etag,
                           if(falls_short, NULL, last_modified) AS last_modified,
                           CASE WHEN reason IS NULL THEN sha256 END AS sha256,
                           CASE WHEN reason IS NOT NULL THEN sha256 END AS withdrawn
                    FROM {attempts} JOIN here USING (file_number, line) WHERE {has_history})
                SELECT picture::BLOB AS picture, image::BLOB AS image, ref, crop, container, member, version,
                       expected_hash, attempts, checked_at, sha256, etag, last_modified, withdrawn, size, start,
                       nullif(falls_short, false) AS falls_short
                FROM (FROM {listing} WHERE position BETWEEN {first} AND {last})
                JOIN here USING (position) LEFT JOIN earlier USING (position)
                ORDER BY start, position"""
        )


def cut_parts(
    db: Database, listing: Relation, listed: Relation, attempts: Relation, run: Run, nonce: str | None, scratch: Path
) -> Iterator[tuple[NewPart, Path]]:
    """New parts in source order, each with its table of wanted pictures. An image's crops stay together."""
    if not db.value(f"SELECT count(*) FROM {listed} WHERE is_wanted"):
        return
    pieces: list[pa.RecordBatch] = []
    pictures = images = number = 0
    source_bytes = output_bytes = 0.0
    outputs = run.outputs
    fixed_bytes, copies = resized_bytes(outputs.resizing, 0), 1 + bool(outputs.shard_rows)
    bytes_per_kept_byte = copies + resized_bytes(outputs.resizing, 1) - fixed_bytes
    most_kept = shrunk_bytes(outputs.decoding) if outputs.decoding.shrinks else math.inf

    def finish() -> tuple[NewPart, Path]:
        table = conform(pa.Table.from_batches(pieces), WANTED)
        # So the part has the key that format 1 gave it.
        table = table.drop_columns([name for name in _LATER_COLUMNS if table[name].null_count == len(table)])
        path = write_table(scratch / f"wanted-{number}.parquet", table)
        wanted = as_blob("tables", path)
        # The table holds the time of each picture's last attempt, so every retry has a key of its own.
        key = digest(PackStage.revision, wanted.sha256, fetch_policy(run.download, outputs.decoding), nonce)
        sizes = {"source_bytes": round(source_bytes), "output_bytes": round(output_bytes)}
        return NewPart(key=key, wanted=wanted, images=images, pictures=pictures, **sizes), path

    previous_start = -1
    for batch in _wanted_in_order(db, listing, listed, attempts):
        begin = 0
        for at, (start, size) in enumerate(zip(batch["start"].to_pylist(), batch["size"].to_pylist(), strict=True)):
            if start != previous_start:
                if pictures >= outputs.part_size or max(source_bytes, output_bytes) >= PART_BYTES:
                    pieces.append(batch.slice(begin, at - begin))
                    yield finish()
                    pieces, begin, number = [], at, number + 1
                    pictures = images = 0
                    source_bytes = output_bytes = 0
                images, previous_start = images + 1, start
            size = USUAL_IMAGE_BYTES if size is None else size
            pictures, source_bytes = pictures + 1, source_bytes + size
            output_bytes += min(size, most_kept) * bytes_per_kept_byte + fixed_bytes
        pieces.append(batch.slice(begin))
    yield finish()
