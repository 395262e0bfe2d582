"""Joining a listing with the ledgers, and cutting the pictures that must be fetched into new parts."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.errors import TRANSIENT_REASONS
from prep_ops.formats.sql import Database
from prep_ops.formats.tables import WANTED, conform, write_table
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Download
from prep_ops.steps.run import NewPart
from prep_ops.store.base import file_sha256
from prep_ops.store.documents import FORMAT_VERSION, Blob, Record, digest

PART_BYTES = 2 * 10**9
_STRETCH = 250_000
_GUESSED_IMAGE_BYTES = 100_000
_BYTES_PER_PIXEL = {"jpeg": 0.5, "webp": 0.4, "png": 1.8}


def fetch_policy(settings: Download) -> dict[str, Any]:
    """The setting behind each final failure. When one changes, those failures are worth another try."""
    return {
        "private_host": settings.allow_private_hosts,
        "too_large": settings.max_bytes,
        "robots": settings.robots,
        "opt_out": sorted(settings.opt_out),
        "http_error": settings.max_redirects,
    }


def resized_bytes(spec: Spec, source_bytes: float) -> float:
    """A guess at what one picture adds to an LMDB."""
    if not spec.lmdb:
        return 0
    per_pixel = _BYTES_PER_PIXEL[spec.lmdb.format]
    return sum(size * size * per_pixel if isinstance(size, int) else source_bytes for size in spec.lmdb.size_list)


def join_with_ledgers(db: Database, spec: Spec, packs: list[Record], retry_failed: bool, refetch: bool) -> list[Record]:
    """Fill the table `state`, with a line for each listed picture. Gives the packs that the listing uses."""
    settings, policy = spec.download, fetch_policy(spec.download)
    outdated = [
        f"{number} {reason}"
        for number, pack in enumerate(packs)
        for reason, value in policy.items()
        if pack.facts["policy"].get(reason) != value
    ]
    waited = f"""attempts < {settings.max_attempts} AND (attempts = 0 OR
                 checked_at + {settings.retry_after_hours * 3600} * 2 ** least(attempts - 1, 20) <= {time.time()})"""
    db.run(
        f"""CREATE TEMP TABLE state AS
            SELECT position, image, file_number, line, NOT ({spec.offline} AND is_url) AND CASE
                WHEN file_number IS NULL THEN true
                WHEN reason = 'taken_down' THEN false
                WHEN reason IS NULL THEN {refetch} AND is_url
                WHEN {refetch} OR file_number || ' ' || reason IN (SELECT unnest($outdated::VARCHAR[])) THEN true
                ELSE reason IN {(*TRANSIENT_REASONS, "missing_file")} AND ({retry_failed} OR {waited}) END AS is_wanted
            FROM (SELECT picture, min(position) AS position, any_value(image) AS image,
                         bool_and(container IS NULL) AS is_url
                  FROM screened WHERE early IS NULL GROUP BY picture)
            LEFT JOIN best USING (picture)""",
        outdated=outdated,
    )
    used = db.rows("SELECT DISTINCT file_number FROM state WHERE file_number IS NOT NULL ORDER BY 1")
    return [packs[number] for (number,) in used]


def _wanted_in_order(db: Database) -> Iterator[pa.RecordBatch]:
    """By `start`, each image's first position. Wide rows are joined a stretch at a time, which bounds the memory."""
    db.run(
        """CREATE TEMP TABLE wanted AS
           SELECT position, file_number, line, coalesce(start, position) AS start
           FROM state LEFT JOIN (
               SELECT image, min(position) AS start FROM listing WHERE image IS NOT NULL GROUP BY image) USING (image)
           WHERE is_wanted"""
    )
    stretches = f"""SELECT start // {_STRETCH}, min(position), max(position), count(file_number) > 0
                    FROM wanted GROUP BY 1 ORDER BY 1"""
    for stretch, first, last, has_history in db.rows(stretches):
        yield from db.batches(
            f"""WITH here AS (FROM wanted WHERE start // {_STRETCH} = {stretch}),
                earlier AS (
                    SELECT position, attempts, checked_at, sha256, etag, last_modified
                    FROM outcomes JOIN here USING (file_number, line) WHERE {has_history})
                SELECT picture::BLOB AS picture, image::BLOB AS image, ref, crop, container, member, version,
                       expected_hash, attempts, checked_at, sha256, etag, last_modified, size, start
                FROM (FROM listing WHERE position BETWEEN {first} AND {last})
                JOIN here USING (position) LEFT JOIN earlier USING (position)
                ORDER BY start, position"""
        )


def cut_parts(db: Database, spec: Spec, nonce: str | None, scratch: Path) -> Iterator[tuple[NewPart, Path]]:
    """New parts in source order, each with its table of wanted pictures. An image's crops stay together."""
    if not db.value("SELECT count(*) FROM state WHERE is_wanted"):
        return
    pieces: list[pa.RecordBatch] = []
    pictures = images = number = 0
    source_bytes = output_bytes = 0.0
    fixed_bytes = resized_bytes(spec, 0)
    bytes_per_source_byte = 1 + bool(spec.shards) + resized_bytes(spec, 1) - fixed_bytes

    def finish() -> tuple[NewPart, Path]:
        path = write_table(scratch / f"wanted-{number}.parquet", conform(pa.Table.from_batches(pieces), WANTED))
        sha256 = file_sha256(path)
        # The table holds the time of each picture's last attempt, so every retry has a key of its own.
        key = digest(FORMAT_VERSION, sha256, fetch_policy(spec.download), nonce)
        wanted = Blob(path=f"tables/{sha256}.parquet", size=path.stat().st_size, sha256=sha256)
        sizes = {"source_bytes": round(source_bytes), "output_bytes": round(output_bytes)}
        return NewPart(key=key, wanted=wanted, images=images, pictures=pictures, **sizes), path

    previous_start = -1
    for batch in _wanted_in_order(db):
        begin = 0
        for at, (start, size) in enumerate(zip(batch["start"].to_pylist(), batch["size"].to_pylist(), strict=True)):
            if start != previous_start:
                if pictures >= spec.part_size or output_bytes >= PART_BYTES:
                    pieces.append(batch.slice(begin, at - begin))
                    yield finish()
                    pieces, begin, number = [], at, number + 1
                    pictures = images = 0
                    source_bytes = output_bytes = 0
                images, previous_start = images + 1, start
            size = _GUESSED_IMAGE_BYTES if size is None else size
            pictures, source_bytes = pictures + 1, source_bytes + size
            output_bytes += size * bytes_per_source_byte + fixed_bytes
        pieces.append(batch.slice(begin))
    yield finish()
