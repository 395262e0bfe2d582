"""The operator of each step."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from pydantic import ValidationError

from prep_ops.airflow.compat import AirflowFailException, AirflowSkipException, DownstreamTasksSkipped, asset_events
from prep_ops.airflow.links import BrowserLink
from prep_ops.airflow.operators import metrics
from prep_ops.airflow.operators.base import StepOperator, as_of_date
from prep_ops.airflow.operators.form import typed_options
from prep_ops.airflow.operators.unpausing import came_with_a_backfill
from prep_ops.airflow.process import StepError
from prep_ops.describe import describe_plan
from prep_ops.spec.loading import explain
from prep_ops.spec.sections import Export
from prep_ops.steps.order import steps_of_level

_OPTIONS = ("date", "limit", "sizes", "split", "retry_failed", "retry_reason", "refetch", "force", "plan_only")
_FACTS = ("name", "release", "date", "content_digest", "rows", "splits")


def _release_xcom(report: dict[str, Any]) -> dict[str, Any]:
    return {name: report[name] for name in (*_FACTS, "published", "moved_latest", "trial")}


class PlanCorpusOperator(StepOperator):
    """Snapshots the source, and cuts what is missing into parts. Returns the batches to map over.

    :param date: The as-of date. Else the logical date, else the day of the run.
    :param limit: Read only the first rows. Like `sizes` and `split`, it makes the run a trial.
    :param retry_reason: Drop reasons to try again now, with commas between.
    :param plan_only: Log the plan and skip.
    :param use_form: Let the params of `corpus_form` override these arguments.
    """

    template_fields: Sequence[str] = (*StepOperator.template_fields, *_OPTIONS)
    _step = "plan"
    _whole_dag: frozenset[str] = frozenset()  # The ids of its DAG's tasks, if we made that DAG.

    def __init__(
        self,
        *,
        date: str | None = None,
        limit: int | str | None = None,
        sizes: Sequence[int | str] | str | None = None,
        split: str | None = None,
        retry_failed: bool | str = False,
        retry_reason: str | None = None,
        refetch: bool | str = False,
        force: bool | str = False,
        plan_only: bool | str = False,
        use_form: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.date = date
        self.limit = limit
        self.sizes = sizes
        self.split = split
        self.retry_failed = retry_failed
        self.retry_reason = retry_reason
        self.refetch = refetch
        self.force = force
        self.plan_only = plan_only
        self.use_form = use_form

    def execute(self, context: Any) -> list[str]:
        conf = getattr(context.get("dag_run"), "conf", None) or {}  # A DAG with a schedule has no params.
        form = {**conf, **context.get("params", {})} if self.use_form else {}
        form["plan_only"] = form.get("dry_run")  # Airflow's operators have a method named `dry_run`.
        options = typed_options({name: form.get(name) or getattr(self, name) for name in _OPTIONS})
        options["date"] = options["date"] or as_of_date(context)
        self.log.info("Settings of this run: %s", options)
        if options.pop("plan_only"):
            self._forecast(context, options)
        # A task that a user has added may read the XComs of ours, so all of them then run.
        may_end_the_run = self.has_dag() and self._whole_dag == set(self.dag.task_ids)
        result = self._do(context, options=options, may_end_the_run=may_end_the_run)
        if "report" in result:
            self._end_the_run(context, result["report"])
        return result["batches"]

    def _end_the_run(self, context: Any, report: dict[str, Any]) -> NoReturn:
        """`export` still runs, since a destination can be stale on a night with no change."""
        self._log_report(report)
        metrics.emit_rows(report["name"], report["rows"])
        self._push(context, "return_value", [])
        self._push(context, "release", _release_xcom(report))
        self._push(context, "skipped", "nothing has changed")
        raise DownstreamTasksSkipped(tasks=sorted(self._whole_dag - {self.task_id, "export"}))

    def _forecast(self, context: Any, options: dict[str, Any]) -> NoReturn:
        plan = self._do(context, step="dry_run", options=options)["plan"]
        for line in describe_plan(plan):
            self.log.info("%s", line)
        self._push(context, "plan", plan)
        self._skip(context, "a dry run builds nothing")

    def _failing(self, context: Any, error: StepError) -> None:
        if error.is_absent and self.use_form and (run := context.get("dag_run")) and came_with_a_backfill(run):
            self._skip(context, f"this run started only because a backfill unpaused the DAG, and {error}")

    def _skip(self, context: Any, why: str) -> NoReturn:
        self._push(context, "skipped", why)
        raise AirflowSkipException(why)


class PlanDownloadsOperator(StepOperator):
    """Leaves out the pictures whose rows the signals of their text have dropped. Returns the batches to map over."""

    _step = "plan_downloads"

    def execute(self, context: Any) -> list[str]:
        return self._do(context)["batches"]


class _PartOperator(StepOperator):
    def execute(self, context: Any) -> dict[str, int]:
        return self._do(context)["work"]


class DownloadSubsetOperator(_PartOperator):
    """Fetches each image once into a pack. In an outage it keeps its successes and fails, unless it is the last try."""

    _step = "download"

    def execute(self, context: Any) -> dict[str, int]:
        at_once = 1
        if self.batch is not None and self.has_dag():
            limits = self.max_active_tis_per_dag, self.max_active_tis_per_dagrun, self.dag.max_active_tasks
            at_once = min(filter(None, limits))
        return self._do(context, downloads_at_once=at_once)["work"]


class ConvertToBytesOperator(_PartOperator):
    """Decodes each picture once: proves it, resizes it, and makes new bytes where the original will not do."""

    _step = "convert"


class BuildLmdbOperator(_PartOperator):
    """After `select`, writes an LMDB of the kept pictures of each part and split, if the spec asks for `lmdb`."""

    _step = "build_lmdb"


class FindMissingValuesOperator(StepOperator):
    """Finds the values that the store lacks. Returns the batches to map over.

    :param level: Such as `cpu`, `model` or `model_2`. See [the order of signals](signals.md#order).
    """

    def __init__(self, *, level: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.level, self._step = level, steps_of_level(level)[0]

    def execute(self, context: Any) -> list[str]:
        return self._do(context, level_to_plan=self.level)["batches"]


class ComputeValuesOperator(StepOperator):
    """Computes one batch of the values that the store lacks.

    :param level: As for `FindMissingValuesOperator`.
    :param spec_folder: Where this machine has the signals' code, if not where `plan` found it.
    """

    def __init__(self, *, level: str, spec_folder: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.level, self._step = level, steps_of_level(level)[1]
        self.spec_folder = spec_folder

    def execute(self, context: Any) -> dict[str, int]:
        return self._do(context, spec_folder=self.spec_folder)["work"]


class SelectRowsOperator(StepOperator):
    """Gives every row its fate. Returns the batches that have shards or LMDBs to write."""

    _step = "select"

    def execute(self, context: Any) -> list[str]:
        return self._do(context)["batches"]


class ShardToDiskOperator(_PartOperator):
    """After `select`, writes `save_to_disk` folders for each part and split, if the spec asks for `shards`."""

    _step = "shard"


class ValidateCountsOperator(StepOperator):
    """Counts the outputs against the index, and applies the gates. A failed gate is not retried."""

    operator_extra_links = (BrowserLink(),)
    _step = "validate"
    _asks_on_refusal = False  # Whether an `approve` task follows.

    def execute(self, context: Any) -> dict[str, Any]:
        result = self._do(context, asks_on_refusal=self._asks_on_refusal)
        if refusal := result.get("refusal"):
            self._refused(context, refusal)
        else:
            metrics.emit_rows(result["corpus"], result["rows"])
        return {name: result[name] for name in ("rows", "content_digest")}


class PublishReleaseOperator(StepOperator):
    """Writes the manifest and moves `latest`. When `latest` stays, the task skips, so its outlets get no event."""

    operator_extra_links = (BrowserLink(),)
    _step = "publish"
    _approved_by: str | None = None  # The id of the `approve` task.
    _result: dict[str, Any] | None = None

    def execute(self, context: Any) -> dict[str, Any]:
        approval = context["ti"].xcom_pull(self._approved_by) if self._approved_by else None
        self._result = result = self._do(context, approval=approval)
        report = result["report"]
        if report["published"]:  # Else the run's own page says which release stands.
            self._link_to({"corpus": report["name"], "id": report["release"]})
        self._log_report(report)
        facts = {name: report[name] for name in _FACTS}
        self._push(context, "release", _release_xcom(report))
        if self._has_announced(context, report["release"]):
            raise AirflowSkipException("an earlier try has sent this release's Asset event")
        if report["published"]:
            metrics.emit_event(report["name"], "published")
        if self.outlets and not report["moved_latest"]:
            raise AirflowSkipException("latest stays, so there is no Asset event")
        for outlet in self.outlets if "outlet_events" in context else ():
            context["outlet_events"][outlet].extra = facts | {"store": result["run"]["store"]}
        return facts

    def _has_announced(self, context: Any, release: str) -> bool:
        """Only Airflow knows whether the try that moved `latest` lived to send its event."""
        if not (self.outlets and "outlet_events" in context and context["ti"].try_number > 1):
            return False
        events = (event for outlet in self.outlets for event in asset_events(outlet))
        return any(
            event.source_run_id == context["run_id"] and event.extra.get("release") == release for event in events
        )

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        from prep_ops.airflow.operators.lineage import lineage

        result = self._result
        return result and lineage(result["report"], result["sources"], result["run"]["store"])


class ExportReleaseOperator(StepOperator):
    """Brings each stale destination up to `latest`. It builds nothing, even when given a `spec`.

    :param exports: Entries as in a spec's `exports`, in place of the spec's own.
    """

    template_fields: Sequence[str] = (*StepOperator.template_fields, "exports")
    _step = "export"
    _is_build_step = False

    def __init__(self, *, exports: Sequence[Mapping[str, Any]] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.exports = exports

    def execute(self, context: Any) -> list[str]:
        exports = []
        for entry in self.exports or ():
            try:
                exports.append(Export.model_validate(entry, context={"folder": self._folder}).model_dump())
            except ValidationError as error:
                raise AirflowFailException(f"exports: {explain(error, entry)}") from None
        return self._do(context, exports=exports)["exported"]


class CollectGarbageOperator(StepOperator):
    """Runs `gc` with the spec's retention. It yields to a running build."""

    _step = "gc"
    _is_build_step = False

    def execute(self, context: Any) -> dict[str, Any]:
        report = self._do(context)["report"]
        return {**report, "retired": len(report["retired"])}


class VerifyReleaseOperator(StepOperator):
    """Rereads `latest`, and fails with the names of any damaged files."""

    _step = "verify"
    _is_build_step = False

    def execute(self, context: Any) -> str:
        result = self._do(context)
        if result["faults"]:
            raise AirflowFailException("; ".join(result["faults"]))
        return result["release"]
