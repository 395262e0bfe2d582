"""The stored lines of the side tables that are joined by row id or by picture hash."""

from pathlib import Path

from prep_ops.corpus.manifest import Tombstone
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.formats.tables import SIDE_LINES, conform, write_stream
from prep_ops.store.documents import new_id


def write_side_lines(db: Database, lines: Relation, barred: Tombstone, their_ids: str) -> Path:
    """Without those of taken-down pictures, and of the rows whose ids a query gives."""
    batches = db.batches(
        f"""SELECT number, key, fields FROM {lines}
            WHERE NOT {among("key", barred.hashes)} AND key NOT IN ({their_ids}) ORDER BY number, key"""
    )
    return write_stream(db.scratch / f"{new_id()}.parquet", (conform(each, SIDE_LINES) for each in batches), SIDE_LINES)
