"""Any list as entries: a reference, with its captions, label, split and remaining columns."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile
from prep_ops.imaging.signatures import is_picture
from prep_ops.sources.base import Row, Source, bad_row
from prep_ops.sources.labels import Labels, class_names_among
from prep_ops.sources.lists.blocks import ListBlock, stretch_of_lines
from prep_ops.sources.lists.columns import Column, ListLine, NoColumnError, canonical, is_url, text_column
from prep_ops.sources.lists.entry_blocks import EntryColumns, entry_columns
from prep_ops.sources.lists.formats import FORMATS, OpenList, format_of, is_a_table, open_list
from prep_ops.sources.lists.picking import best_url_column, cells, mostly, references
from prep_ops.sources.lists.texts import as_texts, is_structure, unprinted
from prep_ops.sources.passed_over import PassedOver
from prep_ops.sources.splits import as_split, refuse_unused_split_column, split_in_name
from prep_ops.sources.stretches import Stretch
from prep_ops.spec.sources import Table
from prep_ops.store.documents import digest

NO_CAPTION_COLUMN = (
    "no column has a usual name for captions, so rows have no text; set `source.text_column` if one does"
)
RECORDS_BEFORE_JUDGING_COLUMNS = 1000
_ROLES = ("ref", "text", "label", "split", "expected_hash")


class ListEntry(NamedTuple):
    file: InputFile
    place: str
    reference: Any
    text: str | None
    label: int | None
    split: str | None
    hash: Any
    extra: dict[str, Any]
    folder: str = ""


class EntryBlock(NamedTuple):
    plain: EntryColumns | None
    # Told which of those rows are used, if any, it gives the entries of all other lines, with the lines' numbers.
    others: Callable[[pa.Array | None], Iterator[tuple[int, ListEntry | Row]]]


def paired(pictures: Sequence[Any], texts: Sequence[str | None]) -> list[tuple[Any, str | None]]:
    """Lists of equal length go together in order. Otherwise each picture has every caption."""
    return list(
        zip(pictures, texts, strict=True) if len(pictures) == len(texts) else itertools.product(pictures, texts)
    )


def unused_label_column(names: Sequence[str], given: str | None) -> Iterator[str]:
    if not given and (name := Column("", None, ("label",)).among(names)):
        yield f"the column {name!r} went to the metadata; set `source.label_column` to use it as each row's label"


class _Columns:
    """The columns of one list. JSON records need not all have the same keys."""

    def __init__(self, *columns: Column) -> None:
        self.all = columns
        self.roles: Callable[[tuple[str, ...]], list[Any]] = functools.lru_cache(256)(
            lambda names: [column.among(names) for column in columns]
        )
        self.are_nested = any("." in (column.given or "") for column in columns)

    def read(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The cell of each column, and the rest."""
        roles = self.roles(tuple(values))
        found = [values.get(role) for role in roles]
        extra = {name: value for name, value in values.items() if name not in roles}
        if type(found[1]) is not str and is_structure(found[1]):
            extra[roles[1]] = found[1]
        if self.are_nested:
            extra |= {role: values[role] for role in roles if role and is_structure(values[role])}
            found = [role and each.within(role, cell) for each, role, cell in zip(self.all, roles, found, strict=True)]
        return found, extra


class ListReader:
    def __init__(
        self, files: Sequence[InputFile], settings: Table, key: Column, has_splits: bool, hashes: str | None = None
    ) -> None:
        """`has_splits` says whether the files' names or the pictures' folders already give the splits."""
        self._has_splits = has_splits
        self._files, self._settings, self._key = files, settings, key
        self._others = (
            text_column(settings.text_column),
            Column("label_column", settings.label_column),
            Column("split_column", settings.split_column or None),
            Column("hash_column", hashes),
        )
        formats = {format_of(file.name) for file in files}
        self._main_format = next((format for format in FORMATS if format in formats), None)
        # Classes are numbered over all files, and those of another format are counted in one warning.
        self.reads_files_apart = len(files) > 1 and formats == {self._main_format} and not settings.label_column

    def entries(self, source: Source) -> Iterator[ListEntry | Row]:
        """A record that cannot be read comes as its `bad_row`."""
        labels = self._labels(source) if self._settings.label_column else None
        for file, columns, opened in self._lists(source):
            yield from (entry for _, entry in self._numbered(file, opened.lines, columns, labels))

    def stretches(
        self, source: Source, numbers: Sequence[int] | None = None
    ) -> Iterator[tuple[InputFile, Stretch[EntryBlock]]]:
        """The same entries, many at a time. `numbers` picks some of the files."""
        labels = self._labels(source) if self._settings.label_column else None
        classes = digest(source.classes)
        as_label = functools.partial(_known_label, labels, len(source.classes)) if labels else None
        for file, columns, opened in self._lists(source, numbers):
            change = functools.partial(self._block, file, columns, labels, as_label)
            for stretch in opened.stretches() if opened.stretches else [stretch_of_lines(file, opened.lines)]:
                yield file, stretch.changed(change, columns.all, classes)

    def _block(
        self,
        file: InputFile,
        columns: _Columns,
        labels: Labels | None,
        as_label: Callable[[Any], int | None] | None,
        block: ListBlock,
    ) -> EntryBlock:
        roles = columns.roles(tuple(block.cells.column_names))
        to_split = as_split if self._settings.split_column else None
        plain = None if columns.are_nested else entry_columns(block, roles, as_label, to_split)
        return EntryBlock(plain, lambda is_plain: self._numbered(file, block.lines(is_plain), columns, labels))

    def _numbered(
        self, file: InputFile, lines: Iterable[ListLine], columns: _Columns, labels: Labels | None
    ) -> Iterator[tuple[int, ListEntry | Row]]:
        name = file.name
        for line in lines:
            place = f"{name} line {line.number}"
            try:
                for entry in self._entries(file, place, line, columns, labels):
                    yield line.number, entry
            except ValueError as error:
                yield line.number, bad_row(place, str(error))

    def _entries(
        self, file: InputFile, place: str, line: ListLine, columns: _Columns, labels: Labels | None
    ) -> list[ListEntry]:
        if line.values is None:
            raise ValueError(line.fault)
        (reference, text, label, split, checksum), extra = columns.read(line.values)
        if line.is_all_text:
            reference, text = unprinted(reference), _unless_unclear(text)
        split = as_split(split) if self._settings.split_column else line.split
        rest = labels.number(label) if labels else None, split, checksum, extra, line.folder
        if type(reference) is str and (text is None or type(text) is str):
            return [ListEntry(file, place, reference, text, *rest)]
        return [
            ListEntry(file, place, one, caption, *rest)
            for one, caption in paired(references(reference), as_texts(text))
        ]

    def _lists(
        self, source: Source, numbers: Sequence[int] | None = None
    ) -> Iterator[tuple[InputFile, _Columns, OpenList]]:
        """Among lists of one format, a file of another may be notes or settings."""
        others = PassedOver()
        for file in self._files if numbers is None else map(self._files.__getitem__, numbers):
            warnings: list[str] = []
            may_be_no_list = format_of(file.name) != self._main_format
            try:
                opened = open_list(file, self._settings, self._key)
                head = list(itertools.islice(opened.lines, RECORDS_BEFORE_JUDGING_COLUMNS))
                columns = self._columns(file, head, source, warnings, may_be_no_list)
            except InputError as error:
                if not may_be_no_list or not (
                    isinstance(error, NoColumnError) or format_of(file.name) in (None, "json")
                ):
                    raise
                others.add(file.name)
                continue
            _add_new(source.warnings, warnings)
            yield file, columns, opened._replace(lines=itertools.chain(head, opened.lines))
        _add_new(source.warnings, others.warnings("files that list no pictures"))

    def _columns(
        self, file: InputFile, head: list[ListLine], source: Source, warnings: list[str], may_be_no_list: bool
    ) -> _Columns:
        records = [line.values for line in head if line.values]
        names = list(dict.fromkeys(name for record in records for name in record))
        if head and not names:
            raise InputError(
                f"{file.location}: no line can be read; line {head[0].number}: {head[0].fault}. "
                "`source.format`, `source.delimiter` or `source.columns` may settle it"
            )
        columns = _Columns(self._key_among(records, names), *self._others)
        if not head:
            return columns
        # The list of a test set often has no answers.
        has_no_answers = len(self._files) > 1 and split_in_name(file.location.rpartition("/")[2]) == "test"
        for column in columns.all:
            if not (has_no_answers and column.setting in ("text_column", "label_column")):
                column.require(names, file.location)
        roles = columns.roles(tuple(names))
        if may_be_no_list and self._key.setting == "url_column" and not mostly(is_url, cells(records, roles[0])):
            raise NoColumnError(f"{file.location} has few URLs")
        source.roles |= {name: role for name, role in zip(roles, _ROLES, strict=True) if name}
        spare = [name for name in names if name not in roles]
        warnings += [NO_CAPTION_COLUMN] * bool(spare and not roles[1] and not has_no_answers)
        warnings += unused_label_column(spare, self._settings.label_column)
        if self._settings.split_column is None and not head[0].split and not self._has_splits:
            refuse_unused_split_column(records, spare, file.location)
        if name := next((name for name in spare if any(map(holds_a_picture, cells(records[:10], name)))), None):
            warnings.append(f"the column {name!r} holds the pictures themselves; `source.kind: dataset` reads those")
        return columns

    def _key_among(self, records: list[dict[str, Any]], names: list[str]) -> Column:
        key = self._key
        if key.given or key.setting != "url_column":
            return key
        best = best_url_column(records, [name for name in names if canonical(name) in key.usual])
        return key._replace(given=best) if best and best != key.among(names) else key

    def _labels(self, source: Source) -> Labels:
        if is_a_table(self._files[0]) and (names := _declared_classes(self._files[0], self._others[1])):
            source.classes[:] = names
            return Labels()
        lines = ((columns, line) for _, columns, opened in self._lists(source) for line in opened.lines)
        values = (columns.read(line.values)[0][2] for columns, line in lines if line.values)
        source.classes[:] = class_names_among(values, source)
        return Labels(source.classes)


def _known_label(labels: Labels, classes: int, value: Any) -> int | None:
    if (number := labels.number(value)) and classes and number >= classes:
        raise ValueError("no such class")
    return number


def _add_new(warnings: list[str], more: list[str]) -> None:
    warnings += [warning for warning in more if warning not in warnings]


def holds_a_picture(cell: Any) -> bool:
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return isinstance(data, bytes) and is_picture("", data)


def _unless_unclear(text: Any) -> Any:
    """A caption may itself be JSON, so a printed list counts only where its captions can be told."""
    if (value := unprinted(text)) is text:
        return text
    try:
        return as_texts(value)
    except ValueError:
        return text


def _declared_classes(file: InputFile, column: Column) -> list[str]:
    from prep_ops.formats.foreign_tables import class_names, table_schema

    with file.open() as stream:
        schema = table_schema(stream, file.location)
    return class_names(schema, column.among(schema.names))
