"""Mending documents: from the spare, else from what other files say."""

import re
from contextlib import suppress

from prep_ops.corpus.decisions import Decision
from prep_ops.corpus.history import POINTER, marked_dates
from prep_ops.corpus.ledger import line_counts, read_ledger
from prep_ops.corpus.manifest import DateMark, Manifest, Pin, Pointer, Tombstone
from prep_ops.corpus.records import DraftRecord, PackFacts, PackRecord
from prep_ops.errors import CheckError, InputError
from prep_ops.formats.sql import database
from prep_ops.formats.tables import INDEX
from prep_ops.store.documents import Document
from prep_ops.store.repository import DOCUMENTS_WITH_SPARES, SPARES, Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.repair.report import RepairReport
from prep_ops.upkeep.repair.survey import DamageSurvey, kind_of


def mend_documents(corpus: Repository, survey: DamageSurvey, report: RepairReport) -> None:
    # The pointer comes last, since it may have to be chosen among the rest.
    for path in sorted(survey.documents, key=lambda path: (path == POINTER, path.startswith("dates/"), path)):
        report.copy_aside(corpus, path)
        if path.startswith((*DOCUMENTS_WITH_SPARES, "dates/")):
            _restore(corpus, survey, path, report)
        elif path.startswith("pins/"):
            corpus.replace(path, Pin())
            report.remade.append(corpus.describe(path))
        else:  # A spare, a lease, a step's record or an old layout: each is made again when it is next needed.
            corpus.delete([path])
            (report.lost if path.startswith("refused/") else report.remade).append(corpus.describe(path))


def _restore(corpus: Repository, survey: DamageSurvey, path: str, report: RepairReport) -> None:
    kind, damaged, name = kind_of(path), corpus.read(path) or b"", path.removesuffix(".json").rpartition("/")[2]
    if document := _parsed(kind, corpus.read(f"{SPARES}/{path}") or b""):
        corpus.replace(path, document)
        report.saved.append(corpus.describe(path))
        return
    if path == POINTER:
        point_at_newest(corpus, report)
        return
    if kind is Tombstone:
        document = _tombstone_from_evidence(corpus, survey, damaged)
        report.lost.append(f"what {corpus.describe(path)} barred before it was ever listed; take that down again")
    elif kind is Decision:  # Releases name it, so an empty one takes its place.
        document = Decision(id=name, author="", made=name)
        report.lost.append(f"what {corpus.describe(path)} decided; decide that again")
    elif kind is DateMark:
        document = _mark_from_releases(corpus, path.split("/")[1], name.partition("_")[0])
    elif kind is Manifest:
        drafts = (each.facts for each in DraftRecord.among(survey.records))
        document = next((draft for draft in drafts if draft.id == name), None)
    elif path.startswith("records/"):
        document = _pack_record_from_releases(corpus, survey, name)
    if document:
        corpus.replace(path, document)
    else:
        corpus.delete([path])
    (report.remade if document else report.lost).append(corpus.describe(path))


def _parsed(kind: type[Document], data: bytes) -> Document | None:
    with suppress(CheckError, InputError):
        return kind.from_bytes(data, "")
    return None


def _tombstone_from_evidence(corpus: Repository, survey: DamageSurvey, damaged: bytes) -> Tombstone:
    """All that can still be read in it, and every row that a release has as taken down."""
    text = damaged.decode("ascii", errors="replace")
    refs, hashes = set(re.findall(r'"(https?://[^"]+)"', text)), set(re.findall(r"[0-9a-f]{64}", text))
    segments = {blob for each in survey.releases for blob in each.index_files if blob.path in survey.sound}
    with database() as db:
        index = db.attach_stored(corpus, segments, INDEX)
        barred = f"SELECT ref FROM {index} WHERE fate = 'taken_down'"
        rows = db.rows(f"SELECT DISTINCT ref, sha256 FROM {index} WHERE ref IN ({barred})")
    refs |= {ref for ref, _ in rows if ref}
    return Tombstone(refs=sorted(refs), hashes=sorted(hashes | {sha256 for _, sha256 in rows if sha256}))


def _pack_record_from_releases(corpus: Repository, survey: DamageSurvey, key: str) -> PackRecord | None:
    if not (files := {line.role: line.file for line in survey.lines if (line.step, line.key) == ("pack", key)}):
        return None
    counts = {"pictures": 1, "fetched": 0}  # A damaged ledger gets a new record afterwards.
    with suppress(CheckError), scratch_folder() as scratch:
        counts = line_counts(read_ledger(corpus, files["ledger"], scratch))
    return PackRecord(key=key, part=key, files=files, counts=counts, facts=PackFacts(policy={}))


def _releases(corpus: Repository) -> list[Manifest]:
    """Oldest first."""
    releases = (each for each in corpus.load_all(Manifest, "releases") if not each.is_trial)
    return sorted(releases, key=lambda each: (each.date, each.id))


def _mark_from_releases(corpus: Repository, date: str, planned: str) -> DateMark | None:
    """The date's own last release; or, after a night with no change, the one that stood then."""
    earlier = [each for each in _releases(corpus) if each.date == date or (each.date < date and each.id <= planned)]
    return DateMark(release=earlier[-1].id) if earlier else None


def point_at_newest(corpus: Repository, report: RepairReport) -> None:
    if not (releases := _releases(corpus)):
        corpus.delete([POINTER])
        return
    newest = releases[-1]
    date = max([newest.date, *marked_dates(corpus)])
    corpus.replace(POINTER, Pointer(release=newest.id, date=date, planned=newest.id, moved_by=newest.id))
    report.remade.append(f"{corpus.describe(POINTER)}, now at the newest release, {newest.id}; repeat any rollback")
