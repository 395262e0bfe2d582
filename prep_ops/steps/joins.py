"""The views that planning and selection share, so that both judge a row alike."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from prep_ops.concurrency import batched
from prep_ops.fetch.inputs import InputFile
from prep_ops.fetch.urls import normalise_url
from prep_ops.formats.sql import Database
from prep_ops.formats.tables import LISTING, ROW_GROUP, write_stream
from prep_ops.releases.model import Tombstone
from prep_ops.sources.lists.text import detect_encoding, read_lines
from prep_ops.spec.model import Spec

_ITEMS = pa.schema({"item": pa.string()})
SHA256 = re.compile(r"[0-9a-fA-F]{64}")


def canonical_item(item: str) -> str:
    """A reference or image hash, spelled as an index spells it."""
    item = item.strip()
    return item.lower() if SHA256.fullmatch(item) else normalise_url(item) or item


def write_exclusions(files: Iterable[InputFile], path: Path) -> Path:
    lines = (text for file in files for _, text in read_lines(file, detect_encoding(file)))
    items = (canonical_item(text) for text in lines if text and text.strip() and not text.startswith("#"))
    return write_stream(path, (pa.table([batch], schema=_ITEMS) for batch in batched(items, ROW_GROUP)), _ITEMS)


def attach_rows(
    db: Database, listing: Sequence[str | Path], spec: Spec, exclusions: Path | None, tombstone: Tombstone
) -> None:
    """`screened` is the listing, where `early` is the reason to drop a row without looking at its image."""
    db.attach("listing", listing, LISTING)
    cases = []
    if items := tombstone.refs + tombstone.hashes:
        db.attach_table("takedowns", pa.table([items], schema=_ITEMS))
        cases.append("WHEN ref IN (FROM takedowns SELECT item) THEN 'taken_down'")
    cases.append("WHEN reason IS NOT NULL THEN reason")
    if exclusions:
        db.attach("exclusions", [exclusions], _ITEMS)
        cases.append("WHEN ref IN (FROM exclusions SELECT item) THEN 'excluded'")
    if shortest := spec.filters.min_text_length:
        cases.append(f"WHEN length(trim(coalesce(text, ''))) < {shortest} THEN 'filtered'")
    if longest := spec.filters.max_text_length:
        cases.append(f"WHEN length(trim(text)) > {longest} THEN 'filtered'")
    cases.append(f"WHEN crop IS NULL AND size > {spec.download.max_bytes} THEN 'too_large'")
    db.run(f"CREATE VIEW screened AS SELECT *, CASE {' '.join(cases)} END AS early FROM listing")


def attach_outcomes(db: Database, tables: Sequence[str], schema: pa.Schema) -> None:
    """`best` has one line for each picture: its newest success, else its newest failure. Tables come oldest first."""
    db.attach("outcomes", tables, schema)
    # Few pictures have two lines, so only those are sorted.
    db.run(
        """CREATE TEMP TABLE superseded AS
           SELECT file_number, line FROM outcomes
           WHERE picture IN (SELECT picture FROM outcomes GROUP BY picture HAVING count(*) > 1)
           QUALIFY row_number() OVER (
               PARTITION BY picture ORDER BY sha256 IS NULL, checked_at DESC, file_number DESC, line DESC) > 1"""
    )
    db.run("CREATE VIEW best AS SELECT * FROM outcomes ANTI JOIN superseded USING (file_number, line)")
