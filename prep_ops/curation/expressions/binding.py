"""Finding what each name in an expression means, and trying the expression before any picture is fetched."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from prep_ops.corpus.columns import Operand, Signal
from prep_ops.corpus.curation_settings import Condition
from prep_ops.corpus.operands import (
    INDEX_COLUMNS,
    PICTURE_COLUMNS,
    ROW_COLUMNS,
    as_struct,
    operand_sql,
    possible_types,
)
from prep_ops.corpus.records import ListingColumns
from prep_ops.corpus.shapes import Shape, is_bytes, shape_name, sql_type
from prep_ops.errors import suggestion
from prep_ops.formats.expressions import ExpressionError, Sandbox
from prep_ops.formats.sql import Database, Relation, quoted
from prep_ops.sources.lists.columns import canonical

MOST_TRIES = 64
_ROW_INPUTS = ("ref", "text", "label", "host")  # A listing and an index have them alike.
_WANTED = {"a condition": ("bool",), "text": ("string", "large_string")}


class Binder:
    """Without `signals`, an expression sees only the listing, and nothing of the picture."""

    def __init__(
        self,
        db: Database,
        box: Sandbox,
        listing: Relation,
        columns: ListingColumns,
        classes: list[str],
        signals: Sequence[Signal] | None = None,
        is_index: bool = False,
    ) -> None:
        self._db, self._box, self._listing, self._columns, self._classes = db, box, listing, columns, classes
        self._shapes = {signal.name: signal.shape for signal in signals or ()}
        self._types: dict[str, tuple[list[Any], str | None]] = {}
        # A list's own `host` may say more than its URLs do.
        self._own = {name: ("row", name) for name in ROW_COLUMNS if name != "host" or name not in columns.meta}
        if is_index:
            self._own |= {name: ("row", key) for name, key in INDEX_COLUMNS.items()}
        if signals is not None:
            self._own |= {name: ("picture", name) for name in PICTURE_COLUMNS}
            self._own |= {name: ("signal", name) for name in self._shapes}

    def operand(self, path: list[str]) -> Operand:
        """Our own name, spelt exactly, comes before a column of the list. So `WIDTH` or `meta.width` is the list's."""
        listed = {name: ("meta", name) for name in self._columns.meta}
        roles = {name: ("row", role) for name, role in self._columns.roles.items()}
        known = [self._own, listed, roles | {"url": ("row", "ref")}]
        if path[0].lower() == "meta" and len(path) > 1:
            path, known = path[:2], [listed]
        else:
            path = path[:1]
        name = path[-1]
        found = [names[name] for names in known if name in names]
        loosely = known[1:] + known[:1]
        found += [names[each] for names in loosely for each in names if canonical(each) == canonical(name)]
        if found:
            return Operand.model_validate({"path": path, "origin": found[0][0], "key": found[0][1]})
        if name in PICTURE_COLUMNS and len(path) == 1:
            raise ExpressionError(f"{name} is known only after the download, which is too late for this")
        choices = list(dict.fromkeys(each for names in known for each in names))
        choices += [
            f"{signal}.{key}" for signal, shape in self._shapes.items() if isinstance(shape, dict) for key in shape
        ]
        hint = suggestion(name, choices) or f"; the columns are {', '.join(choices[:40])}"
        raise ExpressionError(f"there is no column {'.'.join(path)!r}{hint}")

    def parameter(self, name: str) -> Operand | None:
        """What a function gets under that name: a signal, or a column of the list. None if there is neither."""
        listed = {each: ("meta", each) for each in self._columns.meta}
        roles = {each: ("row", role) for each, role in self._columns.roles.items() if role in _ROW_INPUTS}
        known = [
            {each: ("signal", each) for each in self._shapes},
            listed,
            roles,
            {each: ("row", each) for each in _ROW_INPUTS},
        ]
        found = [names[name] for names in known if name in names]
        found += [names[each] for names in known for each in names if canonical(each) == canonical(name)]
        if not found:
            return None
        operand = Operand.model_validate({"path": [name], "origin": found[0][0], "key": found[0][1]})
        return self._readings(operand, [])[0][0] if operand.origin == "meta" else operand

    def shape_of(self, signal: str) -> Shape:
        return self._shapes.get(signal)

    @property
    def parameter_names(self) -> list[str]:
        return ["images", "texts", *self._shapes, *self._columns.meta, *_ROW_INPUTS]

    def bind(self, sql: str, wanted: str) -> list[Operand]:
        """The first way to read the columns with which the expression works, and gives what is wanted."""
        uses: dict[tuple[str, ...], tuple[Operand, list[list[str]]]] = {}
        for path in self._box.names_in(sql):
            operand = self.operand(path)
            first, fields = uses.setdefault(tuple(map(str.lower, operand.path)), (operand, []))
            if (first.origin, first.key) != (operand.origin, operand.key):
                listed = first if first.origin == "meta" else operand
                raise ExpressionError(
                    f"SQL cannot tell {first.path[0]} from {operand.path[0]}; write meta.{listed.key}"
                )
            fields.append(path[len(operand.path) :])
        readings = [self._readings(operand, fields) for operand, fields in uses.values()]
        faults = []
        for choice in itertools.islice(itertools.product(*readings), MOST_TRIES):
            try:
                self._try(sql, choice, wanted)
                return [operand for operand, _ in choice]
            except ExpressionError as fault:
                faults.append(fault)
        examples = ((key, *self._types[key]) for operand, _ in uses.values() if (key := operand.key) in self._types)
        notes = (f" ({key} holds text, such as {value!r})" for key, types, value in examples if types[0] == "text")
        raise ExpressionError(f"{faults[0]}{''.join(notes)}")

    def bind_as_text(self, name: str, sql: str) -> Condition:
        """An expression that puts rows in groups. A bare name need not be valid SQL."""
        if canonical(sql) in map(canonical, (*self._columns.meta, *self._shapes)):
            shape = self._shapes.get(sql)
            field = next((each for each in ("label", "number") if isinstance(shape, dict) and each in shape), None)
            sql = quoted(sql) + f".{field}" * bool(field)
        with suppress(ExpressionError):  # As text if it can be: a column of numbers would lose its stray words.
            operands = self.bind(sql, "text")
            if not any(each.origin == "signal" for each in operands):
                return Condition(name=name, sql=sql, operands=operands)
        return Condition(name=name, sql=(sql := f"({sql})::VARCHAR"), operands=self.bind(sql, "text"))

    def _readings(self, operand: Operand, fields: list[list[str]]) -> list[tuple[Operand, str]]:
        """Each with SQL for a null of its type."""
        if operand.origin == "signal":
            shapes = possible_shapes(operand.key, self._shapes[operand.key], fields)
            return [(operand, f"NULL::{sql_type(shape)}") for shape in shapes]
        if operand.origin == "picture":
            return [(operand, f"NULL::{PICTURE_COLUMNS[operand.key]}")]
        ways = [operand]
        if operand.origin == "meta":
            if operand.key not in self._types:
                self._types[operand.key] = possible_types(self._db, self._listing, operand.key)
            ways = [operand.but(type=each) for each in self._types[operand.key][0]]
        elif operand.key == "label" and self._classes:
            ways.append(operand.but(key="class_name"))
        return [(way, f"CASE WHEN false THEN {operand_sql(way, self._classes)} END") for way in ways]

    def _try(self, sql: str, choice: Sequence[tuple[Operand, str]], wanted: str) -> None:
        values = as_struct({tuple(operand.path): null for operand, null in choice})
        (batch,) = self._db.batches(
            f"SELECT {values} FROM (SELECT *, 0 AS caption_repeats FROM {self._listing} LIMIT 1)"
        )
        require_type(self._box.evaluate(sql, pa.Table.from_struct_array(batch.column(0))).type, wanted)


def require_type(found: pa.DataType, wanted: str) -> None:
    if str(found) not in _WANTED[wanted]:
        hint = "; compare it with something, as in `x > 0.5`" * (wanted == "a condition")
        raise ExpressionError(f"the result is {found}, not {wanted}{hint}")


def require_fields(name: str, shape: Shape, fields: list[str]) -> None:
    for field in fields if shape else ():
        if not isinstance(shape, dict):
            raise ExpressionError(f"{name} is a single {shape_name(shape)}, with no field {field!r}")
        if (key := next((key for key in shape if key.lower() == field.lower()), None)) is None:
            hint = suggestion(field, shape) or f"; it has {', '.join(list(shape)[:20])}"
            raise ExpressionError(f"{name} has no field {field!r}{hint}")
        name, shape = f"{name}.{key}", shape[key]


def possible_shapes(name: str, shape: Shape, fields: list[list[str]]) -> list[Shape]:
    """Before a user's function has run, its values may have any shape that has the fields that are asked for."""
    if is_bytes(shape):
        raise ExpressionError(f"{name} is an {'embedding' if shape == 'vector' else 'array'}, which a rule cannot use")
    if shape:
        for path in fields:
            require_fields(name, shape, path)
        return [shape]
    if not (keys := list(dict.fromkeys(path[0].lower() for path in fields if path))):
        return ["number", "text", "boolean", ["number"], ["text"], [["number"]]]
    below = (
        possible_shapes(name, None, [path[1:] for path in fields if path[:1] and path[0].lower() == key])
        for key in keys
    )
    return [dict(zip(keys, shapes, strict=True)) for shapes in itertools.islice(itertools.product(*below), MOST_TRIES)]
