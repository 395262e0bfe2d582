"""DuckDB over stored tables, within a memory limit."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from prep_ops.concurrency import usable_cores
from prep_ops.errors import StoreError
from prep_ops.formats.tables import ROW_GROUP, write_table


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._connection = connection
        self._folder = folder

    def run(self, query: str, **parameters: Any) -> None:
        self._connection.execute(query, parameters)

    def rows(self, query: str, **parameters: Any) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, parameters).fetchall()

    def value(self, query: str, **parameters: Any) -> Any:
        return self.rows(query, **parameters)[0][0]

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        yield from self._connection.sql(query).to_arrow_reader(ROW_GROUP)

    def attach(self, name: str, paths: Sequence[str | Path], schema: pa.Schema) -> None:
        """A view of Parquet files, with each row's `file_number` and its `line` in that file."""
        # DuckDB reads wildcards and partitions into paths, so it sees only links with plain names.
        links = Path(tempfile.mkdtemp(dir=self._folder))
        for number, path in enumerate(paths):
            (links / f"{number:08}.parquet").symlink_to(path)
        if not paths:
            write_table(links / "empty.parquet", schema.empty_table())
        pattern = str(links / "*.parquet").replace("'", "''")
        self.run(
            f"""CREATE OR REPLACE VIEW {name} AS
                SELECT *, file_index::INTEGER AS file_number, file_row_number::INTEGER AS line
                FROM read_parquet('{pattern}', hive_partitioning = false)"""
        )

    def attach_table(self, name: str, table: pa.Table) -> None:
        self.attach(name, [write_table(Path(tempfile.mkdtemp(dir=self._folder)) / "t.parquet", table)], table.schema)


@contextmanager
def database(scratch: Path) -> Iterator[Database]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    settings: dict[str, Any] = {
        "memory_limit": os.environ.get("PREP_OPS_SQL_MEMORY") or "700MB",
        "temp_directory": str(folder / "spill"),
        "threads": min(4, usable_cores()),  # Each thread needs memory of its own.
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield Database(connection, folder)
    except duckdb.OutOfMemoryException as error:
        raise StoreError(f"a join ran out of memory or disk; raise $PREP_OPS_SQL_MEMORY: {error}") from None
    except duckdb.IOException as error:
        raise StoreError(f"{scratch}: {error}") from None
