"""Writing a release to a destination, unless that already holds it."""

import json
import logging
import shutil
from pathlib import Path

from prep_ops.concurrency import thread_map
from prep_ops.errors import InputError, PrepOpsError, StoreError, disk_errors_explained
from prep_ops.fetch.access import connection_for, using
from prep_ops.progress import progress
from prep_ops.releases.contents import Contents
from prep_ops.releases.exports.destination import destination
from prep_ops.releases.history import latest
from prep_ops.spec.sections import Export
from prep_ops.steps.run import Run
from prep_ops.store.base import file_sha256
from prep_ops.store.documents import digest
from prep_ops.store.folder import link_or_copy
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

log = logging.getLogger(__name__)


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
    stamp = digest(contents.ref, contents.manifest.content_digest, settings.model_dump(exclude={"out"}))
    if settings.out.startswith("s3://"):
        return _export_to_s3(contents, settings, stamp, only_if_stale)
    out = Path(settings.out)
    with destination(out / contents.corpus.name if settings.format == "pmd" else out) as place:
        if only_if_stale and place.holds(stamp):
            return None
        place.require_ours()
        if settings.format == "imagefolder":
            place.require_unedited()
        _write(contents, settings, place.staged)
        if settings.format == "pmd" and settings.split and place.target.exists():
            for other in place.target.iterdir():  # Exporting one split leaves the others.
                if other.name != settings.split and other.is_dir():
                    shutil.copytree(other, place.staged / other.name, copy_function=link_or_copy)
        place.swap_in(stamp)
        return str(place.target)


def _write(contents: Contents, settings: Export, target: Path) -> None:
    from prep_ops.releases.exports.job import ExportJob
    from prep_ops.releases.exports.writers import WRITERS

    chosen = settings.split or ("train" if settings.format.endswith("lmdb") else None)
    if chosen:
        contents.require_split(chosen)
    if settings.size:
        contents.require_size(settings.size)
    splits = [chosen] if chosen else list(contents.manifest.splits)
    with progress("export", sum(contents.manifest.splits[split].rows for split in splits)) as advance:
        WRITERS[settings.format](ExportJob(contents, settings, splits, advance), target)


def _export_to_s3(contents: Contents, settings: Export, stamp: str, only_if_stale: bool) -> str | None:
    """S3 cannot swap a folder, so each export gets a prefix of its own, and `latest.json` names the current one."""
    store = open_store(settings.out, connection_for(settings.out))
    note, version = store.read("latest.json") or (b'{"stamp": null}', None)
    try:
        is_current = json.loads(note)["stamp"] == stamp
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{store.describe('latest.json')} was not written by an export; choose another prefix"
        ) from None
    if only_if_stale and is_current:
        return None
    prefix = f"{contents.manifest.id}-{stamp[:8]}"
    with scratch_folder() as scratch:
        _write(contents, settings, scratch / contents.corpus.name)
        top = scratch if settings.format in ("pmd", "pickled-lmdb") else scratch / contents.corpus.name
        files = [path for path in top.rglob("*") if path.is_file()]
        list(
            thread_map(
                lambda path: store.upload(f"{prefix}/{path.relative_to(top)}", path, file_sha256(path)), files, 2
            )
        )
    note = json.dumps({"release": contents.manifest.id, "prefix": prefix, "stamp": stamp}).encode()
    if not store.write("latest.json", note, if_version=version):
        raise StoreError(f"{store.describe('latest.json')} was changed by another export; try again")
    return store.describe(prefix)
