"""Copying one release to another store."""

from typing import Any

from prep_ops.concurrency import thread_map
from prep_ops.progress import progress
from prep_ops.releases.contents import Contents
from prep_ops.releases.history import POINTER, manifest_path, mark_date, swap_pointer, update_pointer
from prep_ops.releases.leases import building
from prep_ops.releases.model import Pointer, Tombstone
from prep_ops.store.base import Store
from prep_ops.store.documents import Blob, Record
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.derive import derive


def pull(contents: Contents, store: Store) -> dict[str, Any]:
    """The copy becomes `latest` there, unless it is a trial, or that pointer is held or newer."""
    source, manifest = contents.corpus, contents.manifest
    target = Repository(store, source.name)

    def copy(blob: Blob) -> int:
        with scratch_folder(needs=blob.size) as scratch:
            source.download(blob, scratch / "file")
            store.upload(target.key(blob.path), scratch / "file", blob.sha256)
        return blob.size

    def copy_record(path: str) -> None:
        if not store.stat(target.key(path)) and (record := source.load(Record, path)):
            target.save(path, record)

    with building(target):
        blobs = contents.blobs()
        present = target.blob_sizes()
        missing = [blob for blob in blobs if present.get(blob.path) != blob.size]
        with progress("pull (bytes)", sum(blob.size for blob in missing)) as advance:
            for size in thread_map(copy, missing, threads=4):
                advance(size)
        # With the records, a build in the new store reuses the packs; with the tombstones, it obeys the takedowns.
        list(thread_map(copy_record, contents.records()))
        for name in source.names("tombstones"):
            if tombstone := source.load(Tombstone, f"tombstones/{name}.json"):
                target.save(f"tombstones/{name}.json", tombstone)
        target.save(manifest_path(manifest.id), manifest)
        latest = None if manifest.is_trial else _offer_as_latest(target, contents)
    return {
        "release": manifest.id,
        "latest": latest,
        "files_copied": len(missing),
        "files_present": len(blobs) - len(missing),
        "bytes_copied": sum(blob.size for blob in missing),
    }


def _offer_as_latest(target: Repository, contents: Contents) -> str:
    manifest = contents.manifest
    release = derive(target, manifest, {}).id
    mark_date(target, manifest.date, manifest.id, release)
    fields = {"release": release, "date": manifest.date, "planned": manifest.id, "moved_by": manifest.id}
    if not target.load(Pointer, POINTER) and swap_pointer(
        target, Pointer.model_validate({**fields, "revision": ""}), None
    ):
        return release

    def change(pointer: Pointer) -> dict[str, object]:
        is_newer = (manifest.date, manifest.id) > (pointer.date, pointer.planned)
        return dict(fields) if is_newer and not pointer.is_held else {}

    return update_pointer(target, change).release
