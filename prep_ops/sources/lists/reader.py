"""Any list as entries: a reference, with its captions, label, split and remaining columns."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from prep_ops.errors import InputError
from prep_ops.fetch.inputs import InputFile
from prep_ops.sources.base import Row, Source, bad_row
from prep_ops.sources.lists.columns import Column, ListLine, text_column
from prep_ops.sources.lists.delimited import read_delimited
from prep_ops.sources.lists.json_lists import read_json, read_json_lines
from prep_ops.sources.lists.text import COMPRESSED_SUFFIX, decompressed, detect_encoding, read_lines
from prep_ops.sources.splits import SPLIT_ALIASES
from prep_ops.spec.base import SPLIT_PATTERN
from prep_ops.spec.sources import Table

FORMATS = {
    "txt": "txt",
    "csv": "csv",
    "tsv": "tsv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
}
NO_CAPTION_COLUMN = (
    "no column has a usual name for captions, so rows have no text; set `source.text_column` if one does"
)
RECORDS_BEFORE_JUDGING_COLUMNS = 1000
_MAX_CLASSES = 1_000_000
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


def format_of(name: str) -> str | None:
    return FORMATS.get(COMPRESSED_SUFFIX.sub("", name).rpartition(".")[2].lower())


def read_list(file: InputFile, settings: Table, key: Column, warnings: list[str]) -> Iterator[ListLine]:
    with decompressed(file) as stream:
        start = stream.read(256)
    if start.startswith(b"PAR1") or (settings.format or format_of(file.name)) == "parquet":
        return _read_parquet(file)
    encoding = settings.encoding or detect_encoding(file)
    warning = f"{file.name} is not UTF-8 and was read as Windows-1252; set `source.encoding` if that is wrong"
    if encoding == "cp1252" and not settings.encoding and warning not in warnings:
        warnings.append(warning)
    looks_like_json = start.decode(encoding, errors="ignore").lstrip("\ufeff \t\r\n").startswith(("{", "["))
    format = settings.format or format_of(file.name) or ("json" if looks_like_json else "csv")
    if format == "json":
        return read_json(file, encoding, key)
    if format == "jsonl":
        return read_json_lines(file, encoding, key.given or key.usual[0])
    return read_delimited(read_lines(file, encoding), format, settings, key, file.location)


def _read_parquet(file: InputFile) -> Iterator[ListLine]:
    from prep_ops.formats.foreign_tables import table_batches

    with file.open() as stream:
        records = (record for batch in table_batches(stream, file.location) for record in batch.to_pylist())
        yield from (ListLine(number, record) for number, record in enumerate(records, 1))


def as_texts(value: Any) -> list[str | None]:
    """A cell that holds a list of captions makes a row for each."""
    values = (value or [None]) if isinstance(value, list) else [value]
    return [item if item is None or isinstance(item, str) else None if item != item else str(item) for item in values]


def as_split(value: Any) -> str:
    name = SPLIT_ALIASES.get(str(value).strip().lower(), str(value).strip())
    if value is None or not re.fullmatch(SPLIT_PATTERN, name):
        raise ValueError(f"{value!r} is not a split name")
    return name


class ListReader:
    def __init__(self, files: Sequence[InputFile], settings: Table, key: Column, hashes: str | None = None) -> None:
        self._files = files
        self._settings = settings
        self._columns = (
            key,
            text_column(settings.text_column),
            Column("label_column", settings.label_column),
            Column("split_column", settings.split_column),
            Column("hash_column", hashes),
        )
        # JSON records need not all have the same keys.
        self._roles: Callable[[tuple[str, ...]], list[Any]] = functools.lru_cache(256)(
            lambda names: [column.among(names) for column in self._columns]
        )

    def entries(self, source: Source) -> Iterator[ListEntry | Row]:
        """A record that cannot be read comes as its `bad_row`."""
        source.classes[:] = self._class_names(source) if self._settings.label_column else []
        numbers = {name: number for number, name in enumerate(source.classes)}
        for file in self._files:
            name = file.name
            for line in self._checked_lines(file, source):
                place = f"{name} line {line.number}"
                try:
                    yield from self._entries(file, place, line, numbers)
                except ValueError as error:
                    yield bad_row(place, str(error))

    def _entries(self, file: InputFile, place: str, line: ListLine, numbers: dict[str, int]) -> list[ListEntry]:
        if (values := line.values) is None:
            raise ValueError(line.fault)
        roles = self._roles(tuple(values))
        reference, text, label, split, checksum = [values.get(role) for role in roles]
        extra = {name: value for name, value in values.items() if name not in roles}
        if self._settings.label_column:
            label = None if label in (None, "") else numbers[str(label).strip()] if numbers else int(label)
        if self._settings.split_column:
            split = as_split(split)
        return [ListEntry(file, place, reference, caption, label, split, checksum, extra) for caption in as_texts(text)]

    def _checked_lines(self, file: InputFile, source: Source) -> Iterator[ListLine]:
        warnings = source.warnings
        lines = read_list(file, self._settings, self._columns[0], warnings)
        head = list(itertools.islice(lines, RECORDS_BEFORE_JUDGING_COLUMNS))
        names = list(dict.fromkeys(name for line in head for name in line.values or ()))
        if head and not names:
            raise InputError(f"{file.location}: no line can be read; line {head[0].number}: {head[0].fault}")
        for column in self._columns if head else ():
            column.require(names, file.location)
        source.roles |= {name: role for name, role in zip(self._roles(tuple(names)), _ROLES, strict=True) if name}
        key, text = self._columns[0].among(names), self._columns[1].among(names)
        if not text and set(names) - {key, *self._roles(tuple(names))} and NO_CAPTION_COLUMN not in warnings:
            warnings.append(NO_CAPTION_COLUMN)
        return itertools.chain(head, lines)

    def _class_names(self, source: Source) -> list[str]:
        """The sorted class names, or none if every label is a class number."""
        labels: set[str] = set()
        for file in self._files:
            for line in self._checked_lines(file, source):
                if line.values and (label := line.values.get(self._roles(tuple(line.values))[2])) not in (None, ""):
                    labels.add(str(label).strip())
                if len(labels) > _MAX_CLASSES:
                    raise InputError(f"{file.location}: `label_column` has over {_MAX_CLASSES:,} different values")
        return [] if all(label.isdecimal() and len(label) < 19 for label in labels) else sorted(labels)
