"""Ending a run's lease when Airflow ends the run, so that gc and purge need not wait for it to expire."""

import hashlib
import logging
from typing import Any

from prep_ops.airflow.connections import ConnectionIds
from prep_ops.airflow.process import Child
from prep_ops.spec.model import Spec

log = logging.getLogger(__name__)


def dag_run_of(context: Any) -> tuple[str, str] | None:
    owner: Any = context.get("dag_run") or context.get("ti")
    return (owner.dag_id, owner.run_id) if getattr(owner, "run_id", None) else None


def lease_name(context: Any) -> str | None:
    """Named after the DAG run, so that a `plan` that is cleared or tried again takes the same lease."""
    ids = dag_run_of(context)
    return f"run-{hashlib.sha256(' '.join(ids).encode()).hexdigest()[:24]}" if ids else None


def has_ended(context: Any, dag_run: tuple[str, str] | None) -> bool:
    """A run that is marked by hand calls nobody back, and would keep its turn until that lapses."""
    return bool(dag_run and context["ti"].get_dr_count(dag_run[0], run_ids=[dag_run[1]], states=["success", "failed"]))


def end_leases(request: dict[str, Any], conn_ids: ConnectionIds) -> None:
    try:
        Child().ask(request | {"step": "end_leases"}, conn_ids, log.log)
    except Exception as error:  # The failure that led here is the one to report.
        log.warning("The run's lease was not ended, and will expire by itself: %s", error)


def _failed_build(run: Any, name: str) -> dict[str, Any] | None:
    """Only in a DAG of ours is a failed run a failed build."""
    if not run or run.state != "failed" or run.dag_id.removeprefix("manual_") != f"corpus_{name}":
        return None
    if any(map((run.conf or {}).get, ("dry_run", "limit", "sizes", "split"))):
        return None
    return {
        "ids": [run.dag_id, run.run_id],
        "since": (run.start_date or run.run_after).timestamp(),
        "note": getattr(run, "note", None),
    }


def end_lease_with_the_run(dag: Any, spec: Spec, store: Any, conn_ids: ConnectionIds) -> None:
    """For the endings that no task sees: a dead worker, a task that was marked, or a `plan` that was cleared alone."""

    def end_prep_ops_lease(context: Any) -> None:
        corpus = {"name": spec.name, "store": str(store) if store else spec.store}
        request = {"spec": corpus, "lease": lease_name(context), "is_last_try": True}
        end_leases(request | {"failed_run": _failed_build(context.get("dag_run"), spec.name)}, conn_ids)

    for ending in ("on_success_callback", "on_failure_callback"):
        theirs = getattr(dag, ending) or []
        setattr(dag, ending, [*(theirs if isinstance(theirs, list) else [theirs]), end_prep_ops_lease])
        setattr(dag, f"has_{ending}", True)
