"""The gates: what makes a build too poor to publish."""

import math
from collections import Counter
from typing import Any

from prep_ops.formats.sql import database
from prep_ops.formats.tables import INDEX
from prep_ops.progress import counted
from prep_ops.releases.model import Manifest, RowCounts, Segment
from prep_ops.releases.summary import annotated_rows
from prep_ops.spec.sections import Gates
from prep_ops.steps.records import Selection
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

# The gates that fewer kept rows can only make worse.
ROW_COUNT_GATES = ("min_yield", "max_shrink")


def gate_name(failed_check: str) -> str:
    return failed_check.partition(":")[0]


def fewest_rows(gates: Gates, rows: RowCounts, latest: Manifest | None) -> int:
    """That those gates let through."""
    least = max(gates.min_yield * rows.eligible, (1 - gates.max_shrink) * latest.rows.kept if latest else 0)
    return math.ceil(round(least, 6))


def failed_gates(corpus: Repository, gates: Gates, selection: Selection, latest: Manifest | None) -> list[str]:
    rows, failed = selection.rows, []
    if rows.kept_share < gates.min_yield:
        failed.append(
            f"min_yield: kept {rows.kept:,} of {counted(rows.eligible, 'row')} ({rows.kept_share:.1%}), "
            f"below {gates.min_yield:.1%}"
        )
    if not (latest and latest.rows.kept):
        return failed
    if (shrink := (latest.rows.kept - rows.kept) / latest.rows.kept) > gates.max_shrink:
        failed.append(
            f"max_shrink: kept {counted(rows.kept, 'row')} where latest has {latest.rows.kept:,} ({shrink:.1%} fewer), "
            f"over {gates.max_shrink:.1%}{_stricter_rules(selection, latest)}"
        )
    if rows.kept and selection.content_digest != latest.content_digest:
        had, has = (_annotated(corpus, each.summary, each.index) for each in (latest, selection))
        for what, most in (("caption", gates.max_caption_loss), ("label", gates.max_label_loss)):
            before, now = had[what] / latest.rows.kept, has[what] / rows.kept
            if before and round(loss := 1 - now / before, 9) > most:
                failed.append(
                    f"max_{what}_loss: {now:.1%} of the rows have a {what} where latest has {before:.1%} "
                    f"({loss:.1%} less), over {most:.1%}"
                )
    return failed


def _stricter_rules(selection: Selection, latest: Manifest) -> str:
    """A mistyped threshold looks just like a meant one, so rules' drops count; but the message can point at them."""

    def dropped(summary: dict[str, Any], rows: RowCounts) -> Counter[str]:
        by_rule = {f"the rule {name}": counts["dropped"] for name, counts in summary.get("rules", {}).items()}
        return Counter(
            by_rule | {"dedupe": rows.dropped.get("duplicate", 0), "exclude": rows.dropped.get("excluded", 0)}
        )

    if "rules" not in latest.summary:  # Format 1 did not count them.
        return ""
    more = dropped(selection.summary, selection.rows) - dropped(latest.summary, latest.rows)
    return "".join(f", and {name} drops {count:,} more" for name, count in more.most_common(3))


def _annotated(corpus: Repository, summary: dict[str, Any], index: list[Segment]) -> dict[str, int]:
    if "annotated" in summary:
        return dict(summary["annotated"])
    with scratch_folder() as scratch, database(scratch) as db:  # Format 1 did not count them.
        return annotated_rows(db, db.attach(corpus.tables((segment.file for segment in index), scratch), INDEX))
