"""Where a build stands against `latest`: whether it is new, in order, and good enough."""

from typing import NamedTuple

from prep_ops.releases.history import POINTER, load_manifest, pointed_at, release_on
from prep_ops.releases.model import Manifest, Pointer
from prep_ops.steps.run import Run
from prep_ops.steps.select import Selection
from prep_ops.store.repository import Repository


class Standing(NamedTuple):
    pointer: Pointer | None
    version: str | None
    is_behind: bool  # A later date, or a later plan of this date, has been checked.
    previous: Manifest | None
    twin: Manifest | None  # The current release, if it has this build's content and output settings.
    failed_checks: list[str]


def judge(corpus: Repository, run: Run, selection: Selection) -> Standing:
    pointer, version = corpus.load_versioned(Pointer, POINTER) or (None, None)
    latest = pointed_at(corpus, pointer) if pointer else None
    is_behind = pointer is not None and (run.date, run.planned) < (pointer.date, pointer.planned)
    marked = None
    if (
        pointer
        and (is_behind or pointer.is_held)
        and (release := release_on(corpus, run.date if is_behind else pointer.date))
    ):
        marked = load_manifest(corpus, release)
    current = [marked] if is_behind else [marked, latest]
    can_reuse = not run.is_trial and not (pointer and pointer.is_damaged)
    identity = selection.content_digest, run.output_digest
    twin = next((m for m in current if can_reuse and m and (m.content_digest, m.output_digest) == identity), None)
    # A release that was let through by force must not fail every quiet night after it.
    is_settled = run.is_forced or (twin is not None and twin.rows == selection.rows)
    # Neither a trial nor an earlier date replaces `latest`, and both may rightly be smaller.
    to_replace = None if is_behind or run.is_trial else latest
    failed = [] if is_settled else _failed_gates(run, selection, to_replace)
    return Standing(pointer, version, is_behind, marked if is_behind else latest, twin, failed)


def _failed_gates(run: Run, selection: Selection, latest: Manifest | None) -> list[str]:
    gates, rows = run.spec.gates, selection.rows
    failed = []
    if rows.kept_share < gates.min_yield:
        failed.append(
            f"min_yield: kept {rows.kept:,} of {rows.eligible:,} rows ({rows.kept_share:.1%}), "
            f"below {gates.min_yield:.1%}"
        )
    if latest and latest.rows.kept and (shrink := (latest.rows.kept - rows.kept) / latest.rows.kept) > gates.max_shrink:
        failed.append(
            f"max_shrink: kept {rows.kept:,} rows where latest has {latest.rows.kept:,} ({shrink:.1%} fewer), "
            f"over {gates.max_shrink:.1%}"
        )
    return failed
