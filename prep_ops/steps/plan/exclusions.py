"""The spec's `exclude` lists, as one table."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from prep_ops.concurrency import batched
from prep_ops.fetch.inputs import InputFile
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import ITEMS, ROW_GROUP, write_stream
from prep_ops.steps.items import IS_HASH, read_items


def write_exclusions(files: Iterable[InputFile], path: Path) -> Path:
    batches = batched(read_items(files), ROW_GROUP)
    return write_stream(path, (pa.table([batch], schema=ITEMS) for batch in batches), ITEMS)


def warn_of_unknown_lines(db: Database, exclusions: Relation, listing: Relation) -> list[str]:
    ((count, example),) = db.rows(
        f"""SELECT count(*), min_by(item, line) FROM (FROM {exclusions} WHERE NOT {IS_HASH})
            ANTI JOIN (SELECT ref AS item FROM {listing}) USING (item)"""
    )
    if not count:
        return []
    lines = "1 line is" if count == 1 else f"{count:,} lines are"
    return [f"exclude: {lines} neither a hash nor a reference that the source has, such as {example[:200]!r}"]
