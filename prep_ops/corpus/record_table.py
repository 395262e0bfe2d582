"""Many records of one step, as columns. A step can then look at 100,000 without making an object of each."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, Self

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from prep_ops.errors import CheckError
from prep_ops.formats.tables import schema_of
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import AnyRecord, Repository

if TYPE_CHECKING:
    from prep_ops.formats.sql import Database, Relation

BLOB = pa.struct(schema_of(Blob))
RECORDS = pa.schema(
    {
        "key": pa.string(),
        "created": pa.string(),
        "part": pa.string(),
        "files": pa.list_(pa.struct({"role": pa.string(), "file": BLOB})),
        "counts": pa.string(),  # This and the next are JSON, and mostly the same for many records.
        "facts": pa.string(),
        # A table of the catalog that has a copy of its lines, its `number` there, and how many records that has.
        "merged": BLOB,
        "number": pa.int32(),
        "merged_records": pa.int32(),
    }
)
# The role of the table that has a line for each picture.
LINES = {"pack": "ledger", "column": "values"}

_adapter = cache(TypeAdapter)


class Records(Generic[AnyRecord]):
    """Each list that it gives has an entry for each record. Indexing and iterating give whole records."""

    def __init__(self, kind: type[AnyRecord], table: pa.Table, rows: np.ndarray | None = None) -> None:
        """`rows` picks lines of the table. They are copied only when a column is asked for."""
        self.kind, self._source, self._rows = kind, table, rows
        self._columns: dict[str, pa.Array] = {}

    def column(self, name: str) -> pa.Array:
        if name not in self._columns:
            whole = self._source[name]
            self._columns[name] = (whole if self._rows is None else whole.take(self._rows)).combine_chunks()
        return self._columns[name]

    @property
    def table(self) -> pa.Table:
        return pa.table([self.column(name) for name in RECORDS.names], schema=RECORDS)

    @classmethod
    def of(cls, kind: type[AnyRecord], records: Iterable[AnyRecord] = ()) -> Self:
        def line(fields: dict[str, Any]) -> dict[str, Any]:
            files = [{"role": role, "file": file} for role, file in fields["files"].items()]
            return fields | {"files": files} | {name: json.dumps(fields[name]) for name in ("counts", "facts")}

        return cls(kind, pa.Table.from_pylist([line(each.model_dump(mode="json")) for each in records], RECORDS))

    def __len__(self) -> int:
        return len(self._source if self._rows is None else self._rows)

    def __getitem__(self, number: int) -> AnyRecord:
        return self._whole(self._source.slice(self._row_numbers()[number], 1).to_pylist()[0])

    def __iter__(self) -> Iterator[AnyRecord]:
        return (self._whole(line) for batch in self.table.to_batches(1_000) for line in batch.to_pylist())

    def _whole(self, line: dict[str, Any]) -> AnyRecord:
        files = {each["role"]: each["file"] for each in line["files"]}
        return self.kind(**line | {"files": files} | {name: json.loads(line[name]) for name in ("counts", "facts")})

    def take(self, numbers: Iterable[int]) -> Self:
        picked = np.asarray(numbers if isinstance(numbers, np.ndarray) else list(numbers), np.int64)
        if np.array_equal(picked, np.arange(len(self))):
            return self
        return type(self)(self.kind, self._source, self._row_numbers()[picked])

    def _row_numbers(self) -> np.ndarray:
        return np.arange(len(self._source)) if self._rows is None else self._rows

    def with_keys(self, keys: Iterable[str]) -> Self:
        """In the order of the keys. Those that it lacks are passed over."""
        numbers = {key: at for at, key in enumerate(self.keys)}
        return self.take(numbers[key] for key in keys if key in numbers)

    def plus(self, others: Iterable[AnyRecord]) -> Self:
        """Followed by those of the others whose keys it lacks."""
        if not (by_key := {each.key: each for each in others}):
            return self
        own = set(self.keys)
        new = self.of(self.kind, (each for key, each in by_key.items() if key not in own))
        rows = None if self._rows is None else np.append(self._rows, len(self._source) + np.arange(len(new)))
        return type(self)(self.kind, pa.concat_tables([self._source, new.table]), rows)

    def sorted_by(self, *columns: str | Sequence[int]) -> Self:
        """Each is a column's name, or a number for each record. Ties keep their order."""
        import pyarrow.compute as pc

        cells = [self.column(each) if isinstance(each, str) else pa.array(each, pa.int64()) for each in columns]
        table = pa.table(cells, names=list(map(str, range(len(cells)))))
        return self.take(np.from_dlpack(pc.sort_indices(table, [(name, "ascending") for name in table.column_names])))

    @cached_property
    def keys(self) -> list[str]:
        return list(self.column("key").to_pylist())

    @cached_property
    def facts(self) -> list[Any]:
        """Equal ones are one object."""
        kind: Any = self.kind.model_fields["facts"].annotation
        return self._parsed("facts", _adapter(kind).validate_json)

    def counts(self, name: str) -> list[int]:
        return self._parsed("counts", lambda text: json.loads(text).get(name, 0))

    def _parsed(self, column: str, parse: Callable[[str], Any]) -> list[Any]:
        encoded = self.column(column).dictionary_encode()
        return list(map(list(map(parse, encoded.dictionary.to_pylist())).__getitem__, encoded.indices.to_pylist()))

    def numbers_by(self, of_facts: Callable[[Any], Any]) -> dict[Any, list[int]]:
        """The records' numbers, by what follows from their facts."""
        numbers = defaultdict[Any, list[int]](list)
        for facts, some in self._by_facts:
            numbers[of_facts(facts)] += some
        return {answer: sorted(some) for answer, some in numbers.items()}

    @cached_property
    def _by_facts(self) -> list[tuple[Any, list[int]]]:
        numbers = defaultdict(list)
        for at, each in enumerate(self.facts):
            numbers[id(each)].append(at)
        return [(self.facts[some[0]], some) for some in numbers.values()]

    @cached_property
    def files(self) -> pa.Table:
        """A line for each file, with its `role` and the number of its `record`."""
        lists = self.column("files")
        role, file = lists.flatten().flatten()
        return pa.table({"record": lists.value_parent_indices(), "role": role, "file": file})

    def of_file(self, role: str, field: str | None = None) -> list[Any]:
        """One field of each record's file, or all as a mapping. None where it has no such file."""
        import pyarrow.compute as pc

        files, found = self.files, [None] * len(self)
        has_role = pc.equal(files["role"], role)
        values = (pc.struct_field(files["file"], field) if field else files["file"]).filter(has_role)
        for at, value in zip(files["record"].filter(has_role).to_pylist(), values.to_pylist(), strict=True):
            found[at] = value
        return found

    def identity(self) -> str:
        """A hash of their keys, and of their tables' checksums."""
        return digest(" ".join(self.keys), " ".join(self.of_file(LINES[self.kind.step_name()], "checksum")))

    def blobs(self, role: str) -> list[Blob]:
        return [Blob(**each) for each in self.of_file(role) if each]

    def attach(
        self, corpus: Repository, db: "Database", schema: pa.Schema, numbers: Sequence[int] | None = None
    ) -> "Relation":
        """The lines of all of them or of some, as `Database.attach` would give them from each record's own table."""
        numbers, role = range(len(self)) if numbers is None else numbers, LINES[self.kind.step_name()]
        ours = self.take(numbers)
        merged = ours.column("merged").flatten()[0].dictionary_encode()
        tables = merged.indices.to_pylist()
        firsts = {table: at for at, table in enumerate(tables) if table is not None}
        blobs = [Blob(**ours.column("merged")[firsts[table]].as_py()) for table in range(len(firsts))]
        try:
            paths = corpus.tables(blobs, db.scratch)
        except CheckError:  # It is only a short cut.
            corpus.forget_catalog()
            paths, tables = [], [None] * len(ours)
        loose = [at for at, table in enumerate(tables) if table is None]
        own = dict(
            zip((numbers[at] for at in loose), corpus.tables(ours.take(loose).blobs(role), db.scratch), strict=True)
        )
        places = zip(numbers, tables, ours.column("number").to_pylist(), strict=True)
        copies = {at: (table, number) for at, table, number in places if table is not None}
        return db.attach_merged(own, paths, copies, schema)
