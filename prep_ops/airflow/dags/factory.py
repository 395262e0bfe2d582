"""DAGs from specs. Making one reads its spec and nothing else: no store, no network."""

import datetime
import logging
import os
from pathlib import Path
from typing import Any, cast

from airflow.sdk import DAG, Asset, AssetAny, AssetWatcher, TaskGroup, get_parsing_context

from prep_ops.airflow.compat import AirflowTimetableInvalid, current_dag, timetables
from prep_ops.airflow.dags.shares import shares_dag, shares_dags
from prep_ops.airflow.dags.task_group import add_tasks, corpus_asset, placement, task_settings
from prep_ops.airflow.discovery import discover
from prep_ops.airflow.operators.base import SpecArgument, read_spec
from prep_ops.airflow.operators.confirm import ConfirmOperator
from prep_ops.airflow.operators.form import corpus_form
from prep_ops.airflow.operators.steps import PlanCorpusOperator
from prep_ops.errors import InputError
from prep_ops.spec.model import Spec
from prep_ops.spec.sources import CorporaSource

__all__ = ["corpus_asset", "corpus_dag", "corpus_dags", "corpus_form", "corpus_tasks", "shares_dag", "shares_dags"]
log = logging.getLogger(__name__)

# Early enough for any backfill. Without catch-up it starts no run by itself.
START_DATE = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)

_DOC = """\
### The corpus `{name}`

{description}

Builds `{name}` from a source of kind `{kind}`, fetching and resizing only what has changed. {form}
A run's **Progress** tab says how far the whole build is.

- **Green, with the tasks after `plan` skipped:** nothing has changed since the last run.
- **Green, with `publish` skipped:** `latest` did not move. The same rows were kept, or the run was a trial or for an
  earlier date, or a rollback holds it. The task's log says which.
- **`validate` failed:** a gate refused the build and `latest` stays. Its **Corpus** link shows what was dropped, and
  why. Nothing fetched is lost: mend the source and run again, or run it with **Force**.
- **`download` is up for retry:** most of a part's URLs failed for now. The retry asks only for those.
- **`plan` failed without a retry:** the spec or the source is wrong. The log names the file and the cause. With no
  log, see the run's note.
- **`plan` is up for reschedule:** another run of this corpus is fetching. This one waits for its turn. With a
  long list, `plan` and `select` also wait while the DAG `prep_ops_shares` does their work.
- **Only `confirm` failed:** a task was marked or skipped, and nothing was published. Clear all of the run's tasks.
"""


def corpus_tasks(
    spec: SpecArgument,
    *,
    group_id: str | None = None,
    store: str | None = None,
    use_form: bool = False,
    **task_arguments: Any,
) -> TaskGroup:
    """A whole build, as a task group of the current DAG.

    `spec` is a path from the DAG's folder, or a mapping. With `use_form`, the params of `corpus_form` steer it.
    Other arguments, such as `retries` or `aws_conn_id`, go to every task.
    """
    dag = current_dag()
    settings = read_spec(spec, dag.folder if dag else os.getcwd())
    if use_form and dag and _starts_by_itself(dag.schedule) and (offered := sorted(corpus_form().keys() & dag.params)):
        raise InputError(
            f"the DAG {dag.dag_id} has a schedule, and its form offers {', '.join(offered)}. Airflow's Backfill form "
            "shows such fields but does not send them, so a dry run would build for real. Leave `corpus_form` out of "
            "its params, and give it to a second DAG that has no schedule"
        )
    group = TaskGroup(group_id or settings.name.replace(".", "_"), tooltip=f"Builds the corpus {settings.name}")
    add_tasks(group, spec, settings, store, use_form, **task_arguments)
    return group


def corpus_dag(spec: str | os.PathLike[str], **dag_arguments: Any) -> DAG:
    """The DAG `corpus_<name>` of a spec file. Other arguments go to `DAG`.

    If it has a schedule, `manual_corpus_<name>` is registered too, and has the trigger form.
    """
    path = Path(spec).absolute()
    return _dags(path, read_spec(path, ""), **dag_arguments)[0]


def corpus_dags(folder: str | os.PathLike[str] | None = None) -> dict[str, DAG]:
    """The DAGs of each sound spec in `$PREP_OPS_CORPORA`, else in `folder`. A broken spec is logged and left out."""
    dags, faults = dags_and_faults(folder)
    for fault in faults if get_parsing_context().dag_id is None else ():  # A task's log is about its own corpus.
        log.error("Broken corpus spec: %s", fault)
    return dags


def dags_and_faults(folder: str | os.PathLike[str] | None) -> tuple[dict[str, DAG], list[str]]:
    specs, faults, _ = discover(folder)
    dags: dict[str, DAG] = {}
    for path, spec in specs.items():
        try:
            dags |= {dag.dag_id: dag for dag in _dags(path, spec, auto_register=False)}
        except InputError as error:
            faults.append(str(error))
        except Exception as error:  # Whatever Airflow makes of one spec, the others keep their DAGs.
            faults.append(f"{path}: Airflow cannot make a DAG of it: {error!r}")
    return dags, faults


def _dags(path: Path, spec: Spec, **dag_arguments: Any) -> list[DAG]:
    """A DAG with a schedule has no form. Its Backfill dialog would show the fields and then not send them, and to
    trigger a dry run would unpause it, which starts a real one.
    """
    name = f"corpus_{spec.name}"
    try:
        usual = {"schedule": _schedule(spec), "is_paused_upon_creation": spec.airflow.paused}
        if not _starts_by_itself((usual | dag_arguments)["schedule"]):
            return [_dag(name, path, spec, "", {**usual, "params": corpus_form(), **dag_arguments})]
        manual: dict[str, Any] = {
            "description": f"Builds or rehearses the corpus {spec.name} by hand",
            "params": corpus_form(),
        }
        unscheduled = {"schedule": None, "catchup": False, "is_paused_upon_creation": False}
        hint = f"For a dry run, a trial or **Force**, trigger `manual_{name}`."
        scheduled = _dag(name, path, spec, hint, usual | dag_arguments)
        manual |= dag_arguments | unscheduled
        return [scheduled, _dag(f"manual_{name}", path, spec, f"`{name}` has the schedule.", manual)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _starts_by_itself(schedule: Any) -> bool:
    return schedule not in (None, [], ())


def _dag(dag_id: str, path: Path, spec: Spec, form: str, dag_arguments: dict[str, Any]) -> DAG:
    usual: dict[str, Any] = {
        "description": spec.description.partition("\n")[0][:200] or f"Builds the corpus {spec.name}",
        "doc_md": _DOC.format(name=spec.name, description=spec.description, kind=spec.source.kind, form=form),
        "start_date": START_DATE,
        "catchup": False,
        "max_active_runs": 1,
        "tags": {"prep-ops", spec.source.kind},
    }
    with DAG(dag_id, **(usual | dag_arguments)) as dag:
        add_tasks(None, str(path), spec, None, use_form=True)
        dag.get_task("publish") >> ConfirmOperator(**placement(task_settings(spec)))
        cast(PlanCorpusOperator, dag.get_task("plan"))._whole_dag = frozenset(dag.task_ids)
    return dag


def _schedule(spec: Spec) -> Any:
    cron, assets_or_time = timetables()
    timetable = None
    if spec.schedule:
        timetable = cron(spec.schedule, timezone="UTC")
        try:
            timetable.validate()
        except AirflowTimetableInvalid as error:
            raise InputError(f"schedule: {error}") from None
    assets = [corpus_asset(name) for name in spec.source.followed] if isinstance(spec.source, CorporaSource) else []
    if spec.watch:
        from prep_ops.airflow.triggers import trigger_for

        watcher = AssetWatcher(name=f"watch_{spec.name}", trigger=trigger_for(spec))
        assets.append(Asset(f"source_of_{spec.name}", watchers=[watcher]))
    if not assets:
        return timetable
    any_of_them = assets[0] if len(assets) == 1 else AssetAny(*assets)
    return assets_or_time(timetable=timetable, assets=any_of_them) if timetable else any_of_them
