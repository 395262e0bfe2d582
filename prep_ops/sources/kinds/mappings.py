"""Rows that users' code yields as mappings: the kind `python`, and the kinds of other packages."""

import hashlib
import json
import math
import operator
import os
import sqlite3
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from prep_ops.clouds import bucket_and_key, cloud_of
from prep_ops.errors import InputError
from prep_ops.fetch.containers.container import Container
from prep_ops.fetch.inputs.inputs import Inputs
from prep_ops.fetch.locations import find_file
from prep_ops.sources.base import Row, Source, as_json_value, bad_row, url_row
from prep_ops.sources.labels import Labels, class_names_among
from prep_ops.sources.lists.texts import as_texts
from prep_ops.sources.own_code import describe, row_function, users_code, with_date
from prep_ops.sources.splits import as_split
from prep_ops.spec.source_base import SourceSettings

OWN_KEYS = ("url", "path", "bytes", "text", "split", "label", "version")
_SPOOL = "the bytes that the source gave"
_LONGEST_BLOB = 900 * 10**6  # Within SQLite's limit.


def open_source(settings: SourceSettings, inputs: Inputs) -> Source:
    return _Reader(settings, inputs).source


class _Reader:
    """The code runs once, and its rows wait on disk: labels are numbered only when all class names are known."""

    def __init__(self, settings: SourceSettings, inputs: Inputs) -> None:
        self.source = Source(self._rows, has_no_fingerprint=True)
        self._settings = settings
        self._inputs = inputs
        self._spool_path = inputs.scratch / "source.sqlite"

    def _mappings(self) -> Generator[Any, None, None]:
        what = describe(self._settings)
        with users_code(what):
            given = with_date(row_function(self._settings), self._inputs.date)()
            if given is None or isinstance(given, str | bytes | Mapping):
                raise InputError(f"{what} must yield a mapping for each row, and returned {type(given).__name__}")
            yield from given

    def _rows(self) -> Iterator[Row]:
        with closing(sqlite3.connect(self._spool_path)) as spool:
            spool.executescript(
                """PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
                   CREATE TABLE rows (row); CREATE TABLE images (name PRIMARY KEY, data)"""
            )
            labels = self._spool_rows(spool)
            spool.commit()
            self.source.classes[:] = class_names_among(labels, self.source)
            numbers = Labels(self.source.classes)
            for (text,) in spool.execute("SELECT row FROM rows ORDER BY rowid"):
                row, label = json.loads(text)
                yield Row(*row)._replace(label=numbers.number(label))

    def _spool_rows(self, spool: sqlite3.Connection) -> set[str]:
        labels: set[str] = set()
        left, split = self._inputs.limit, self._settings.split
        with closing(self._mappings()) as mappings:
            for number, mapping in enumerate(mappings, 1):
                try:
                    rows, label = self._read(mapping, f"row {number}", spool), _label(mapping)
                    lines = [json.dumps([row, label], default=_plain) for row in rows]
                except (ValueError, TypeError) as error:
                    rows, label = [bad_row(f"row {number}", str(error))], None
                    lines = [json.dumps([rows[0], None])]
                spool.executemany("INSERT INTO rows VALUES (?)", zip(lines))
                labels.update(filter(None, [label]))
                if left and (left := left - sum(split in (None, row.split or "train") for row in rows)) <= 0:
                    break
        return labels

    def _read(self, mapping: Any, place: str, spool: sqlite3.Connection) -> list[Row]:
        if not isinstance(mapping, Mapping):
            raise TypeError(f"a {type(mapping).__name__} is not a mapping")
        url, path, data, text, split, _, version = (_cell(mapping, key) for key in OWN_KEYS)
        meta = {key: value for key, value in mapping.items() if key not in OWN_KEYS}
        path = os.fsdecode(path) if path else None
        if url:
            row = url_row(url, None, meta | ({"path": path} if path else {}), place)
        elif path or data is not None:
            row = Row(path or "", None, {"path": path, **meta} if path else meta)
        else:
            raise ValueError("it has none of `url`, `path` and `bytes`")
        if row.reason:
            return [row]
        row = row._replace(split=None if split is None else as_split(split))
        if data is not None:
            row = self._with_bytes(row, data, spool)
        elif path:
            row = self._with_file(row, path)
        if version is not None and data is None:
            row = row._replace(version=str(version))
        return [row._replace(text=caption) for caption in as_texts(text)]

    def _with_bytes(self, row: Row, data: Any, spool: sqlite3.Connection) -> Row:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"`bytes` holds a {type(data).__name__}, not an encoded image")
        sha256 = hashlib.sha256(data := bytes(data)).hexdigest()
        if len(data) <= _LONGEST_BLOB:
            spool.execute("INSERT OR IGNORE INTO images VALUES (?, ?)", (sha256, data))
        self.source.containers.setdefault(_SPOOL, Container(kind="spool", location=str(self._spool_path)))
        ref = row.ref or f"bytes/{sha256}"
        return row._replace(ref=ref, container=_SPOOL, member=sha256, version=sha256, size=len(data))

    def _with_file(self, row: Row, path: str) -> Row:
        if cloud_of(path):
            folder, member = bucket_and_key(path)
            name = folder
        elif os.path.isabs(path):
            name, folder, member = "/", "/", path.lstrip("/")
        else:  # Named apart from where it is, so that a moved project keeps its rows.
            name, folder, member = "the spec's folder", self._inputs.spec_folder, path
        if not (found := find_file(f"{folder.rstrip('/')}/{member}")):
            return row._replace(reason="missing_file", detail=f"there is no file {path}")
        self.source.containers.setdefault(name, Container(kind="folder", location=folder))
        return row._replace(container=name, member=member, version=found.version, size=found.size)


def _cell(mapping: Mapping[str, Any], key: str) -> Any:
    """pandas spells an empty cell as NaN, and then makes the column's whole numbers floats."""
    return None if isinstance(value := mapping.get(key), float) and math.isnan(value) else value


def _label(mapping: Mapping[str, Any]) -> str | None:
    if isinstance(label := _cell(mapping, "label"), float) and label.is_integer():
        label = int(label)
    if label is None or isinstance(label, str):
        return (label or "").strip() or None
    return None if (number := operator.index(label)) == -1 else str(int(number))  # `datasets` spells "none" as -1.


def _plain(value: Any) -> Any:
    """NumPy's and pandas' numbers stay numbers."""
    return value.tolist() if hasattr(value, "tolist") else as_json_value(value)
