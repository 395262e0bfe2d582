"""What a source gives."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from prep_ops.clouds import cloud_of
from prep_ops.fetch.access import may_be_a_row
from prep_ops.fetch.containers.container import Container
from prep_ops.fetch.locations import is_http
from prep_ops.fetch.urls import normalise_url
from prep_ops.redaction import without_secrets
from prep_ops.sources.stretches import Stretch

if TYPE_CHECKING:
    import pyarrow as pa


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


class RowBlock(NamedTuple):
    """Many rows at once. They are in the order of their lines' numbers."""

    # Rows of URLs that hold no secret: `number`, `ref`, `text`, `meta` as JSON, `split`, `label` and `expected_hash`.
    plain: "pa.Table | None"
    meta_keys: list[str]
    odd: Iterable[tuple[int, Row]]


@dataclass
class Source:
    """`classes`, `warnings` and `roles` may still grow while the rows are read."""

    rows: Callable[[], Iterator[Row]]
    containers: dict[str, Container] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # The field of `Row` that a list's column went to, by name.
    word_among_numbers: str | None = None  # A label that is a name, where most are class numbers.
    is_grey: bool = False
    license: str | None = None
    has_no_fingerprint: bool = False  # Then it is read on every build, and known by its rows.
    stretches: Callable[[], Iterator[Stretch[RowBlock]]] | None = None  # A faster way to the same rows.
    # Where its files can be read apart: their sizes, and the stretches of some of them, by their numbers.
    file_sizes: list[int] = field(default_factory=list)
    stretches_of: Callable[[Sequence[int]], Iterator[Stretch[RowBlock]]] | None = None


def bad_row(place: str, fault: str, ref: str = "") -> Row:
    return Row(ref, reason="bad_row", detail=f"{place}: {fault}")


def url_row(url: Any, text: str | None, meta: dict[str, Any], place: str, split: str | None = None) -> Row:
    if isinstance(url, str) and cloud_of(address := url.strip()) and without_secrets(address) == address:
        if may_be_a_row(address):
            return Row(address, text, {"image_url": address, **meta}, split)
        return bad_row(place, f"{address[:100]!r} is in none of the spec's `buckets` with `allow_rows`", url[:2000])
    if not isinstance(url, str) or not (normalised := normalise_url(url)):
        shown = without_secrets(str(url))  # Before it is cut, which could leave half a password.
        return bad_row(place, f"{shown[:100]!r} is not an http or https URL", shown[:2000] if url else "")
    return Row(normalised, text, {"image_url": normalised, **meta}, split)


def as_json_value(value: Any) -> str:
    """For a value of a row's metadata that JSON has no form for."""
    return value.hex() if isinstance(value, bytes) else str(value)


def below(pattern: str, location: str) -> str:
    """A matched file's path from the last folder that its pattern names outright."""
    if is_http(location):
        pattern, location = pattern.partition("?")[0], location.partition("?")[0]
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
