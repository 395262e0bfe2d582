"""DuckDB over stored tables, within a memory limit."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NewType

import duckdb
import pyarrow as pa

from prep_ops.concurrency import Once, read_ahead, usable_cores
from prep_ops.errors import StoreError
from prep_ops.formats.tables import GROUP_BYTES, regrouped, write_stream, write_table
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

# The name of a table or view. The database makes it up, so code can only get one as an argument.
Relation = NewType("Relation", str)
# What a table that has the lines of many files adds to them: each file's number in it, and the line's in that file.
MERGED_COLUMNS = pa.schema({"record": pa.int32(), "its_line": pa.int32()})
_MOST_NUMBERS_IN_A_CONDITION = 200
_ROWS_AT_ONCE = 2_048  # As many as DuckDB works on at once anyway.
# Opening one takes longer than hashing a short list, so threads share it. A fork gets its own.
_small_database: Once[int, duckdb.DuckDBPyConnection] = Once(lambda _pid: duckdb.connect(config={"threads": 1}), 8)


def literal(text: str) -> str:
    plain = "'" + text.replace("'", "''") + "'"
    return "(" + plain.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else plain


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def numbers_sql(numbers: Iterable[int | None]) -> str:
    """A list. As one text, a long one is parsed far sooner."""
    return f"('[{','.join('NULL' if each is None else str(each) for each in numbers)}]'::BIGINT[])"


def among(value: str, choices: Iterable[str | int]) -> str:
    """A condition. Unlike a bound list, it may be empty, and does not make DuckDB load pandas."""
    choices = list(choices)
    if len(numbers := [each for each in choices if isinstance(each, int)]) > _MOST_NUMBERS_IN_A_CONDITION:
        return f"{value} IN (SELECT unnest({numbers_sql(numbers)}))"
    listed = ", ".join(literal(choice) if isinstance(choice, str) else str(choice) for choice in choices)
    return f"{value} IN ({listed})" if listed else "false"


def class_name_sql(classes: Sequence[str]) -> str:
    """The name of each row's `label`."""
    return f"([{', '.join(map(literal, classes))}]::VARCHAR[])[label + 1]"


def sha256_of_each(texts: pa.ChunkedArray) -> pa.Array:
    """`hashlib` is as fast on one core, but holds Python's lock for short texts."""
    return selected_from(pa.table({"text": texts}), "unhex(sha256(text))").column(0).combine_chunks()


def selected_from(rows: pa.Table, cells: str) -> pa.Table:
    """In the same order."""
    with _small_database(os.getpid()).cursor() as connection:
        return pa.table(connection.from_arrow(rows).select(cells).arrow())


def applied(function: str, text: str) -> str:
    """One of DuckDB's functions, on one text."""
    with _small_database(os.getpid()).cursor() as connection:
        return str(connection.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])


def _scan(paths: str, number: str) -> str:
    return f"""SELECT *, {number}::INTEGER AS file_number, file_row_number::INTEGER AS line
               FROM read_parquet({paths}, hive_partitioning = false)"""


def _gathered(pieces: Iterable[pa.RecordBatch | pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for piece in pieces:
        held.append(pa.table(piece))
        if (size := size + piece.get_total_buffer_size()) >= 2 * GROUP_BYTES:
            yield pa.concat_tables(held, promote_options="default")
            held, size = [], 0
    if held:
        yield pa.concat_tables(held, promote_options="default")


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self._connection = connection
        self.scratch = scratch  # A folder for whoever works with it. It lasts as long as the database does.
        self._numbers = itertools.count()
        self._subsets: dict[Relation, Callable[[list[int]], Relation]] = {}

    def run(self, query: str) -> None:
        self._connection.execute(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(query).fetchall()

    def column(self, query: str) -> list[Any]:
        return [value for (value,) in self.rows(query)]

    def value(self, query: str) -> Any:
        return self.rows(query)[0][0]

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        for table in regrouped(self._connection.sql(query).arrow(_ROWS_AT_ONCE)):
            yield from table.to_batches()

    def arrow(self, query: str) -> pa.Table:
        found = self._connection.sql(query)
        return pa.table({}) if found is None else found.arrow().read_all()

    def exact_tables(self, query: str) -> Iterator[pa.Table]:
        """In Arrow's types that give back DuckDB's own, for `table_of`."""
        self.run("SET arrow_lossless_conversion = true")
        yield from _gathered(self._connection.sql(query).arrow(_ROWS_AT_ONCE))
        self.run("RESET arrow_lossless_conversion")

    def types(self, query: str) -> dict[str, str]:
        return {name: kind for name, kind, *_ in self.rows(f"DESCRIBE {query}")}

    def table_of(self, types: Mapping[str, str], tables: Iterable[pa.Table]) -> Relation:
        table = self.table(
            f"SELECT {', '.join(f'NULL::{kind} AS {quoted(name)}' for name, kind in types.items())} LIMIT 0"
        )
        for rows in read_ahead(_gathered(tables)):
            self._connection.from_arrow(rows.__arrow_c_stream__()).insert_into(table)
        return table

    def schema(self, query: str) -> pa.Schema:
        return pa.table(self._connection.sql(f"FROM ({query}) LIMIT 0").arrow()).schema

    def view(self, query: str) -> Relation:
        return self._create("VIEW", query)

    def table(self, query: str) -> Relation:
        """The query's result, worked out once."""
        return self._create("TEMP TABLE", query)

    def drop(self, table: Relation) -> None:
        self.run(f"DROP TABLE {table}")

    def _create(self, kind: str, query: str) -> Relation:
        name = Relation(f"relation_{next(self._numbers)}")
        self.run(f"CREATE {kind} {name} AS {query}")
        return name

    def attach(self, paths: Sequence[str | Path], schema: pa.Schema) -> Relation:
        """A view of Parquet files, with each row's `file_number` and its `line` in that file."""
        # DuckDB reads wildcards and partitions into paths, so it sees only links with plain names.
        links = Path(tempfile.mkdtemp(dir=self.scratch))
        for number, path in enumerate(paths):
            (links / f"{number:08}.parquet").symlink_to(path)
        if not paths:
            write_table(links / "empty.parquet", pa.Table.from_batches([], schema))

        def subset(numbers: list[int]) -> Relation:
            some = ", ".join(literal(str(links / f"{number:08}.parquet")) for number in numbers)
            return self.view(_scan(f"[{some}]", f"{numbers_sql(numbers)}[file_index::INTEGER + 1]"))

        self._subsets[attached := self.view(_scan(literal(str(links / "*.parquet")), "file_index"))] = subset
        return attached

    def attach_merged(
        self, own: Mapping[int, str], merged: Sequence[str], copies: Mapping[int, tuple[int, int]], schema: pa.Schema
    ) -> Relation:
        """As `attach`, by the files' numbers. `copies` say where `merged` tables have the lines of those not `own`."""
        if not copies and list(own) == list(range(len(own))):
            return self.attach(list(own.values()), schema)
        own_files, merged_files = self.attach(list(own.values()), schema), self.attach(merged, schema)
        columns = ", ".join(map(quoted, schema.names)) if merged else "* EXCLUDE (file_number, line)"
        places = {number: at for at, number in enumerate(own)}

        def subset(numbers: list[int]) -> Relation:
            some = self.some_files(own_files, (places[number] for number in numbers if number in places))
            query = f"SELECT {columns}, {numbers_sql(own)}[file_number + 1]::INTEGER AS file_number, line FROM {some}"
            wanted: list[dict[int, int]] = [{} for _ in merged]
            for number in numbers:
                if number in copies:
                    wanted[copies[number][0]][copies[number][1]] = number
            if not any(wanted):
                return self.view(query)
            counts = [max(each, default=-1) + 1 for each in wanted]
            ours = numbers_sql(each.get(at) for each, count in zip(wanted, counts, strict=True) for at in range(count))
            start = f"{numbers_sql(itertools.accumulate(counts, initial=1))}[file_number + 1]"
            copied = f"""FROM (SELECT {columns}, {ours}[{start} + record]::INTEGER AS number, its_line
                               FROM {self.some_files(merged_files, (at for at, each in enumerate(wanted) if each))}
                               WHERE record < {numbers_sql(counts)}[file_number + 1])
                         WHERE number IS NOT NULL"""
            copied = f"SELECT {columns}, number AS file_number, its_line AS line {copied}"
            return self.view(f"{copied} UNION ALL {query}" if own else copied)

        self._subsets[attached := subset([*own, *copies])] = subset
        return attached

    def attach_stored(self, corpus: Repository, tables: Iterable[Blob], schema: pa.Schema) -> Relation:
        return self.attach(corpus.tables(tables, self.scratch), schema)

    def some_files(self, attached: Relation, numbers: Iterable[int]) -> Relation:
        """The rows of some of the attached files. With a filter on `file_number`, DuckDB would still read them all."""
        return self._subsets[attached](some) if (some := sorted(numbers)) else self.view(f"FROM {attached} LIMIT 0")

    def matching(self, rows: Relation, column: str, others: Relation) -> Relation:
        """A table of the rows that share a value with the others. Of most attached files, it reads only that column."""
        is_shared = f"{column} IN (SELECT {column} FROM {others})"
        if rows in self._subsets:
            rows = self.some_files(rows, self.column(f"SELECT DISTINCT file_number FROM {rows} WHERE {is_shared}"))
        return self.table(f"FROM {rows} WHERE {is_shared}")

    def attach_numbered(self, paths: Mapping[int, str], schema: pa.Schema) -> Relation:
        """Some files of a table, under the numbers that they have among all."""
        return self.attach_merged(paths, [], {}, schema)

    def attach_rows(self, rows: Iterable[Sequence[Any]], schema: pa.Schema) -> Relation:
        columns = list(zip(*rows, strict=True))
        return self.attach_stream([pa.table(columns, schema=schema)] if columns else [], schema)

    def attach_stream(self, tables: Iterable[pa.Table], schema: pa.Schema) -> Relation:
        path = Path(tempfile.mkdtemp(dir=self.scratch)) / "rows.parquet"
        return self.attach([write_stream(path, tables, schema)], schema)

    def first_of_each(self, rows: Relation, key: str, order: str) -> Relation:
        """Of attached rows with one `key`, those that come first in an order. Few keys repeat, so few are sorted."""
        later = self.table(
            f"""SELECT file_number, line FROM {rows}
                WHERE {key} IN (SELECT {key} FROM {rows} GROUP BY {key} HAVING count(*) > 1)
                QUALIFY rank() OVER (PARTITION BY {key} ORDER BY {order}) > 1"""
        )
        return self.view(f"FROM {rows} ANTI JOIN {later} USING (file_number, line)")


def without_progress_bar(connection: duckdb.DuckDBPyConnection) -> None:
    with suppress(duckdb.InvalidInputException):  # In a notebook without widgets it is off, and cannot be set.
        connection.execute("SET enable_progress_bar = false")


@contextmanager
def database(scratch: Path | None = None, memory: str = "700MB") -> Iterator[Database]:
    """By default, in a scratch folder of its own."""
    settings: dict[str, Any] = {
        "memory_limit": os.environ.get("PREP_OPS_SQL_MEMORY") or memory,
        "threads": min(4, usable_cores()),  # Each thread needs memory of its own.
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    with nullcontext(scratch) if scratch else scratch_folder() as folder:
        try:
            with duckdb.connect(config=settings | {"temp_directory": tempfile.mkdtemp(dir=folder)}) as connection:
                without_progress_bar(connection)
                yield Database(connection, folder)
        except duckdb.OutOfMemoryException as error:
            raise StoreError(f"a join ran out of memory or disk; raise $PREP_OPS_SQL_MEMORY: {error}") from None
        except duckdb.IOException as error:
            raise StoreError(f"{folder}: {error}") from None
