"""The step `plan_downloads`: leaving out the pictures of rows that signals have dropped since the plan."""

from collections.abc import Iterable

import pyarrow as pa

from prep_ops.columns.estimates import PART_BYTES, in_groups
from prep_ops.columns.kinds import all_columns
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.catalog import stored_keys
from prep_ops.corpus.ledger import WANTED
from prep_ops.corpus.lists import put_table, save_list
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ListingRecord, PackRecord
from prep_ops.corpus.run import Run, RunPart, parts_of
from prep_ops.curation.fates import pictures_in_play
from prep_ops.curation.judging import open_judging
from prep_ops.formats.tables import read_table
from prep_ops.steps.quiet import packs_digest
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository


def without_dropped_rows(corpus: Repository, run: Run) -> Run:
    """The run is saved with its new parts. To do this again changes nothing."""
    parts = parts_of(corpus, run)
    new = [part for part in parts if part.task == "download"]
    if not new or run.is_packed_ahead:
        return run
    listing = list(corpus.required_record(ListingRecord, run.listing).files.values())
    with open_judging(corpus, run, listing, Records.of(PackRecord), StoredValues(corpus, all_columns(run))) as judging:
        db, in_play = judging.db, pictures_in_play(judging)
        lines = db.attach(paths := corpus.tables((part.wanted for part in new if part.wanted), db.scratch), WANTED)
        staying = db.table(
            f"""SELECT file_number, line, coalesce(image, picture) AS image FROM {lines}
                WHERE picture IN ({in_play}) ORDER BY file_number, line"""
        )
        counts = db.rows(f"SELECT file_number, count(*), count(DISTINCT image) FROM {staying} GROUP BY 1 ORDER BY 1")
        if sum(pictures for _, pictures, _ in counts) == sum(part.pictures for part in new):
            return run

        def rows_of(number: int) -> pa.Table:
            return read_table(paths[number]).take(
                db.column(f"SELECT line FROM {staying} WHERE file_number = {number} ORDER BY 1")
            )

        shares = {number: _share(new[number], pictures, images) for number, pictures, images in counts}
        fills = ((_fill(each, run.outputs.part_size), number) for number, each in shares.items())
        cut = [_merged(corpus, [shares[at] for at in group], map(rows_of, group)) for group in in_groups(fills)]
    parts = [*(part for part in parts if part.task != "download"), *cut]
    keys = [*stored_keys(corpus, PackRecord), *(part.key for part in cut)]
    run = run.but(
        parts=save_list(corpus, RunPart, parts),
        unfinished=sum(part.task is not None for part in parts),
        basis=run.basis and run.basis.but(packs=packs_digest(keys)),
    )
    corpus.replace(run.path, run)
    return run


def _share(part: RunPart, pictures: int, images: int) -> RunPart:
    sizes = {name: getattr(part, name) * pictures // part.pictures for name in ("source_bytes", "output_bytes")}
    return part.but(pictures=pictures, images=images, **sizes)


def _fill(part: RunPart, part_size: int) -> float:
    return max(part.pictures / part_size, part.source_bytes / PART_BYTES, part.output_bytes / PART_BYTES)


def _merged(corpus: Repository, shares: list[RunPart], tables: Iterable[pa.Table]) -> RunPart:
    wanted = put_table(corpus, tables, WANTED)
    counts = {
        name: sum(getattr(each, name) for each in shares)
        for name in ("pictures", "images", "source_bytes", "output_bytes")
    }
    return RunPart(key=digest([each.key for each in shares], wanted.checksum), task="download", wanted=wanted, **counts)
