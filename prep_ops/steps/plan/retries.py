"""Which listed pictures must be fetched: the new ones, and the failures that deserve another try."""

import time
from typing import Any

from prep_ops.errors import TRANSIENT_REASONS
from prep_ops.fetch.verdicts import IN_A_RUN
from prep_ops.formats.sql import Database, Relation, among, literal
from prep_ops.imaging.settings import WORKER_LOST, DecodeSettings
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Download
from prep_ops.steps.items import Items
from prep_ops.steps.plan.options import Options
from prep_ops.steps.records import PackRecord

_NO_SHORTFALLS = "SELECT 0 AS file_number, 0 AS line, true AS is_too_small LIMIT 0"


def fetch_policy(settings: Download, decoding: DecodeSettings) -> dict[str, Any]:
    """What a new pack's content depends on."""
    return _behind_failures(settings) | ({"images": decoding._asdict()} if decoding.shrinks else {})


def _behind_failures(settings: Download) -> dict[str, Any]:
    """The setting behind each final failure. When one changes, those failures are worth another try."""
    return {
        "private_host": settings.allow_private_hosts,
        "too_large": settings.max_bytes,
        "robots": settings.robots,
        "opt_out": sorted(settings.opt_out),
        "http_error": settings.max_redirects,
        **({"forbidden": settings.model_dump()["headers"]} if settings.headers else {}),
    }


def listed_pictures(
    db: Database,
    screened: Relation,
    current: Relation,
    too_small: Relation | None,
    packs: list[PackRecord],
    takedowns: Items,
    spec: Spec,
    options: Options,
) -> Relation:
    """A table with a line for each listed picture: where its current attempt is, and whether it `is_wanted`.

    `too_small` has the `file_number` and `line` of each attempt that `falls_short` of what the spec would keep.
    """
    settings = spec.download
    outdated = " OR ".join(
        f"reason = '{reason}' AND "
        + among("file_number", (at for at, pack in enumerate(packs) if pack.facts.policy.get(reason) != value))
        for reason, value in _behind_failures(settings).items()
    )
    # Only a pack of shrunk pictures has verdicts of the decoder, since no bytes were left to decode again.
    limits = ((at, kept.max_pixels) for at, pack in enumerate(packs) if (kept := pack.facts.shrunk_with))
    stricter = among("file_number", (at for at, most in limits if most < spec.images.max_pixels))
    outdated += f" OR reason = 'too_many_pixels' AND {stricter}"
    may_pass = f"""{among("reason", (*TRANSIENT_REASONS, "missing_file"))} OR ends_with(detail, {literal(IN_A_RUN)})
                   OR starts_with(detail, {literal(WORKER_LOST)})"""
    shortfalls = f"SELECT file_number, line, true AS is_too_small FROM {too_small}" if too_small else _NO_SHORTFALLS
    waited = f"""attempts < {settings.max_attempts} AND (attempts = 0 OR
                 checked_at + {settings.retry_after_hours * 3600} * 2 ** least(attempts - 1, 20) <= {time.time()})"""
    # A link is not asked again if the last image that it gave is taken down, whatever it has answered since.
    is_taken_down = takedowns.has(f"CASE WHEN {options.refetch} OR reason IS NOT NULL THEN lower(hex(sha256)) END")
    return db.table(
        f"""SELECT picture, position, image, file_number, line,
                   coalesce(reason IS NULL AND is_too_small, false) AS falls_short,
                   file_number IS NOT NULL AND reason IS NULL AND NOT falls_short AS is_stored,
                   NOT ({spec.offline} AND is_url) AND CASE
                WHEN file_number IS NULL THEN true
                WHEN reason = 'taken_down' OR {is_taken_down} THEN false
                WHEN reason IS NULL THEN {options.refetch} AND (is_url OR falls_short)
                WHEN {options.refetch} OR {among("reason", ["lost", *options.retry_reasons])} OR {outdated} THEN true
                WHEN {may_pass} THEN {options.retry_failed} OR {waited}
                ELSE false END AS is_wanted
            FROM (SELECT picture, min(position) AS position, any_value(image) AS image,
                         bool_and(container IS NULL) AS is_url
                  FROM {screened} WHERE row_drop_reason IS NULL GROUP BY picture)
            LEFT JOIN {current} USING (picture) LEFT JOIN ({shortfalls}) USING (file_number, line)"""
    )
