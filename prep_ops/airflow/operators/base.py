"""What every operator shares: its arguments, and handing one request to a child process."""

import datetime
import os
import random
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from airflow.sdk import BaseOperator

from prep_ops.airflow.bundles import require_lasting_outputs
from prep_ops.airflow.compat import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
    conf,
)
from prep_ops.airflow.connections import ConnectionIds, password, with_default_ids
from prep_ops.airflow.links import browser_url, build_page
from prep_ops.airflow.operators import metrics
from prep_ops.airflow.operators.helpers import Helpers, shares_dag_id
from prep_ops.airflow.operators.leases import dag_run_of, end_leases, has_ended, lease_name
from prep_ops.airflow.process import Child, StepError
from prep_ops.clouds import CLOUDS, connection_ids
from prep_ops.describe import describe_build
from prep_ops.errors import InputError
from prep_ops.spec.loading import load_spec, parse_spec
from prep_ops.spec.model import Spec

SpecArgument = str | os.PathLike[str] | Mapping[str, Any]


def read_spec(spec: SpecArgument, folder: str) -> Spec:
    if isinstance(spec, Mapping):
        return parse_spec(dict(spec), "the spec", folder)
    return load_spec(os.path.join(folder, spec))


class StepOperator(BaseOperator):
    """Give either `run`, to do this step of a planned run, or `spec`, to plan and do every step up to this one.

    :param spec: A spec's path, from the DAG's folder, or its content as a mapping.
    :param run: The XCom `run` of an earlier step, as in `plan.output["run"]`.
    :param batch: One of the labels that `plan` or `select` returns; all of the run's parts when left out.
    :param store: Overrides the spec's `store` and `$PREP_OPS_STORE`.
    :param aws_conn_id: The connection for S3. Else the spec's, else `$PREP_OPS_AWS_CONN_ID`, else boto3's chain.
    :param gcp_conn_id: The same for `gs://`, with `$PREP_OPS_GCP_CONN_ID`.
    :param wasb_conn_id: The same for `az://`, with `$PREP_OPS_WASB_CONN_ID`.
    :param hf_conn_id: A connection whose password is a Hugging Face token.
    :param workers: Image processes. When left out, the tasks on one machine share its cores.
    :param max_tasks: The most batches that `plan` and `select` return, and the most tasks that share their own work.
    """

    template_fields: Sequence[str] = (
        "spec",
        "run",
        "batch",
        "store",
        *(each.conn_key for each in CLOUDS.values()),
        "hf_conn_id",
    )
    _step: str
    _is_build_step: ClassVar[bool] = True

    def __init__(
        self,
        *,
        spec: SpecArgument | None = None,
        run: Any = None,
        batch: str | None = None,
        store: str | os.PathLike[str] | None = None,
        aws_conn_id: str | None = None,
        gcp_conn_id: str | None = None,
        wasb_conn_id: str | None = None,
        hf_conn_id: str | None = None,
        workers: int | None = None,
        max_tasks: int = 256,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.run = run
        self.batch = batch
        self.store = store
        self.aws_conn_id, self.gcp_conn_id, self.wasb_conn_id = aws_conn_id, gcp_conn_id, wasb_conn_id
        self.hf_conn_id = hf_conn_id
        self.workers = workers
        self.max_tasks = max_tasks
        # Now, since a cluster policy may later move both this task and its helpers.
        self._shares_dag = shares_dag_id(self.pool, self.queue, self.executor_config)
        self._child: Child | None = None
        self._is_killed = False
        self._page = ""

    @classmethod
    def get_serialized_fields(cls) -> Any:
        return super().get_serialized_fields() | {"reschedule"}

    @property
    def reschedule(self) -> bool:
        """Tells the scheduler to honour the time at which a waiting task asks to look again."""
        return (self.spec is not None and self._is_build_step) or self._step == "select"

    def on_kill(self) -> None:
        """The task was cleared, marked or timed out. A step that runs again is safe without the run's lease."""
        self._is_killed = True
        if self._child:
            self._child.kill()

    @property
    def _folder(self) -> str:
        return self.dag.folder if self.has_dag() else os.getcwd()

    @property
    def _is_last_step(self) -> bool:
        """Whether this DAG builds no further, so that nothing after this task would end the run's lease."""
        if not self.has_dag():
            return False
        later = (getattr(task, "operator_class", type(task)) for task in self.get_flat_relatives(upstream=False))
        return not any(getattr(kind, "_is_build_step", False) for kind in later)

    @property
    def _dag_with_the_form(self) -> str:
        has_another = self.has_dag() and self.dag_id.startswith("corpus_") and "force" not in self.dag.params
        return f"the DAG manual_{self.dag_id}" if has_another else "a run"

    def _ask(self, request: dict[str, Any], conn_ids: ConnectionIds) -> dict[str, Any]:
        conn_ids = with_default_ids(conn_ids)
        self._child = Child()
        try:
            result: dict[str, Any] = self._child.ask(request, conn_ids, self._log_line)
        except BaseException as error:
            is_final = isinstance(error, InputError) or getattr(error, "is_final", False)
            is_over = request["is_last_try"] or self._is_killed or is_final
            was_killed = not isinstance(error, StepError) or error.was_killed
            is_of_a_build = request["step"] != "dry_run" and (self._is_build_step or "run" in request)
            failure = is_over and is_of_a_build and not getattr(error, "report", None) and f"{self.task_id}: {error}"
            if was_killed or failure or (is_over and self._is_build_step):
                ending = {"pid": self._child.pid, "is_last_try": is_over and self._is_build_step, "failure": failure}
                end_leases(request | ending, conn_ids)
            raise
        return result

    def _ask_with_helpers(self, context: Any, request: dict[str, Any], conn_ids: ConnectionIds) -> dict[str, Any]:
        """Only a task that does nothing but `plan` or `select` can start again after each round."""
        if request["step"] != ("select" if "run" in request else "plan") or not hasattr(context.get("ti"), "id"):
            return self._ask(request, conn_ids)
        (helpers := Helpers(self._shares_dag, context)).wait(self.log)
        try:
            result = self._ask(request | {"attempt": helpers.attempt}, conn_ids)
            if "round" in result and (failure := helpers.failure(result["round"])):
                end_leases(
                    request | {"attempt": helpers.attempt, "failure": request["is_last_try"] and failure}, conn_ids
                )
                raise StepError(failure)
            if "round" in result and not helpers.start(request, conn_ids, result):
                self.log.warning("Airflow has no DAG %s, so this task does all of the shares itself", self._shares_dag)
                result = self._ask(request | {"attempt": helpers.attempt | {"hands_out": False}}, conn_ids)
        except BaseException:
            helpers.end()
            raise
        if "round" in result:
            helpers.look_again(self.log)
        helpers.end()
        return result

    def _do(self, context: Any, **particulars: Any) -> dict[str, Any]:
        started = time.monotonic()
        try:
            request, conn_ids = self._request(context)
            result = self._ask_with_helpers(context, request := request | particulars, conn_ids)
            if "turn" in result and has_ended(context, result["turn"]["dag_run"]):
                result = self._ask_with_helpers(context, request | {"ended_turn": result["turn"]["owner"]}, conn_ids)
        except InputError as error:
            raise AirflowFailException(str(error)) from None
        except StepError as error:
            self._failing(context, error)
            raise (AirflowFailException if error.is_final else AirflowException)(str(error)) from None
        if "turn" in result:
            self.log.info("%s", result["waiting"])
            raise AirflowRescheduleException(_next_look(result["turn"]["since"]))
        if "skipped" in result:
            raise AirflowSkipException(result["skipped"])
        metrics.emit_work(result["corpus"], self._step, result["work"], time.monotonic() - started)
        if "run" in result and self.batch is None:
            self._link_to(result["run"])
            self._push(context, "run", result["run"])
        return result

    def _failing(self, context: Any, error: StepError) -> None:
        if error.report:
            self._refused(context, error.report)

    def _request(self, context: Any) -> tuple[dict[str, Any], ConnectionIds]:
        if (self.spec is None) == (self.run is None):
            raise InputError(f"{self.task_id}: give either `spec` or `run`")
        instance = context.get("ti")
        request = {
            "step": self._step,
            "batch": self.batch,
            "workers": self.workers,
            "max_tasks": min(self.max_tasks, conf.getint("core", "max_map_length", fallback=1024)),
            "is_last_try": not instance or instance.try_number > instance.max_tries,
            "is_last_step": self._is_last_step,
            "lease": lease_name(context),
            "python_path": sys.path,
            "dag_run": dag_run_of(context),
            "options": {"date": as_of_date(context)},
        }
        conn_ids, hub_conn_id = connection_ids(self), self.hf_conn_id
        if self.spec is not None:
            spec = read_spec(self.spec, self._folder)
            require_lasting_outputs(spec, os.fspath(self.store or ""))
            request |= {"spec": spec.storable() | {"store": spec.store}, "store": self.store and os.fspath(self.store)}
            request["folder"] = spec._folder
            conn_ids, hub_conn_id = connection_ids(self, spec.airflow), hub_conn_id or spec.airflow.hf_conn_id
        elif isinstance(self.run, Mapping) and {"store", "corpus", "id"} <= self.run.keys():
            request["run"] = dict(self.run)
            self._link_to(self.run)
        else:
            raise InputError(f'{self.task_id}: `run` must be an earlier step\'s `output["run"]`')
        return request | {"hub_token": password(hub_conn_id)}, conn_ids

    def _link_to(self, run: Mapping[str, str]) -> None:
        self._page = build_page(run["corpus"], run["id"])

    def _log_line(self, level: int, message: str) -> None:
        self.log.log(level, "%s", message)

    def _log_report(self, report: dict[str, Any]) -> None:
        for line in describe_build(report, how_to_force=f"Trigger {self._dag_with_the_form} with Force"):
            self.log.info("%s", line)
        if self._page:
            self.log.info("See %s", browser_url(self._page))

    def _refused(self, context: Any, report: dict[str, Any]) -> None:
        self._log_report(report)
        question = {name: report[name] for name in ("name", "date", "failed_checks", "rows")}
        self._push(context, "refusal", question | {"run": report["refused_build"], "at": time.time()})
        if self.run is not None:
            self.log.info("This run keeps the spec and list that `plan` read. After mending either, trigger a new run")
        metrics.emit_rows(report["name"], report["rows"])
        metrics.emit_event(report["name"], "refused")

    @staticmethod
    def _push(context: Any, key: str, value: Any) -> None:
        if instance := context.get("ti"):
            instance.xcom_push(key, value)


def _next_look(turn_began: float) -> datetime.datetime:
    """Each look costs a task's start, so they come less often behind a long build, and not all at once."""
    seconds = min(max((time.time() - turn_began) / 5, 40), 200) * random.uniform(0.5, 1.5)
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)


def as_of_date(context: Any) -> str | None:
    """Runs that an Asset or a plain trigger started have no logical date."""
    moment = context.get("logical_date") or getattr(context.get("dag_run"), "run_after", None)
    return moment.astimezone(datetime.UTC).date().isoformat() if moment else None
