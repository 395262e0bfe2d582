"""From the results of stages, and the JSON of signals, to chunks. Packs, LMDBs and vectors are adopted in place."""

import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from prep_ops.checksums import quick_checksum
from prep_ops.columns.chunks import ChunkWriter
from prep_ops.columns.kinds import released_columns
from prep_ops.columns.stored import key_sql
from prep_ops.corpus.columns import IMAGE_COLUMN, Column, size_column
from prep_ops.corpus.ledger import LedgerLine, attach_packs, read_ledger
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.records import ChunkFacts, ChunkRecord, PackRecord, chunk_key
from prep_ops.errors import CheckError
from prep_ops.formats import lmdb_file
from prep_ops.formats.sql import database
from prep_ops.formats.tables import CHUNK, HASH_WORDS, INDEX, read_table, to_lines
from prep_ops.imaging.geometry import stored_size
from prep_ops.imaging.settings import DecodeSettings, Value
from prep_ops.migration.documents import Old
from prep_ops.migration.tables import was_a_lost_worker
from prep_ops.spans import read_span
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_OLD_ITEM = "sha256(hex(sha256) || coalesce(crop, '') || {})[:32]::UUID"

Decoded = list[tuple[LedgerLine, dict[str, Any]]]  # Each item's line in the ledger, and in the table of pictures.


def old_columns(manifest: Manifest, version: int) -> list[Column]:
    """Their identities are no new build's, since pictures are now decoded in another way."""
    outputs = manifest.outputs
    return [
        column.but(identity=digest(version, column.name, outputs.decoding, column.kind == "size" and outputs.resizing))
        for column in released_columns(manifest)
        if column.kind != "signal"
    ]


def _adopt(corpus: Repository, key: str, facts: ChunkFacts, lines: list[dict[str, Any]], pack: Blob | None) -> None:
    with scratch_folder() as scratch, ChunkWriter(scratch) as writer:
        writer.lines += lines
        record = writer.store(corpus, key, facts)
    corpus.commit(record.but(files=record.files | ({"pack": pack} if pack else {})))


def _key_of(line: LedgerLine) -> dict[str, Any]:
    return {"item": line.item, "sha256": line.sha256, "crop": line.crop}


def migrate_part(corpus: Repository, manifest: Manifest, pack: PackRecord, part: Old) -> None:
    """What a repair had set aside, or is gone, is left for the revision of the release to compute."""
    files = {role: Blob(**blob) for role, blob in part["files"].items()}
    source = [files[role].checksum for role in ("ledger", "pictures", "lmdb") if role in files]
    keys = {
        each.name: chunk_key(each.identity, source if each.kind == "size" else source[:2]) for each in manifest.columns
    }
    columns = {each.name: each for each in manifest.columns if not corpus.record(ChunkRecord, keys[each.name])}
    if not columns:
        return
    with suppress(CheckError), scratch_folder() as scratch:
        pictures = to_lines(read_table(corpus.checked(files["pictures"], scratch)))
        both = zip(read_ledger(corpus, pack.files["ledger"], scratch), pictures, strict=True)
        decoded = list({line.item: (line, picture) for line, picture in both if line.item}.values())
        if image := columns.pop(IMAGE_COLUMN, None):
            converted = files.get("converted") if files.get("converted") != files["pack"] else None
            decoding = DecodeSettings(**part["decoding"]) if part.get("decoding") else manifest.outputs.decoding
            path = corpus.checked(converted, scratch) if converted else None
            lines = [_image_line(*each, decoding, pack.facts.shrunk_with, path) for each in decoded]
            _adopt(corpus, keys[IMAGE_COLUMN], ChunkFacts(kind="image", identity=image.identity), lines, converted)
        for size in manifest.outputs.sizes:
            if column := columns.get(size_column(size)):
                facts = ChunkFacts(kind="size", identity=column.identity)
                _migrate_size(corpus, keys[column.name], facts, size, decoded, files, scratch)


def _image_line(
    line: LedgerLine,
    old: dict[str, Any],
    decoding: DecodeSettings,
    shrunk_with: DecodeSettings | None,
    converted: Path | None,
) -> dict[str, Any]:
    if not old["width"]:
        verdict = {"reason": old["reason"], "detail": old["detail"], "is_transient": was_a_lost_worker(old["detail"])}
        return _key_of(line) | verdict
    place, sha256 = {}, old["converted_sha256"] if old["converted_sha256"] != line.kept_sha256 else None
    if sha256 and converted:
        place = {"offset": old["offset"], "length": old["length"]}
        place["checksum"] = quick_checksum(read_span(converted, old["offset"], old["length"]))
    stored = stored_size(old["width"], old["height"], decoding if sha256 else shrunk_with or decoding)
    sides = {"width": old["width"], "height": old["height"], "stored_width": stored[0], "stored_height": stored[1]}
    return _key_of(line) | place | {"value": sides | {"sha256": sha256}}


def _migrate_size(
    corpus: Repository,
    key: str,
    facts: ChunkFacts,
    size: int | str,
    decoded: Decoded,
    files: dict[str, Blob],
    scratch: Path,
) -> None:
    if "offsets" in files:
        offsets = to_lines(read_table(corpus.checked(files["offsets"], scratch)))
        places = {each["slot"]: each | {"checksum": each["crc32"]} for each in offsets if each["size"] == str(size)}
        lines = [places[old["slot"]] | _key_of(line) for line, old in decoded if old["slot"] in places]
        if not corpus.fault(files["lmdb"], rehash=False):
            _adopt(corpus, key, facts, lines, files["lmdb"])
        return
    path = corpus.checked(files["lmdb"], scratch)  # Format 1 did not say where its pictures lie, so they are copied.
    with ChunkWriter(scratch) as writer, lmdb_file.opened(path) as environment, environment.begin() as pictures:
        for line, old in decoded:
            if old["slot"] is not None and (data := pictures.get(lmdb_file.picture_key(size, old["slot"]))):
                writer.add(**_key_of(line), value=Value(data=data))
        corpus.commit(writer.store(corpus, key, facts))
    lmdb_file.close(path)


def migrate_signals(corpus: Repository, records: list[Old], indexes: set[Blob]) -> None:
    """An old item cannot be taken apart, so it is worked out again for each picture, and each caption in an index."""
    keys = [chunk_key(each["facts"]["identity"], each["key"]) for each in records]
    todo = [(key, each) for key, each in zip(keys, records, strict=True) if not corpus.record(ChunkRecord, key)]
    if not todo:
        return
    with database() as db:
        ledgers = attach_packs(corpus, db, corpus.records(PackRecord))
        pictures = db.table(f"SELECT DISTINCT sha256, crop, item FROM {ledgers} WHERE item IS NOT NULL")
        captions = db.table("SELECT ''::BLOB AS sha256, '' AS text LIMIT 0")
        for path in corpus.tables(indexes, db.scratch):  # One by one, since their other columns differ.
            index = db.attach([path], INDEX)
            db.run(f"INSERT INTO {captions} SELECT unhex(sha256), text FROM {index} WHERE width NOTNULL")
        with_text = key_sql(Column(name="", identity="", runs_on="", reads_text=True), {})
        tables = corpus.tables((Blob(**each["files"]["values"]) for _, each in todo), db.scratch)
        rows = db.batches(
            f"""SELECT file_number, new_item::BLOB AS item, sha256, crop, value, vector, a, b, c, d
                FROM {db.attach(tables, CHUNK)} JOIN (
                    SELECT {_OLD_ITEM.format("''")} AS old_item, item AS new_item, crop FROM {pictures}
                    UNION SELECT {_OLD_ITEM.format("' ' || coalesce(text, '')")}, {with_text}, crop
                    FROM {pictures} JOIN {captions} USING (sha256)) ON item = old_item
                ORDER BY file_number, line, new_item"""
        )
        lines = (line for batch in rows for line in batch.to_pylist())
        for number, some in itertools.groupby(lines, lambda line: line["file_number"]):
            _migrate_values(corpus, todo[number][0], todo[number][1], list(some))


def _migrate_values(corpus: Repository, key: str, old: Old, lines: list[dict[str, Any]]) -> None:
    vectors = Blob(**old["files"]["vectors"]) if "vectors" in old["files"] else None
    data, length = corpus.checked(vectors).read_bytes() if vectors else b"", 2 * old["facts"]["dimensions"]
    for line in lines:
        if vectors:  # Each was followed by its CRC-32.
            offset = line["vector"] * (length + 4)
            line |= {
                "offset": offset,
                "length": length,
                "checksum": int.from_bytes(data[offset + length : offset + length + 4]),
            }
        line["value"] = {word: line[word] for word in HASH_WORDS} if vectors else json.loads(line["value"])
    _adopt(corpus, key, ChunkFacts(kind="signal", **old["facts"]), lines, vectors)
