"""A list of image URLs."""

import re
from collections.abc import Iterator

from prep_ops.fetch.inputs import Inputs
from prep_ops.sources.base import Row, Source, bad_row, url_row
from prep_ops.sources.lists.columns import url_column
from prep_ops.sources.lists.hub import list_files
from prep_ops.sources.lists.reader import ListEntry, ListReader
from prep_ops.spec.sources import UrlsSource

_DIGEST = re.compile(r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}")


def open_source(settings: UrlsSource, inputs: Inputs) -> Source:
    files, file_splits = list_files(settings, inputs)
    reader = ListReader(files, settings, url_column(settings.url_column), settings.hash_column)

    def rows() -> Iterator[Row]:
        for entry in reader.entries(source):
            yield entry if isinstance(entry, Row) else _with_hash(listed_url(entry, file_splits), entry)

    source = Source(rows)
    return source


def listed_url(entry: ListEntry, file_splits: dict[str, str | None]) -> Row:
    row = url_row(
        entry.reference, entry.text, entry.extra, entry.place, entry.split or file_splits.get(entry.file.location)
    )
    return row if entry.label is None else row._replace(label=entry.label)


def _with_hash(row: Row, entry: ListEntry) -> Row:
    if entry.hash in (None, "") or row.reason:
        return row
    expected = entry.hash.hex() if isinstance(entry.hash, bytes) else str(entry.hash).strip().lower()
    if not _DIGEST.fullmatch(expected):
        return bad_row(entry.place, f"{expected[:140]!r} is not an MD5, SHA-1, SHA-256 or SHA-512 digest", row.ref)
    return row._replace(expected_hash=expected, version=expected)
