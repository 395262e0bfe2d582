"""Finding the specs of a deployment."""

import os
from pathlib import Path
from typing import NamedTuple

from prep_ops.airflow.compat import conf
from prep_ops.errors import InputError
from prep_ops.spec.loading import load_spec
from prep_ops.spec.model import Spec


class Discovered(NamedTuple):
    specs: dict[Path, Spec]
    faults: list[str]


def discover(default_folder: str | os.PathLike[str] | None = None) -> Discovered:
    """The specs in `$PREP_OPS_CORPORA` (a list like `$PATH`), else in the given folder, else in `dags/corpora`."""
    chosen = (
        os.environ.get("PREP_OPS_CORPORA") or default_folder or os.path.join(conf.get("core", "dags_folder"), "corpora")
    )
    specs: dict[Path, Spec] = {}
    owners: dict[str, Path] = {}
    faults = []
    for folder in map(Path, filter(None, os.fspath(chosen).split(os.pathsep))):
        if not folder.is_dir():
            faults.append(f"{folder}: no such folder of specs")
        for path in sorted(path.absolute() for path in folder.glob("[!.]*") if path.suffix in (".yaml", ".yml")):
            try:
                spec = load_spec(path)
            except InputError as error:
                faults.append(str(error))
                continue
            if owners.setdefault(spec.name, path) == path:
                specs[path] = spec
            else:
                faults.append(f"{path}: name: {spec.name!r} is already the name of {owners[spec.name]}")
    return Discovered(specs, faults)
