"""Specs in a DAG bundle that Airflow fetches, such as one from Git. Each machine has its own short-lived copy."""

import tempfile
from pathlib import Path

from prep_ops.airflow.compat import conf
from prep_ops.errors import InputError
from prep_ops.spec.model import Spec


def is_in_a_bundle(location: str) -> bool:
    root = conf.get("dag_processor", "dag_bundle_storage_path", fallback=None)
    bundles = Path(root or Path(tempfile.gettempdir(), "airflow", "dag_bundles"))
    return "://" not in location and Path(location).resolve().is_relative_to(bundles.resolve())


def require_lasting_outputs(spec: Spec, store: str | None) -> None:
    places = {"store": store or spec.store} | {f"exports.{at}.out": each.out for at, each in enumerate(spec.exports)}
    for key, place in places.items():
        if place and is_in_a_bundle(place):
            raise InputError(
                f"{key}: {place} is inside the DAG bundle, which Airflow replaces on each commit; "
                "give an absolute path or a bucket's address"
            )
