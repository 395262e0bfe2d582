"""The tasks of one build, and their order."""

from contextlib import nullcontext
from datetime import timedelta
from importlib import import_module
from typing import Any

from airflow.sdk import Asset, TaskGroup, task_group

from prep_ops.airflow import operators
from prep_ops.airflow.bundles import require_lasting_outputs
from prep_ops.airflow.compat import DOUBLING_RETRY_DELAY
from prep_ops.airflow.dags.executor_config import executor_config
from prep_ops.airflow.operators.base import SpecArgument
from prep_ops.airflow.operators.leases import end_lease_with_the_run
from prep_ops.clouds import CLOUDS, connection_ids
from prep_ops.errors import InputError
from prep_ops.spec.levels import Stage, levels_of, runs_models
from prep_ops.spec.model import Spec
from prep_ops.steps.order import steps_of_level

# A step with nothing to map over is skipped, and the steps after it must still run; but not after a skipped plan.
_UNLESS_FAILED = "none_failed_min_one_success"

_WHERE = ("pool", "queue", "executor_config")


def corpus_asset(name: str) -> Asset:
    """The Asset that gets an event whenever the corpus's `latest` moves. Schedule a DAG on it."""
    return Asset(f"corpus_{name}")


def task_settings(spec: Spec) -> dict[str, Any]:
    settings = spec.airflow
    arguments = {
        "retries": settings.retries,
        "retry_delay": timedelta(seconds=settings.retry_delay),
        "retry_exponential_backoff": DOUBLING_RETRY_DELAY,
        "max_retry_delay": timedelta(seconds=max(3600, settings.retry_delay)),
        "execution_timeout": timedelta(hours=settings.timeout_hours),
        **{cloud.conn_key: getattr(settings, cloud.conn_key) for cloud in CLOUDS.values()},
        **where(spec, "cpu"),
        "on_failure_callback": _notifier(spec),
    }
    return {name: value for name, value in arguments.items() if value is not None}


def _notifier(spec: Spec) -> Any:
    if not spec.notify:
        return None
    module, _, name = spec.notify.notifier.rpartition(".")
    try:
        return getattr(import_module(module), name)(**spec.notify.arguments)
    except Exception as error:
        raise InputError(f"notify.notifier: cannot make {spec.notify.notifier}: {error}") from None


def _network_settings(spec: Spec, common: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    # Each task needs at least one of a limited host's connections.
    at_once = {"max_active_tis_per_dag": min([spec.airflow.max_downloads, *spec.download.host_limits.values()])}
    shared = {name: value for name, value in common.items() if name not in _WHERE or name in overrides}
    return at_once | shared | where(spec, "network")


def where(spec: Spec, work: str) -> dict[str, Any]:
    """What the spec says of the tasks that do `cpu`, `network` or `model` work."""
    given = {name: getattr(spec.airflow, f"{work}_{name}") for name in _WHERE}
    given["executor_config"] = executor_config(given["executor_config"], f"airflow.{work}_executor_config")
    return {name: value for name, value in given.items() if value}


def placement(settings: dict[str, Any]) -> dict[str, Any]:
    """For a task that does no work of a build: where it can run, but no pool to wait for."""
    return {name: settings[name] for name in ("queue", "executor_config") if name in settings}


def _ask_between(validate: Any, publish: Any, spec: Spec, common: dict[str, Any]) -> None:
    from prep_ops.airflow.operators.approval import ApproveOperator

    approve = ApproveOperator(
        task_id="approve",
        doc_md=ApproveOperator.__doc__,
        validated_by=validate.task_id,
        hours=spec.gates.approval_hours,
        notifiers=_notifier(spec),
        on_failure_callback=common.get("on_failure_callback"),
        **placement(common),
    )
    validate._asks_on_refusal, publish._approved_by = True, approve.task_id
    validate >> approve >> publish


def add_tasks(
    group: TaskGroup | None, source: SpecArgument, spec: Spec, store: str | None, use_form: bool, **overrides: Any
) -> None:
    settings = spec.airflow
    require_lasting_outputs(spec, store)
    common = task_settings(spec) | overrides
    # Later steps first when slots are scarce, so that parts finish and do not pile up half done.
    mapped = {"map_index_template": "{{ task.batch }}", "weight_rule": "upstream"}

    def make(operator: Any, task_id: str, shared: dict[str, Any] = common, **own: Any) -> Any:
        return operator(task_id=task_id, doc_md=operator.__doc__.partition("\n")[0], **(own | shared))

    with group or nullcontext():
        store = store or spec.store  # The browser finds it in the task when the spec is in a bundle.
        planning: dict[str, Any] = {
            "spec": source,
            "store": store,
            "use_form": use_form,
            "max_tasks": settings.max_tasks,
        }
        plan = make(operators.PlanCorpusOperator, "plan", **planning)
        run = plan.output["run"]
        gathering: dict[str, Any] = {"run": run, "max_tasks": settings.max_tasks, "trigger_rule": _UNLESS_FAILED}
        end_lease_with_the_run(plan.dag, spec, store, connection_ids(plan))

        @task_group(group_id="part", prefix_group_id=group is not None)
        def part(batch: Any) -> None:
            """Fetch, prove and resize one batch of parts."""
            own = {"run": run, "batch": batch, **mapped}
            convert = make(operators.ConvertToBytesOperator, "convert", **own)
            if not spec.is_child:
                network = {"hf_conn_id": settings.hf_conn_id} | _network_settings(spec, common, overrides)
                make(operators.DownloadSubsetOperator, "download", network, **own) >> convert

        def after_the_levels(last: Any, *stages: Stage) -> Any:
            for level in dict.fromkeys(each.name for each in levels if each.name and each.stage in stages):
                finding, computing = steps_of_level(level)
                found = make(operators.FindMissingValuesOperator, finding, level=level, **gathering)
                last >> found
                own = {"level": level, "run": run, "spec_folder": spec._folder, "hf_conn_id": settings.hf_conn_id}
                own |= mapped | common | (where(spec, "model") if runs_models(level) else {})
                last = operators.ComputeValuesOperator.partial(task_id=computing, **own).expand(batch=found.output)
            return last

        levels, downloads = sorted(levels_of(spec).values()), plan
        if (texts := after_the_levels(plan, Stage.BEFORE)) is not plan:
            texts >> (downloads := make(operators.PlanDownloadsOperator, "plan_downloads", **gathering))
        ready = after_the_levels(part.expand(batch=downloads.output), Stage.RULES, Stage.KEPT)
        select = make(operators.SelectRowsOperator, "select", **gathering)
        asked: dict[Any, Any] = {operators.ShardToDiskOperator: spec.shards, operators.BuildLmdbOperator: spec.lmdb}
        outputs = [
            operator.partial(task_id=operator._step, run=run, **(mapped | common)).expand(batch=select.output)
            for operator, section in asked.items()
            if section
        ]
        validate = make(operators.ValidateCountsOperator, "validate", run=run, trigger_rule=_UNLESS_FAILED)
        publish = make(operators.PublishReleaseOperator, "publish", run=run, outlets=[corpus_asset(spec.name)])
        ready >> select
        (outputs or [select]) >> validate >> publish
        if spec.gates.on_refusal == "ask":
            _ask_between(validate, publish, spec, common)
        if spec.exports:
            publish >> make(operators.ExportReleaseOperator, "export", run=run, trigger_rule=_UNLESS_FAILED)
