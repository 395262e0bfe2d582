"""From the pictures that the rows need and those that the store has, to a run's parts."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Self, cast

from prep_ops.columns.missing import cut_by_image
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.run import Basis, Run, RunPart
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import write_table
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.parts import cut_parts, image_starts, wanted_pictures
from prep_ops.steps.plan.retries import listed_pictures, rows_in_play
from prep_ops.steps.plan.shrunk import require_what_is_asked, shrinking_warnings
from prep_ops.steps.quiet import inputs_digest, packs_digest
from prep_ops.steps.wanted_values import unconverted
from prep_ops.store.documents import Blob, Data
from prep_ops.store.repository import Repository, as_blob


class Draft(Data):
    """A run that has no parts yet."""

    run: Run
    inputs: str  # A hash of all that it follows from, but for the records in the store.
    borrowed: list[str]  # The keys of the packs that are left from a time when the corpus was a child.
    now: float
    rows: int


class Unwanted(Data):
    """Of the listed pictures that are not to be fetched now."""

    next_retry: float | None
    too_small: int
    first_too_small: int | None  # The number of its pack.

    @classmethod
    def among(cls, db: Database, listed: Relation) -> Self:
        (line,) = db.rows(
            f"""SELECT min(retry_at), count(*) FILTER (falls_short), min(file_number) FILTER (falls_short)
                FROM {listed} WHERE NOT is_wanted"""
        )
        return cls(**dict(zip(cls.model_fields, line, strict=True)))


def require_enough_pixels(corpus: Repository, run: Run, packs: Records[PackRecord], unwanted: list[Unwanted]) -> None:
    if firsts := [each.first_too_small for each in unwanted if each.first_too_small is not None]:
        require_what_is_asked(corpus, sum(each.too_small for each in unwanted), packs[min(firsts)], run.outputs)


def with_its_basis(
    draft: Draft,
    options: Options,
    packs: Records[PackRecord],
    used: Records[PackRecord],
    new_parts: list[RunPart],
    unwanted: list[Unwanted],
) -> Run:
    run = draft.run.but(warnings=[*draft.run.warnings, *shrinking_warnings(draft.run.outputs, used)])
    # A new URL may give a picture that has a decision, which only the next plan can tell the early rules.
    if not options.is_routine or (run.curation.decisions and new_parts):
        return run
    basis = Basis(
        inputs=inputs_digest(run, draft.inputs),
        packs=packs_digest([*packs.keys, *draft.borrowed, *(part.key for part in new_parts)]),
        next_retry=min((each.next_retry for each in unwanted if each.next_retry is not None), default=None),
    )
    return run.but(basis=basis)


def parts_in_one_piece(
    draft: Draft, options: Options, judging: Judging, tables: dict[Blob, Path]
) -> tuple[Run, list[RunPart], Judging, Relation]:
    """Also a judging of the packs that are used, and the listed pictures. It adds the parts' tables to `tables`."""
    db, run, packs, listing = judging.db, draft.run, judging.parts, judging.listing
    listed = listed_pictures(judging, rows_in_play(judging), options, draft.now)
    require_enough_pixels(judging.corpus, run, packs, unwanted := [Unwanted.among(db, listed)])
    wanted = wanted_pictures(listed, image_starts(listing))
    cut = cut_parts(db, listing, wanted, judging.ledgers, run, run.id if options.refetch else None)
    tables |= {part.wanted: path for part, path in cut if part.wanted}
    used = packs.take(db.column(f"SELECT DISTINCT file_number FROM {listed} WHERE file_number NOTNULL ORDER BY 1"))
    judging, new_parts = dataclasses.replace(judging, parts=used), [part for part, _ in cut]
    parts = [RunPart(key=key) for key in used.keys] + new_parts
    parts += parts_to_convert(judging, f"SELECT picture FROM {listed}", tables)
    return with_its_basis(draft, options, packs, used, new_parts, unwanted), parts, judging, listed


def parts_to_convert(judging: Judging, pictures: str, tables: dict[Blob, Path]) -> Iterator[RunPart]:
    """For the stored pictures that lack a value. It adds their tables to `tables`."""
    run = cast(Run, judging.build)
    lines = unconverted(judging, pictures, run.failures_to_try_again)
    for number, table in enumerate(cut_by_image(lines, run.outputs.part_size)):
        path = write_table(judging.db.scratch / f"unconverted-{number}.parquet", table)
        tables[wanted := as_blob("tables", path)] = path
        yield RunPart(key=f"{run.id}_{number}", task="convert", wanted=wanted, pictures=len(table))
