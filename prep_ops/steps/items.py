"""Lists of things to leave out: references, and hashes of images or of their URLs."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from prep_ops.fetch.inputs import InputFile
from prep_ops.fetch.urls import normalise_url
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import ITEMS
from prep_ops.passwords import without_passwords
from prep_ops.releases.model import Tombstone
from prep_ops.sources.lists.text import detect_encoding, read_lines

ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256"}
HASH_PATTERN = "[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32}"
IS_HASH = f"regexp_full_match(item, '{HASH_PATTERN}')"
_HASH_LINES = (
    # Bare, or as sha256sum writes it, or as the first cell of a table.
    re.compile(rf'[\\"]?(?:(?:md5|sha-?1|sha-?256):)?({HASH_PATTERN})"?(?:(?:  | \*|[\t,;]).*)?', re.IGNORECASE),
    re.compile(rf"\\?(?:md5|sha1|sha2?-?256) ?\(.*\) ?= ({HASH_PATTERN})", re.IGNORECASE),  # BSD and OpenSSL.
)


def is_hash(item: str) -> bool:
    return re.fullmatch(HASH_PATTERN, item) is not None


def canonical_item(text: str) -> str:
    """A reference or hash, spelled as an index spells it."""
    text = text.strip()
    if found := next(filter(None, (pattern.fullmatch(text) for pattern in _HASH_LINES)), None):
        return found[1].lower()
    return without_passwords(normalise_url(text) or text)


def read_items(files: Iterable[InputFile]) -> Iterator[str]:
    lines = (text for file in files for _, text in read_lines(file, detect_encoding(file)))
    return (canonical_item(text) for text in lines if text and text.strip() and not text.startswith("#"))


def url_hashes(lengths: Collection[int]) -> list[str]:
    """SQL for the hashes of `ref`, also as it was before we escaped it."""
    spellings = ("ref", "CASE WHEN contains(ref, '%') THEN try(url_decode(ref)) END")
    return [f"{ALGORITHMS[length]}({spelling})" for length in sorted(lengths) for spelling in spellings]


class Items(NamedTuple):
    """A list in the database. Its methods give SQL conditions."""

    table: Relation
    hash_lengths: Collection[int]  # Of its hashes that are not known to be SHA-256s of originals.

    def has(self, *values: str) -> str:
        return "(" + " OR ".join(f"{value} IN (SELECT item FROM {self.table})" for value in values) + ")"

    def has_ref(self) -> str:
        return self.has("ref", *url_hashes(self.hash_lengths))


def tombstone_items(db: Database, tombstone: Tombstone) -> Items:
    items = ((item,) for item in (*tombstone.refs, *tombstone.hashes, *tombstone.unmatched))
    return Items(db.attach_rows(items, ITEMS), set(map(len, tombstone.unmatched)))


def excluded_items(db: Database, path: Path | None) -> Items:
    table = db.attach([path] if path else [], ITEMS)
    return Items(table, db.column(f"SELECT DISTINCT length(item) FROM {table} WHERE {IS_HASH}") if path else [])
