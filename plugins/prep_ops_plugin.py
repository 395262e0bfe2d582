"""Adds the corpus browser to Airflow, at /prep-ops/."""

from prep_ops.airflow.plugin import PrepOpsPlugin

__all__ = ["PrepOpsPlugin"]
