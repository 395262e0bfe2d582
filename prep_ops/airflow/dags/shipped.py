"""The tasks of the DAGs in `dags/` that are not one corpus's: PMD, upkeep, and the report of broken specs."""

import os
from pathlib import Path
from typing import Any

from airflow.sdk import Param, task

from prep_ops.airflow.dags.factory import corpus_tasks, dags_and_faults
from prep_ops.airflow.dags.task_group import task_settings
from prep_ops.airflow.discovery import discover
from prep_ops.airflow.operators.confirm import ConfirmOperator
from prep_ops.airflow.operators.form import corpus_form
from prep_ops.airflow.operators.steps import CollectGarbageOperator, VerifyReleaseOperator
from prep_ops.errors import InputError
from prep_ops.spec.sources import SUBSETS

_UNION = "pmd"


def raise_for_broken_specs(folder: Path) -> None:
    if faults := dags_and_faults(folder)[1]:
        raise InputError("Broken corpus specs:\n" + "\n".join(faults))


def pmd_form() -> dict[str, Param]:
    form = corpus_form()
    subsets = Param(
        ["coco"],
        type="array",
        examples=list(SUBSETS),
        items={"type": "string", "enum": list(SUBSETS)},
        minItems=1,
        title="Subsets",
        description_md="Each is built as the corpus of the same name.",
    )
    split = Param(
        None,
        type=["null", "string"],
        enum=[None, "train", "validation", "test"],
        values_display={"null": "All splits", **{name: name for name in ("train", "validation", "test")}},
        title="Split",
        description_md="Only this split, as a trial. Five subsets have only train.",
    )
    shared = {name: form[name] for name in ("limit", "dry_run", "retry_failed", "force")}
    return {"subsets": subsets, "split": split, **shared}


def add_pmd_tasks(folder: Path) -> None:
    """A deployment's own spec of a subset's name, such as one with a `mirror`, wins over the shipped one."""
    paths = {subset: folder / f"{subset}.yaml" for subset in (*SUBSETS, _UNION)}
    paths |= {spec.name: path for path, spec in discover(folder).specs.items() if spec.name in paths}
    union = paths.pop(_UNION)
    plans: dict[str, Any] = {}
    for subset, path in paths.items():
        try:
            plans[subset] = corpus_tasks(os.fspath(path), group_id=subset, use_form=True).get_child_by_label("plan")
        except InputError:
            continue  # Reported with the other broken specs; choosing it fails below.

    @task.branch
    def choose_subsets(params: Any = None) -> list[str]:
        if broken := [subset for subset in params["subsets"] if subset not in plans]:
            raise InputError(f"the spec of {broken[0]} is broken or missing")
        return [f"{subset}.plan" for subset in params["subsets"]]

    choose_subsets() >> list(plans.values())
    published = [plan.dag.get_task(f"{subset}.publish") for subset, plan in plans.items()]
    published >> ConfirmOperator(chosen_by="subsets")

    @task.short_circuit(trigger_rule="all_done")
    def unless_a_trial(params: Any = None) -> bool:
        """Goes on to refresh the union, also after a subset has failed. A trial has changed no `latest`."""
        return not (params["split"] or params["limit"] or params["dry_run"])

    if not union.exists():
        raise InputError(f"{union} is missing; copy it from the shipped dags/corpora/")
    try:
        refresh = corpus_tasks(os.fspath(union), group_id=_UNION).get_child_by_label("plan")
    except InputError:  # It is reported with the other broken specs.
        return
    published >> unless_a_trial() >> refresh


def add_maintenance_tasks(folder: Path) -> None:
    for path, spec in discover(folder).specs.items():
        try:
            settings: dict[str, Any] = task_settings(spec) | {"spec": os.fspath(path)}
        except InputError:
            continue  # Reported with the other broken specs.
        collect = CollectGarbageOperator(task_id=f"gc_{spec.name}", **settings)
        collect >> VerifyReleaseOperator(task_id=f"verify_{spec.name}", **settings)
