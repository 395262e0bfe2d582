"""A pack and its ledger: reading them, and assembling new ones from downloads or from other packs."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackFacts, PackRecord
from prep_ops.formats.pack import PackWriter, Place
from prep_ops.formats.tables import Key, read_table, schema_of, to_lines, write_table
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.spec.sections import Download
from prep_ops.store.documents import Blob, Record
from prep_ops.store.pieces import Piece, stream_pieces
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

if TYPE_CHECKING:
    from prep_ops.formats.sql import Database, Relation


class WantedLine(NamedTuple):
    """A picture that a part is to fetch, with what the ledgers knew of it."""

    picture: Key
    image: Key | None
    ref: str
    crop: str | None
    container: str | None
    member: str | None
    version: str | None
    expected_hash: str | None
    attempts: int | None
    checked_at: float | None
    sha256: bytes | None
    etag: str | None
    last_modified: str | None
    withdrawn: bytes | None = None  # In place of `sha256`, where those bytes were banned or lost.
    falls_short: bool | None = None  # Less is stored of it than the spec asks for, so the same bytes are news.

    @property
    def image_key(self) -> bytes:
        return self.image or self.picture


def item_of(sha256: bytes, crop: str | None = None, kept_sha256: bytes | None = None) -> bytes:
    """What a picture's derived values are stored under: a hash of all that they are computed from."""
    if crop or kept_sha256:
        sha256 = hashlib.sha256(b"%s%s %s" % (sha256, (crop or "").encode(), kept_sha256 or b"")).digest()
    return sha256[:16]


class LedgerLine(NamedTuple):
    """One attempt at one picture. A line with both a reason and a hash withdraws the bytes of earlier lines."""

    picture: Key
    ref: str
    crop: str | None
    reason: str | None = None
    detail: str | None = None
    status: int | None = None  # HTTP's.
    is_transient: bool = False  # Whether the failure may pass.
    attempts: int = 1
    checked_at: float = 0
    sha256: bytes | None = None
    offset: int | None = None
    length: int | None = None
    checksum: int | None = None  # A quick one, of the bytes that lie there.
    etag: str | None = None
    last_modified: str | None = None
    # Only where other bytes are kept in the original's place: their hash, and what is known of the original.
    kept_sha256: bytes | None = None
    width: int | None = None
    height: int | None = None
    file_bytes: int | None = None
    md5: bytes | None = None
    sha1: bytes | None = None

    @property
    def place(self) -> Place | None:
        if self.sha256 is None or self.offset is None or self.length is None:
            return None
        return Place(self.kept_sha256 or self.sha256, self.offset, self.length, self.checksum)

    @property
    def item(self) -> bytes | None:
        return item_of(self.sha256, self.crop, self.kept_sha256) if self.sha256 and self.offset is not None else None

    def piece_of(self, pack: Blob) -> list[Piece]:
        """Empty if it has no bytes."""
        return [Piece(pack, place.offset, place.length, place.checksum)] if (place := self.place) else []

    def stored_at(self, place: Place) -> "LedgerLine":
        sha256, offset, length, quick = place
        return self._replace(sha256=self.sha256 or sha256, offset=offset, length=length, checksum=quick)

    def without_bytes(self, reason: str, detail: str | None = None, is_transient: bool = False) -> "LedgerLine":
        attempt = self.attempts, self.checked_at, self.sha256
        return LedgerLine(self.picture, self.ref, self.crop, reason, detail, None, is_transient, *attempt)


WANTED = schema_of(WantedLine)
LEDGER = schema_of(LedgerLine).append(pa.field("item", pa.uuid()))
# Picks or changes a pack's lines before they are copied.
Edit = Callable[[PackRecord, list[LedgerLine]], Iterable[LedgerLine]]


def read_ledger(corpus: Repository, ledger: Blob, scratch: Path) -> list[LedgerLine]:
    table = read_table(corpus.checked(ledger, scratch), list(LedgerLine._fields))
    return [LedgerLine(**line) for line in to_lines(table)]


def store_ledger(corpus: Repository, lines: list[LedgerLine], scratch: Path) -> Blob:
    table = pa.Table.from_pylist([line._asdict() | {"item": line.item} for line in lines], LEDGER)
    ledger = corpus.put_and_read_back("tables", write_table(scratch / "ledger.parquet", table))
    corpus.keep_spare(ledger.path)  # A pack has no framing, so its images could not be found without it.
    return ledger


def attach_packs(corpus: Repository, db: "Database", packs: Iterable[Record]) -> "Relation":
    """Their ledgers."""
    if isinstance(packs, Records):
        return packs.attach(corpus, db, LEDGER)
    return db.attach_stored(corpus, (pack.files["ledger"] for pack in packs), LEDGER)


def copy_images(corpus: Repository, pack: Record, lines: Iterable[LedgerLine], writer: PackWriter) -> list[LedgerLine]:
    found = stream_pieces(corpus, ((line, line.piece_of(pack.files["pack"])) for line in lines))
    return [
        line.stored_at(writer.add(data[0], line.kept_sha256 or line.sha256)) if data else line for line, data in found
    ]


def commit_pack(
    corpus: Repository, key: str, writer: PackWriter, lines: list[LedgerLine], facts: PackFacts, **more: Blob
) -> PackRecord:
    """The writer must be closed."""
    pack = corpus.put_and_read_back("packs", writer.path, writer.checksum)
    files = {"pack": pack, "ledger": store_ledger(corpus, lines, writer.path.parent), **more}
    return corpus.commit(PackRecord(key=key, part=key, files=files, counts=line_counts(lines), facts=facts))


def line_counts(lines: list[LedgerLine]) -> dict[str, int]:
    return {"pictures": len(lines), "fetched": 0, **Counter(line.reason or "fetched" for line in lines)}


def rewrite_packs(
    corpus: Repository, key: str, packs: list[PackRecord], edit: Edit, source: Repository | None = None
) -> PackRecord:
    """A new part from the lines of old ones, which `source` may hold. `key` must differ wherever the result would."""
    if record := corpus.record(PackRecord, key):
        return record
    source = source or corpus
    with scratch_folder() as scratch:
        lines = []
        with PackWriter(scratch / "images.pack") as writer:
            for pack in packs:
                chosen = edit(pack, read_ledger(source, pack.files["ledger"], scratch))
                lines += copy_images(source, pack, chosen, writer)
        facts = PackFacts(policy=packs[0].facts.policy, stands_for=[pack.key for pack in packs])
        return commit_pack(corpus, key, writer, lines, facts)


def fetch_policy(settings: Download, decoding: DecodeSettings) -> dict[str, Any]:
    """What a new pack's content depends on."""
    return behind_failures(settings) | ({"images": decoding._asdict()} if decoding.shrinks else {})


def behind_failures(settings: Download) -> dict[str, Any]:
    """The setting behind each final failure. When one changes, those failures are worth another try."""
    return {
        "private_host": settings.allow_private_hosts,
        "too_large": settings.max_bytes,
        "robots": settings.robots,
        "opt_out": sorted(settings.opt_out),
        "http_error": settings.max_redirects,
        **({"forbidden": settings.model_dump()["headers"]} if settings.headers else {}),
    }
