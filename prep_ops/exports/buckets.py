"""Exports in a bucket, which cannot swap a folder. Each has its own prefix, and `latest.json` names the current one."""

import json
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from prep_ops.concurrency import batched, thread_map
from prep_ops.errors import InputError, StoreError
from prep_ops.exports.owners import belongs_to, require_same_owner
from prep_ops.fetch.access import connection_for
from prep_ops.reading.contents import Contents
from prep_ops.spec.sections import Export
from prep_ops.store.base import Store, file_sha256
from prep_ops.store.destination import ROWS_FILE
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_NOTE = "latest.json"
_PREFIX = re.compile(r"(\d{8}T\d{6}-\d{6}-[0-9a-f]{4})-[0-9a-f]{8}")  # A release, and how it was written.


def _read_note(store: Store) -> tuple[dict[str, Any], str | None]:
    data, version = store.read(_NOTE) or (b'{"stamp": null}', None)
    try:
        return {"stamp": (note := json.loads(data))["stamp"], **note}, version
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{store.describe(_NOTE)} was not written by an export; choose another prefix") from None


def export_to_bucket(
    contents: Contents, settings: Export, facts: dict[str, Any], only_if_stale: bool, write: Callable[[Path], None]
) -> str | None:
    store = open_store(settings.out, connection_for(settings.out), is_for_exports=True)
    note, version = _read_note(store)
    if only_if_stale and note["stamp"] == facts["stamp"]:
        return None
    require_same_owner(contents.corpus, note, facts["split"], settings.out)
    prefix = f"{contents.manifest.id}-{facts['stamp'][:8]}"
    with scratch_folder() as scratch:
        write(scratch / contents.corpus.name)
        top = scratch if settings.format in ("pmd", "pickled-lmdb") else scratch / contents.corpus.name
        files = (path for path in top.rglob("*") if path.is_file())
        keys = {path: f"{prefix}/{path.relative_to(top)}" for path in files}
        for _ in thread_map(lambda path: store.upload(keys[path], path, file_sha256(path)), keys, 2):
            pass
    if not store.write(_NOTE, json.dumps({**facts, "prefix": prefix}).encode(), if_version=version):
        raise StoreError(f"{store.describe(_NOTE)} was changed by another export; try again")
    return store.describe(prefix)


def delete_earlier_exports(corpus: Repository, out: str, but_for: Collection[str]) -> None:
    """Only their files of rows go, so a data card or anything that somebody has added stays."""
    store = open_store(out, connection_for(out), is_for_exports=True)
    if not belongs_to(corpus, note := _read_note(store)[0]):
        return
    for prefix in store.folders():
        if (release := _PREFIX.fullmatch(prefix)) and release[1] not in but_for and prefix != note.get("prefix"):
            keys = [entry.key for entry in store.entries(prefix)]
            ours = (
                key for key in keys if ROWS_FILE.fullmatch(key.rpartition("/")[2]) or key == f"{prefix}/{corpus.name}"
            )
            for some in batched(ours, 1_000):
                store.delete(some)
