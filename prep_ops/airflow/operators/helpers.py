"""Handing a round of a long `plan` or `select` to mapped tasks, in a run of the DAG `prep_ops_shares`.

A corpus's own DAG has no tasks for that, so a small corpus pays nothing. The step waits without holding a slot.
"""

import datetime
import json
import time
from typing import Any, NoReturn

from airflow.sdk import Variable

from prep_ops.airflow.compat import AirflowRescheduleException, conf, trigger_run
from prep_ops.store.documents import digest, new_id

# The request does not go into the run's conf, since whoever may trigger the DAG could then have any code run.
# Airflow hides the value of a Variable with such a name.
_VARIABLE = "prep_ops_secret_request_"


def shares_dag_id(pool: str | None = None, queue: str | None = None, executor_config: Any = None) -> str:
    """Shares run where their step does, so each place has a DAG."""
    usual = "default_pool", conf.get("operators", "default_queue", fallback="default"), None
    place = pool or usual[0], queue or usual[1], executor_config or usual[2]
    return "prep_ops_shares" + f"_{digest(repr(place))[:8]}" * (place != usual)


def handed_out(task: str) -> dict[str, Any] | None:
    """What a step has left for its helpers, unless it has ended."""
    found: dict[str, Any] | None = json.loads(Variable.get(_VARIABLE + task, "null"))
    return found


class Helpers:
    """The mapped tasks that work for one try of one step."""

    def __init__(self, dag_id: str, context: Any) -> None:
        self._dag_id, self._instance = dag_id, context["ti"]
        self._name = str(self._instance.id).replace("-", "")
        self._last = handed_out(self._name) if context.get("task_reschedule_count") else None
        self._attempt: str = self._last["attempt"] if self._last else new_id()

    @property
    def attempt(self) -> dict[str, Any]:
        return {"name": self._attempt, "resumes": bool(self._last), "hands_out": True}

    def wait(self, log: Any) -> None:
        """Reschedules the step if its helpers are still at work."""
        at_work = ["queued", "running"]
        if self._last and self._instance.get_dr_count(self._dag_id, run_ids=[self._last["run_id"]], states=at_work):
            self.look_again(log)

    def look_again(self, log: Any) -> NoReturn:
        """Each look costs a task's start, so they come less often behind a long round."""
        assert self._last
        log.info("Waiting for the run %s of the DAG %s, which must not be paused", self._last["run_id"], self._dag_id)
        seconds = min(max((time.time() - self._last["since"]) / 10, 10), 120)
        raise AirflowRescheduleException(datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds))

    def failure(self, round: str) -> str | None:
        """The step asks for the same round twice only if its helpers have failed."""
        if not self._last or self._last["round"] != round:
            return None
        return f"some shares were not done; see the run {self._last['run_id']} of the DAG {self._dag_id}"

    def start(self, request: dict[str, Any], conn_ids: dict[str, Any], result: dict[str, Any]) -> bool:
        """False if Airflow has no such DAG."""
        run_id = f"{result['corpus']}__{request['step']}__{result['round']}__{self._attempt}"
        self._last = {"attempt": self._attempt, "run_id": run_id, "round": result["round"], "since": time.time()}
        job = {"request": request | {"hub_token": None}, "conn_ids": conn_ids}
        Variable.set(_VARIABLE + self._name, json.dumps(self._last | job), f"Lasts while {run_id} is needed")
        return trigger_run(
            self._dag_id, run_id, {"task": self._name, "round": result["round"], "batches": result["batches"]}
        )

    def end(self) -> None:
        if self._last:
            Variable.delete(_VARIABLE + self._name)
