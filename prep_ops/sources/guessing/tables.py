"""The keys that a table needs, from what its first records hold."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile
from prep_ops.sources.labels import as_mark, is_class_number, label_text
from prep_ops.sources.lists.columns import (
    Column,
    NoColumnError,
    canonical,
    file_column,
    is_file_name,
    is_url,
    text_column,
    url_column,
)
from prep_ops.sources.lists.formats import read_list
from prep_ops.sources.lists.picking import Records, best_url_column, cells, mostly, references
from prep_ops.sources.lists.reader import RECORDS_BEFORE_JUDGING_COLUMNS, holds_a_picture
from prep_ops.sources.lists.text import NotTextError
from prep_ops.sources.lists.texts import as_texts, unprinted
from prep_ops.sources.splits import split_column_among
from prep_ops.sources.trees.names import Finder, Hints, as_path
from prep_ops.spec.sources import Table

_UNNAMED = "(unnamed)"  # What the readers call the pictures' column where the file has no name for it.
_ANY = Column("image_column", None, (_UNNAMED, *file_column(None).usual, *url_column(None).usual), is_required=True)
_LABEL = Column("", None, ("label", "labels", "class", "class_name", "label_name", "class_id", "category", "target"))
_OF_ONE_COLUMN = ("text_column", "label_column")
_OF_AN_ID = re.compile(r"(^|_)(id|key|name|file|image|img|photo)|id$")
_OF_A_CAPTION = re.compile(r"caption|descri|prompt|comment|sentence|text")
_PATH_AND_LABEL = re.compile(r".+\.\w+ -?\w+")
_RECORDS = RECORDS_BEFORE_JUDGING_COLUMNS
Keys = dict[str, Any]


class Head(NamedTuple):
    """A table's first records, and the keys that it took to read them."""

    records: Records
    keys: Keys

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for record in self.records for name in record))

    def pictures(self, name: str) -> list[Any]:
        return [references(unprinted(cell))[0] for cell in cells(self.records, name)]


def read_head(file: InputFile, **keys: Any) -> Head:
    def read(column: Column) -> Head:
        lines = itertools.islice(read_list(file, Table(kind="table", **keys), column), _RECORDS)
        return Head([line.values for line in lines if line.values], keys)

    try:
        return read(_ANY)
    except NotTextError:  # Its columns can still be told, so the message can come with a spec to start from.
        return read_head(file, **keys, encoding="latin-1")._replace(keys=keys)
    except NoColumnError as error:
        if not error.names or not error.names[0].strip():
            raise
        if len(error.names) == 1 and _PATH_AND_LABEL.fullmatch(error.names[0]) and not keys:
            return read_head(file, delimiter=" ", columns=["image", "label"])
        return read(_ANY._replace(given=error.names[0]))


def bytes_keys(head: Head) -> Keys | None:
    """Where the table holds the pictures themselves."""

    def holds_one(cell: Any) -> bool:
        return holds_a_picture(cell[0] if isinstance(cell, list) else cell)

    names = [name for name in head.names if any(map(holds_one, cells(head.records, name)))]
    name = Column("", None, ("image", "images", "img", "jpg")).among(names) or next(iter(names), None)
    return {"image_column": name, **_other_keys(head, name)} if name else None


def url_keys(head: Head) -> Keys | None:
    unprinted_records = [{name: unprinted(cell) for name, cell in record.items()} for record in head.records]
    name = best_url_column(unprinted_records, head.names)
    return _with_column(head, "url_column", name) if name else None


def names_files(head: Head) -> bool:
    return any(mostly(lambda cell: is_file_name(cell) and not is_url(cell), head.pictures(name)) for name in head.names)


def file_keys(head: Head, file: InputFile, finder: Finder, near: str = "") -> Keys | None:
    """Where a column names pictures that are there. Small numbers fit by chance, so those need a name such as `id`."""

    def is_there(cell: Any) -> bool:
        return bool(finder.fitting(re.sub(r"^(\.\.?/)+", "", as_path(str(cell))), Hints(near)))

    ranks = {}
    for name in head.names:
        values, is_usual = head.pictures(name), name == _UNNAMED or bool(file_column(None).among([name]))
        is_named_so = is_usual or bool(_OF_AN_ID.search(canonical(name)))
        found = sum(map(is_there, values)) if not mostly(is_url, values) else 0
        are_files, may_be_ids = mostly(is_file_name, values), is_named_so or not mostly(_is_number, values)
        if found and (are_files or (may_be_ids and 2 * found >= len(values))):
            ranks[name] = (are_files, is_usual, is_named_so, found)
    if not ranks:
        return None
    name = max(ranks, key=ranks.__getitem__)
    if name != _UNNAMED and not head.keys and not ranks[name][1] and is_there(name):  # Its first line is no header.
        names = ["image" if each == name else f"column_{at}" for at, each in enumerate(head.names, 1)]
        head, name = read_head(file, columns=names), "image"
    keys, others = _with_column(head, "image_column", name), [each for each in head.names if each != name]
    marks = [each for each in others if _all(lambda cell: as_mark(cell) is not None, cells(head.records, each))]
    if len(marks) > 1 and {*marks, keys.get("split_column")} >= set(others):
        return {key: value for key, value in keys.items() if key not in _OF_ONE_COLUMN} | {"class_columns": marks}
    return keys


def downloaded_keys(head: Head, finder: Finder) -> Keys | None:
    """Where the pictures of a list of URLs are there, under their URLs' last segments."""
    keys = url_keys(head) or {}
    urls = head.pictures(keys.get("url_column", _UNNAMED)) if keys else []
    leaves = [str(url).partition("?")[0].rpartition("/")[2] for url in urls]
    return keys if mostly(lambda leaf: is_file_name(leaf) and finder.fitting(leaf), leaves) else None


def _is_number(cell: Any) -> bool:
    return is_class_number(str(cell).strip())


def _with_column(head: Head, key: str, name: str) -> Keys:
    if (
        name == _UNNAMED
        and head.names[1:] == ["caption"]
        and all(map(_is_number, cells(head.records, "caption") or [""]))
    ):
        return head.keys | {"columns": ["image", "label"], "label_column": "label"}
    return head.keys | ({} if name == _UNNAMED else {key: name}) | _other_keys(head, name)


def _all(test: Callable[[Any], Any], values: list[Any]) -> bool:
    try:
        return bool(values) and all(map(test, values))
    except (ValueError, InputError):
        return False


def _words(cell: Any) -> int:
    """In the cell's first caption. Text in a script without spaces counts by its length."""
    try:
        text = as_texts(unprinted(cell))[0] or ""
    except ValueError:
        return 0
    is_prose = not (is_url(text) or is_file_name(text) or isinstance(cell, bytes) or text.startswith(("{", "[")))
    return is_prose * max(
        len(re.findall(r"[^\W\d_]{1,}(?=\W*(\s|$))", text)), len(re.findall("[\u3040-\u9fff]", text)) // 2
    )


def _are_prose(head: Head, name: str, words: int = 2) -> bool:
    return mostly(lambda cell: _words(cell) >= words, cells(head.records, name))


def _text_column(head: Head, names: list[str]) -> str | None:
    """By a usual name, then by a likely one, and else the only column of prose."""
    if usual := text_column(None).among(names):
        return usual
    named = (name for name in names if _OF_A_CAPTION.search(canonical(name)))
    if likely := [name for name in named if any(map(_words, cells(head.records, name)))]:
        return max(likely, key=lambda name: (_are_prose(head, name), len(cells(head.records, name))))
    prose = [name for name in names if _are_prose(head, name, 4 if _LABEL.among([name]) else 2)]
    return prose[0] if len(prose) == 1 else None


def _label_column(head: Head, names: list[str], may_be_any: bool) -> str | None:
    """By its name, or else the only other column, if its values repeat."""
    name = _LABEL.among(names) or (names[0] if may_be_any and len(names) == 1 else None)
    values = cells(head.records, name or "")
    is_likely = _LABEL.among(names) or (len(set(map(str, values))) < len(values) and not mostly(is_url, values))
    return name if is_likely and _all(lambda cell: label_text(cell) or True, values) else None


def _split_column(head: Head, names: list[str]) -> str | None:
    is_karpathy_s = {"sentences", "filename"} <= set(head.names)  # Its reader knows its splits.
    return None if is_karpathy_s else split_column_among(head.records, names)


def _other_keys(head: Head, pictures: str) -> Keys:
    names = [name for name in head.names if name != pictures]
    text, split = _text_column(head, names), _split_column(head, names)
    label = _label_column(head, [name for name in names if name not in (text, split)], may_be_any=not text)
    keys = {"text_column": text, "label_column": label, "split_column": split}
    return {key: name for key, name in keys.items() if name}
