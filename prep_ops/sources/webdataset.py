"""WebDataset tars: neighbouring members that share a key are one sample."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

from prep_ops.errors import InputError
from prep_ops.fetch.archives import archive_errors_explained, tar_files
from prep_ops.fetch.inputs import InputFile, Inputs
from prep_ops.fetch.locations import expand
from prep_ops.imaging.signatures import has_image_extension
from prep_ops.sources.base import Row, Source, bad_row, below
from prep_ops.sources.lists.text import MAX_LINE, decode_caption
from prep_ops.sources.splits import file_splits
from prep_ops.spec.sources import WebDatasetSource


class _Member(NamedTuple):
    key: str
    extension: str
    name: str
    span: str
    size: int
    content: bytes | None


def open_source(settings: WebDatasetSource, inputs: Inputs) -> Source:
    locations = [location for location in expand(settings.path) if location.endswith((".tar", ".tar.gz", ".tgz"))]
    if not locations:
        raise InputError(f"{settings.path}: no .tar, .tar.gz or .tgz file")
    files = {below(settings.path, location): inputs.file(location, by_content=False) for location in locations}
    inputs.note(list(files))
    splits = file_splits(files, inputs)

    def rows() -> Iterator[Row]:
        for name, file in files.items():
            for key, members in itertools.groupby(_members(file), key=lambda member: member.key):
                yield _sample(name, splits[name], file, key, {member.extension: member for member in members})

    return Source(
        rows, {name: file.container("tar-offsets" if name.endswith(".tar") else "tar") for name, file in files.items()}
    )


def _members(file: InputFile) -> Iterator[_Member]:
    with file.open() as stream, archive_errors_explained(file.location):
        for entry, content in tar_files(stream, file.location, "r:" if file.name.endswith(".tar") else "r|*"):
            folder, _, base = entry.name.rpartition("/")
            stem, _, extension = base.partition(".")
            if stem:
                is_text = extension.lower() in ("txt", "json", "cls") and entry.size <= MAX_LINE
                span = f"{entry.offset_data}+{entry.size}"
                yield _Member(
                    f"{folder}/{stem}".lstrip("/"),
                    extension.lower(),
                    entry.name,
                    span,
                    entry.size,
                    content.read() if is_text else None,
                )


def _sample(name: str, split: str | None, file: InputFile, key: str, members: dict[str, _Member]) -> Row:
    images = [member for member in members.values() if has_image_extension(member.name)]
    if not images:
        return Row(f"{name}/{key}", reason="missing_file", detail="the sample has no image")
    image = min(images, key=lambda member: member.extension.count("."))  # x.jpg before x.mask.png
    ref = f"{name}/{image.name}"
    sidecars = {extension: members[extension].content for extension in ("txt", "json", "cls") if extension in members}
    if None in sidecars.values():
        return bad_row(f"{name} sample {key}", "its text is longer than 4 MiB", ref)
    try:
        meta = json.loads(sidecars.get("json") or "{}")
        label = int(sidecars["cls"] or "") if sidecars.get("cls", b"-1") != b"-1" else None  # -1 spells "none".
    except (ValueError, RecursionError) as error:
        return bad_row(f"{name} sample {key}", str(error), ref)
    meta = {"key": key, **(meta if isinstance(meta, dict) else {"json": meta})}
    text = decode_caption(sidecars["txt"] or b"") if "txt" in sidecars else meta.get("caption")
    member = image.span if name.endswith(".tar") else image.name
    return Row(
        ref,
        text if isinstance(text, str) else None,
        meta,
        split,
        label,
        None,
        name,
        member,
        file.version,
        image.size,
    )
