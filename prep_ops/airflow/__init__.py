"""DAGs and task groups made from corpus specs. The operators are in `prep_ops.airflow.operators`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep_ops.airflow.factory import corpus_asset, corpus_dag, corpus_dags, corpus_form, corpus_tasks

__all__ = ["corpus_asset", "corpus_dag", "corpus_dags", "corpus_form", "corpus_tasks"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: every Airflow process imports the plugin from this package.
    if name in __all__:
        from prep_ops.airflow import factory

        return getattr(factory, name)
    raise AttributeError(f"module 'prep_ops.airflow' has no attribute {name!r}")
