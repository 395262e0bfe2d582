"""Registers the plugin where the package is on the path but not installed. Otherwise it does nothing."""

from prep_ops.airflow.plugin import PrepOpsPlugin

__all__ = ["PrepOpsPlugin"]
