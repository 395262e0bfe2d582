"""The list's own columns, which an index has as JSON in `meta`, as typed columns.

A rule may read a stray word among numbers as null. Here a column gets a type only if every cell keeps its value.
"""

import re
from collections.abc import Collection
from contextlib import suppress

import duckdb

from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.operands import BLANKS, meta_text
from prep_ops.formats.sql import Database, Relation, among, literal

_MOST_COLUMNS = 1_000
_LONGEST_STRUCTURE = 5_000  # A mapping with a key for each row stays JSON.
_TYPED_FILES = (".parquet", ".arrow", ".feather", ".json", ".jsonl")
_WHOLE = r"-?(0|[1-9]\d*)"  # 007 is a name.
_DATE = r"\d{4}-\d\d-\d\d"
_CELLS = {  # What those of each type look like, by preference.
    "BIGINT": _WHOLE,
    "DOUBLE": rf"-?(0|[1-9]\d{{0,14}})|({_WHOLE}|-?)\.\d+([eE][-+]?\d+)?|{_WHOLE}[eE][-+]\d+",
    "BOOLEAN": "(?i)true|false",
    "DATE": _DATE,
    "TIMESTAMP": rf"{_DATE}[ T]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?",
}
_HAS_NO_THOUSANDS = r",(\d\d?|\d{4,})$|^-?0,"


def _has_its_own_types(manifest: Manifest) -> bool:
    """Then text stays text, even if it is all digits."""
    source = manifest.settings["source"]
    is_typed = source["kind"] in ("python", "dataset") or str(source.get("path")).lower().endswith(_TYPED_FILES)
    return is_typed and not manifest.settings.get("join")


def own_columns(db: Database, rows: Relation, manifest: Manifest, taken: Collection[str]) -> dict[str, str]:
    """SQL over `meta` for each. One whose name is taken gets `source_` before it."""
    may_be_read = f"(type != 'VARCHAR' OR {not _has_its_own_types(manifest)})"
    fits = {
        kind: f"regexp_full_match(cell, {literal(pattern)}) AND try_cast(cell AS {kind}) NOTNULL"
        + f" AND {may_be_read}" * (kind not in ("DATE", "TIMESTAMP"))  # JSON has no form for those.
        for kind, pattern in _CELLS.items()
    }
    fits["comma"] = rf"regexp_full_match(cell, '{_WHOLE}(,\d+)?') AND {may_be_read}"
    fits["nested"] = "type IN ('ARRAY', 'OBJECT')"
    found = db.rows(
        f"""SELECT key, bool_or(regexp_matches(cell, {literal(_HAS_NO_THOUSANDS)})),
                   {", ".join(f"bool_and({sql}) FILTER (is_filled)" for sql in fits.values())}
            FROM (SELECT field.key, field.id, field.type, trim(field.value ->> '$') AS cell,
                         NOT {among("lower(cell)", BLANKS)} AS is_filled
                  FROM {rows} AS rows, json_each(rows.meta) AS field)
            WHERE key != '' GROUP BY key ORDER BY min(id), key LIMIT {_MOST_COLUMNS}"""
    )
    columns, used = {}, {name.lower() for name in taken}
    for key, has_decimals, *fitting in found:
        kinds = (kind for kind, does in zip(fits, fitting, strict=True) if does and (kind != "comma" or has_decimals))
        name = key
        while name.lower() in used:
            name = f"source_{name}"
        used.add(name.lower())
        columns[name] = _read_as(db, rows, meta_text(key), next(kinds, None))
    return columns


def _read_as(db: Database, rows: Relation, text: str, kind: str | None) -> str:
    filled = f"CASE WHEN NOT {among(f'lower(trim({text}))', BLANKS)} THEN trim({text}) END"
    if kind == "nested":
        with suppress(duckdb.BinderException, duckdb.InvalidInputException):  # As for two keys that differ in case.
            structure = db.value(f"SELECT json_group_structure(({filled})::JSON) FROM {rows}")
            typed = re.sub(r'"NULL"(?!:)', '"VARCHAR"', re.sub(r'"HUGEINT"(?!:)', '"BIGINT"', structure))
            nested = f"json_transform({filled}, {literal(typed)})"
            if len(structure) <= _LONGEST_STRUCTURE and not re.search('"JSON"(?!:)', structure):
                db.schema(f"SELECT {nested} FROM {rows}")
                return nested
        return text
    return f"replace({filled}, ',', '.')::DOUBLE" if kind == "comma" else f"({filled})::{kind}" if kind else text
