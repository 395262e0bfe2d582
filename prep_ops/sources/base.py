"""What a source gives."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prep_ops.fetch.containers import Container
from prep_ops.fetch.urls import normalise_url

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


class Row(NamedTuple):
    ref: str  # The image's name. It must not depend on where the source lies.
    text: str | None = None
    meta: dict[str, Any] | None = None
    split: str | None = None
    label: int | None = None
    attributes: str | None = None  # One "0" or "1" for each of the source's attributes.
    container: str | None = None  # None: `ref` is a URL.
    member: str | None = None  # The image's name in its container, or the URL to ask, when that is not `ref`.
    version: str | None = None  # Changes whenever the image may have.
    size: int | None = None
    crop: str | None = None  # "left,top,width,height"
    expected_hash: str | None = None
    reason: str | None = None  # Set when the source already knows that the row is dropped.
    detail: str | None = None


@dataclass
class Source:
    """`classes` and `warnings` may still grow while the rows are read."""

    rows: Callable[[], Iterator[Row]]
    containers: dict[str, Container] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_grey: bool = False
    license: str | None = None


def bad_row(place: str, fault: str, ref: str = "") -> Row:
    return Row(ref, reason="bad_row", detail=f"{place}: {fault}")


def url_row(url: Any, text: str | None, meta: dict[str, Any], place: str, split: str | None = None) -> Row:
    if not isinstance(url, str) or not (normalised := normalise_url(url)):
        return bad_row(place, f"{str(url)[:100]!r} is not an http or https URL", str(url or "")[:2000])
    return Row(normalised, text, {"image_url": normalised, **meta}, split)


def split_in_name(path: str) -> str | None:
    """The split that a word of a relative path names, as in `train-00001.parquet` or `val/metadata.csv`."""
    return next(filter(None, map(SPLIT_ALIASES.get, reversed(re.split(r"[^a-z]+", path.lower())))), None)


def below(pattern: str, location: str) -> str:
    """A matched file's path from the last folder that its pattern names outright."""
    if location.startswith(f"{pattern.rstrip('/')}/"):
        return location[len(pattern.rstrip("/")) + 1 :]
    if location == pattern:
        return location.rpartition("/")[2]
    fixed = 0
    for wanted, actual in zip(pattern.split("/"), location.split("/"), strict=False):
        if re.sub(r"\[(.)\]", r"\1", wanted) != actual:
            break
        fixed += 1
    return "/".join(location.split("/")[fixed:])
