"""Opening a build, whether it became a release, was refused, or kept the same rows as a release and made none."""

import logging
import re

from prep_ops.concurrency import thread_map
from prep_ops.corpus.history import load_manifest, open_corpus, read_pointer, refusal_path, resolve
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.records import ChosenRecord, SelectRecord
from prep_ops.corpus.run import Run
from prep_ops.errors import InputError
from prep_ops.reading.contents import Contents
from prep_ops.steps.validate.manifest import bare_manifest
from prep_ops.store.repository import Repository

log = logging.getLogger(__name__)

_ID = re.compile(r"[\w-]+")


def load_build(corpus: Repository, build: str) -> Manifest | None:
    if not _ID.fullmatch(build):
        return None
    return load_manifest(corpus, build) or corpus.load(Manifest, refusal_path(build))


def open_build(ref: str, store: str | None) -> Contents:
    """Where a name or a date has no release, it means its last refused build."""
    name, _, which = ref.partition("@")
    corpus = open_corpus(name, store)
    if manifest := load_build(corpus, which):
        return Contents(corpus, manifest)
    try:
        if which != "refused":
            release = Contents(*resolve(ref, store))
            if not which and (later := later_account(release)):
                log.warning("A later build kept the same rows, and dropped others. To see those, name %s", later.ref)
            return release
        missing = InputError(f"{name} has no refused build")
    except InputError as error:
        missing = error
    if _ID.fullmatch(which) and (quiet := open_quiet_build(corpus, which)):
        return quiet
    refusals = filter(None, (load_build(corpus, each) for each in reversed(corpus.names("refused"))))
    if not (refusal := next((each for each in refusals if which in ("", "refused", each.date)), None)):
        raise missing
    if which != "refused":
        log.warning("%s has no release, so this is the refused build %s@%s", ref, name, refusal.id)
    return Contents(corpus, refusal)


def has_rows(contents: Contents) -> bool:
    """A purge deletes the index of every refused build, since it may hold what is to be erased."""
    corpus, manifest = contents.corpus, contents.manifest
    if not manifest.failed_checks:
        return True
    files = [*manifest.index_files, *manifest.files]
    return bool(manifest.index) and not any(thread_map(lambda blob: corpus.fault(blob, rehash=False), files))


def require_rows(contents: Contents) -> Contents:
    if not has_rows(contents):
        raise InputError(
            f"{contents.ref} was refused, and a clean-up has since deleted its rows; `report` still gives its counts"
        )
    return contents


def open_quiet_build(corpus: Repository, build: str) -> Contents | None:
    """None once `gc` or a purge has deleted its rows."""
    run = corpus.load(Run, f"runs/{build}.json")
    chosen = run and corpus.record(ChosenRecord, run.id)
    record = chosen and corpus.record(SelectRecord, chosen.facts)
    return Contents(corpus, bare_manifest(run, record.facts, run.warnings)) if run and record else None


def later_account(release: Contents) -> Contents | None:
    """The last build, if it kept the rows of this release and gives another account of the rest."""
    pointer, manifest = read_pointer(release.corpus)[0], release.manifest
    if not pointer or pointer.planned == manifest.id or not (last := open_quiet_build(release.corpus, pointer.planned)):
        return None
    keeps_the_same = last.manifest.content_digest == manifest.content_digest
    return last if keeps_the_same and last.manifest.index_files != manifest.index_files else None
