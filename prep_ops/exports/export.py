"""Writing a release to a destination, unless that already holds it."""

import logging
from functools import partial
from pathlib import Path

from prep_ops.clouds import cloud_of
from prep_ops.corpus.history import latest
from prep_ops.corpus.run import Run
from prep_ops.errors import PrepOpsError, disk_errors_explained
from prep_ops.exports.buckets import export_to_bucket
from prep_ops.exports.owners import require_same_owner
from prep_ops.fetch.access import using
from prep_ops.progress import progress
from prep_ops.reading.contents import Contents
from prep_ops.reading.withdrawn import as_of_today
from prep_ops.spec.sections import Export
from prep_ops.store.destination import destination
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository

log = logging.getLogger(__name__)
_REVISION = 3  # Raise it when the same release should give another export.


def refresh_exports(corpus: Repository, exports: list[Export]) -> list[str]:
    """Bring each destination up to `latest`. Gives those that were written."""
    written: dict[str, None] = {}
    done = None
    failures: list[PrepOpsError] = []
    # Again if `latest` moved meanwhile, since a slow export could otherwise land after a newer one.
    while exports and (manifest := latest(corpus)) and manifest.id != done:
        failures = []
        for settings in exports:
            try:
                with disk_errors_explained():
                    place = export(Contents(corpus, manifest), settings, only_if_stale=True)
            except PrepOpsError as error:  # The other destinations still get their turn.
                failures.append(error)
                continue
            if place:
                log.info("Exported %s@%s as %s to %s", corpus.name, manifest.id, settings.format, place)
                written[place] = None
        done = manifest.id
    if failures:
        raise failures[0]
    return list(written)


def export_failure(corpus: Repository, run: Run) -> PrepOpsError | None:
    """Refreshes a run's exports for a command that has already moved `latest`, and has that to report either way."""
    try:
        with using(run.access(corpus)):
            refresh_exports(corpus, run.exports)
    except PrepOpsError as error:
        return error
    return None


def export(contents: Contents, settings: Export, only_if_stale: bool = False) -> str | None:
    """Where the export now is, or None if it was there already."""
    contents = as_of_today(contents)
    layout = settings.model_dump(exclude={"out"})
    stamp = digest(_REVISION, contents.ref, contents.manifest.content_digest, layout, contents.withdrawn)
    facts = {
        "corpus": contents.corpus.name,
        "release": contents.manifest.id,
        "split": _split_of(settings),
        "stamp": stamp,
    }
    if cloud_of(settings.out):
        return export_to_bucket(contents, settings, facts, only_if_stale, partial(_write, contents, settings))
    out = Path(settings.out)
    with destination(out / contents.corpus.name if settings.format == "pmd" else out) as place:
        if only_if_stale and place.holds(stamp):
            return None
        if place.target.exists():
            require_same_owner(
                contents.corpus, place.note, None if settings.format == "pmd" else facts["split"], place.target
            )
        place.require_ours()
        _write(contents, settings, place.staged)
        if settings.format == "pmd" and settings.split:  # Exporting one split leaves the others.
            for path in place.our_files():
                if path.relative_to(place.target).parts[0] != settings.split:
                    place.keep(path)
        place.swap_in(**facts)
        return str(place.target)


def _split_of(settings: Export) -> str | None:
    return settings.split or ("train" if settings.format in ("lmdb", "pickled-lmdb", "kohya") else None)


def _write(contents: Contents, settings: Export, target: Path) -> None:
    from prep_ops.exports.job import ExportJob
    from prep_ops.exports.writers import WRITERS
    from prep_ops.formats.sql import database

    if chosen := _split_of(settings):
        contents.require_split(chosen)
    if settings.size:
        contents.require_size(settings.size)
    splits = [chosen] if chosen else list(contents.manifest.splits)
    with progress("export", sum(contents.manifest.splits[split].rows for split in splits)) as advance, database() as db:
        WRITERS[settings.format](ExportJob(contents, settings, splits, advance, db), target)
