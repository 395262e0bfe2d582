"""The column of views, with a line for each view; and taking the views of pictures that it does not have."""

from collections.abc import Sequence
from pathlib import Path

from prep_ops.columns.chunks import ChunkWriter, chunk_schema
from prep_ops.columns.decoding import Jobs, decoded
from prep_ops.formats.sql import Database, Relation
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import COPY_VIEWS, DecodeSettings, Recipe
from prep_ops.store.documents import Blob

ViewFiles = dict[str, Blob]
VIEW_LINES = chunk_schema("views")


def attach_views(db: Database, paths: Sequence[str | Path]) -> Relation:
    return views_in(db, db.attach(paths, VIEW_LINES))


def views_in(db: Database, lines: Relation) -> Relation:
    """`offset` and `length` are those of a view's sketch, in its chunk's pack."""
    views = f'SELECT item, sha256, crop, file_number, "offset", unnest(value) AS one FROM {lines}'
    return db.view(
        f"""SELECT * EXCLUDE (start) REPLACE (look::UUID AS look, "offset" + start AS "offset")
            FROM (SELECT * EXCLUDE (one), one.* FROM ({views}))"""
    )


def take_views(pool: ImagePool, jobs: Jobs, decoding: DecodeSettings, scratch: Path) -> dict[str, Path]:
    """The files of a chunk that is not stored."""
    with ChunkWriter(scratch) as writer:
        for line, (value,) in decoded(pool, jobs, Recipe(decoding, (COPY_VIEWS,))):
            writer.add(line.item, line.sha256, line.crop, value)
        return writer.files("views")
