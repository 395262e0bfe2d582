"""The Airflow DAG `prep_ops_shares`, by which many workers share the `plan` and `select` of a long list."""

from pathlib import Path

from prep_ops.airflow import shares_dags

globals().update(shares_dags(Path(__file__).parent / "corpora"))
