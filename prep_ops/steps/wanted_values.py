"""Which rows need which columns, and the tables of their missing values."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from prep_ops.columns.decoding import WANTED_VALUES
from prep_ops.columns.kinds import all_columns, side_limits
from prep_ops.columns.missing import (
    add_values,
    as_wanted,
    compute_here,
    cut_by_image,
    missing_values,
    no_values,
    wanted_lines,
)
from prep_ops.columns.sharing import take_from_others
from prep_ops.columns.signals.clusters import fit_centres
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.columns import IMAGE_COLUMN, Column, Signal
from prep_ops.corpus.lists import put_table
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ListingRecord, PackRecord, SelectRecord, WantedValuesRecord, chunk_key
from prep_ops.corpus.run import Run
from prep_ops.curation.decisions import apply_decisions, has_verdict
from prep_ops.curation.fates import current_pictures, decide_fates, pictures_in_play, screen_rows
from prep_ops.curation.judging import Judging, open_judging
from prep_ops.curation.rules import SIGNAL_RULES
from prep_ops.formats.sql import Relation, literal
from prep_ops.formats.tables import BENCHMARK
from prep_ops.imaging.settings import SideLimits
from prep_ops.spec.levels import Stage
from prep_ops.steps.catalog import update_catalog
from prep_ops.steps.select.select import select_key
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository


def _converted_columns(stored: StoredValues) -> list[Column]:
    return [column for column in stored.columns.values() if column.runs_on == "convert"]


def parts_that_may_lack_values(parts: Records[PackRecord], stored: StoredValues, again: str) -> list[int]:
    """Their numbers. It looks only at the records."""
    columns, counts = _converted_columns(stored), dict[str, int]()
    for chunks in (stored.chunks[column.name] for column in columns):
        counts |= zip(chunks.keys, chunks.counts("lines"), strict=True)

    def is_whole(ledger: str) -> bool:
        """A size has fewer lines than the other columns where some pictures were not needed."""
        ending = chunk_key("", ledger)
        lines = {counts.get(each.identity + ending) for each in columns}
        return again == "false" and len(lines) == 1 and None not in lines

    amounts = zip(parts.counts("fetched"), parts.of_file("ledger", "checksum"), strict=True)
    return [at for at, (fetched, ledger) in enumerate(amounts) if fetched and not is_whole(ledger)]


def unconverted(judging: Judging, pictures: str, again: str = "false") -> Iterator[pa.Table]:
    """What `convert` has yet to compute of stored pictures. `pictures` is a query for those that rows still need."""
    db, columns = judging.db, _converted_columns(judging.values.stored)
    if not (numbers := parts_that_may_lack_values(judging.parts, judging.values.stored, again)):
        return iter(())
    lines = current_pictures(judging) if judging.build.lineage.parents else db.some_files(judging.ledgers, numbers)
    is_barred = judging.takedowns.has("lower(hex(sha256))")
    rows = to_resize = db.table(
        f"SELECT item, NULL::UUID AS edited FROM {lines} WHERE picture IN ({pictures}) AND NOT {is_barred}"
    )
    if (limits := side_limits(judging.build)) != SideLimits():
        short, long = (f"{each}(value.width, value.height)" for each in ("least", "greatest"))
        measures = f"{short} <", f"{long} >", f"{long} / {short} >"
        is_dropped = " OR ".join(
            f"{each} '{float(limit)}'::DOUBLE" for each, limit in zip(measures, limits, strict=True)
        )
        dropped = f"SELECT item FROM {judging.values.lines(IMAGE_COLUMN)} WHERE {is_dropped}"
        if judging.build.curation.has_keeps:
            apply_decisions(judging)
            kept = f"SELECT picture FROM {judging.listing} WHERE {has_verdict(judging, 'keep')}"
            dropped += f" EXCEPT SELECT item FROM {lines} WHERE picture IN ({kept})"
        to_resize = db.table(f"FROM {rows} ANTI JOIN ({dropped}) USING (item)")
    needs = [(column, to_resize if column.kind == "size" else rows) for column in columns]
    return wanted_lines(db, missing_values(db, judging.values, needs, again), judging.parts, judging.ledgers)


def missing_of(judging: Judging, columns: list[Column], again: str = "false") -> Relation:
    """Once the rules have come past those columns. What other corpora have is copied, unless this is a dry run."""
    missing = missing_values(
        judging.db, judging.values, ((each, judging.row_values.asked[each.name]) for each in columns), again
    )
    for column in (each for each in columns if each.kind != "size"):
        take_from_others(judging.values.stored, judging.db, column, missing, judging.is_dry)
    return missing


def _of_a_level(judging: Judging, columns: list[Column], again: str = "false") -> Iterator[pa.Table]:
    if columns[0].stage == Stage.BEFORE:
        screen_rows(judging)
    else:
        decide_fates(judging, SIGNAL_RULES if columns[0].stage == Stage.RULES else None)
    if (signal := judging.build.curation.copy_signal) and signal in columns:
        yield from _of_benchmarks(judging, signal)
    for each in (each for each in judging.build.curation.signals if each in columns and each.function == "cluster"):
        values, settings = judging.row_values, judging.build.settings["signals"][each.name]
        embeddings = f"FROM {values.found[each.inputs[0].key]} SEMI JOIN {values.asked[each.name]} USING (position)"
        fit_centres(judging.values.stored, judging.db, each, settings["clusters"], judging.db.view(embeddings))
    yield from wanted_lines(judging.db, missing_of(judging, columns, again), judging.parts, judging.ledgers)


def _controls(judging: Judging, columns: list[Column]) -> Iterator[pa.Table]:
    """For each column, a row that its function has worked on. If that fails too, the function is broken."""
    db, values, controls = judging.db, judging.row_values, no_values(judging.db)
    for column in columns:
        first = f"""SELECT position, key FROM {values.found[column.name]} WHERE file_number NOTNULL AND reason IS NULL
                    ORDER BY position LIMIT 1"""
        add_values(
            db,
            controls,
            judging.values.stored,
            column,
            f"FROM {values.asked[column.name]} JOIN ({first}) USING (position)",
        )
    return wanted_lines(db, controls, judging.parts, judging.ledgers)


def _of_benchmarks(judging: Judging, signal: Signal) -> Iterator[pa.Table]:
    db, benchmarks = judging.db, judging.build.curation.benchmarks
    pictures = db.attach(judging.files([each.files["pictures"] for each in benchmarks]), BENCHMARK)
    known = f"SELECT item FROM {judging.values.lines(signal.name)}"
    batches = db.batches(
        f"""SELECT DISTINCT ON (item) * REPLACE (item::BLOB AS item), name AS ref,
                   [{literal(signal.identity)}] AS identities
            FROM (SELECT *, hex(sha256)[:32]::UUID AS item FROM {pictures}) ANTI JOIN ({known}) USING (item)
            ORDER BY location, "offset" """
    )
    return map(as_wanted, batches)


def find_wanted_values(
    corpus: Repository, run: Run, parts: Callable[[], Records[PackRecord]], level: str
) -> WantedValuesRecord:
    """The tables for one level's mapped step."""
    if record := corpus.record(WantedValuesRecord, key := f"{run.id}_{level}"):
        return record
    stored, files, again = StoredValues(corpus, all_columns(run)), {}, run.failures_to_try_again
    columns = [each for each in stored.columns.values() if each.runs_on == level]
    listing, packs = (
        corpus.required_record(ListingRecord, run.listing),
        parts() if columns[0].stage != Stage.BEFORE else Records.of(PackRecord),
    )
    if again != "false" or not corpus.record(SelectRecord, select_key(run, listing, packs, stored)):
        with open_judging(corpus, run, list(listing.files.values()), packs, stored) as judging:
            for number, table in enumerate(cut_by_image(_of_a_level(judging, columns, again), run.outputs.part_size)):
                files[f"{key}_{number:05}"] = put_table(corpus, [table], WANTED_VALUES)
            if files and level != "sizes" and (controls := list(_controls(judging, columns))):
                files["controls"] = put_table(corpus, controls, WANTED_VALUES)
    if files:
        update_catalog(corpus)  # Or each of the mapped tasks would open the records that it lacks.
    return corpus.commit(WantedValuesRecord(key=key, files=files))


def compute_what_select_needs(
    corpus: Repository, build: BuildInputs, listing: list[Blob], parts: Records[PackRecord]
) -> None:
    """In this process, for a selection that no plan has prepared. It runs no signal."""
    sizes = [each for each in build.columns if each.runs_on == "sizes"]
    for columns in ([], sizes) if sizes else ([],):
        with open_judging(corpus, build, listing, parts, StoredValues(corpus, all_columns(build))) as judging:
            lines = _of_a_level(judging, columns) if columns else unconverted(judging, pictures_in_play(judging))
            compute_here(corpus, build, lines, judging.db.scratch)
