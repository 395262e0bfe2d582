"""From what a person says of some rows to the lines of a decision."""

from collections.abc import Iterator
from typing import Literal

from prep_ops.corpus.decisions import Decision, DecisionLine, save_decision
from prep_ops.corpus.manifest import Traits, plain_class_name
from prep_ops.errors import InputError, suggestion
from prep_ops.formats.sql import among
from prep_ops.lookup.index import Index, Line
from prep_ops.redaction import without_secrets
from prep_ops.sources.labels import is_class_number
from prep_ops.store.documents import Data, new_id
from prep_ops.store.repository import Repository

_ABOVE_A_KEEP = {
    "exclude": "a list in `exclude` bars it",
    "like": "it is a copy of a benchmark's picture; if it is none, say that they are not copies",
    "held_out": "it is a copy of a picture in another split; if it is none, say that they are not copies",
    "split_by": "`split_by` puts it in no split",
}


class Choice(Data):
    """What a person says of some rows."""

    verdict: Literal["keep", "drop"] | None = None
    caption: str | None = None
    label: str | None = None


def normalised(choice: Choice, traits: Traits) -> Choice:
    """With its caption as a source's would be stored, and its class as the corpus spells it."""
    caption, label = ((each or "").strip() for each in (choice.caption, choice.label))
    return choice.but(caption=without_secrets(caption) or None, label=_class_named(label, traits) if label else None)


def _class_named(given: str, traits: Traits) -> str:
    classes, number = traits.classes, int(given.partition(".")[0]) if is_class_number(given) else -1
    if not traits.has_labels:
        raise InputError("this corpus has no labels to correct")
    if not classes and number >= 0:
        return str(number)
    name = plain_class_name(given)
    found = [each for each in classes if each == name] or [
        each for each in classes if each.casefold() == name.casefold()
    ]
    if not found and 0 <= number < len(classes):
        found = [each for each in classes if each == classes[number]]
    if len(found) > 1:
        raise InputError(f"the label {given!r} fits {len(found)} classes")
    if not found:
        hint = suggestion(name, classes) or "; to add one, name it in the spec's `classes` and build"
        raise InputError(f"this corpus has no class {given[:80]!r}{hint if classes else '; its labels are numbers'}")
    return found[0]


def why_not(row: Line, choice: Choice) -> str | None:
    """What would leave the choice without effect."""
    if row["fate"] == "taken_down":
        return "it was taken down"
    return _ABOVE_A_KEEP.get(row["rule"]) if choice.verdict == "keep" and row["fate"] != "kept" else None


def source_text(row: Line) -> str:
    return str((row["text"] or "") if row["source_text"] is None else row["source_text"])


def line_of(row: Line, choice: Choice) -> DecisionLine:
    replaces = source_text(row) if choice.caption else None
    return DecisionLine(ref=row["ref"], sha256=row["sha256"], crop=row["crop"], replaces=replaces, **dict(choice))


def lines_for(rows: list[Line], choice: Choice) -> Iterator[DecisionLine]:
    if choice == Choice():
        raise InputError("give a verdict, a caption or a label")
    for row in rows:
        if why := why_not(row, choice):
            raise InputError(f"row {row['position'] + 1:,}: {why}")
        yield line_of(row, choice)


def no_copies(index: Index, rows: list[Line]) -> Iterator[DecisionLine]:
    """Each that was dropped as a copy is none of the picture that it names. Two others are none of each other."""
    copies = [row for row in rows if row["copy_of"]]
    ids = among("id", (row["copy_of"] for row in copies if row["fate"] == "duplicate"))
    kept = dict(index.db.rows(f"SELECT id, sha256 FROM {index.rows()} WHERE {ids}")) if copies else {}
    pairs = [(row, kept.get(row["copy_of"]) if row["fate"] == "duplicate" else row["copy_of"]) for row in copies]
    if not (pairs or len(rows) == 2):
        raise InputError("select pictures that were dropped as copies, or just two others")
    for row, other in pairs or [(rows[0], rows[1]["sha256"])]:
        if row["fate"] == "taken_down" or not (row["sha256"] and other):
            raise InputError(f"row {row['position'] + 1:,}: it, or the other, has no picture")
        if row["sha256"] == other:
            raise InputError(f"row {row['position'] + 1:,} has the very same bytes as the other, so they are copies")
        yield line_of(row, Choice()).but(no_copy_of=other)


def decide(corpus: Repository, author: str, lines: list[DecisionLine]) -> Decision:
    return save_decision(corpus, Decision(id=(made := new_id()), made=made, author=author, lines=lines))
