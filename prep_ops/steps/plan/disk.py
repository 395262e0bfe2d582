"""How much of the store a run's release will take, for each output, and which settings would make that less."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from prep_ops.columns.estimates import USUAL_IMAGE_BYTES, shrunk_bytes, size_bytes
from prep_ops.corpus.columns import IMAGE_COLUMN, size_column
from prep_ops.corpus.record_table import Records
from prep_ops.formats.sql import Database, Relation
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.steps.plan.planner import Plan
from prep_ops.steps.plan.shrunk import packs_shrunk_with
from prep_ops.store.documents import is_borrowed

_TABLE_BYTES_FOR_A_PICTURE = 330  # Its lines in the ledger, the ledger's spare and the other tables of its part.
_LMDB_PADDING = 2048  # A value ends, on average, half way through a page.
_PROPOSED_SIDE = 256


class _New(NamedTuple):
    pictures: int
    kept_bytes: float


def disk_forecast(db: Database, drawn: Plan, index: Relation, row_tables: int) -> dict[str, Any]:
    """What is stored counts at its true size. Each new picture counts as one that arrives, and is like those."""
    outputs, new, known = drawn.run.outputs, _new_pictures(db, drawn), drawn.judging.parts
    pictures, chunks = new.pictures + sum(known.counts("fetched")), drawn.judging.values.stored.chunks
    sizes = dict.fromkeys(("images", "resized", "shards", "lmdb"), 0.0)
    sizes["images"] = _own_bytes(known) + _own_bytes(chunks[IMAGE_COLUMN]) + new.kept_bytes
    each = sizes["images"] / (pictures or 1)
    if outputs.shard_rows:  # A shard has a picture once for each of its rows.
        row = f"coalesce(place.length, {new.kept_bytes / new.pictures if new.pictures else each})"
        query = f"SELECT sum({row} + coalesce(strlen(text), 0) + strlen(meta)) FROM {index} WHERE fate = 'kept'"
        sizes["shards"] = float(db.value(query) or 0)
    kept = db.value(f'SELECT count(*) FROM {index} WHERE "first"')
    for size in outputs.sizes:
        assert outputs.resizing
        stored = chunks[size_column(size)]
        done = sum(stored.counts("lines"))
        there = filter(None, stored.of_file("pack", "size"))
        guess = sum(there) / done if done else size_bytes(outputs.resizing, size, each)
        to_make = max(0, (kept if drawn.run.lineage.parents else pictures) - done)
        sizes["resized"] += _own_bytes(stored) + to_make * guess
        sizes["lmdb"] += kept * (guess + min(guess, _LMDB_PADDING)) * (size in outputs.lmdb_sizes)
    sizes["tables"] = row_tables + (0 if drawn.run.lineage.parents else pictures * _TABLE_BYTES_FOR_A_PICTURE)
    rounded = {name: round(size) for name, size in sizes.items()}
    savings = [
        {"output": output, "setting": setting, "bytes": round(saved)}
        for output, setting, saved in _savings(drawn, new, sizes)
        if saved >= 1
    ]
    return {"store_bytes": rounded | {"total": sum(rounded.values())}, "store_savings": savings}


def _own_bytes(records: Records[Any]) -> int:
    return sum(pack.size for pack in set(records.blobs("pack")) if not is_borrowed(pack.path))


def _usual_bytes(drawn: Plan, shrunk_with: DecodeSettings | None) -> float | None:
    packs = packs_shrunk_with(drawn.judging.parts, shrunk_with)
    pictures = sum(packs.counts("fetched"))
    return sum(packs.of_file("pack", "size")) / pictures if pictures else None


def _new_pictures(db: Database, drawn: Plan) -> _New:
    decoding, size = drawn.run.outputs.decoding, f"coalesce(size, {_usual_bytes(drawn, None) or USUAL_IMAGE_BYTES})"
    kept = f"least({size}, {_usual_bytes(drawn, decoding) or shrunk_bytes(decoding)})" if decoding.shrinks else size
    ((pictures, kept_bytes),) = db.rows(
        f"""SELECT count(*), coalesce(sum({kept}), 0)::DOUBLE
            FROM {drawn.judging.listing} SEMI JOIN (FROM {drawn.listed} WHERE is_wanted AND NOT is_stored)
            USING (position)"""
    )
    return _New(pictures, kept_bytes)


def _savings(drawn: Plan, new: _New, sizes: dict[str, float]) -> Iterator[tuple[str, str, float]]:
    outputs = drawn.run.outputs
    if outputs.decoding.shrinks:
        lower = outputs.decoding._replace(quality=min(outputs.decoding.quality, 80), reencode="auto")
        share = shrunk_bytes(lower) / shrunk_bytes(outputs.decoding)
        setting = f"quality: {lower.quality}" + ", reencode: jpeg" * (outputs.decoding.reencode == "png")
        yield "images", f"images: {{{setting}}}", new.kept_bytes * (1 - share)
    else:  # Originals that are already stored stay.
        sides = (size for size in outputs.sizes if isinstance(size, int))
        proposed = DecodeSettings(keep="shrunk", short_side=max([_PROPOSED_SIDE, *sides]))
        saved = new.kept_bytes - new.pictures * shrunk_bytes(proposed)
        yield "images", f"images: {{keep: shrunk, short_side: {proposed.short_side}}}", saved
    yield "resized", "resized: null", sizes["resized"]
    yield "shards", "shards: null", sizes["shards"]
    yield "lmdb", "lmdb: null", sizes["lmdb"]
