"""Which listed pictures must be fetched: the new ones, and the failures that deserve another try."""

from collections.abc import Callable
from typing import cast

from prep_ops.corpus.attempts import MAY_PASS, current_attempts, retry_time
from prep_ops.corpus.ledger import behind_failures
from prep_ops.corpus.records import PackFacts
from prep_ops.corpus.run import Run
from prep_ops.corpus.shortfall import falls_short
from prep_ops.curation.fates import screen_rows
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Relation, among
from prep_ops.steps.plan.options import Options

# What it reads of a ledger.
LEDGER_COLUMNS = "picture, reason, is_transient, attempts, checked_at, sha256, width, height, file_number, line"


def rows_in_play(judging: Judging) -> str:
    """A query for what `listed_pictures` needs of the rows that no rule drops before the download."""
    return f"""SELECT picture, position, image, file_number, container IS NULL AS is_url
               FROM {screen_rows(judging)} WHERE row_drop_reason IS NULL"""


def listed_pictures(judging: Judging, rows: str, options: Options, now: float) -> Relation:
    """A table with a line for each listed picture: where its current attempt is, and whether it `is_wanted`.

    One `falls_short` if less is stored of it than the spec would keep.
    """
    db, run, packs, takedowns = judging.db, cast(Run, judging.build), judging.parts, judging.takedowns
    settings, decoding, offline = run.download, run.outputs.decoding, run.outputs.choices.offline
    retry_at, is_too_small = retry_time(settings), falls_short(packs, decoding, "file_number") or "false"

    def among_packs(is_one: Callable[[PackFacts], object]) -> str:
        return among("file_number", packs.numbers_by(lambda facts: bool(is_one(facts))).get(True, ()))

    def is_outdated(reason: str, setting: object) -> str:
        return f"reason = '{reason}' AND {among_packs(lambda facts: facts.policy.get(reason) != setting)}"

    outdated = " OR ".join(is_outdated(*each) for each in behind_failures(settings).items())
    # Only a pack of shrunk pictures has verdicts of the decoder, since no bytes were left to decode again.
    stricter = among_packs(lambda facts: (kept := facts.shrunk_with) and kept.max_pixels < decoding.max_pixels)
    outdated += f" OR reason = 'too_many_pixels' AND {stricter}"
    # A link is not asked again if the last image that it gave is taken down, whatever it has answered since.
    is_taken_down = takedowns.has(f"CASE WHEN {options.refetch} OR reason IS NOT NULL THEN lower(hex(sha256)) END")
    is_asked_for = among("reason", ["lost", *options.retry_reasons])
    # Each attempt is judged before the join, whose table then holds flags and no text.
    verdicts = f"""
        SELECT picture, file_number, line, reason IS NULL AS has_bytes,
               coalesce(has_bytes AND {is_too_small}, false) AS falls_short,
               CASE WHEN {is_taken_down} THEN NULL ELSE {retry_at} END AS retry_at,
               CASE WHEN reason = 'taken_down' OR {is_taken_down} THEN false
                    WHEN has_bytes THEN {options.refetch}
                    WHEN {options.refetch} OR {is_asked_for} OR {outdated} THEN true
                    WHEN {MAY_PASS} THEN {options.retry_failed} OR coalesce({retry_at} <= {now}, false)
                    ELSE false END AS is_due
        FROM {current_attempts(db, judging.ledgers)}"""
    return db.table(
        f"""SELECT picture, position, segment, image, file_number, line,
                   coalesce(falls_short, false) AS falls_short,
                   coalesce(has_bytes AND NOT falls_short, false) AS is_stored,
                   CASE WHEN NOT ({offline} AND is_url) THEN retry_at END AS retry_at,
                   NOT ({offline} AND is_url)
                       AND (file_number IS NULL OR is_due AND (is_url OR falls_short OR NOT has_bytes)) AS is_wanted
            FROM (SELECT picture, min(position) AS position, any_value(image) AS image,
                         min(file_number) AS segment, bool_and(is_url) AS is_url
                  FROM ({rows}) GROUP BY picture)
            LEFT JOIN ({verdicts}) USING (picture)"""
    )
