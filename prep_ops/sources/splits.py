"""Telling splits from the names of files and folders."""

import re
from collections.abc import Collection

from prep_ops.fetch.inputs import Inputs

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
_HELD_OUT = re.compile(r"(?<![a-z])(eval(uation)?|h[eo]ld[ _-]?out)(?![a-z])", re.IGNORECASE)
_NUMBERING = re.compile(r"([._-]\d+(-of-\d+)?(-[0-9a-f]{16})?|^\d+)?(\.[A-Za-z]\w*)*$")
_MOST_SPLIT_FOLDERS = 8


def split_in_name(path: str) -> str | None:
    """The usual split that a word of a relative path names, as in `train-00001.parquet` or `val/metadata.csv`."""
    return next(filter(None, map(SPLIT_ALIASES.get, reversed(re.split(r"[^a-z]+", path.lower())))), None)


def _as_name(text: str) -> str | None:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:50] or None


def _words(component: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", _NUMBERING.sub("", component, count=1))


def file_splits(paths: Collection[str], inputs: Inputs, declared: Collection[str] = ()) -> dict[str, str | None]:
    """Each file's split. One that is plainly not for training keeps its own name, however unusual that is.

    `declared` names top-level folders that the data set itself calls splits.
    """
    usual = {path: split_in_name(path) for path in paths}
    model = next((path for path, split in usual.items() if split == "train" and not _HELD_OUT.search(path)), None)

    def own_name(path: str) -> str | None:
        folders = path.split("/")
        if folders[0] in declared and (usual[path] is None or "train" in declared):
            return _as_name(folders[0])
        if model and (usual[path] is None or _HELD_OUT.search(path)):
            # Its name stands where the training files have theirs, less the words that both share.
            depth, beside = max((at, part) for at, part in enumerate(model.split("/")) if split_in_name(part))
            if depth < len(folders):
                return _as_name(" ".join(word for word in _words(folders[depth]) if word not in _words(beside)))
        return _as_name(found[0].lower()) if (found := _HELD_OUT.search(path)) else None

    splits = {
        path: split if split in ("validation", "test") else own_name(path) or split for path, split in usual.items()
    }
    note_unusual(inputs, {path: split for path, split in splits.items() if split != usual[path]})
    return splits


def folder_splits(branches: Collection[tuple[str, ...]], inputs: Inputs) -> dict[str, str | None] | None:
    """The split of each top-level folder, or None if they are classes. A branch is a picture's first two folders."""
    below: dict[str, set[str]] = {}
    for top, *rest in filter(None, branches):
        below.setdefault(top, set()).update(rest)
    splits = {top: SPLIT_ALIASES.get(top.lower()) or _as_name(top) for top in below}
    if () not in branches and all(top.lower() in SPLIT_ALIASES for top in below):
        return splits
    telling = {top for top in below if top.lower() in SPLIT_ALIASES or _HELD_OUT.search(top)}
    # "train" is also a class, so it needs a witness: another split, or a neighbour with the same classes.
    is_witnessed = any(
        other in telling or below[top] & below[other]
        for top in below
        if splits[top] == "train"
        for other in below.keys() - {top}
    )
    if len(below) > _MOST_SPLIT_FOLDERS or not (is_witnessed or (len(telling) == len(below) > 1)):
        return None
    note_unusual(inputs, splits)
    return splits


def note_unusual(inputs: Inputs, splits: dict[str, str | None]) -> None:
    """Format 1 put these rows in `train`, so a listing that it stored for them must not be used."""
    if splits:
        inputs.note(sorted(splits.items()))
