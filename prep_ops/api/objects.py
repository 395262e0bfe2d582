"""A mapping's tables and functions, as the files and modules that a spec can name. They last for one call."""

import functools
import importlib
import inspect
import keyword
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.errors import InputError
from prep_ops.formats.tables import read_batches
from prep_ops.sources.kinds.mappings import OWN_KEYS
from prep_ops.sources.lists.columns import Column, file_column, is_url, text_column, url_column
from prep_ops.sources.own_code import importable_from
from prep_ops.spec.base import GIVEN_MODULE, GIVEN_TABLE
from prep_ops.spec.loading import is_table, parse_spec
from prep_ops.spec.model import Spec
from prep_ops.store.scratch import scratch_folder

# The `def` is for putting the signals in order, which reads only a module's text. That text also identifies the values.
_MODULE = """
import dill, pathlib
def {name}({parameters}): ...
{name} = dill.loads(pathlib.Path(__file__).with_name("{module}.pickle").read_bytes())
"""


@contextmanager
def spec_with_objects(given: Mapping[str, Any]) -> Iterator[Spec]:
    with scratch_folder() as folder, importable_from(str(folder)):
        data = _plain(given)
        data |= {"source": _source(data["source"], folder)} if "source" in data else {}
        if isinstance(signals := data.get("signals"), dict):
            data["signals"] = {
                name: _own(each, f"signals.{name}", folder, kind="python") for name, each in signals.items()
            }
        if isinstance(edits := data.get("edits"), list):
            data["edits"] = [_own(each, f"edits.{at}", folder) for at, each in enumerate(edits)]
        importlib.invalidate_caches()
        yield parse_spec(data, "the spec", os.getcwd())


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _own(settings: Any, key: str, folder: Path, **usual: str) -> Any:
    """A function, alone or as the `call` of its settings."""
    settings = {"call": settings} if callable(settings) else settings
    if isinstance(settings, dict) and callable(function := settings.get("call")):
        return usual | settings | {"call": _call_of(function, key, folder)}
    return settings


def _call_of(function: Callable[..., Any], key: str, folder: Path, version: str | None = None) -> str:
    """One that no module holds, as a notebook's, is known by its code and by the values of the names that it uses."""
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if module != "__main__" and getattr(sys.modules.get(module or ""), name, None) is function:
        return f"{module}:{name}"
    import dill

    try:
        if not version:
            from datasets.fingerprint import Hasher

            version = Hasher.hash(function)
        data, parameters = dill.dumps(function, recurse=True), inspect.signature(function).parameters.values()
    except Exception as error:  # Each type says in its own way that it cannot be copied.
        raise InputError(
            f"{key}: the function runs in a process of its own, and it or something that it uses cannot be sent there "
            f"({error}). Open such things inside the function"
        ) from None
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    written = ", ".join(["*", *(each.name + "=None" * (each.default is not each.empty) for each in named)])
    module, name = (
        f"{GIVEN_MODULE}_{version}",
        name if name.isidentifier() and not keyword.iskeyword(name) else "function",
    )
    (folder / f"{module}.pickle").write_bytes(data)
    (folder / f"{module}.py").write_text(_MODULE.format(name=name, module=module, parameters=written.rstrip("*")))
    return f"{module}:{name}"


def _source(source: Any, folder: Path) -> Any:
    source = {"path": source} if is_table(source) else source
    if not (isinstance(source, dict) and is_table(source.get("path"))):
        return _own(source, "source", folder, kind="python")
    pq.write_table(table := _as_arrow(source["path"]), path := folder / GIVEN_TABLE)
    keys, names = {**source, "path": str(path)}, table.column_names
    if "kind" in keys:
        return keys
    usual = {f"{role}_column": Column("", None, (role,)).among(names) for role in ("label", "split")}
    keys = {key: name for key, name in usual.items() if name} | keys
    urls = url_column(keys.get("url_column")).among(names)
    if "url_column" in keys or (urls and any(map(is_url, table[urls].drop_null()[:100].to_pylist()))):
        return keys | {"kind": "urls"}
    image = file_column(keys.pop("image_column", None))
    columns = {
        "picture": image._replace(usual=(*image.usual, "bytes")),
        "text": text_column(keys.pop("text_column", None)),
    }
    columns |= {role: Column(f"{role}_column", keys.pop(f"{role}_column", None) or None) for role in ("label", "split")}
    if not (columns["picture"].given or columns["picture"].among(names)):
        raise InputError(f"source: the table has no column called url, path or image; it has {', '.join(names[:20])}")
    for column in columns.values():
        column.require(names, "source")
    rows = functools.partial(_rows, keys.pop("path"), {role: column.among(names) for role, column in columns.items()})
    return keys | {"kind": "python", "call": _call_of(rows, "source", folder, "table")}


def _as_arrow(frame: Any) -> pa.Table:
    """A pandas index is a column only if it has a name."""
    try:
        if hasattr(frame, "iterrows"):
            return pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
        return pa.table(frame.collect() if hasattr(frame, "collect") else frame)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"source: each of the table's columns must have one type, and a picture be a URL, a path or bytes: {error}"
        ) from None


def _rows(path: str, roles: dict[str, str | None]) -> Iterator[dict[str, Any]]:
    """As a source of the kind `python` gives them. The table's other columns must not be taken for its keys."""
    for row in (row for batch in read_batches([path]) for row in batch.to_pylist()):
        own = {role: row[name] for role, name in roles.items() if name}
        rest = {"source_" * (name in OWN_KEYS) + name: cell for name, cell in row.items() if name not in roles.values()}
        picture = own.pop("picture")
        yield (
            rest
            | own
            | (picture if isinstance(picture, dict) else {"path" if isinstance(picture, str) else "bytes": picture})
        )
