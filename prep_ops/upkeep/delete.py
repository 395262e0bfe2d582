"""Deleting a whole corpus."""

import itertools
import shutil
from contextlib import nullcontext
from typing import Any

from prep_ops.concurrency import batched
from prep_ops.errors import InputError
from prep_ops.releases.family import children
from prep_ops.releases.history import POINTER
from prep_ops.releases.leases import BusyError, deleting, require_idle
from prep_ops.releases.readers import READERS, live_readers
from prep_ops.store.repository import Repository


def delete_corpus(corpus: Repository, dry_run: bool) -> dict[str, Any]:
    """The pointer goes first and the tombstones last, so what an interrupted one leaves is safe to build on."""
    with nullcontext(lambda: None) if dry_run else deleting(corpus) as check:
        if dry_run:
            require_idle(corpus)
        _require_unneeded(corpus)
        entries = corpus.store.entries(corpus.name)
        files = {path: size for key, size, _ in entries if not (path := key.partition("/")[2]).startswith("leases/")}
        report = {"name": corpus.name, "dry_run": dry_run, "files": len(files), "bytes": sum(files.values())}
        report |= {"releases": len(corpus.names("releases")), "takedowns": len(corpus.names("tombstones"))}
        if dry_run:
            return report
        for _, paths in itertools.groupby(sorted(files, key=_turn), _turn):
            for batch in batched(paths, 200):
                check()
                corpus.delete(batch)
    corpus.delete(corpus.paths("leases"))
    if folder := corpus.store.path(corpus.name):
        shutil.rmtree(folder, ignore_errors=True)  # Only empty folders are left.
    return report


def _turn(path: str) -> int:
    """Nothing outlives what it names."""
    documents = (POINTER, "dates/", "layouts/", "releases/", "runs/", "records/")
    return next((at for at, start in enumerate(documents) if path.startswith(start)), 9 + ("tombstones/" in path))


def _require_unneeded(corpus: Repository) -> None:
    if names := [child.corpus.name for child in children(corpus)]:
        raise InputError(f"{corpus.name} is a parent of {', '.join(names)}, which use its pictures; delete those first")
    if pins := corpus.names("pins"):
        raise InputError(f"{corpus.name}@{pins[0]} is pinned; `prep-ops unpin` it first")
    if readers := live_readers(corpus, corpus.names(READERS)):
        raise BusyError(f"a job is reading {corpus.name}@{min(readers.values()).release}")
