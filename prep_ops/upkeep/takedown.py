"""Taking an image out of a corpus for good."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.errors import InputError
from prep_ops.fetch.locations import is_http
from prep_ops.formats.sql import Database, database
from prep_ops.formats.tables import INDEX, LEDGER
from prep_ops.releases.contents import Contents
from prep_ops.releases.history import load_pointer, load_tombstones
from prep_ops.releases.leases import BusyError, building, deleting
from prep_ops.releases.model import Manifest, Tombstone
from prep_ops.steps.joins import SHA256, canonical_item
from prep_ops.store.documents import Record, digest
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.derive import rederive_latest
from prep_ops.upkeep.pointer import refresh_spec_exports
from prep_ops.upkeep.rewrite import rewrite_packs
from prep_ops.upkeep.sweep import delete_garbage, find_garbage

_ROW_ID = re.compile(r"[0-9a-f]{32}")


def take_down(corpus: Repository, items: list[str], purge: bool) -> dict[str, Any]:
    """Each item is a URL or other reference, a row id, or an image's SHA-256."""
    with building(corpus):
        tombstone, unseen = _identify(corpus, [canonical_item(item) for item in items])
        corpus.save(f"tombstones/{digest(tombstone.refs, tombstone.hashes)}.json", tombstone)
        manifest = rederive_latest(corpus) if load_pointer(corpus) else None
        refresh_spec_exports(corpus)
    retired: list[str] = []
    if purge:
        try:
            manifest, retired = _purge(corpus)
        except BusyError as busy:
            raise BusyError(
                f"the image is taken down, but not yet erased: {busy}; run the same command again later"
            ) from None
    return {
        "name": corpus.name,
        "release": manifest and manifest.id,
        "rows_taken_down": manifest.rows.dropped.get("taken_down", 0) if manifest else 0,
        "not_seen": unseen,
        "purged": purge,
        "retired": retired,
    }


def _attach_ledgers(corpus: Repository, db: Database, scratch: Path) -> list[Record]:
    packs = list(corpus.load_all(Record, "records/pack"))
    db.attach("ledgers", corpus.tables((pack.files["ledger"] for pack in packs), scratch), LEDGER)
    return packs


def _identify(corpus: Repository, items: list[str]) -> tuple[Tombstone, list[str]]:
    """A reference takes its images' hashes with it, so that the same bytes cannot return under another name."""
    hashes = set(filter(SHA256.fullmatch, items))
    row_ids = set(filter(_ROW_ID.fullmatch, items))
    refs = set(items) - hashes
    with scratch_folder() as scratch, database(scratch) as db:
        listed = set()
        segments = {segment.file for manifest in corpus.load_all(Manifest, "releases") for segment in manifest.index}
        if row_ids or not all(map(is_http, refs)):
            db.attach("indexes", corpus.tables(segments, scratch), INDEX)
            query = "SELECT DISTINCT id, ref FROM indexes WHERE ref != '' AND (id IN $items OR ref IN $items)"
            for row_id, ref in db.rows(query, items=sorted(refs)):
                refs = refs - {row_id} | {ref}
                listed.add(ref)
        _attach_ledgers(corpus, db, scratch)
        db.attach_table("items", pa.table({"item": sorted(refs | hashes)}))
        found = db.rows(
            """SELECT DISTINCT ref, lower(hex(sha256)) AS hash FROM ledgers
               WHERE ref IN (SELECT item FROM items) OR hash IN (SELECT item FROM items)"""
        )
    known = load_tombstones(corpus, corpus.names("tombstones"))
    unseen = sorted((refs | hashes) - listed - {item for pair in found for item in pair} - {*known.refs, *known.hashes})
    # A URL or a hash can be barred before it is ever listed; anything else unknown is a slip.
    if unknown := [item for item in unseen if not is_http(item) and item not in hashes]:
        raise InputError(f"{corpus.name} has no row, URL or file {unknown[0]!r}; nothing was taken down")
    hashes |= {sha256 for _, sha256 in found if sha256}
    return Tombstone(refs=sorted(refs), hashes=sorted(hashes)), unseen


def _purge(corpus: Repository) -> tuple[Manifest | None, list[str]]:
    """Erase the bytes of everything that has ever been taken down."""
    with deleting(corpus, yields=False) as check:
        tombstones = corpus.names("tombstones")
        barred = load_tombstones(corpus, tombstones)
        items = {*barred.refs, *barred.hashes}
        with scratch_folder() as scratch, database(scratch) as db:
            packs = _attach_ledgers(corpus, db, scratch)
            db.attach_table("items", pa.table({"item": sorted(items)}))
            holding = db.rows(
                """SELECT DISTINCT file_number FROM ledgers WHERE "offset" IS NOT NULL
                   AND (ref IN (SELECT item FROM items) OR lower(hex(sha256)) IN (SELECT item FROM items))"""
            )
        # Oldest first, so that the copies stand in the same order as what they replace.
        tainted = sorted((packs[number] for (number,) in holding), key=lambda pack: pack.created)
        replaced = {
            pack.key: rewrite_packs(
                corpus, [pack], lambda line: line["ref"] in items or line["sha256"].hex() in items, tombstones
            ).key
            for pack in tainted
        }
        manifest = rederive_latest(corpus, lambda _: replaced) if load_pointer(corpus) else None
        manifests = list(corpus.load_all(Manifest, "releases"))
        retired = [m.id for m in manifests if any(part.key in replaced for part in Contents(corpus, m).parts())]
        check()
        corpus.delete(f"releases/{release}.json" for release in retired)
        corpus.delete(record.path for record in list(corpus.load_all(Record, "records")) if record.part in replaced)
        delete_garbage(corpus, find_garbage(corpus, [m for m in manifests if m.id not in retired], retired), check)
    return manifest, retired
