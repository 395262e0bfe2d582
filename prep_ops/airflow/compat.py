"""What differs between Airflow 3.1.0 and the newest, and every use of a name that Airflow does not make public."""

import datetime
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from airflow import __version__, sdk

__all__ = [
    "AirflowException",
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowRescheduleException",
    "AirflowSkipException",
    "AirflowTimetableInvalid",
    "DownstreamTasksSkipped",
    "conf",
    "stats",
]

_VERSION = tuple(map(int, __version__.split(".")[:2]))
_IS_3_1 = _VERSION < (3, 2)

if TYPE_CHECKING or not _IS_3_1:
    from airflow.sdk import conf
    from airflow.sdk.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowRescheduleException,
        AirflowSkipException,
        AirflowTimetableInvalid,
        DownstreamTasksSkipped,
    )
else:
    from airflow.configuration import conf
    from airflow.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowRescheduleException,
        AirflowSkipException,
        AirflowTimetableInvalid,
        DownstreamTasksSkipped,
    )

if TYPE_CHECKING or _VERSION >= (3, 3):
    from airflow.sdk.observability import stats
elif _IS_3_1:
    from airflow.stats import Stats as stats
else:
    from airflow.sdk.observability.stats import Stats as stats

# Airflow 3.1.0's server fails to describe a run that has not started, so that is all we learn of it.
A_QUEUED_RUN = SimpleNamespace(run_type=None, end_date=None)
DOUBLING_RETRY_DELAY: Any = True if _IS_3_1 else 2.0


def timetables() -> tuple[Any, Any]:
    """The classes for a cron schedule, and for one with Assets beside it."""
    if not _IS_3_1:
        return sdk.CronTriggerTimetable, sdk.AssetOrTimeSchedule
    from airflow.timetables.assets import AssetOrTimeSchedule
    from airflow.timetables.trigger import CronTriggerTimetable

    return CronTriggerTimetable, AssetOrTimeSchedule


def current_dag() -> Any:
    from airflow.sdk.definitions._internal.contextmanager import DagContext

    return DagContext.get_current()


def run_before(dag_id: str, moment: datetime.datetime) -> Any:
    """The DAG's run with the last logical date before a moment, if it has one. Only a running task can ask."""
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import comms, task_runner

    try:
        reply: Any = task_runner.SUPERVISOR_COMMS.send(comms.GetPreviousDagRun(dag_id=dag_id, logical_date=moment))
    except AirflowRuntimeError:
        if not _IS_3_1:
            raise
        return A_QUEUED_RUN
    return reply.dag_run


def trigger_run(dag_id: str, run_id: str, its_conf: dict[str, Any]) -> bool:
    """False if there is no such DAG. Airflow's own operator for this would end the task, or hold its slot."""
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import comms, task_runner

    try:
        task_runner.SUPERVISOR_COMMS.send(comms.TriggerDagRun(dag_id=dag_id, run_id=run_id, conf=its_conf))
    except AirflowRuntimeError as error:
        if (error.error.detail or {}).get("status_code") != 404:
            raise
        return False
    return True


def asset_events(asset: Any) -> list[Any]:
    """Declaring the Asset as an inlet would give them too, but draw a loop in Airflow's graph."""
    from airflow.sdk.execution_time.context import InletEventsAccessors

    return list(InletEventsAccessors([asset])[asset])


def approval_time_limit(limit: datetime.timedelta) -> dict[str, Any]:
    """The arguments that tell an `ApprovalOperator` how long to wait for a person."""
    from airflow.providers.standard.operators.hitl import HITLOperator

    has_its_own = "response_timeout" in inspect.signature(HITLOperator.__init__).parameters
    return {"response_timeout" if has_its_own else "execution_timeout": limit}


class TriggerMemory:
    """One text that outlasts a watcher: in its Asset's state or, before Airflow 3.3.2, in a Variable."""

    _KEY = "fingerprint"

    def __init__(self, trigger: Any, variable: str) -> None:
        state: Any = getattr(trigger, "asset_state_store", None)
        self._state = state if hasattr(state, "aget") else None
        self._variable = variable

    async def get(self) -> Any:
        from asgiref.sync import sync_to_async

        if self._state is None:
            return await sync_to_async(sdk.Variable.get)(self._variable, None)
        return await self._state.aget(self._KEY)

    async def set(self, text: str) -> None:
        from asgiref.sync import sync_to_async

        if self._state is None:
            await sync_to_async(sdk.Variable.set)(self._variable, text)
        else:
            await self._state.aset(self._KEY, text)


_LOGIN_PAGE = """<!doctype html><meta charset="utf-8"><title>prep-ops</title>
<p><a target="_top">Log in to Airflow</a> to see this page.</p>
<script>
const token = localStorage.getItem("token"), secure = location.protocol === "https:" ? "; secure" : "";
const path = location.pathname.match(/^.*?\\/prep-ops\\//)[0];
document.querySelector("a").href = `${path}../`;
if (token) document.cookie = `prep_ops_token=${token}; path=${path}; max-age=600; samesite=strict${secure}`;
if (token && document.cookie.includes("prep_ops_token=")) location.reload();
</script>"""


def with_login_for_pages(app: Callable[..., Any]) -> Callable[..., Any]:
    """Airflow 3.1.0 keeps its token in local storage, which a plain link cannot send. So a page lends it a cookie."""
    from airflow.api_fastapi.core_api.security import get_user
    from fastapi import Request
    from fastapi.responses import HTMLResponse

    async def with_login(scope: Any, receive: Any, send: Any) -> None:
        request = Request(scope)
        if "authorization" not in request.headers:
            if not (token := request.cookies.get("prep_ops_token")):
                return await HTMLResponse(_LOGIN_PAGE, 401, {"Cache-Control": "no-store"})(scope, receive, send)
            scope = scope | {"headers": [*scope["headers"], (b"authorization", f"Bearer {token}".encode())]}
        return await app(scope, receive, send)

    return app if "request" in inspect.signature(get_user).parameters else with_login


# These read Airflow's database, which only the scheduler and the API server may.


def stored_plan_tasks(but_for: set[str]) -> dict[str, Any]:
    """The `plan` task of each corpus's DAG, by the corpus's name, whichever bundle it came from."""
    from airflow.models.dag import DagModel
    from airflow.models.serialized_dag import SerializedDagModel
    from airflow.utils.session import create_session
    from sqlalchemy import select

    with create_session() as session:
        ids = session.scalars(select(DagModel.dag_id).where(DagModel.dag_id.like("corpus%"), ~DagModel.is_stale)).all()
        names = {each.removeprefix("corpus_") for each in ids if each.startswith("corpus_")} - but_for
        dags = {name: SerializedDagModel.get_dag(f"corpus_{name}", session=session) for name in names}
    plans = {name: dag.task_dict.get("plan") for name, dag in dags.items() if dag}
    return {name: plan for name, plan in plans.items() if plan and plan.task_type == "PlanCorpusOperator"}


def tasks_in_absent_pools(dag_run: Any) -> list[Any]:
    from airflow.models import Pool, TaskInstance
    from sqlalchemy import select
    from sqlalchemy.orm import object_session

    session: Any = object_session(dag_run)
    of_the_run = TaskInstance.dag_id == dag_run.dag_id, TaskInstance.run_id == dag_run.run_id
    return list(session.scalars(select(TaskInstance).where(*of_the_run, TaskInstance.pool.not_in(select(Pool.pool)))))


def fail_in_the_scheduler(dag_run: Any, instance: Any, note: str) -> None:
    """The scheduler commits it, with the start of the run."""
    instance.state = "failed"
    instance.start_date = instance.end_date = datetime.datetime.now(datetime.UTC)
    instance.note = note
    dag_run.note = dag_run.note or note
