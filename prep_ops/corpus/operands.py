"""The SQL that reads an operand from the rows, and the types that a value in `meta` can be read as."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from prep_ops.corpus.columns import Operand
from prep_ops.corpus.summary import HOST
from prep_ops.formats.sql import Database, Relation, among, literal, quoted

# What every row has. `{classes}` is the list of class names.
ROW_COLUMNS = {
    "ref": "ref",
    "text": "nullif(text, '')",
    "label": "label",
    "split": "coalesce(split, 'train')",
    "crop": "crop",
    "host": f"nullif({HOST}, '')",
    "meta": "meta::JSON",
    "caption_words": r"len(regexp_extract_all(coalesce(text, ''), '[^\s\pZ]+'))",
    "caption_repeats": "coalesce(caption_repeats, 0)",
}
# What only the rows of an index have, each with its key in `_OTHER_FORMS`. There, a dropped row has no split.
INDEX_COLUMNS = {"row": "row", "id": "id", "fate": "fate", "detail": "detail", "split": "kept_split"}
_OTHER_FORMS = {
    "class_name": "{classes}[label + 1]",
    "expected_hash": "expected_hash",
    "row": "position + 1",
    "id": "id",
    "fate": "fate",
    "detail": "detail",
    "kept_split": "split",
}
PICTURE_COLUMNS = {"width": "BIGINT", "height": "BIGINT", "file_bytes": "BIGINT", "sha256": "VARCHAR"}
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_READERS = {
    "text": "{}",
    "integer": "try_cast({} AS BIGINT)",
    "number": "nullif(try_cast({} AS DOUBLE), 'nan'::DOUBLE)",
    "decimal comma": "nullif(try_cast(replace({}, ',', '.') AS DOUBLE), 'nan'::DOUBLE)",
    "boolean": "try_cast({} AS BOOLEAN)",
    "time": "try_cast({} AS TIMESTAMP)",
}


def _pointer(key: str) -> str:
    return literal("/" + key.replace("~", "~0").replace("/", "~1"))


def meta_text(key: str) -> str:
    """An empty cell is null."""
    return f"nullif(json_extract_string(meta, {_pointer(key)}), '')"


def possible_types(db: Database, listing: Relation, key: str) -> tuple[list[Any], str | None]:
    """How a column can be read, best first, and one of its values. A few stray words leave it a column of numbers."""
    ((given, numbers, integers, commas, has_decimal_comma, booleans, times, nested, example),) = db.rows(
        f"""SELECT count(*), count(try_cast(cell AS DOUBLE)),
                   count(try_cast(cell AS BIGINT)) FILTER (regexp_full_match(cell, '[+-]?\\d+')),
                   count(*) FILTER (regexp_full_match(cell, '-?\\d+(,\\d+)?')),
                   bool_or(regexp_full_match(cell, '-?(\\d+,(\\d\\d?|\\d{{4,}})|0,\\d+)')),
                   count(try_cast(cell AS BOOLEAN)), count(*) FILTER (regexp_matches(cell, '^\\d{{4}}-\\d\\d-\\d\\d')),
                   count(*) FILTER (cell[1] IN ('[', '{{') AND json_valid(cell)), min(cell[:60])
            FROM (SELECT trim({meta_text(key)}) AS cell FROM {listing}) WHERE NOT {among("lower(cell)", BLANKS)}"""
    )
    types: list[Any] = []
    if 2 * nested > given:
        structure = f"SELECT json_group_structure(try_cast({meta_text(key)} AS JSON)) FROM {listing}"
        types.append({"structure": json.loads(db.value(structure))})
    if has_decimal_comma and 2 * commas >= given:
        types.append("decimal comma")
    elif 2 * numbers >= given:
        types.append("integer" if given and integers == numbers else "number")
    types += [name for name, count in (("boolean", booleans), ("text", given), ("time", times)) if 2 * count >= given]
    return types, example


def unreadable_cells(db: Database, listing: Relation, operand: Operand) -> tuple[int, str | None]:
    """How many filled cells are null when read as the operand's type, and one of them."""
    cell = f"trim({meta_text(operand.key)})"
    is_stray = f"{operand_sql(operand, [])} IS NULL AND NOT {among(f'lower({cell})', BLANKS)}"
    ((count, example),) = db.rows(f"SELECT count(*), min({cell}[:60]) FROM {listing} WHERE {is_stray}")
    return count, example


def operand_sql(operand: Operand, classes: list[str]) -> str:
    if operand.origin == "meta":
        if isinstance(operand.type, dict):
            structure = literal(json.dumps(operand.type["structure"]))
            return f"json_transform(try_cast({meta_text(operand.key)} AS JSON), {structure})"
        return _READERS[operand.type].format(meta_text(operand.key))
    if operand.origin == "signal":
        return f"struct_extract(signals, {literal(operand.key)})"
    if operand.origin == "caption":
        return f"captions[{int(operand.key) + 1}]"
    if operand.origin == "picture":
        value = "lower(hex(sha256))" if operand.key == "sha256" else quoted(operand.key)
        return f"{value}::{PICTURE_COLUMNS[operand.key]}"
    return (ROW_COLUMNS | _OTHER_FORMS)[operand.key].replace("{classes}", f"[{', '.join(map(literal, classes))}]")


def as_struct(values: dict[tuple[str, ...], str]) -> str:
    """The values of one expression, under the names that it uses."""
    fields = {path[0]: sql for path, sql in values.items() if len(path) == 1}
    if in_meta := {path[1:]: sql for path, sql in values.items() if len(path) > 1}:
        fields.setdefault("meta", as_struct(in_meta))
    return "{" + (", ".join(f"{literal(name)}: {sql}" for name, sql in fields.items()) or "'nothing': 0") + "}"


def counts_repeats(operands: Iterable[Operand]) -> bool:
    return any(operand.origin == "row" and operand.key == "caption_repeats" for operand in operands)


def with_repeats(
    db: Database, listing: Relation, operands: list[Operand], table: Callable[[Callable[[], str]], str] | None = None
) -> Relation:
    """The listing, with the number of rows that have each row's caption if an operand needs that.

    `table` gives the rows whose caption repeats, from a query for them.
    """

    def query() -> str:
        return f"""SELECT position, repeats FROM {listing} JOIN (
                       SELECT hash(text) AS text_hash, count(*) AS repeats FROM {listing} WHERE text != ''
                       GROUP BY 1 HAVING repeats > 1) ON text_hash = hash(text)"""

    if not counts_repeats(operands):
        return listing
    return db.view(
        f"""SELECT * EXCLUDE (repeats), coalesce(repeats, (text != '')::INTEGER) AS caption_repeats
            FROM {listing} LEFT JOIN {table(query) if table else db.table(query())} USING (position)"""
    )


def operand_batches(
    db: Database, rows: Relation, expressions: list[list[Operand]], classes: list[str], ending: str = ""
) -> Iterator[tuple[pa.Array, list[pa.Table]]]:
    """Positions, and a table of those rows for each expression."""
    structs = (as_struct({tuple(each.path): operand_sql(each, classes) for each in some}) for some in expressions)
    for batch in db.batches(f"SELECT position, {', '.join(structs)} FROM {rows} {ending}"):
        yield batch.column(0), [pa.Table.from_struct_array(column) for column in batch.columns[1:]]
