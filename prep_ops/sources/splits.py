"""Telling splits from the names of files and folders."""

import re
from collections.abc import Collection
from typing import Any

from prep_ops.fetch.inputs import Inputs
from prep_ops.spec.base import SPLIT_PATTERN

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
MOST_SPLIT_FOLDERS = 8


def split_in_name(path: str) -> str | None:
    """The usual split that a word of a relative path names, as in `train-00001.parquet` or `val/metadata.csv`."""
    return next(filter(None, map(SPLIT_ALIASES.get, reversed(re.split(r"[^a-z]+", path.lower())))), None)


def _as_name(text: str) -> str | None:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:50] or None


def _words(component: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", _NUMBERING.sub("", component, count=1))


def file_splits(paths: Collection[str], inputs: Inputs) -> dict[str, str | None]:
    """Each file's split. One that is plainly not for training keeps its own name, however unusual that is."""
    usual = {path: split_in_name(path) for path in paths}
    model = next((path for path, split in usual.items() if split == "train" and not HELD_OUT.search(path)), None)

    def own_name(path: str) -> str | None:
        folders = path.split("/")
        if model and (usual[path] is None or HELD_OUT.search(path)):
            # Its name stands where the training files have theirs, less the words that both share.
            depth, beside = max((at, part) for at, part in enumerate(model.split("/")) if split_in_name(part))
            if depth < len(folders):
                return _as_name(" ".join(word for word in _words(folders[depth]) if word not in _words(beside)))
        return _as_name(found[0].lower()) if (found := HELD_OUT.search(path)) else None

    splits = {
        path: split if split in ("validation", "test") else own_name(path) or split for path, split in usual.items()
    }
    if unusual := sorted((path, split) for path, split in splits.items() if split != usual[path]):
        inputs.note(unusual)  # Format 1 put these rows in `train`, so a listing that it stored must not be used.
    return splits


def split_of_folder(name: str) -> str:
    return SPLIT_ALIASES.get(name.lower()) or _as_name(name) or "other"


def are_splits(branches: Collection[tuple[str, ...]]) -> bool:
    """Whether top-level folders are splits, and not classes. A branch is a picture's first two folders."""
    below: dict[str, set[str]] = {}
    for top, *rest in filter(None, branches):
        below.setdefault(top, set()).update(rest)
    if () not in branches and all(top.lower() in SPLIT_ALIASES for top in below):
        return bool(below)
    telling = {top for top in below if top.lower() in SPLIT_ALIASES or HELD_OUT.search(top)}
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
