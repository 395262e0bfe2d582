"""The DAG whose mapped tasks take the shares of a long `plan` or `select`."""

import datetime
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from airflow.sdk import DAG, BaseOperator

from prep_ops.airflow.compat import AirflowSkipException
from prep_ops.airflow.connections import ConnectionIds
from prep_ops.airflow.dags.task_group import where
from prep_ops.airflow.discovery import discover
from prep_ops.airflow.operators.base import StepOperator
from prep_ops.airflow.operators.helpers import handed_out, shares_dag_id
from prep_ops.errors import InputError

_DOC = """\
### Shares of a long step

The `plan` or `select` of a corpus with many rows starts a run of this DAG for each round of its work, and waits for it.
A run's id names the corpus, the step and the round. Leave the DAG unpaused, and do not trigger it by hand.
"""


class ListSharesOperator(BaseOperator):
    """Returns the batches of shares that the waiting step has asked for."""

    def execute(self, context: Any) -> list[str]:
        return list((context["dag_run"].conf or {}).get("batches", ()))


class DoSharesOperator(StepOperator):
    """Does one batch of shares."""

    template_fields: Sequence[str] = ("batch",)
    _step = "shares"
    _is_build_step = False

    def execute(self, context: Any) -> None:
        self._do(context)

    def _request(self, context: Any) -> tuple[dict[str, Any], ConnectionIds]:
        asked = context["dag_run"].conf
        if not (job := handed_out(str(asked["task"]))):
            raise AirflowSkipException("the step that asked for these shares has ended")
        own = {"step": self._step, "batch": self.batch, "is_last_try": False, "python_path": sys.path}
        return job["request"] | own | {"helps": [job["attempt"], asked["round"]]}, job["conn_ids"]


def shares_dag(pool: str | None = None, queue: str | None = None, executor_config: Any = None) -> DAG:
    """The DAG that shares out every long `plan` and `select` whose task has just these arguments."""
    place = {"pool": pool, "queue": queue, "executor_config": executor_config}
    with DAG(
        shares_dag_id(pool, queue, executor_config),
        description="Does the shares of a long plan or select",
        doc_md=_DOC,
        tags={"prep-ops"},
        is_paused_upon_creation=False,
        max_active_runs=256,
        max_active_tasks=1024,
        default_args={name: value for name, value in place.items() if value}
        | {
            "retries": 2,
            "retry_delay": datetime.timedelta(seconds=30),
            "execution_timeout": datetime.timedelta(hours=12),
        },
    ) as dag:
        shares = DoSharesOperator.partial(task_id="do_shares", map_index_template="{{ task.batch }}")
        shares.expand(batch=ListSharesOperator(task_id="list_shares").output)
    return dag


def shares_dags(folder: str | os.PathLike[str] | None = None) -> dict[str, DAG]:
    """A `shares_dag` for the usual place, and one for each other place that a spec gives its `plan` and `select`."""
    places: list[dict[str, Any]] = [{}]
    for spec in discover(folder).specs.values():
        with suppress(InputError):  # It is reported with the other broken specs.
            places.append(where(spec, "cpu"))
    return {name: shares_dag(**place) for name, place in {shares_dag_id(**each): each for each in places}.items()}
