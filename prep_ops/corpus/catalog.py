"""Finding the records of packs, chunks and outputs without opening a file for each.

A corpus with many of them has a catalog, which lists them in a few tables. It is only a short cut: the records stay,
and are opened wherever the catalog is damaged or gone. While there is one, `Repository` leaves a note for each record
that it writes, and `steps/catalog.py` works those notes in.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from prep_ops.concurrency import thread_map
from prep_ops.corpus.lists import load_table
from prep_ops.corpus.record_table import RECORDS, Records
from prep_ops.errors import CheckError
from prep_ops.store.documents import Blob, Document, record_path
from prep_ops.store.repository import CATALOG, CATALOG_FOLDER, CATALOG_NOTES, WORK_FOLDER, AnyRecord, Repository


class Catalog(Document):
    revision: str  # Differs on every write, so that compare-and-swap sees each one.
    lists: dict[str, list[Blob]] = {}  # By step. There are none while it is first being made.


class CatalogState(NamedTuple):
    catalog: Catalog
    version: str
    notes: dict[str, str | None]  # By its own path, the record that each note names. None means that some were deleted.


def catalog_state(corpus: Repository) -> CatalogState | None:
    """The notes are listed before the catalog is read, since they go once a newer catalog has their records."""
    if not corpus.has_catalog():
        return None
    names = {path: path.rpartition("/")[2].split("_", 2) for path in corpus.paths(CATALOG_NOTES) if "/." not in path}
    notes = {path: record_path(*name[1:]) if len(name) == 3 else None for path, name in names.items()}
    try:
        found = corpus.load_versioned(Catalog, CATALOG)
    except CheckError:
        corpus.forget_catalog()
        return None
    return CatalogState(*found, notes) if found else None


def stored_records(
    corpus: Repository, kind: type[AnyRecord], is_wanted: Callable[[str], bool] | None = None
) -> Records[AnyRecord]:
    """Those whose keys are wanted, in no promised order."""
    return records_in(corpus, kind, catalog_state(corpus), is_wanted)


def required_records(corpus: Repository, kind: type[AnyRecord], keys: Sequence[str]) -> Records[AnyRecord]:
    """In the order of the keys."""
    state = catalog_state(corpus) if keys else None
    found = records_in(corpus, kind, state, set(keys).__contains__) if state else Records.of(kind)
    there = set(found.keys)
    others = thread_map(lambda key: corpus.required_record(kind, key), (key for key in keys if key not in there), 16)
    return found.plus(others).with_keys(keys)


def stored_keys(corpus: Repository, kind: type[AnyRecord]) -> Collection[str]:
    state = catalog_state(corpus)
    return set(records_in(corpus, kind, state).keys if state else corpus.names(f"records/{kind.step_name()}"))


def records_in(
    corpus: Repository,
    kind: type[AnyRecord],
    state: CatalogState | None,
    is_wanted: Callable[[str], bool] | None = None,
    lists_the_folder: bool = False,
) -> Records[AnyRecord]:
    """In the catalog's order, and then those that it lacks."""
    step, listed = kind.step_name(), None
    folder, notes = f"records/{step}", state.notes.values() if state else ()
    if state and step in state.catalog.lists:
        with suppress(CheckError):
            listed = Records(kind, load_table(corpus, state.catalog.lists[step], RECORDS))
        if listed is None:
            corpus.forget_catalog()
    known = listed or Records.of(kind)
    to_open = {path[len(folder) + 1 : -5] for path in notes if path and path.startswith(f"{folder}/")}
    up_to_date = set(known.keys) - to_open
    if listed is None or lists_the_folder or None in notes:
        there = set(corpus.names(folder))
        to_open, up_to_date = there - up_to_date, there & up_to_date
    opened = thread_map(lambda key: corpus.record(kind, key), filter(is_wanted, sorted(to_open)), threads=16)
    ours = (at for at, key in enumerate(known.keys) if key in up_to_date and (not is_wanted or is_wanted(key)))
    return known.take(ours).plus(sorted(filter(None, opened), key=lambda record: record.created))


def delete_working_copies(corpus: Repository) -> None:
    """The catalog, and what a killed step has left. Both have copies of lines, which may hold what is to be erased."""
    if paths := corpus.paths(CATALOG_FOLDER) | corpus.paths(WORK_FOLDER):
        corpus.delete([CATALOG])  # First, since it names the others.
        corpus.delete(paths)
    for path in paths if corpus.is_remote else ():
        corpus.cache.forget(path)
