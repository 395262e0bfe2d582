"""Choosing and cleaning each row's caption."""

from collections.abc import Iterator

import pyarrow as pa

from prep_ops.corpus.operands import operand_batches, with_repeats
from prep_ops.curation.expressions.binding import Binder
from prep_ops.formats.expressions import Sandbox, faults_named, sandbox
from prep_ops.formats.sql import Database, quoted
from prep_ops.formats.tables import LISTING, read_batches
from prep_ops.redaction import without_secrets
from prep_ops.sources.cleaning import clean_caption
from prep_ops.sources.lists.reader import NO_CAPTION_COLUMN
from prep_ops.spec.curation import Captions
from prep_ops.steps.listing.snapshot import Columns, Snapshot, changed_segments


def _chosen(db: Database, box: Sandbox, snapshot: Snapshot, sql: str) -> Iterator[pa.Table]:
    listing, facts = db.attach(snapshot.segments, LISTING), snapshot.facts
    if sql in facts.columns.meta:  # A bare name need not be valid SQL.
        sql = quoted(sql)
    with faults_named("captions.from", sql):
        operands = Binder(db, box, listing, facts.columns, facts.traits.classes).bind(sql, "text")
        rows = with_repeats(db, listing, operands)
        for _, (values,) in operand_batches(db, rows, [operands], facts.traits.classes, "ORDER BY position"):
            yield pa.table({"text": box.evaluate(sql, values)})


def captioned(db: Database, snapshot: Snapshot, captions: Captions) -> Snapshot:
    has_text = False

    def change(_: Columns, texts: list[str | None]) -> Columns:
        nonlocal has_text
        if captions.clean:
            texts = [text and clean_caption(text) for text in texts]
        has_text = has_text or any(texts)
        return {"text": [without_secrets(text) if text else None for text in texts]}

    with sandbox() as box:
        sql = captions.source
        chosen = _chosen(db, box, snapshot, sql) if sql else read_batches(snapshot.segments, ["text"])
        segments = changed_segments(snapshot, "captions", chosen, change, db.scratch)
    facts = snapshot.facts
    warnings = [each for each in facts.warnings if not (captions.source and each == NO_CAPTION_COLUMN)]
    traits = facts.traits.but(has_text=has_text)
    return Snapshot(segments, snapshot.rows, facts.but(traits=traits, warnings=warnings))
