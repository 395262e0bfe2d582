"""What one share of a round can get from earlier rounds, and leave for later ones."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.concurrency import thread_map
from prep_ops.formats.sql import Database, Relation
from prep_ops.rounds.parcels import RECEIVER, Parcel, read_slot, tables_in, write_parcels
from prep_ops.store.documents import Blob, Data
from prep_ops.store.repository import Repository


def owners(weights: Sequence[float], count: int) -> list[int]:
    """Which share gets each of some things. Neighbours stay together, and each share gets about the same weight."""
    total, ends = sum(weights) or 1, itertools.accumulate(weights)
    return [min(int((end - weight / 2) * count / total), count - 1) for end, weight in zip(ends, weights, strict=True)]


class SentTable(Data):
    columns: dict[str, str]  # With DuckDB's types.
    parcels: list[Parcel]
    is_for_all: bool


class Round(Data):
    """What some shares of a round have left."""

    results: list[Any] = []  # One for each share.
    tables: dict[str, SentTable] = {}

    @classmethod
    def of(cls, shares: Sequence["Round"]) -> "Round":
        tables = {name: table for each in shares for name, table in each.tables.items()}
        for name, table in tables.items():
            parcels = [parcel for each in shares if name in each.tables for parcel in each.tables[name].parcels]
            tables[name] = table.but(parcels=parcels)
        return cls(results=[result for each in shares for result in each.results], tables=tables)


class Share:
    """It has a database of its own. Its files are kept in `folder` of the corpus."""

    def __init__(self, corpus: Repository, db: Database, folder: str, number: int = 0, count: int = 1) -> None:
        self.corpus, self.db, self.number, self.count = corpus, db, number, count
        self._folder = folder
        self.tables: dict[str, SentTable] = {}

    def of(self, weights: Sequence[float]) -> list[int]:
        """The numbers of those things that it gets."""
        return [at for at, owner in enumerate(owners(weights, self.count)) if owner == self.number]

    def send(self, name: str, query: str, to: str | None = None) -> None:
        """`to` is SQL for the number of the share that is to get a row. Without it, every share gets all rows."""
        rows = self.db.exact_tables(f"SELECT *, ({to or 0})::USMALLINT AS {RECEIVER} FROM ({query})")
        parcels = [
            Parcel(file=self.corpus.put_aside(self._folder, file.path, file.checksum), slots=slots)
            for file, slots in write_parcels(rows, self.db.scratch / "rows.parcel")
        ]
        self.tables[name] = SentTable(columns=self.db.types(query), parcels=parcels, is_for_all=to is None)

    def receive(self, round: Round, name: str) -> Relation:
        """A table of the rows that were sent to it, in no promised order."""
        sent = round.tables[name]
        slot = 0 if sent.is_for_all else self.number
        slots = thread_map(
            lambda parcel: read_slot(self.corpus, parcel, slot), sent.parcels, 2 if sent.is_for_all else 8
        )
        rows = self.db.table_of(sent.columns, itertools.chain.from_iterable(map(tables_in, slots)))
        pa.default_memory_pool().release_unused()  # The joins need it next.
        return rows

    def keep(self, path: Path) -> Any:
        """Gives what the share's result must have, for a later share to `fetch` the file."""
        return self.corpus.put_aside(self._folder, path).model_dump()

    def fetch(self, kept: Any) -> Path:
        """Also of any stored file."""
        return kept if isinstance(kept, Path) else self.corpus.checked(Blob.model_validate(kept), self.db.scratch)


class OnlyShare(Share):
    """Its tables stay in its database, and its files where they are."""

    @cached_property
    def _relations(self) -> dict[str, Relation]:
        return {}

    def send(self, name: str, query: str, to: str | None = None) -> None:
        self._relations[name] = self.db.table(query)

    def receive(self, round: Round, name: str) -> Relation:
        return self._relations[name]

    def keep(self, path: Path) -> Any:
        return path
