"""The last task of a DAG of ours, which keeps a run from being green without having published."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import BaseOperator

from prep_ops.airflow.compat import AirflowFailException, AirflowSkipException


class ConfirmOperator(BaseOperator):
    """Fails unless the run has published, found nothing to publish, or was never meant to.

    Marking a run skips its waiting tasks, and Airflow takes skipped last tasks for success. So this is a teardown
    task, which Airflow does not skip.

    :param chosen_by: The param that lists the task groups to look at. Else the tasks are in no group.
    """

    def __init__(self, *, chosen_by: str | None = None, **kwargs: Any) -> None:
        super().__init__(task_id="confirm", doc_md=(type(self).__doc__ or "").partition("\n")[0], **kwargs)
        self.chosen_by = chosen_by
        self.as_teardown(on_failure_fail_dagrun=True)

    def execute(self, context: Any) -> None:
        pull = context["ti"].xcom_pull
        prefixes = [f"{group}." for group in context["params"][self.chosen_by]] if self.chosen_by else [""]
        builds = [prefix for prefix in prefixes if not pull(f"{prefix}plan", key="skipped")]
        for prefix in builds:
            planned, published = (pull(f"{prefix}{task}", key="run") for task in ("plan", "publish"))
            if planned != published and (refusal := pull(f"{prefix}validate", key="refusal")):
                raise AirflowFailException(
                    f"a gate refused this build, and would refuse the same rows again: {refusal['failed_checks'][0]}. "
                    "Mend the source or the spec and run again, or run it with Force. Nothing that was fetched is lost"
                )
            if not isinstance(planned, Mapping) or planned != published:
                raise AirflowFailException(
                    f"`{prefix}publish` has not finished this run's build: a task before it failed, or was marked or "
                    "skipped. Trigger a new run, or clear all of this one's tasks. Nothing that was fetched is lost"
                )
        if not builds:
            raise AirflowSkipException("this run was not to build")
