"""A `save_to_disk` or Parquet data set that holds its images."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from prep_ops.errors import InputError
from prep_ops.fetch.inputs import InputFile, Inputs
from prep_ops.fetch.locations import expand, find_file, is_http, join, ranged
from prep_ops.formats.foreign_tables import table_batches, table_schema
from prep_ops.sources.base import Row, Source, bad_row, below
from prep_ops.sources.lists.columns import Column, text_column
from prep_ops.sources.lists.reader import as_split, as_texts
from prep_ops.sources.splits import file_splits
from prep_ops.spec.sources import DatasetSource


def open_source(settings: DatasetSource, inputs: Inputs) -> Source:
    locations = [
        location
        for location in expand(settings.path)
        if location.endswith((".arrow", ".parquet")) and not posixpath.basename(location).startswith("cache-")
    ]
    if not locations:
        raise InputError(f"{settings.path}: no .arrow or .parquet file")
    files = {below(settings.path, location): inputs.file(location, by_content=False) for location in locations}
    inputs.note(list(files))
    splits = file_splits(files, inputs, _declared_splits(settings.path))
    first = next(iter(files.values()))
    image = Column("image_column", settings.image_column, ("image", "img", "jpg", "png", "webp"), is_required=True)
    with first.open() as stream:
        schema = table_schema(stream, first.location)
    image.require(schema.names, first.location)
    image_name = image.among(schema.names) or ""
    if not _holds_bytes(schema.field(image_name).type):
        raise InputError(
            f"{first.location}: the column {image_name!r} holds no image bytes; try kind `urls` or `manifest`"
        )

    def rows() -> Iterator[Row]:
        for name, file in files.items():
            yield from _file_rows(name, splits[name], file, settings, image_name, source)

    source = Source(rows, {name: file.container("table", column=image_name) for name, file in files.items()})
    return source


def _declared_splits(folder: str) -> list[str]:
    if is_http(folder) or not (found := find_file(join(folder, "dataset_dict.json"))):
        return []
    try:
        return list(json.loads(ranged(found.name, found.size).read(0, found.size))["splits"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{found.name}: not the list of a data set's splits") from None


def _holds_bytes(type: pa.DataType) -> bool:
    return "binary" in str(type)


def _file_rows(
    name: str, usual_split: str | None, file: InputFile, settings: DatasetSource, image_name: str, source: Source
) -> Iterator[Row]:
    with file.open() as stream:
        schema = table_schema(stream, file.location)
        labels = Column("label_column", settings.label_column, ("label",))
        columns = (text_column(settings.text_column), labels, Column("split_column", settings.split_column))
        for column in (Column("image_column", image_name), *columns):
            column.require(schema.names, file.location)
        text, label, split = (column.among(schema.names) for column in columns)
        if label and not pa.types.is_integer(schema.field(label).type):
            if settings.label_column:
                raise InputError(f"{file.location}: the column {label!r} does not hold class numbers")
            label = None
        source.roles |= {name: role for name, role in ((text, "text"), (label, "label"), (split, "split")) if name}
        with suppress(KeyError, TypeError, ValueError):
            source.classes[:] = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]["names"]
        light = [field.name for field in schema if not _holds_bytes(field.type)]
        batches = table_batches(stream, file.location, light or [image_name])
        records = (
            record for batch in batches for record in (batch.to_pylist() if light else [{} for _ in range(len(batch))])
        )
        for number, record in enumerate(records):
            ref = f"{name}#{number}"
            try:
                row_split = as_split(record.pop(split)) if split else usual_split
            except ValueError as error:
                yield bad_row(f"{name} row {number}", str(error), ref)
                continue
            class_number = record.pop(label, None)
            known_class = None if class_number == -1 else class_number  # How `datasets` spells "unlabelled".
            for caption in as_texts(record.pop(text, None)):
                yield Row(ref, caption, _meta(record), row_split, known_class, None, name, str(number), file.version)


def _meta(record: dict[str, Any]) -> dict[str, Any]:
    """A PMD shard's own `meta` column is opened, not nested as text."""
    with suppress(KeyError, TypeError, ValueError):
        return {**{name: value for name, value in record.items() if name != "meta"}, **json.loads(record["meta"])}
    return record
