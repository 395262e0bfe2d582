"""Finding a long run's parts in shares.

1. `screen`: each share applies the early rules to its segments. Rows and ledgers' lines go to their pictures' shares.
2. `wanted`: those find what must be fetched, and send it to the shares of its blocks of the listing.
3. `cut`: the blocks are cut into parts.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prep_ops.corpus.ledger import LEDGER
from prep_ops.corpus.lists import as_table
from prep_ops.corpus.run import Run, RunPart
from prep_ops.curation.fates import pictures_in_play
from prep_ops.formats.sql import database
from prep_ops.formats.tables import read_table, write_table
from prep_ops.rounds.rounds import Rounds
from prep_ops.rounds.share import Round, Share
from prep_ops.steps.plan.fetching import Draft, Unwanted, parts_to_convert, require_enough_pixels, with_its_basis
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.parts import blocks_in, cut_parts, image_starts, wanted_pictures
from prep_ops.steps.plan.retries import LEDGER_COLUMNS, listed_pictures, rows_in_play
from prep_ops.steps.shares import SharedRows
from prep_ops.steps.wanted_values import parts_that_may_lack_values
from prep_ops.store.documents import Blob

_LENGTH_OF_AN_ID = 32


def parts_in_shares(rounds: Rounds, rows: SharedRows, draft: Draft, options: Options) -> tuple[Run, list[RunPart]]:
    """Their tables are stored."""
    run, count = draft.run, rows.count
    may_name_ids = bool(run.exclusions) and _LENGTH_OF_AN_ID in run.hash_lengths
    overview = rows.overview(rounds, has_pictures=False, counts_rows_alike=may_name_ids)
    screened = rounds.run("screen", count, partial(_screen, rows, overview), is_light=True)
    wanted = rounds.run(
        "wanted", count, partial(_want, rows, screened, draft, options), is_light=True, frees=[screened]
    )
    unwanted = list(map(Unwanted.model_validate, wanted.results))
    require_enough_pixels(rows.stored.corpus, run, rows.parts, unwanted)
    cut = rounds.run("cut", count, partial(_cut, rows, wanted, run, options), frees=[wanted])
    with database() as db:
        share = rounds.receiving(db)
        used = rows.parts.take(db.column(f"FROM {share.receive(cut, 'used')} ORDER BY ALL"))
        to_convert = Round()
        if parts_that_may_lack_values(used, rows.stored, run.failures_to_try_again):
            to_convert = rounds.run("unconverted", 1, partial(_find_unconverted, replace(rows, parts=used)))
        rounds.stop_a_helper()
        parts = [
            RunPart(**line)
            for kept in cut.results + to_convert.results
            for line in read_table(share.fetch(kept)).to_pylist()
        ]
    new = [part for part in parts if part.task == "download"]
    return with_its_basis(draft, options, rows.parts, used, new, unwanted), [
        RunPart(key=key) for key in used.keys
    ] + parts


def _screen(rows: SharedRows, overview: Round, share: Share) -> None:
    judging = rows.judging_of(share)
    judging.by_row.update(rows.tables_by_row(share, overview))
    share.send("rows", rows_in_play(judging), to=rows.by_hash("picture"))
    share.send("ledgers", f"SELECT {LEDGER_COLUMNS} FROM {rows.ledgers_of(share)}", to=rows.by_hash("picture"))
    share.send("starts", image_starts(judging.listing))


def _want(rows: SharedRows, screened: Round, draft: Draft, options: Options, share: Share) -> Any:
    judging = rows.judging(share.db, [])
    judging.ledgers = share.receive(screened, "ledgers")
    listed = listed_pictures(judging, f"FROM {share.receive(screened, 'rows')}", options, draft.now)
    wanted = wanted_pictures(listed, f"FROM {share.receive(screened, 'starts')}")
    share.send("wanted", wanted, to=f"block * {share.count} // {blocks_in(draft.rows)}")
    # Every share uses most packs, so the next round's shares put these lines together first.
    used = f"SELECT DISTINCT file_number FROM {listed} WHERE file_number NOTNULL"
    share.send("used", used, to=f"file_number % {share.count}")
    return Unwanted.among(share.db, listed).model_dump()


def _cut(rows: SharedRows, found: Round, run: Run, options: Options, share: Share) -> Any:
    db, wanted = share.db, share.receive(found, "wanted")
    segments, packs = (
        db.column(f"SELECT DISTINCT {number} FROM {wanted} WHERE {number} NOTNULL ORDER BY 1")
        for number in ("segment", "file_number")
    )
    listing, ledgers = rows.judging(db, segments).listing, rows.parts.attach(share.corpus, db, LEDGER, packs)
    cut = cut_parts(db, listing, f"FROM {wanted}", ledgers, run, run.id if options.refetch else None)
    share.send("used", f"SELECT DISTINCT file_number FROM {share.receive(found, 'used')}")
    return _kept(share, [part for part, _ in cut], {part.wanted: path for part, path in cut if part.wanted})


def _find_unconverted(rows: SharedRows, share: Share) -> Any:
    judging, tables = rows.judging_of(share), dict[Blob, Path]()
    return _kept(share, list(parts_to_convert(judging, pictures_in_play(judging), tables)), tables)


def _kept(share: Share, parts: list[RunPart], tables: dict[Blob, Path]) -> Any:
    share.corpus.put_each(tables)
    return share.keep(write_table(share.db.scratch / "parts.parquet", as_table(RunPart, parts)))
