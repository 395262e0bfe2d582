"""The source kind `sql`: each row of a query on a SQLite database is a row of the corpus."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from prep_ops import SourceSettings


class SqlSource(SourceSettings):
    database: Path
    query: str

    def rows(self, date: str = "") -> Iterator[dict[str, Any]]:
        """The query's columns are named `url`, `text` and so on. It may use `:date`, the as-of date."""
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            yield from map(dict, connection.execute(self.query, {"date": date}))
