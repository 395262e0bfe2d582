"""Finding the specs of a deployment."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from prep_ops.airflow.compat import conf
from prep_ops.clouds import CLOUDS
from prep_ops.errors import InputError
from prep_ops.spec.base import NAME_PATTERN
from prep_ops.spec.loading import load_spec, specs_in
from prep_ops.spec.model import Spec


class BrokenSpec(NamedTuple):
    """As much of a spec as can be read, so that the browser can still show its corpus."""

    name: str
    store: str | None
    conn_ids: dict[str, str]
    fault: str


class Discovered(NamedTuple):
    specs: dict[Path, Spec]
    faults: list[str]
    broken: list[BrokenSpec]


def _broken(path: Path, fault: str) -> BrokenSpec:
    """Each key is read from its own line, since the file may not even be YAML."""
    try:
        text = path.read_text("utf-8-sig", "replace")
    except OSError:
        text = ""

    def value(pattern: str) -> str | None:
        found = re.search(
            rf"""{pattern}["']?: *(?:"([^"\n]+)"|'([^'\n]+)'|([^\s#,}}][^#,}}\n]*))""", text, re.MULTILINE
        )
        return found[found.lastindex or 0].strip() if found else None

    name, store = value("^name") or path.stem, value("^store")
    if store and "://" not in store:
        store = os.path.normpath(path.parent / os.path.expanduser(store))
    name = name if re.fullmatch(NAME_PATTERN, name) else "spec_" + re.sub(r"[^A-Za-z0-9_.-]", "_", path.stem)[:90]
    conn_ids = {scheme: found for scheme, cloud in CLOUDS.items() if (found := value(rf"^[^#\n]*{cloud.conn_key}"))}
    return BrokenSpec(name, store, conn_ids, fault)


def discover(default_folder: str | os.PathLike[str] | None = None) -> Discovered:
    """The specs in `$PREP_OPS_CORPORA` (a list like `$PATH`), else in the given folder, else in `dags/corpora`."""
    chosen = (
        os.environ.get("PREP_OPS_CORPORA") or default_folder or os.path.join(conf.get("core", "dags_folder"), "corpora")
    )
    specs: dict[Path, Spec] = {}
    owners: dict[str, Path] = {}
    faults, broken = [], []
    for folder in map(Path, filter(None, os.fspath(chosen).split(os.pathsep))):
        if not folder.is_dir():
            faults.append(f"{folder}: no such folder of specs")
        for path in specs_in(folder):
            try:
                spec = load_spec(path)
            except InputError as error:
                faults.append(str(error))
                broken.append(_broken(path, str(error)))
                continue
            if owners.setdefault(spec.name, path) == path:
                specs[path] = spec
            else:
                faults.append(f"{path}: name: {spec.name!r} is already the name of {owners[spec.name]}")
    return Discovered(specs, faults, broken)
