"""Many records of one step, as columns. A step can then look at 100,000 without making an object of each."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, Self

import pyarrow as pa
from pydantic import TypeAdapter

from prep_ops.errors import CheckError
from prep_ops.formats.tables import schema_of
from prep_ops.store.documents import Blob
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

    def __init__(self, kind: type[AnyRecord], table: pa.Table) -> None:
        self.kind, self.table = kind, table

    @classmethod
    def of(cls, kind: type[AnyRecord], records: Iterable[AnyRecord] = ()) -> Self:
        def line(fields: dict[str, Any]) -> dict[str, Any]:
            files = [{"role": role, "file": file} for role, file in fields["files"].items()]
            return fields | {"files": files} | {name: json.dumps(fields[name]) for name in ("counts", "facts")}

        return cls(kind, pa.Table.from_pylist([line(each.model_dump(mode="json")) for each in records], RECORDS))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, number: int) -> AnyRecord:
        return self._whole(self.table.slice(range(len(self))[number], 1).to_pylist()[0])

    def __iter__(self) -> Iterator[AnyRecord]:
        return (self._whole(line) for batch in self.table.to_batches(1_000) for line in batch.to_pylist())

    def _whole(self, line: dict[str, Any]) -> AnyRecord:
        files = {each["role"]: each["file"] for each in line["files"]}
        return self.kind(**line | {"files": files} | {name: json.loads(line[name]) for name in ("counts", "facts")})

    def take(self, numbers: Iterable[int]) -> Self:
        if (numbers := list(numbers)) == list(range(len(self))):
            return self
        return type(self)(self.kind, self.table.take(pa.array(numbers, pa.int64())))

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
        return type(self)(self.kind, pa.concat_tables([self.table, new.table]))

    def sorted_by(self, *columns: Sequence[Any]) -> Self:
        """Ties keep their order."""
        return self.take(sorted(range(len(self)), key=list(zip(*columns, strict=True)).__getitem__))

    @cached_property
    def keys(self) -> list[str]:
        return list(self.table["key"].to_pylist())

    @property
    def created(self) -> list[str]:
        return list(self.table["created"].to_pylist())

    @cached_property
    def facts(self) -> list[Any]:
        """Equal ones are one object."""
        kind: Any = self.kind.model_fields["facts"].annotation
        return self._parsed("facts", _adapter(kind).validate_json)

    def counts(self, name: str) -> list[int]:
        return self._parsed("counts", lambda text: json.loads(text).get(name, 0))

    def _parsed(self, column: str, parse: Callable[[str], Any]) -> list[Any]:
        encoded = self.table[column].combine_chunks().dictionary_encode()
        return list(map(list(map(parse, encoded.dictionary.to_pylist())).__getitem__, encoded.indices.to_pylist()))

    def numbers_by(self, of_facts: Callable[[Any], Any]) -> dict[Any, list[int]]:
        """The records' numbers, by what follows from their facts."""
        answers, numbers = {id(each): each for each in self.facts}, defaultdict(list)
        answers = {identity: of_facts(each) for identity, each in answers.items()}
        for at, each in enumerate(self.facts):
            numbers[answers[id(each)]].append(at)
        return dict(numbers)

    @cached_property
    def files(self) -> pa.Table:
        """A line for each file, with its `role` and the number of its `record`."""
        lists = self.table["files"].combine_chunks()
        role, file = lists.flatten().flatten()
        return pa.table({"record": lists.value_parent_indices(), "role": role, "file": file})

    def of_file(self, role: str, field: str | None = None) -> list[Any]:
        """One field of each record's file, or all as a mapping. None where it has no such file."""
        import pyarrow.compute as pc

        files, found = self.files.filter(pc.equal(self.files["role"], role)), [None] * len(self)
        values = pc.struct_field(files["file"], field) if field else files["file"]
        for at, value in zip(files["record"].to_pylist(), values.to_pylist(), strict=True):
            found[at] = value
        return found

    def identity(self) -> list[tuple[str, str]]:
        """Each one's key, with the checksum of its table."""
        return list(zip(self.keys, self.of_file(LINES[self.kind.step_name()], "checksum"), strict=True))

    def blobs(self, role: str) -> list[Blob]:
        return [Blob(**each) for each in self.of_file(role) if each]

    def attach(
        self, corpus: Repository, db: "Database", schema: pa.Schema, numbers: Sequence[int] | None = None
    ) -> "Relation":
        """The lines of all of them or of some, as `Database.attach` would give them from each record's own table."""
        numbers, role = range(len(self)) if numbers is None else numbers, LINES[self.kind.step_name()]
        ours = self.take(numbers)
        merged = ours.table["merged"].combine_chunks().flatten()[0].dictionary_encode()
        tables = merged.indices.to_pylist()
        firsts = {table: at for at, table in enumerate(tables) if table is not None}
        blobs = [Blob(**ours.table["merged"][firsts[table]].as_py()) for table in range(len(firsts))]
        try:
            paths = corpus.tables(blobs, db.scratch)
        except CheckError:  # It is only a short cut.
            corpus.forget_catalog()
            paths, tables = [], [None] * len(ours)
        loose = [at for at, table in enumerate(tables) if table is None]
        own = dict(
            zip((numbers[at] for at in loose), corpus.tables(ours.take(loose).blobs(role), db.scratch), strict=True)
        )
        places = zip(numbers, tables, ours.table["number"].to_pylist(), strict=True)
        copies = {at: (table, number) for at, table, number in places if table is not None}
        return db.attach_merged(own, paths, copies, schema)


def oldest_first(records: Records[AnyRecord]) -> Records[AnyRecord]:
    return records.sorted_by(records.created)
