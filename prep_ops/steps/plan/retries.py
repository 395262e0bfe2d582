"""Which listed pictures must be fetched: the new ones, and the failures that deserve another try."""

import time
from collections.abc import Callable

from prep_ops.corpus.attempts import MAY_PASS, retry_time
from prep_ops.corpus.barred import Items
from prep_ops.corpus.ledger import behind_failures
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackFacts, PackRecord
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.spec.model import Spec
from prep_ops.steps.plan.options import Options

_NO_SHORTFALLS = "SELECT 0 AS file_number, 0 AS line, true AS is_too_small LIMIT 0"


def listed_pictures(
    db: Database,
    screened: Relation,
    current: Relation,
    too_small: Relation | None,
    packs: Records[PackRecord],
    takedowns: Items,
    spec: Spec,
    options: Options,
) -> Relation:
    """A table with a line for each listed picture: where its current attempt is, and whether it `is_wanted`.

    `too_small` has the `file_number` and `line` of each attempt that `falls_short` of what the spec would keep.
    """
    settings, retry_at = spec.download, retry_time(spec.download)

    def among_packs(is_one: Callable[[PackFacts], object]) -> str:
        return among("file_number", packs.numbers_by(lambda facts: bool(is_one(facts))).get(True, ()))

    def is_outdated(reason: str, setting: object) -> str:
        return f"reason = '{reason}' AND {among_packs(lambda facts: facts.policy.get(reason) != setting)}"

    outdated = " OR ".join(is_outdated(*each) for each in behind_failures(settings).items())
    # Only a pack of shrunk pictures has verdicts of the decoder, since no bytes were left to decode again.
    stricter = among_packs(lambda facts: (kept := facts.shrunk_with) and kept.max_pixels < spec.images.max_pixels)
    outdated += f" OR reason = 'too_many_pixels' AND {stricter}"
    shortfalls = f"SELECT file_number, line, true AS is_too_small FROM {too_small}" if too_small else _NO_SHORTFALLS
    # A link is not asked again if the last image that it gave is taken down, whatever it has answered since.
    is_taken_down = takedowns.has(f"CASE WHEN {options.refetch} OR reason IS NOT NULL THEN lower(hex(sha256)) END")
    is_asked_for = among("reason", ["lost", *options.retry_reasons])
    # Each attempt is judged before the join, whose table then holds flags and no text.
    verdicts = f"""
        SELECT picture, file_number, line, reason IS NULL AS has_bytes,
               coalesce(has_bytes AND is_too_small, false) AS falls_short,
               CASE WHEN {is_taken_down} THEN NULL ELSE {retry_at} END AS retry_at,
               CASE WHEN reason = 'taken_down' OR {is_taken_down} THEN false
                    WHEN has_bytes THEN {options.refetch}
                    WHEN {options.refetch} OR {is_asked_for} OR {outdated} THEN true
                    WHEN {MAY_PASS} THEN {options.retry_failed} OR coalesce({retry_at} <= {time.time()}, false)
                    ELSE false END AS is_due
        FROM {current} LEFT JOIN ({shortfalls}) USING (file_number, line)"""
    return db.table(
        f"""SELECT picture, position, segment, image, file_number, line,
                   coalesce(falls_short, false) AS falls_short,
                   coalesce(has_bytes AND NOT falls_short, false) AS is_stored,
                   CASE WHEN NOT ({spec.offline} AND is_url) THEN retry_at END AS retry_at,
                   NOT ({spec.offline} AND is_url)
                       AND (file_number IS NULL OR is_due AND (is_url OR falls_short OR NOT has_bytes)) AS is_wanted
            FROM (SELECT picture, min(position) AS position, any_value(image) AS image,
                         min(file_number) AS segment, bool_and(container IS NULL) AS is_url
                  FROM {screened} WHERE row_drop_reason IS NULL GROUP BY picture)
            LEFT JOIN ({verdicts}) USING (picture)"""
    )
