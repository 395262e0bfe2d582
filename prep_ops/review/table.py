"""Decisions from a table that has a line for each picture."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.concurrency import batched
from prep_ops.corpus.barred import canonical_item, is_hash
from prep_ops.corpus.decisions import DecisionLine
from prep_ops.corpus.manifest import Traits
from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile
from prep_ops.formats.sql import Relation
from prep_ops.formats.tables import ROW_GROUP
from prep_ops.lookup.index import Index
from prep_ops.review.deciding import Choice, line_of, normalised, source_text, why_not
from prep_ops.sources.base import as_json_value
from prep_ops.sources.labels import label_text
from prep_ops.sources.lists.columns import Column, NoColumnError, file_column, url_column
from prep_ops.sources.lists.encodings import ADVICE
from prep_ops.sources.lists.formats import read_list
from prep_ops.sources.lists.text import NotTextError
from prep_ops.spec.sources import Table

_NAMES = {  # Of several that a line has, the first that fits a row counts.
    "id": ("id", "row_id"),
    "sha256": ("sha256", "sha_256"),
    "ref": ("ref", *url_column(None).usual, *file_column(None).usual),
}
_KEY = Column("image_column", None, tuple(name for names in _NAMES.values() for name in names), is_required=True)
_MARKS = pa.schema({"number": pa.int64()} | dict.fromkeys([*_NAMES, *Choice.model_fields], pa.string()))
_LINES = pa.schema({"number": pa.int64()} | dict.fromkeys([*DecisionLine.model_fields, "passed_over"], pa.string()))
_EXAMPLES = 20


class Marks(NamedTuple):
    lines: Iterator[DecisionLine]
    passed_over: int
    examples: list[str]  # Of those, each with its reason.
    not_in_corpus: int  # Lines that will count if their picture comes.


def read_marks(index: Index, file: InputFile) -> Marks:
    """The whole table is checked before it gives a line."""
    db, traits = index.db, index.manifest.traits
    try:
        marks = (pa.Table.from_pylist(some, _MARKS) for some in batched(_marks(file, traits), ROW_GROUP))
        matched = _matched(index, db.attach_stream(marks, _MARKS))
    except NoColumnError as error:
        raise InputError(
            f"{file.location}: no column is called ref, id or sha256: {', '.join(error.names[:20])}"
        ) from None
    except NotTextError as error:
        raise InputError(str(error).replace(ADVICE, "save it as UTF-8")) from None
    ((count, unmatched),) = db.rows(f"SELECT count(*), count(*) FILTER (rows IS NULL) FROM {matched}")
    if count == unmatched:
        what = f"names a row of {index.contents.ref}" if count else "has a verdict, a caption or a label"
        raise InputError(f"{file.location}: no line {what}")
    batches = db.batches(f"FROM {matched} ORDER BY number")
    found = ([line for mark in each.to_pylist() for line in _lines(mark, traits, file.location)] for each in batches)
    lines = db.attach_stream((pa.Table.from_pylist(some, _LINES) for some in found), _LINES)
    _refuse_contradictions(index, lines, file.location)
    passed_over = f"FROM {lines} WHERE passed_over IS NOT NULL"
    query = (
        f"SELECT DISTINCT {', '.join(DecisionLine.model_fields)} FROM {lines} WHERE passed_over IS NULL ORDER BY ALL"
    )
    return Marks(
        (DecisionLine(**line) for batch in db.batches(query) for line in batch.to_pylist()),
        db.value(f"SELECT count(DISTINCT number) {passed_over}"),
        db.column(
            f"""SELECT 'line ' || number || ': ' || min(passed_over) {passed_over}
                GROUP BY number ORDER BY number LIMIT {_EXAMPLES}"""
        ),
        db.value(f"SELECT count(*) FROM {matched} WHERE rows IS NULL AND coalesce(sha256, ref) IS NOT NULL"),
    )


def _marks(file: InputFile, traits: Traits) -> Iterator[dict[str, Any]]:
    for line in read_list(file, Table(kind="items"), _KEY):
        if (cells := line.values) is None:
            raise InputError(f"{file.location} line {line.number}: {line.fault}")
        _KEY.require(cells, file.location)
        try:
            if (choice := _choice(cells, traits)) == Choice():
                continue
            names = {key: _text(Column(key, None, usual).cell(cells)) for key, usual in _NAMES.items()}
            if not any(names.values()):
                raise InputError("it has no ref, id or sha256")
        except (InputError, ValueError) as error:
            raise InputError(f"{file.location} line {line.number}: {error}") from None
        yield {
            "number": line.number,
            **{key: name and canonical_item(name) for key, name in names.items()},
            **dict(choice),
        }


def _text(cell: Any) -> str | None:
    return None if cell is None or cell != cell else str(as_json_value(cell)).strip() or None


def _choice(cells: dict[str, Any], traits: Traits) -> Choice:
    verdict, caption, label = (Column(name, None, (name,)).cell(cells) for name in Choice.model_fields)
    if (verdict := (_text(verdict) or "").lower()) not in ("keep", "drop", ""):
        raise InputError(f"the verdict {verdict[:40]!r} is not keep, drop or empty")
    label = label_text(label)
    if "class" in cells:  # As `prep-ops rows` writes it. Its label is a number, even where classes are named 1, 2, 3.
        label = _class_of(int(label), traits) if label and label.isdecimal() else label
    return normalised(Choice(verdict=verdict or None, caption=_text(caption), label=label), traits)


def _class_of(number: int | None, traits: Traits) -> str:
    return traits.classes[number] if number is not None and 0 <= number < len(traits.classes) else str(number)


def _matched(index: Index, marks: Relation) -> Relation:
    """Each mark, with the `rows` that it names."""
    rows, cells = index.rows(), ("ref", "sha256", "crop", "fate", "rule", "text", "source_text", "label")
    row = "{" + ", ".join(f"'{name}': rows.{name}" for name in cells) + "}"
    joins = " ".join(
        f"""LEFT JOIN (SELECT {key}, list({row} ORDER BY position) AS by_{key} FROM {rows} AS rows
                       WHERE {key} IN (SELECT {key} FROM {marks}) GROUP BY {key}) USING ({key})"""
        for key in _NAMES
    )
    named = ", ".join(f"by_{key}" for key in _NAMES)
    return index.db.table(f"SELECT * EXCLUDE ({named}), coalesce({named}) AS rows FROM {marks} {joins}")


def _lines(mark: dict[str, Any], traits: Traits, location: str) -> Iterator[dict[str, Any]]:
    number, rows, choice = mark["number"], mark["rows"] or [], Choice.model_validate(mark)
    # People add a verdict to their whole list. Its other cells must not hold out against the source's later changes.
    if any((row["text"] or "").strip() == choice.caption for row in rows):
        choice = choice.but(caption=None)
    if rows and all(_class_of(row["label"], traits) == choice.label for row in rows):
        choice = choice.but(label=None)
    if choice == Choice():
        return
    if choice.caption and len(captions := {(row["crop"], source_text(row)) for row in rows}) > 1:
        raise InputError(
            f"{location} line {number}: its picture has {len(captions)} captions; say which by its row's `id`"
        )
    for row in rows:
        yield {"number": number, "passed_over": why_not(row, choice), **dict(line_of(row, choice))}
    if not rows:
        sha256 = mark["sha256"] if len(mark["sha256"] or "") == 64 and is_hash(mark["sha256"]) else None
        why = None if sha256 or mark["ref"] else "no row has this id or hash"
        yield {"number": number, "passed_over": why, "ref": mark["ref"], "sha256": sha256, **dict(choice)}


def _refuse_contradictions(index: Index, lines: Relation, location: str) -> None:
    for name, also in (("verdict", ""), ("label", ""), ("caption", ", replaces")):
        for first, last in index.db.rows(
            f"""SELECT arg_min(number, {name}), arg_max(number, {name}) FROM {lines} WHERE passed_over IS NULL
                GROUP BY coalesce(sha256, ref), crop{also} HAVING min({name}) != max({name}) ORDER BY ALL LIMIT 1"""
        ):
            raise InputError(
                f"{location}: lines {min(first, last)} and {max(first, last)} give one picture two {name}s"
            )
