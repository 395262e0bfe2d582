"""Finding what nothing needs any more, and deleting it: documents first, then files."""

from collections.abc import Callable
from typing import NamedTuple

from prep_ops.concurrency import batched
from prep_ops.releases.contents import Contents
from prep_ops.releases.history import load_pointer, manifest_path, marked_dates
from prep_ops.releases.leases import live_leases
from prep_ops.releases.model import DateMark, Manifest
from prep_ops.steps.run import Run
from prep_ops.store.documents import Record, record_path
from prep_ops.store.repository import Repository


class Garbage(NamedTuple):
    documents: list[list[str]]  # In the order of deletion: nothing outlives what it names.
    files: dict[str, int]


def find_garbage(corpus: Repository, retained: list[Manifest], retired: list[str]) -> Garbage:
    pointer = load_pointer(corpus)
    runs = list(corpus.load_all(Run, "runs"))
    # The last build that was accepted says what the source needs; later ones hold what was fetched since.
    live_runs = [run for run in runs if not pointer or run.planned >= pointer.planned]
    records = {record.path: record for record in corpus.load_all(Record, "records")}
    live_records, live_files = _needed_by_runs(live_runs, records)
    for manifest in retained:
        contents = Contents(corpus, manifest)
        live_records.update(contents.records())
        live_files.update(blob.path for blob in contents.blobs())
    live_files.update(blob.path for path in live_records & records.keys() for blob in records[path].files.values())
    live_records.update(
        path for path, record in records.items() if record.step == "check" and record.files["file"].path in live_files
    )

    files = {path: size for path, size in corpus.blob_sizes().items() if path not in live_files}
    for folder in ("records", "runs", "releases"):  # Left by writers that were killed.
        files |= {path: size for path, size in corpus.paths(folder).items() if path.endswith(".tmp")}
    leases = corpus.names("leases")
    expired = set(leases) - set(live_leases(corpus))
    documents = [
        _dead_marks(corpus, {manifest.id for manifest in retained}),
        [path for release in retired for path in (manifest_path(release), f"pins/{release}.json")],
        [run.path for run in runs if run not in live_runs] + [f"leases/{name}.json" for name in expired],
        sorted(records.keys() - live_records),
    ]
    return Garbage(documents, files)


def _needed_by_runs(runs: list[Run], records: dict[str, Record]) -> tuple[set[str], set[str]]:
    packs = {record.key: record for record in records.values() if record.step == "pack"}
    paths, files = set(), set()
    for run in runs:
        paths |= {record_path("listing", run.listing), *run.inputs}
        paths |= {record_path(step, run.id) for step in ("unsharded", "validate")}
        files |= {blob.path for blob in (run.exclusions, *(part.wanted for part in run.new_parts)) if blob}
        parts = set(run.all_parts)
        absent = parts - packs.keys()  # Salvage from an outage, or a purged copy, stands in for these.
        for pack in packs.values():
            if pack.key in parts or not absent.isdisjoint(pack.facts.get("stands_for", ())):
                paths |= {
                    pack.path,
                    record_path("convert", run.convert_key(pack)),
                    record_path("lmdb", run.lmdb_key(pack)),
                }
    return paths, files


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
            for path in batch if corpus.is_remote else ():
                corpus.cache.forget(path)
