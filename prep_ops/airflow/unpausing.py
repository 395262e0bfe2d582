"""Runs that nobody asked for.

The trigger dialog unpauses a paused DAG. Airflow then starts the last tick that the schedule missed, and the watcher
reports whatever it finds. After a dry run or a trial, such a run would build for real.
"""

import datetime
from typing import Any

from prep_ops.airflow.compat import A_QUEUED_RUN, run_before

_AT_ONCE = datetime.timedelta(minutes=1)
_SOON = datetime.timedelta(minutes=10)  # Long enough for Airflow to parse the DAG and start its watcher.
_REHEARSAL_FIELDS = ("dry_run", "limit", "sizes", "split")


def _is_a_missed_tick(run: Any) -> bool:
    return run.run_type == "scheduled" and run.start_date - run.run_after > _AT_ONCE and not run.clear_number


def _is_a_watcher_s_first_look(run: Any) -> bool:
    events = run.consumed_asset_events if run.run_type == "asset_triggered" and not run.clear_number else ()
    return bool(events) and all(event.extra.get("payload", {}).get("is_first_look") for event in events)


def _came_with(run: Any, other: Any) -> bool:
    return other.end_date is None or run.start_date - other.end_date < _SOON


def rehearsal_behind(run: Any) -> str | None:
    """The id of the dry run or trial that set this run off, if one did."""
    is_tick = _is_a_missed_tick(run)
    if not (is_tick or _is_a_watcher_s_first_look(run)):
        return None
    newest = run_before(run.dag_id, datetime.datetime.now(datetime.UTC))
    previous = run_before(run.dag_id, run.logical_date) if is_tick else None
    if previous and previous.run_type == "scheduled" and (previous.end_date or run.start_date) > run.run_after:
        return None  # It is late because last night's run was.
    if is_tick and newest is A_QUEUED_RUN:  # Somebody has just triggered it, to build or not, as they chose.
        return "that is queued"
    for other in filter(None, (newest, previous)):
        if (
            other.run_type == "manual"
            and any(map((other.conf or {}).get, _REHEARSAL_FIELDS))
            and (not is_tick or run.run_after < other.run_after)
            and other.run_after < run.start_date + _AT_ONCE
            and _came_with(run, other)
        ):
            return str(other.run_id)
    return None


def came_with_a_backfill(run: Any) -> bool:
    previous = run_before(run.dag_id, run.logical_date) if _is_a_missed_tick(run) else None
    return (
        previous is not None and previous.run_type in ("backfill", A_QUEUED_RUN.run_type) and _came_with(run, previous)
    )
