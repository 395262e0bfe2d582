"""Users' SQL expressions. They run in a database of their own, which holds nothing and can reach nothing."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from prep_ops.errors import InputError
from prep_ops.formats.sql import literal, without_progress_bar

_REFUSED = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's number",
}
# With these, the same rows could get another verdict tomorrow.
_CHANGING = re.compile(
    r"random|setseed|(gen_random_)?uuid(v\d)?|now|today|ago|age|localtime(stamp)?|(get_|txid_)?current\w*"
    r"|transaction_timestamp|nextval|currval|sleep_ms|getenv|getvariable"
)
_KEYWORDS_FOR_NOW = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
_macros: dict[str, str | None] = {}
_ONLY_THIS_ROW = "it may use only the values of its own row"


class ExpressionError(InputError):
    """The message does not say which of the spec's expressions it is about."""


def _cause(error: duckdb.Error) -> str:
    said = re.sub(r"^[\w ]+ Error: ", "", str(error).partition("\n\nLINE")[0].partition("\n\tCandidate")[0])
    return " ".join(said.split())[:400]


def _nodes(tree: Any, bound: frozenset[str] = frozenset()) -> Iterator[dict[str, Any]]:
    """Every node of a syntax tree, but for the uses of a lambda's own arguments."""
    if isinstance(tree, dict):
        if tree.get("class") == "COLUMN_REF" and tree["column_names"][0].lower() in bound:
            return
        if tree.get("class") == "LAMBDA" and tree["expr"]["class"] != "CONSTANT":  # That one is JSON's arrow.
            bound |= {node["column_names"][0].lower() for node in _nodes(tree["lhs"]) if "column_names" in node}
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child, bound)


class Sandbox:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def _parsed(self, query: str) -> Any:
        return json.loads(self._connection.execute(f"SELECT json_serialize_sql({literal(query)})").fetchall()[0][0])

    def _is_changing(self, function: str, callers: tuple[str, ...] = ()) -> bool:
        """Some of DuckDB's functions are macros, which call others."""
        if not _macros:
            query = "SELECT function_name, string_agg(macro_definition) FROM duckdb_functions() GROUP BY 1"
            _macros.update(self._connection.execute(query).fetchall())
        definition = (_macros.get(function) or "").lower() if function not in callers else ""
        called = re.findall(rf"\w+(?=\"?\()|{'|'.join(_KEYWORDS_FOR_NOW)}", definition)
        return bool(_CHANGING.fullmatch(function)) or any(
            self._is_changing(each, (*callers, function)) for each in called
        )

    def names_in(self, sql: str) -> list[list[str]]:
        """The dotted names that an expression uses. It is refused if it is more than that, or could change."""
        # Only a single expression is valid both bare and in brackets.
        for query in (f"SELECT {sql}\n", f"SELECT CASE WHEN {sql}\n THEN 1 END", f"SELECT ({sql}\n)"):
            if (tree := self._parsed(query))["error"]:
                hint = "; write AND, OR and NOT as words" * bool(re.search(r"&&|!(?!=)", sql))
                raise ExpressionError(f"not one SQL expression: {tree['error_message']}{hint}")
        names = []
        for node in _nodes(tree["statements"]):
            if what := _REFUSED.get(node.get("class", "")):
                raise ExpressionError(f"{what} is not allowed: {_ONLY_THIS_ROW}")
            function, path = node.get("function_name", "").lower(), node.get("column_names", [""])
            if function.startswith("json_serialize_"):  # These take a whole query as text.
                raise ExpressionError(f"{function} is not allowed: {_ONLY_THIS_ROW}")
            if (function and self._is_changing(function)) or path[0].lower() in _KEYWORDS_FOR_NOW:
                raise ExpressionError(
                    f"{function or path[0]} is not allowed, since the same rows must give the same result on any day"
                    + "; for a fixed share of the rows, write md5_number(ref) % 100 < 10" * (function == "random")
                )
            if node.get("class") == "COLUMN_REF":
                names.append(path)
            elif function and node["schema"] not in ("", "main"):  # As in `text.lower()`.
                names.append([*filter(None, [node["catalog"]]), node["schema"]])
        return names

    def evaluate(self, sql: str, rows: pa.Table) -> pa.ChunkedArray:
        """A value for each row."""
        try:
            self._connection.register("input", rows)
            # In WHERE, an aggregate or UNNEST is an error, so that no row can affect another.
            self._connection.execute(f"DESCRIBE SELECT 1 FROM input WHERE ({sql}\n) IS NULL").fetchall()
            return pa.table(self._connection.sql(f"SELECT ({sql}\n) FROM input").arrow()).column(0)
        except duckdb.Error as error:
            raise ExpressionError(_cause(error)) from None


@contextmanager
def sandbox() -> Iterator[Sandbox]:
    settings: dict[str, Any] = {
        "enable_external_access": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "memory_limit": "500MB",
        "threads": 1,
    }
    with duckdb.connect(config=settings) as connection:
        without_progress_bar(connection)
        connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
        yield Sandbox(connection)


@contextmanager
def faults_named(key: str, sql: str) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        raise InputError(f"{key}: in {sql!r}, {error}") from None
