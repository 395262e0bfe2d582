"""Reading a source's rows into a listing, and naming each row and picture by its content."""

import hashlib
import itertools
import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.concurrency import batched
from prep_ops.errors import Drop, InputError
from prep_ops.formats.tables import LISTING, RowStream, read_batches, write_segments
from prep_ops.passwords import without_passwords
from prep_ops.progress import progress
from prep_ops.releases.model import Traits
from prep_ops.sources.base import Row, Source, as_json_value
from prep_ops.spec.model import Spec
from prep_ops.steps.records import ListingColumns, ListingFacts

_BATCH_ROWS = 2_000
_MOST_COLUMNS = 10_000
_CONTENT_COLUMNS = ("ref", "text", "meta", "split", "label", "attributes", "crop")
Columns = dict[str, list[Any]]
Change = Callable[[Columns, list[Any]], Columns]
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=as_json_value).encode


class Snapshot(NamedTuple):
    """A listing that is still on this machine."""

    segments: list[Path]
    rows: int
    facts: ListingFacts


def take_snapshot(source: Source, spec: Spec, origin: str, scratch: Path) -> Snapshot:
    rows = source.rows()
    if split := spec.source.split:
        rows = (row for row in rows if (row.split or "train") == split or row.reason == "bad_row")
    count = usable = 0
    has_text = has_labels = False
    first_fault = None
    keys: dict[str, None] = {}

    def tables() -> Iterator[pa.Table]:
        nonlocal count, usable, has_text, has_labels, first_fault
        with progress("list", spec.limit) as advance:
            for batch in batched(itertools.islice(rows, spec.limit), _BATCH_ROWS):
                table = _to_table(batch, count, source.classes)
                reasons = table["reason"].to_pylist()
                first_fault = first_fault or table["detail"][0].as_py()
                count, usable = count + len(batch), usable + len(batch) - reasons.count("bad_row")
                has_text |= table["text"].null_count < len(table)
                has_labels |= table["label"].null_count < len(table)
                if spec.names_columns and len(keys) < _MOST_COLUMNS:
                    keys.update(dict.fromkeys(itertools.chain.from_iterable(row.meta or () for row in batch)))
                advance(len(batch))
                yield table

    segments = write_segments(scratch, "listing", tables(), LISTING)
    if not count:
        raise InputError(
            f"{origin}: the source is empty: it has no rows or images"
            + (f" in the split {split!r}; check `source.split`" if split else "; check `source.path` and `source.kind`")
        )
    if not usable:
        raise InputError(f"{origin}: none of its {count:,} rows can be read; the first: {first_fault}")
    traits = Traits(
        classes=[_printable(name) for name in source.classes],
        attributes=source.attributes,
        has_text=has_text,
        has_labels=has_labels,
        is_grey=source.is_grey,
        license=source.license,
    )
    columns = ListingColumns(
        meta=[_printable(str(key)) for key in keys], roles=source.roles if spec.names_columns else {}
    )
    warnings = list(map(without_passwords, source.warnings))
    return Snapshot(segments, count, ListingFacts(traits=traits, warnings=warnings, columns=columns))


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def meta_json(fields: dict[str, Any] | None) -> str:
    try:
        return _to_json(fields) if fields else "{}"
    except ValueError:
        return _to_json(_without_nan(fields))


def content_key(
    ref: str,
    text: str | None,
    meta: str,
    split: str | None,
    label: int | None,
    attributes: str | None,
    crop: str | None,
) -> bytes:
    """What a row's id comes from. Lengths go first, so that no two rows join to the same string."""
    text_length = -1 if text is None else len(text)
    content = f"{len(ref)} {text_length} {crop} {split} {label} {attributes} {ref}{text or ''}{meta}"
    return hashlib.sha256(content.encode()).digest()[:16]


def _line(row: Row) -> tuple[Any, ...]:
    """The row in the listing's column order. The hashed strings are part of the stored format."""
    ref, text, fields, split, label, attributes, container, member, version, size, crop, expected, reason, detail = row
    meta = meta_json(fields)
    image = picture = hashlib.sha256(f"{len(ref)} {ref}{version or ''}".encode()).digest()[:16]
    if "@" in ref or "@" in meta or (text and "@" in text):
        # Only the downloader sees a password, as part of the URL to ask.
        given, ref, meta, text = ref, without_passwords(ref), without_passwords(meta), text and without_passwords(text)
        member = member or (given if given != ref and not reason else None)
    if crop:
        picture = hashlib.sha256(image + crop.encode()).digest()[:16]
    keys = content_key(ref, text, meta, split, label, attributes, crop), picture, image if crop else None
    detail = detail and Drop("", detail).detail
    return (
        ref,
        text,
        meta,
        split,
        label,
        attributes,
        container,
        member,
        version,
        size,
        crop,
        expected,
        reason,
        detail,
        *keys,
    )


def _to_table(rows: list[Row], start: int, classes: list[str]) -> pa.Table:
    lines = []
    for position, row in enumerate(rows, start):
        try:
            if row.label is not None and not 0 <= row.label < (len(classes) or 2**63):
                raise ValueError(f"{row.label} is not the number of a class")
            lines.append(_line(row))
        except ValueError as error:
            fault = "it holds bytes that are not valid text" if isinstance(error, UnicodeError) else str(error)
            lines.append(
                _line(Row(_printable(row.ref), reason="bad_row", detail=row.detail or f"row {position + 1}: {fault}"))
            )
    return pa.table([range(start, start + len(rows)), *zip(*lines, strict=True)], schema=LISTING)


def changed_segments(
    snapshot: Snapshot, label: str, beside: Iterable[pa.RecordBatch | pa.Table], change: Change, scratch: Path
) -> list[Path]:
    """The rows with another `text` or `meta`, and so with the ids that they would have if the source gave those.

    `beside` has one column, with a value for each row. `change` makes the new columns from that and the old ones.
    """

    def tables() -> Iterator[pa.Table]:
        values = RowStream(beside)
        with progress(label, snapshot.rows) as advance:
            for batch in read_batches(snapshot.segments):
                given = values.take(len(batch))
                assert given
                columns = {name: batch[name].to_pylist() for name in _CONTENT_COLUMNS}
                columns |= change(columns, given.column(0).to_pylist())
                columns["content"] = list(map(content_key, *columns.values()))
                yield pa.table([columns.get(name) or batch[name] for name in LISTING.names], schema=LISTING)
                advance(len(batch))
        values.take(1)  # Its query stays open until it is asked for more than it has.

    return write_segments(Path(tempfile.mkdtemp(dir=scratch)), "listing", tables(), LISTING)
