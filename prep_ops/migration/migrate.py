"""Migrating a store.

Each document is replaced in one write, once all that it names is stored, and no pack or table is deleted. So a
migration that is stopped goes on where it was. A corpus's pointer comes last, and until then keeps all else away.
"""

import json
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from prep_ops.concurrency import thread_map
from prep_ops.corpus.family import children_first
from prep_ops.corpus.files import lines_of
from prep_ops.corpus.history import NO_RELEASE, POINTER
from prep_ops.corpus.leases import BusyError, Lease
from prep_ops.corpus.manifest import Manifest, Pointer
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.tombstones import FORMER
from prep_ops.errors import CheckError, InputError
from prep_ops.fetch.inputs.staging import SHARED
from prep_ops.formats.sql import database
from prep_ops.migration.columns import migrate_part, migrate_signals, old_columns
from prep_ops.migration.documents import (
    REPAIR_FIRST,
    Old,
    build_inputs,
    is_old,
    load_any,
    migrated_run,
    old_documents,
    parsed,
    paths_in,
    reseal,
)
from prep_ops.migration.tables import migrated_changes, migrated_index, migrated_pack, stored_clean
from prep_ops.redaction import without_secrets
from prep_ops.store.base import Store
from prep_ops.store.documents import FORMAT_VERSION, Blob
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.revise import revised

_KEPT_AS_THEY_ARE = ("pins", "dates", "faults", "readers", "records")
# Records of work that is either migrated with the releases, or done again by the next build.
_STEPS_THAT_GO = """listing benchmark convert digests views lmdb offsets unmeasured signal pairs select unsharded shard
                    check validate""".split()  # noqa: SIM905
_FOLDERS_THAT_GO = ("layouts", "leases", "progress", *(f"records/{step}" for step in _STEPS_THAT_GO))


def migrate(store: Store, dry_run: bool) -> dict[str, Any]:
    if (folder := store.path("")) and not folder.is_dir():
        raise InputError(f"{store.url}: no such folder")
    corpora = children_first(store)[::-1]
    for corpus in corpora:
        _require_no_old_build(corpus)
    if not dry_run:
        shared = Repository(store, SHARED)
        former = {entry.key.partition("/tombstones/")[0] for entry in store.entries(FORMER)}
        for path, document in old_documents(shared, "records", are_needed=False):
            reseal(shared, path, document)
        for name in former:
            _migrate_tombstones(Repository(store, name))
    return {"store": store.url, "dry_run": dry_run, "corpora": [_migrate_corpus(each, dry_run) for each in corpora]}


def _require_no_old_build(corpus: Repository) -> None:
    for path, lease in old_documents(corpus, "leases", are_needed=False):
        if Lease.model_validate(lease).is_live:
            raise BusyError(
                f"{corpus.name} is in use ({corpus.describe(path)}); migrate once that has ended, or delete that file"
            )


def _migrate_corpus(corpus: Repository, dry_run: bool) -> dict[str, Any]:
    packs, releases = (dict(old_documents(corpus, folder)) for folder in ("records/pack", "releases"))
    pointer = load_any(corpus, POINTER)
    if not pointer and corpus.read(POINTER) is not None:
        raise CheckError(f"{corpus.describe(POINTER)} is damaged; {REPAIR_FIRST}")
    runs = dict(old_documents(corpus, "runs", are_needed=False))
    documents = *filter(None, [pointer]), *packs.values(), *releases.values(), *runs.values()
    versions = [each["format_version"] for each in documents]
    version = min(versions, default=FORMAT_VERSION)
    if not dry_run:
        if not pointer and version < FORMAT_VERSION:
            reseal(corpus, POINTER, pointer := NO_RELEASE.model_dump() | {"format_version": version}, version)
        _migrate_documents(corpus, packs, releases, runs)
        if pointer and is_old(pointer):
            corpus.replace(POINTER, Pointer.model_validate(pointer).but(format_version=FORMAT_VERSION, summary=None))
        corpus.keep_spare(POINTER)
    return {"name": corpus.name, "format": version, "releases": len(releases), "parts": len(packs)}


def _migrate_documents(
    corpus: Repository, packs: dict[str, Old], releases: dict[str, Old], runs: dict[str, Old]
) -> None:
    for path, old in packs.items():
        with scratch_folder() as scratch:
            corpus.replace(path, migrated_pack(corpus, old, scratch))
    refusals = dict(old_documents(corpus, "refused", are_needed=False))
    refusals = {path: old | ({} if _has_its_files(corpus, old) else {"index": []}) for path, old in refusals.items()}
    indexes = {Blob(**each["file"]) for old in (*releases.values(), *refusals.values()) for each in old["index"]}
    migrate_signals(corpus, [old for _, old in old_documents(corpus, "records/signal", are_needed=False)], indexes)
    for path, old in (releases | refusals).items():
        corpus.replace(path, _migrated_manifest(corpus, old))
    for path, old in runs.items():
        corpus.replace(path, migrated_run(corpus, old))
    _migrate_tombstones(corpus)
    for folder in _FOLDERS_THAT_GO:
        paths = paths_in(corpus, folder)
        documents = thread_map(partial(load_any, corpus), paths)
        corpus.delete([path for path, each in zip(paths, documents, strict=True) if not each or is_old(each)])
    for folder in _KEPT_AS_THEY_ARE:
        for path, document in old_documents(corpus, folder, are_needed=False):
            reseal(corpus, path, document)
    for folder in ("records/pack", "releases", "runs", "tombstones"):  # A kill may have come before a spare.
        list(thread_map(corpus.keep_spare, paths_in(corpus, folder)))


def _migrate_tombstones(corpus: Repository) -> None:
    for path, old in old_documents(corpus, "tombstones"):
        reseal(corpus, path, old | {"refs": sorted(set(map(without_secrets, old["refs"])))})


def _old_parts(corpus: Repository, old: Old) -> list[Old]:
    table = pa.ipc.open_file(pa.py_buffer(corpus.checked(Blob(**old["parts"])).read_bytes())).read_all()
    return list(map(parsed, table["part"].to_pylist()))


def _has_its_files(corpus: Repository, refusal: Old) -> bool:
    """A clean-up keeps no pictures for a refused build, and format 1 kept only its counts."""
    with suppress(CheckError):
        tables = (Blob(**each) for each in (*(each["file"] for each in refusal["index"]), *refusal["listing_files"]))
        if refusal["index"] and not any(corpus.fault(each, rehash=False) for each in tables):
            return all(corpus.record(PackRecord, part["key"]) for part in _old_parts(corpus, refusal))
    return False


def _migrated_manifest(corpus: Repository, old: Old) -> Manifest:
    with database() as db:
        summary = {"annotated": {}, "labels": [], "rules": {}, "signals": {}} | old["summary"]
        summary = json.loads(without_secrets(json.dumps(summary)))
        manifest = Manifest.model_validate(build_inputs(corpus, old) | {"summary": summary, "records": []})
        if not manifest.index:
            return manifest.but(listing_files=[], added=None)
        manifest = manifest.but(columns=old_columns(manifest, old["format_version"]))
        parts = _old_parts(corpus, old)
        packs = [corpus.required_record(PackRecord, part["key"]) for part in parts]
        for pack, part in zip(packs, parts, strict=True):
            if fault := corpus.fault(pack.files["pack"], rehash=False):
                raise CheckError(f"{fault}; {REPAIR_FIRST}")
            migrate_part(corpus, manifest, pack, part)
        tables = {
            "index": migrated_index(corpus, db, manifest, packs),
            "listing_files": [stored_clean(corpus, each, db.scratch) for each in manifest.listing_files],
            "exclusions": manifest.exclusions and stored_clean(corpus, manifest.exclusions, db.scratch),
        }
        files = [line for pack in packs for line in lines_of(pack)]
        new = revised(corpus, manifest.but(**tables), {pack.key: pack.key for pack in packs}, files=files)
        if (new.content_digest, new.rows) != (manifest.content_digest, manifest.rows):
            raise CheckError(f"{corpus.name}@{manifest.id} would lose rows, so it was left as it is; {REPAIR_FIRST}")
        return migrated_changes(corpus, new, db.scratch).but(failed_checks=manifest.failed_checks)
