"""DAGs and task groups made from corpus specs. Start with `dags/`. The operators are in `operators/`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep_ops.airflow.dags.factory import corpus_dag, corpus_dags, corpus_tasks
    from prep_ops.airflow.dags.shares import shares_dag, shares_dags
    from prep_ops.airflow.dags.task_group import corpus_asset
    from prep_ops.airflow.operators.form import corpus_form

__all__ = ["corpus_asset", "corpus_dag", "corpus_dags", "corpus_form", "corpus_tasks", "shares_dag", "shares_dags"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: every Airflow process imports the plugin from this package.
    if name in __all__:
        from prep_ops.airflow.dags import factory

        return getattr(factory, name)
    raise AttributeError(f"module 'prep_ops.airflow' has no attribute {name!r}")
