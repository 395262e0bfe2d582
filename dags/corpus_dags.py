"""One Airflow DAG, `corpus_<name>`, for each spec in `corpora/` or in `$PREP_OPS_CORPORA`."""

from pathlib import Path

from prep_ops.airflow import corpus_dags

globals().update(corpus_dags(Path(__file__).parent / "corpora"))
