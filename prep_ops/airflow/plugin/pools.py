"""A listener in the scheduler. Airflow would leave a task whose pool does not exist waiting for ever."""

from typing import Any

from airflow.listeners import hookimpl

from prep_ops.airflow.compat import fail_in_the_scheduler, tasks_in_absent_pools


@hookimpl
def on_dag_run_running(dag_run: Any) -> None:
    """Fails the `plan` of each build that could not finish. A task could not, since it cannot list the pools."""
    stuck = tasks_in_absent_pools(dag_run)
    for plan in (each for each in dag_run.task_instances if stuck and each.operator == "PlanCorpusOperator"):
        group = plan.task_id.rpartition(".")[0]
        pools = {each.pool for each in stuck if not group or each.task_id.startswith(f"{group}.")}
        if pools and plan.state is None:
            note = f"Airflow has no pool {min(pools)!r}. Create it under Admin, Pools, or mend the spec's `airflow`."
            fail_in_the_scheduler(dag_run, plan, note)
