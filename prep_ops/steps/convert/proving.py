"""Proving a part's pictures. When the same task is to resize or sketch them, that shares the decode."""

import itertools
from collections import Counter
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from prep_ops.formats.pack import PackWriter
from prep_ops.formats.tables import PICTURES, write_table
from prep_ops.imaging.settings import Recipe
from prep_ops.steps.convert.decoding import decode, scratch_for_decoding
from prep_ops.steps.download.ledger import read_ledger
from prep_ops.steps.likeness.sketching import ViewsWriter
from prep_ops.steps.likeness.stage import ViewsStage
from prep_ops.steps.lmdb.resizing import PartLmdb
from prep_ops.steps.lmdb.stage import LmdbStage
from prep_ops.steps.records import PackRecord
from prep_ops.steps.stage import Work
from prep_ops.store.documents import Record


def convert_part(work: Work) -> Record:
    corpus, outputs = work.corpus, work.run.outputs
    lmdb_stage = next((stage for stage in work.session.todo if isinstance(stage, LmdbStage)), None)
    views_stage = next((stage for stage in work.session.todo if isinstance(stage, ViewsStage)), None)
    resizing = outputs.resizing if lmdb_stage else None
    with scratch_for_decoding(work) as scratch:
        ledger = read_ledger(corpus, work.input(PackRecord).files["ledger"], scratch)
        fetched = [line for line in ledger if line.place]
        work.advance(len(ledger) - len(fetched))
        rows: list[dict[str, Any]] = [line._asdict() for line in ledger]
        slots = itertools.count()
        with ExitStack() as stack:
            writer = stack.enter_context(PackWriter(scratch / "converted.pack"))
            lmdb = stack.enter_context(PartLmdb(scratch, resizing)) if resizing else None
            views = stack.enter_context(ViewsWriter(scratch)) if views_stage else None
            pictures = decode(work, fetched, Recipe(outputs.decoding, resizing, True, bool(views)), scratch)
            for row, picture in zip((row for row in rows if row["offset"] is not None), pictures, strict=True):
                if not picture.width:
                    row |= {"reason": picture.reason, "detail": picture.detail}
                    continue
                row |= {"width": picture.width, "height": picture.height, "slot": next(slots)}
                if picture.converted:
                    row["converted_sha256"], row["offset"], row["length"] = writer.add(picture.converted)
                if lmdb:
                    lmdb.add(picture)
                if views:
                    views.add(row["sha256"], row["crop"], picture.views)
        table = write_table(scratch / "pictures.parquet", pa.Table.from_pylist(rows, PICTURES))
        files = {"pictures": corpus.put("tables", table)}
        if writer.size:
            files["converted"] = corpus.put("packs", writer.path, writer.sha256)
        record = work.commit(files, Counter(row["reason"] or "decoded" for row in rows))
        corpus.count(decoded=len(fetched))
        # A rival attempt may have numbered the slots otherwise, if a worker died on an image for only one of us.
        if record.files["pictures"] == files["pictures"]:
            for made, stage in ((lmdb, lmdb_stage), (views, views_stage)):
                if made and stage:
                    made.commit(Work(work.session, stage, work.part, work.results | {work.stage.name: record}))
    return record
