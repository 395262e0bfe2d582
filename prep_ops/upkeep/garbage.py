"""Finding what nothing names any more, and deleting it: documents first, then files."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from prep_ops.concurrency import batched, thread_map
from prep_ops.corpus.family import lent_files
from prep_ops.corpus.faults import FAULTS
from prep_ops.corpus.files import blobs_of, files_of
from prep_ops.corpus.history import POINTER, marked_dates
from prep_ops.corpus.leases import live_leases
from prep_ops.corpus.manifest import DateMark, Manifest
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.run import Run, run_files
from prep_ops.errors import CheckError, StoreError
from prep_ops.store.documents import Document, Record, is_borrowed
from prep_ops.store.repository import DOCUMENTS_WITH_SPARES, SPARES, WORK_FOLDER, Repository


class Garbage(NamedTuple):
    documents: list[list[str]]  # In the order of deletion: nothing outlives what it names.
    files: dict[str, int]


def find_garbage(
    corpus: Repository,
    manifests: list[Manifest],
    runs: list[Run],
    records: list[Record],
    wanted_records: Collection[str],
    going: list[str],
    refusals: Iterable[Manifest] = (),
) -> Garbage:
    """All but what the manifests, the runs, the wanted records and any children name. `going` is deleted first.

    Of `refusals` the tables stay, but no picture is kept for them.
    """
    live_records = set(wanted_records)
    live_files = {blob.path for run in runs for blob in run_files(corpus, run)} | lent_files(corpus)
    live_files.update(blob.path for refusal in refusals for blob in refusal.own_blobs())
    for manifest in manifests:
        lines = files_of(corpus, manifest)
        # A chunk's record is only for finding its values, so it may go before its files do.
        live_records.update(manifest.records, (line.record for line in lines if line.step != "column"))
        live_files.update(blob.path for blob in blobs_of(manifest, lines))
    live_files.update(blob.path for record in records if record.path in live_records for blob in record.files.values())

    stored = corpus.blob_sizes()
    files = {path: size for path, size in stored.items() if path.removeprefix(f"{SPARES}/") not in live_files}
    for folder in ("records", "runs", "releases", "refused", "layouts", FAULTS, SPARES):  # Left by killed writers.
        files |= {path: size for path, size in corpus.paths(folder).items() if path.endswith(".tmp")}
    files |= corpus.paths(WORK_FOLDER)
    retained = {manifest.id for manifest in manifests}
    expired = set(corpus.names("leases")) - set(live_leases(corpus))
    dead = [record for record in records if record.path not in live_records]
    documents = [
        *([mark] for mark in _dead_marks(corpus, retained)),
        going,
        [f"pins/{name}.json" for name in corpus.names("pins") if name not in retained],
        [f"leases/{name}.json" for name in expired],
        [record.path for record in dead if record.step == "validate"],  # A draft relies on files that it does not name.
        [record.path for record in dead if record.step not in ("validate", "pack")],
        *([record.path] for record in dead if record.step == "pack"),  # One by one, in the order of `records`.
    ]
    return Garbage(documents, files)


def _dead_marks(corpus: Repository, retained: set[str]) -> list[str]:
    """Oldest first, so that a superseded mark never comes back to life."""
    live = set()
    for name in marked_dates(corpus).values():
        if (mark := corpus.load(DateMark, f"dates/{name}.json")) and mark.release in retained:
            live.add(name)
    return [f"dates/{name}.json" for name in corpus.names("dates") if name not in live]


def delete_garbage(corpus: Repository, garbage: Garbage, check: Callable[[], None]) -> None:
    for paths in (*garbage.documents, list(garbage.files)):
        for batch in batched(paths, 200):
            check()
            corpus.delete(batch)
            _forget_cached(corpus, batch)


def _forget_cached(corpus: Repository, paths: Iterable[str]) -> None:
    with suppress(OSError, StoreError):  # There may be no cache, and no room to make one.
        for path in paths:
            if corpus.is_remote:
                corpus.cache.forget(path)
            if table := re.fullmatch(r"tables/(\w+)\.parquet", path):
                corpus.cache.forget_derived(table[1])


def keep_spares(corpus: Repository) -> None:
    """Gives a spare to each file that should have one. A failed write can leave one missing or stale."""
    folders = (folder.rstrip("/") for folder in DOCUMENTS_WITH_SPARES if folder != POINTER)
    documents = [POINTER, *(f"{folder}/{name}.json" for folder in folders for name in corpus.names(folder))]

    def keep(path: str) -> None:
        with suppress(CheckError):  # A damaged file must not replace its spare.
            if corpus.load(Document, path):
                corpus.keep_spare(path)

    list(thread_map(keep, documents))
    spares = corpus.paths(f"{SPARES}/tables")
    for ledger in (pack.files["ledger"] for pack in corpus.records(PackRecord)):
        lacks_one = not is_borrowed(ledger.path) and f"{SPARES}/{ledger.path}" not in spares
        if lacks_one and not corpus.fault(ledger, rehash=True):
            corpus.keep_spare(ledger.path)
