"""Deleting a whole corpus."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prep_ops.concurrency import batched
from prep_ops.corpus.family import children
from prep_ops.corpus.history import POINTER
from prep_ops.corpus.leases import BusyError, deleting, require_idle
from prep_ops.corpus.readers import READERS, live_readers
from prep_ops.corpus.tombstones import leave_tombstones_behind
from prep_ops.errors import InputError
from prep_ops.store.repository import CATALOG, SPARES, Repository, is_stored_path


def delete_corpus(corpus: Repository, dry_run: bool) -> dict[str, Any]:
    with undisturbed(corpus, dry_run) as check:
        require_unused(corpus, "delete those first")
        if pins := corpus.names("pins"):
            raise InputError(f"{corpus.name}@{pins[0]} is pinned; `prep-ops unpin` it first")
        files = own_files(corpus)
        report = {"name": corpus.name, "dry_run": dry_run, "files": len(files), "bytes": sum(files.values())}
        report |= {"releases": len(corpus.names("releases")), "takedowns": len(corpus.names("tombstones"))}
        if dry_run:
            return report
        leave_tombstones_behind(corpus)
        delete_files(corpus, files, check)
    delete_remains(corpus)
    return report


@contextmanager
def undisturbed(corpus: Repository, dry_run: bool) -> Iterator[Callable[[], None]]:
    """As `deleting`; but a dry run writes no lease."""
    if dry_run:
        require_idle(corpus)
        yield lambda: None
    else:
        with deleting(corpus) as check:
            yield check


def require_unused(corpus: Repository, advice: str) -> None:
    if names := [child.corpus.name for child in children(corpus)]:
        raise InputError(f"{corpus.name} is a parent of {', '.join(names)}, which use its pictures; {advice}")
    if readers := live_readers(corpus, corpus.names(READERS)):
        raise BusyError(f"a job is reading {corpus.name}@{min(readers.values()).release}")


def own_files(corpus: Repository) -> dict[str, int]:
    """The size of each, by path. Leases are left out, and so is whatever somebody else has put there."""
    sizes = {key.partition("/")[2]: size for key, size, _ in corpus.store.entries(corpus.name)}
    return {path: size for path, size in sizes.items() if is_stored_path(path) and not path.startswith("leases/")}


def in_order_of_deletion(paths: Iterable[str]) -> list[list[str]]:
    """Nothing outlives what it names, and the tombstones go last: what an interruption leaves is safe to build on."""
    documents = (
        CATALOG,
        POINTER,
        "dates/",
        "pins/",
        "layouts/",
        "refused/",
        "releases/",
        "runs/",
        "records/",
        "decisions/",
    )

    def turn(path: str) -> tuple[int, bool]:
        own = path.removeprefix(f"{SPARES}/")
        rank = next((at for at, start in enumerate(documents) if own.startswith(start)), len(documents))
        return rank + own.startswith("tombstones/"), own == path  # A spare that stood alone would be put back.

    return [list(group) for _, group in itertools.groupby(sorted(paths, key=turn), turn)]


def delete_files(corpus: Repository, paths: Iterable[str], check: Callable[[], None]) -> None:
    for group in in_order_of_deletion(paths):
        for batch in batched(group, 200):
            check()
            corpus.delete(batch)


def delete_remains(corpus: Repository) -> None:
    corpus.delete(corpus.paths("leases"))
    if folder := corpus.store.path(corpus.name):
        for below, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):  # It holds somebody else's files.
                os.rmdir(below)
