"""A table of file names beside a folder of images, or a Hugging Face imagefolder."""

import os
import posixpath
from collections.abc import Iterator

from prep_ops.errors import InputError
from prep_ops.fetch.inputs import Inputs
from prep_ops.fetch.locations import expand, is_http, stays_inside
from prep_ops.sources.base import Row, Source, bad_row, below
from prep_ops.sources.catalogues import FolderCatalogue, containers_of
from prep_ops.sources.lists.columns import file_column
from prep_ops.sources.lists.reader import ListEntry, ListReader
from prep_ops.sources.splits import file_splits
from prep_ops.spec.sources import ManifestSource

_IMAGEFOLDER_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def open_source(settings: ManifestSource, inputs: Inputs) -> Source:
    path = (settings.path or "").rstrip("/")
    locations = expand(path)
    if locations and locations[0].startswith(f"{path}/"):
        locations = [location for location in locations if posixpath.basename(location) in _IMAGEFOLDER_FILES]
    if not locations:
        raise InputError(f"{path}: no such manifest, nor a folder that holds {' or '.join(_IMAGEFOLDER_FILES)}")
    if is_http(path) and not settings.images:
        raise InputError(f"{path}: a manifest on the web needs `source.images`")
    relative = {location: below(path, location) for location in locations}
    inputs.note(list(relative.values()), bool(settings.images))
    splits = file_splits(list(map(posixpath.dirname, relative.values())), inputs)
    root = settings.images or locations[0].removesuffix(relative[locations[0]]).rstrip("/")
    folder = FolderCatalogue(root, inputs)
    reader = ListReader([inputs.file(location) for location in locations], settings, file_column(settings.image_column))

    def row(entry: ListEntry) -> Row:
        if not isinstance(entry.reference, str) or not entry.reference.strip():
            return bad_row(entry.place, "no file name")
        subfolder = posixpath.dirname(relative[entry.file.location])
        name = entry.reference.strip().replace("\\", "/").removeprefix(root + os.sep)
        name = posixpath.normpath(name if settings.images else posixpath.join(subfolder, name))
        if not stays_inside(name):
            return bad_row(entry.place, f"{entry.reference!r} is outside the image folder", entry.reference)
        split = entry.split or splits[subfolder]
        return folder.place(Row(name, entry.text, {"path": name, **entry.extra}, split, entry.label))

    def rows() -> Iterator[Row]:
        return (entry if isinstance(entry, Row) else row(entry) for entry in reader.entries(source))

    source = Source(rows, containers_of(folder))
    return source
