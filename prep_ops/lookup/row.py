"""All that is known of one row: its fate, its signals, its copies and its history."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from prep_ops.corpus.barred import canonical_item, is_hash, url_hashes
from prep_ops.corpus.barred_packs import attach_ledgers
from prep_ops.corpus.catalog import stored_records
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.shapes import plain_shapes
from prep_ops.errors import InputError
from prep_ops.formats.sql import Relation, among, literal
from prep_ops.formats.tables import INDEX
from prep_ops.lookup.index import COPY_OF, Index, Line
from prep_ops.lookup.pictures import why_no_picture
from prep_ops.upkeep.takedown.identify import identify

_MOST_RELATIVES = 100


def find_row(index: Index, rows: Relation, given: str) -> Line:
    """By id, reference, hash or number. Of several rows, a kept one comes first."""
    item = canonical_item(given)
    names = ["id", "ref", "sha256", "converted_sha256", *url_hashes([len(item)] if is_hash(item) else [])]

    def first(condition: str) -> list[Line]:
        return index.lines(f"FROM {rows} WHERE {condition} ORDER BY fate != 'kept', position LIMIT 1")

    found = first(" OR ".join(among(name, {item, given}) for name in names))
    if not found and re.fullmatch("[0-9]{1,15}", item):
        found = first(f"position = {int(item) - 1}")
    # Any other hash means reading every stored image, which a mistyped id must not set off.
    if not found and is_hash(item) and (len(item) != 32 or given.lower().startswith("md5:")):
        originals = identify(index.contents.corpus, index.db, {item}).tombstone.hashes
        found = first(among("sha256", originals))
    if not found:
        hint = f"; if that is an image's MD5, write md5:{item}" * (is_hash(given) and len(given) == 32)
        raise InputError(f"{index.contents.ref} has no row with the id, reference, hash or number {given!r}{hint}")
    return found[0]


def facts_of(manifest: Manifest, line: Line) -> dict[str, Any]:
    signals = line.get("signals") or {}
    given = ("id", "ref", "crop", "fate", "rule", "detail", "copy_of", "split", "text", "label")
    return {
        "row": line["position"] + 1,
        **{name: line[name] for name in given},
        **({"captions": list(filter(None, line["captions"] or ()))} if manifest.curation.captions else {}),
        "class": manifest.traits.class_name(line["label"]),
        **{name: line[name] for name in ("width", "height", "sha256")},
        "meta": json.loads(line["meta"] or "{}"),
        "signals": {name: signals.get(name) for name in plain_shapes(manifest.signals)},
    }


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from flattened(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [(prefix + key, value)]


def _same_picture(line: Line) -> str:
    return f"ref = {literal(line['ref'])} AND coalesce(crop, '') = {literal(line['crop'] or '')} AND ref != ''"


def relatives(index: Index, rows: Relation, line: Line) -> tuple[list[Line], list[Line]]:
    """The other rows of the same picture; and the other pictures in its group of copies, a kept one first."""
    same = _same_picture(line)
    ours = index.db.table(f"SELECT id, {COPY_OF} AS original FROM {rows} WHERE {same}")
    kept = f"(SELECT coalesce(original, id) FROM {ours})"
    same_bytes = f"sha256 = {literal(line['sha256'] or '')} AND coalesce(crop, '') = {literal(line['crop'] or '')}"
    ending = f"ORDER BY fate != 'kept', position LIMIT {_MOST_RELATIVES}"
    rows_of_it = index.lines(f"FROM {rows} WHERE {same} AND position != {line['position']} {ending}")
    is_a_copy = f"NOT ({same}) AND (id IN {kept} OR {COPY_OF} IN {kept} OR {same_bytes})"
    return rows_of_it, index.lines(f"FROM {rows} WHERE {is_a_copy} {ending}")


def _history(index: Index, line: Line) -> list[dict[str, Any]]:
    """The row's fate in each release that the store keeps, oldest first. It is followed by its reference."""
    corpus, db = index.contents.corpus, index.db
    builds = [each for each in corpus.load_all(Manifest, "releases") if not each.is_trial or each == index.manifest]
    builds += [index.manifest] * (index.manifest not in builds)
    files = list(dict.fromkeys(blob for build in builds for blob in build.index_files))
    rows = db.attach(index.fetch(files), INDEX)
    same = _same_picture(line)
    found = defaultdict(list)
    for each in index.lines(
        f"SELECT file_number, id, fate, detail, sha256 FROM {rows} WHERE id = {literal(line['id'])} OR ({same})"
    ):
        found[files[each.pop("file_number")]].append(each)
    entries = []
    for build in sorted(builds, key=lambda build: (build.date, build.id)):
        candidates = [each for blob in build.index_files for each in found[blob]]
        best = min(candidates, key=lambda each: (each["id"] != line["id"], each["fate"] != "kept"), default=None)
        absent = {"id": None, "fate": "absent", "detail": None, "sha256": None}
        entries.append({"release": build.id, "date": build.date, **(best or absent)})
    return entries


def _downloads(index: Index, line: Line) -> list[dict[str, Any]]:
    """Each attempt at its picture that the store remembers, oldest first."""
    corpus = index.contents.corpus
    ledgers = attach_ledgers(corpus, index.db, stored_records(corpus, PackRecord))
    found = index.db.rows(
        f"""SELECT DISTINCT checked_at, coalesce(reason, 'fetched'), detail, sha256 FROM {ledgers}
            WHERE {_same_picture(line)} ORDER BY 1"""
    )
    return [
        {
            "time": f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "result": result,
            "detail": why,
            "sha256": sha,
        }
        for at, result, why, sha in found
    ]


def account_of(index: Index, rows: Relation, line: Line) -> dict[str, Any]:
    manifest = index.manifest
    others, copies = ([facts_of(manifest, each) for each in some] for some in relatives(index, rows, line))
    return {
        "name": index.contents.corpus.name,
        "release": manifest.id,
        **facts_of(manifest, line),
        "no_picture": why_no_picture(line),
        "other_rows": others,
        "duplicates": copies,
        "history": _history(index, line),
        "downloads": _downloads(index, line),
    }
