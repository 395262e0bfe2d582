"""A list of image URLs."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.compat import null_where
from prep_ops.fetch.inputs.inputs import Inputs
from prep_ops.sources.base import Row, RowBlock, Source, bad_row, url_row
from prep_ops.sources.kinds.url_blocks import url_block
from prep_ops.sources.lists.columns import is_url, url_column
from prep_ops.sources.lists.reader import EntryBlock, ListEntry, ListReader
from prep_ops.sources.stretches import Stretch
from prep_ops.sources.trees.data_files import data_files
from prep_ops.spec.sources import UrlsSource

_DIGEST = re.compile(r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}", re.IGNORECASE)
_DIGEST_BYTES = (16, 20, 32, 64)
_ALGORITHM = re.compile(r"^(md5|sha-?(1|256|512))[:=-]", re.IGNORECASE)


def open_source(settings: UrlsSource, inputs: Inputs) -> Source:
    files, file_splits, warnings = data_files(settings, inputs)
    key, has_splits = url_column(settings.url_column), any(file_splits.values())
    reader = ListReader(list(files.values()), settings, key, has_splits, settings.hash_column)

    def as_row(entry: ListEntry | Row) -> Row:
        return entry if isinstance(entry, Row) else _with_hash(listed_url(entry, file_splits), entry)

    def stretches(numbers: Sequence[int] | None = None) -> Iterator[Stretch[RowBlock]]:
        for file, stretch in reader.stretches(source, numbers):
            split = file_splits.get(file.location)
            yield stretch.changed(partial(_row_block, as_row, split), split)

    source = Source(lambda: (as_row(each) for each in reader.entries(source)), warnings=warnings, stretches=stretches)
    if reader.reads_files_apart:
        source.file_sizes, source.stretches_of = [file.size for file in files.values()], stretches
    return source


def _row_block(as_row: Callable[[ListEntry | Row], Row], file_split: str | None, block: EntryBlock) -> RowBlock:
    def others(is_plain: pa.Array | None) -> Iterator[tuple[int, Row]]:
        for number, entry in block.others(is_plain):
            yield number, as_row(entry)

    if not (plain := block.plain):
        return RowBlock(None, [], others(None))
    hashes = null_where(pc.equal(plain.hash, ""), plain.hash)
    is_a_hash = pc.match_substring_regex(hashes, f"^(?:{_DIGEST.pattern})$").fill_null(True)
    split = plain.split.fill_null(file_split) if file_split else plain.split
    columns = {"number": plain.number, "ref": plain.reference, "text": plain.text, "label": plain.label}
    columns |= {"split": split, "expected_hash": hashes}
    return url_block(columns, plain.extra, [*plain.conditions, is_a_hash], others)


def listed_url(entry: ListEntry, file_splits: dict[str, str | None]) -> Row:
    row = url_row(
        entry.reference, entry.text, entry.extra, entry.place, entry.split or file_splits.get(entry.file.location)
    )
    if row.reason and not is_url(entry.reference):
        row = row._replace(detail=f"{row.detail}; check `source.url_column` and `source.kind`")
    return row if entry.label is None else row._replace(label=entry.label)


def _with_hash(row: Row, entry: ListEntry) -> Row:
    if entry.hash in (None, "") or row.reason:
        return row
    if not (expected := _as_hex(entry.hash)):
        fault = f"{str(entry.hash)[:140]!r} is not an MD5, SHA-1, SHA-256 or SHA-512 digest; check `source.hash_column`"
        return bad_row(entry.place, fault, row.ref)
    return row._replace(expected_hash=expected, version=expected)


def _as_hex(cell: Any) -> str | None:
    if isinstance(cell, bytes) and len(cell) in _DIGEST_BYTES and not _DIGEST.fullmatch(cell.decode("latin-1")):
        return cell.hex()
    text = _ALGORITHM.sub("", (cell.decode("latin-1") if isinstance(cell, bytes) else str(cell)).strip())
    if _DIGEST.fullmatch(text):
        return text.lower()
    try:
        digest = base64.b64decode(text.rstrip("=") + "=" * (-len(text.rstrip("=")) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return None
    # Hex of a wrong length is not base64.
    return digest.hex() if len(digest) in _DIGEST_BYTES and not re.fullmatch("[0-9a-f]+", text) else None
