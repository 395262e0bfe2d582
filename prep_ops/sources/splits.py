"""Telling splits from the names of files and folders."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from prep_ops.errors import InputError
from prep_ops.spec.base import SPLIT_PATTERN
from prep_ops.spec.sources import Table

SPLIT_ALIASES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}
HELD_OUT = re.compile(r"(?<![a-z])(eval(uation)?|h[eo]ld[ _-]?out)(?![a-z])", re.IGNORECASE)
_NUMBERING = re.compile(r"([._-]\d+(-of-\d+)?(-[0-9a-f]{16})?|^\d+)?(\.[A-Za-z]\w*)*$")
_OF_A_SPLIT = re.compile(r"(\w+[ _-]?)?(split|subset|partition)|((data)?_?set|stage|phase|usage)", re.IGNORECASE)
MOST_SPLIT_FOLDERS = 8


def split_in_name(path: str) -> str | None:
    """The usual split that a word of a relative path names, as in `train-00001.parquet` or `val/metadata.csv`."""
    return next(filter(None, map(SPLIT_ALIASES.get, reversed(re.split(r"[^a-z]+", path.lower())))), None)


def _as_name(text: str) -> str | None:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:50] or None


def _words(component: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", _NUMBERING.sub("", component, count=1))


def file_splits(paths: Collection[str]) -> dict[str, str | None]:
    """Each file's split. One that is plainly not for training keeps its own name, however unusual that is."""
    usual = {path: split_in_name(path) for path in paths}
    example = next((path for path, split in usual.items() if split == "train" and not HELD_OUT.search(path)), None)

    def own_name(path: str) -> str | None:
        folders = path.split("/")
        if example and (usual[path] is None or HELD_OUT.search(path)):
            # Its name stands where the training files have theirs, less the words that both share.
            depth, beside = max((at, part) for at, part in enumerate(example.split("/")) if split_in_name(part))
            if depth < len(folders):
                return _as_name(" ".join(word for word in _words(folders[depth]) if word not in _words(beside)))
        return _as_name(found[0].lower()) if (found := HELD_OUT.search(path)) else None

    return {
        path: split if split in ("validation", "test") else own_name(path) or split for path, split in usual.items()
    }


def split_of_folder(name: str) -> str:
    return SPLIT_ALIASES.get(name.lower().lstrip("_")) or _as_name(name) or "other"


def are_splits(branches: Collection[tuple[str, ...]]) -> bool:
    """Whether top-level folders are splits, and not classes. A branch is a picture's first two folders."""
    below: dict[str, set[str]] = {}
    for top, *rest in filter(None, branches):
        below.setdefault(top, set()).update(rest)
    if () not in branches and all(top.lower().lstrip("_") in SPLIT_ALIASES for top in below):
        return bool(below)
    telling = {top for top in below if top.lower().lstrip("_") in SPLIT_ALIASES or HELD_OUT.search(top)}
    # "train" is also a class, so it needs a witness: another split, or a neighbour with the same classes.
    is_witnessed = any(
        other in telling or below[top] & below[other]
        for top in below
        if split_of_folder(top) == "train"
        for other in below.keys() - {top}
    )
    return len(below) <= MOST_SPLIT_FOLDERS and (is_witnessed or len(telling) == len(below) > 1)


def as_split(value: Any) -> str:
    name = SPLIT_ALIASES.get(str(value).strip().lower(), str(value).strip())
    if value is None or not re.fullmatch(SPLIT_PATTERN, name):
        raise ValueError(f"{value!r} is not a split name")
    return name


def split_column_among(records: Sequence[Mapping[str, Any]], names: Iterable[str]) -> str | None:
    """The column that plainly names each row's split: by its own name and one cell, or by all of its cells."""
    for name in names:
        cells = (record.get(name) for record in records)
        splits = {SPLIT_ALIASES.get(cell.strip().lower()) for cell in cells if isinstance(cell, str) and cell.strip()}
        if splits - {None} and (_OF_A_SPLIT.fullmatch(str(name)) or (None not in splits and len(splits) > 1)):
            return name
    return None


def refuse_unused_split_column(records: Sequence[Mapping[str, Any]], names: Iterable[str], place: str) -> None:
    if name := split_column_among(records, names):
        raise InputError(
            f"{place}: the column {name!r} names splits, and the spec does not say whether to follow it. Set "
            f"`source.split_column: {json.dumps(name, ensure_ascii=False)}`, or `source.split_column: false` to put "
            "every row in `train`"
        )


def _held_out_lists(paths: Collection[str]) -> list[str]:
    """The lists named as other splits than `train`. Beside `train.csv`, a file of another format is likely notes."""
    endings = {PurePosixPath(path).suffix for path in paths if split_in_name(path)}
    splits = file_splits([path for path in paths if not endings or PurePosixPath(path).suffix in endings])
    are_several = len({split or "train" for split in splits.values()}) > 1
    return [path for path, split in splits.items() if are_several and split not in (None, "train")]


def are_named_as_splits(paths: Collection[str]) -> bool:
    return bool(_held_out_lists(paths))


def refuse_unused_split_names(paths: Collection[str], settings: Table) -> None:
    if settings.split_by_name is None and not settings.split_column and (lists := _held_out_lists(paths)):
        raise InputError(
            f"the lists are named like splits, such as {lists[0]}, and the spec does not say whether to follow that. "
            "Set `source.split_by_name: true`, or `false` to put every row in `train`"
        )
