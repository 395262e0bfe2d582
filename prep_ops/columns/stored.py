"""The values that the store has of some columns, as SQL."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial, reduce
from typing import Any

import pyarrow as pa

from prep_ops.columns.chunks import by_precedence, chunk_schema, load_chunks
from prep_ops.corpus.columns import Column, Operand
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.operands import operand_sql
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ChunkRecord
from prep_ops.corpus.shapes import Shape, arrow_type, common_shape, is_bytes, json_structure
from prep_ops.errors import InputError
from prep_ops.formats.sql import Database, Relation, literal, numbers_sql
from prep_ops.formats.tables import INDEX, PLACE, place_column
from prep_ops.store.documents import file_number
from prep_ops.store.repository import Repository

# A success comes before any failure. Then the oldest value counts, or the newest failure.
_PRECEDENCE = "reason IS NOT NULL, if(reason IS NULL, file_number, -file_number), line"


def key_sql(column: Column, columns: Mapping[str, Column]) -> str:
    """What a row's value is stored under: a hash of its inputs, as an index has them. `columns` know their shapes."""

    def content(operand: Operand) -> str:
        if operand.origin == "caption":
            return operand_sql(operand, [])  # As for the source's text, so that a mix finds those values.
        if operand.origin == "signal" and is_bytes((source := columns[operand.key]).shape):
            return f"sha256({literal(source.identity)} || coalesce({key_sql(source, columns)}::VARCHAR, ''))"
        # The patch leaves out null fields, which a mapping gains when another row has more.
        return f"sha256(json_merge_patch('{{}}', json_object('value', {operand_sql(operand, [])}))::VARCHAR)"

    picture = "coalesce(edited, item)" if column.follows_edits else "item"
    if column.reads_picture and not (column.reads_text or column.inputs):
        return picture
    parts = [f"{picture}::VARCHAR"] * column.reads_picture + ["coalesce(text, '')"] * column.reads_text
    return f"sha256({' || '.join([*parts, *map(content, column.inputs)])})[:32]::UUID"


def place_sql(records: Records[Any], number: str = "file_number") -> str:
    """A line's `PLACE`, where its `number` picks one of the records' packs."""
    file = (
        f"{numbers_sql(file_number(each) if each else 0 for each in records.of_file('pack', 'checksum'))}[{number} + 1]"
    )
    place = f"""{{'file': {file}, 'offset': "offset", 'length': length, 'checksum': checksum::BIGINT}}"""
    return f"CASE WHEN length IS NOT NULL THEN {place} END"


def winning_lines(db: Database, lines: Relation) -> Relation:
    """Two tasks may have computed one item, and gc leaves what it has merged for a while."""
    return db.first_of_each(lines, "item", _PRECEDENCE)


class StoredValues:
    """Which chunks there are. It opens none of them."""

    def __init__(self, corpus: Repository, columns: list[Column], chunks: Records[ChunkRecord] | None = None) -> None:
        """`chunks`, in order of precedence, stand in for those that the store has now."""
        self.corpus, self.columns = corpus, {column.name: column for column in columns}
        if chunks is None:
            chunks = load_chunks(corpus, {each for column in columns for each in column.identities})
        self.all_chunks = chunks
        numbers = chunks.numbers_by(lambda facts: facts.identity)
        self.chunks = {
            column.name: chunks.take(sorted(at for each in set(column.identities) for at in numbers.get(each, ())))
            for column in columns
        }

    def plus(self, uncommitted: Sequence[ChunkRecord]) -> "StoredValues":
        if not uncommitted:
            return self
        return StoredValues(self.corpus, list(self.columns.values()), by_precedence(self.all_chunks.plus(uncommitted)))

    def of_kind(self, kind: str) -> list[Column]:
        return [column for column in self.columns.values() if column.kind == kind]

    def identity(self) -> list[object]:
        return [(name, column.identity, self.chunks[name].identity()) for name, column in self.columns.items()]

    def numbers_by_shape(self, name: str) -> dict[str, list[int]]:
        """Of a column's chunks. A shape is given as JSON."""
        return self.chunks[name].numbers_by(lambda facts: json.dumps(facts.shape))

    def shape(self, column: Column) -> Shape:
        try:
            return reduce(common_shape, map(json.loads, self.numbers_by_shape(column.name)), column.shape)
        except ValueError as error:
            raise InputError(f"signals.{column.name}: {error}; after mending it, change its `version`") from None

    def shapes(self) -> dict[str, Shape]:
        """Of the signals."""
        return {column.name: self.shape(column) for column in self.of_kind("signal")}

    def is_of_one_image(self, name: str, build: BuildInputs) -> bool:
        """Whether only the rows with the image that a line names need that line. Any row needs a benchmark's."""
        column, curation = self.columns[name], build.curation
        is_of_benchmarks = curation.benchmarks and name == curation.copy_embedding
        return column.reads_picture and not ((column.follows_edits and curation.edit) or is_of_benchmarks)

    def model_commit(self, column: Column) -> str | None:
        """That of its model on the Hub, to which later values keep."""
        return next(filter(None, (each.model_commit for each in self.chunks[column.name].facts)), None)

    def key_sql(self, column: Column) -> str:
        return key_sql(column, self._shaped if column.inputs else {})

    @cached_property
    def _shaped(self) -> dict[str, Column]:
        return {name: column.but(shape=self.shape(column)) for name, column in self.columns.items()}

    def attach(self, db: Database, name: str, only: Sequence[int] | None = None) -> Relation:
        """The lines of a column's chunks, or of some of them. A line's `file_number` is its chunk's place."""
        column, chunks = self.columns[name], self.chunks[name]
        shape, numbers = self.shape(column), self.numbers_by_shape(name)
        schema = chunk_schema(column.kind, shape)
        if numbers.keys() <= {json.dumps(shape)}:
            return chunks.attach(self.corpus, db, schema, only)
        # A user's function may give a field, or any value at all, only in a later chunk.
        value = f"json_transform(to_json(value), {literal(json_structure(shape))})"
        groups = [some if only is None else sorted({*some} & {*only}) for some in numbers.values()]
        alike = (chunks.attach(self.corpus, db, schema, some) for some in groups)
        return db.view(" UNION ALL ".join(f"SELECT * REPLACE ({value} AS value) FROM {each}" for each in alike))


class ValueTables:
    """Stored values in a database. `attach` gives a column's lines, where only some of them are needed."""

    def __init__(self, stored: StoredValues, db: Database, attach: Callable[[str], Relation] | None = None) -> None:
        self.stored, self._db, self.attached = stored, db, cache(attach or partial(stored.attach, db))
        self.lines, self.winners = cache(self._lines), cache(self._winners)

    def _lines(self, name: str) -> Relation:
        return self._db.view(f"SELECT *, {place_sql(self.stored.chunks[name])} AS place FROM {self.attached(name)}")

    def _winners(self, name: str) -> Relation:
        return winning_lines(self._db, self.lines(name))

    def failures(self, name: str) -> Relation:
        """The winners that have a `reason`. They are few, so this is quick."""
        lines = self.lines(name)
        failed = self._db.table(f"SELECT item FROM {lines} WHERE reason IS NOT NULL")
        some = self._db.table(f"FROM {lines} WHERE item IN (FROM {failed})")
        return self._db.view(f"FROM {winning_lines(self._db, some)} WHERE reason IS NOT NULL")


def index_schema(build: BuildInputs, shapes: dict[str, Shape]) -> pa.Schema:
    fields = [pa.field(place_column(size), PLACE) for size in build.outputs.sizes]
    if build.curation.conditions:
        fields.append(pa.field("was_null", pa.bool_()))
    if shapes:
        types = {name: PLACE if is_bytes(shape) else arrow_type(shape) for name, shape in shapes.items()}
        fields.append(pa.field("signals", pa.struct(types)))
    if build.curation.captions:
        fields.append(pa.field("captions", pa.list_(pa.string())))
    return pa.schema([*INDEX, *fields])
