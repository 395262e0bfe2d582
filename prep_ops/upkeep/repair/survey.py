"""Rereading everything that a corpus has stored: every release, and the work that no release has yet."""

import re
from collections.abc import Iterator
from contextlib import suppress

from prep_ops.concurrency import thread_map
from prep_ops.corpus.decisions import Decision, decision_path
from prep_ops.corpus.faults import VERIFIED, forget_faults, note_faults
from prep_ops.corpus.files import FileLine, files_of, part_keys
from prep_ops.corpus.history import POINTER, manifest_path
from prep_ops.corpus.leases import Lease
from prep_ops.corpus.manifest import DateMark, Manifest, Pin, Pointer, Tombstone
from prep_ops.corpus.run import Run, run_files
from prep_ops.corpus.tombstones import tombstone_path
from prep_ops.errors import CheckError
from prep_ops.reading.contents import Contents
from prep_ops.reading.verify import count_faults, file_faults
from prep_ops.store.documents import Blob, Document, Record, record_path
from prep_ops.store.repository import SPARES, Repository

_KINDS: dict[str, type[Document]] = {
    POINTER: Pointer,
    "releases": Manifest,
    "refused": Manifest,
    "layouts": Manifest,
    "dates": DateMark,
    "pins": Pin,
    "tombstones": Tombstone,
    "decisions": Decision,
    "leases": Lease,
    "runs": Run,
    "records": Record,
}


def kind_of(path: str) -> type[Document]:
    return _KINDS[path.removeprefix(f"{SPARES}/").partition("/")[0]]


def _readable_files(corpus: Repository, manifest: Manifest) -> list[FileLine]:
    with suppress(CheckError):
        return files_of(corpus, manifest)
    return []


class DamageSurvey:
    """The fault of each damaged or missing thing, by path. Files in `sound` are not read again."""

    def __init__(self, corpus: Repository, sound: frozenset[str] = frozenset()) -> None:
        self._corpus = corpus
        self.documents: dict[str, str] = {}
        loaded = dict(filter(None, thread_map(self._load, self._document_paths())))
        self.releases = [
            each for path, each in loaded.items() if isinstance(each, Manifest) and path.startswith("releases/")
        ]
        self.records = [
            each for path, each in loaded.items() if isinstance(each, Record) and path.startswith("records/")
        ]
        tables = {tuple(manifest.files): manifest for manifest in self.releases}.values()
        # Most are the same in many releases.
        self.lines = list(
            {(each.key, each.file): each for one in tables for each in _readable_files(corpus, one)}.values()
        )
        for path in sorted(set(self._named_documents(loaded)) - loaded.keys() - self.documents.keys()):
            self.documents[path] = f"{corpus.describe(path)} is missing"

        blobs = {blob.path: blob for blob in self._files([each for each in loaded.values() if isinstance(each, Run)])}
        self.files = file_faults(corpus, [blob for path, blob in blobs.items() if path not in sound])
        self.sound = frozenset(blobs.keys() - self.files.keys())

    @property
    def faults(self) -> dict[str, str]:
        return self.documents | self.files

    def _document_paths(self) -> list[str]:
        folders = [*(folder for folder in _KINDS if folder != POINTER), SPARES]
        return [POINTER, *(f"{folder}/{name}.json" for folder in folders for name in self._corpus.names(folder))]

    def _load(self, path: str) -> tuple[str, Document] | None:
        data = self._corpus.read(path)
        if data is None or (not data and path.startswith("leases/")):  # A lease that was written on a full disk.
            return None
        try:
            return path, kind_of(path).from_bytes(data, self._corpus.describe(path))
        except CheckError as error:
            self.documents[path] = str(error)
            return None

    def _named_documents(self, loaded: dict[str, Document]) -> Iterator[str]:
        yield from (path.removeprefix(f"{SPARES}/") for path in loaded if path.startswith(f"{SPARES}/"))
        if isinstance(pointer := loaded.get(POINTER), Pointer) and pointer.release:
            yield manifest_path(pointer.release)
        for manifest in self.releases:
            yield from map(tombstone_path, manifest.tombstones)
            yield from map(decision_path, manifest.curation.decisions)
        yield from (record_path("pack", key) for key in part_keys(self.lines))

    def _files(self, runs: list[Run]) -> Iterator[Blob]:
        present = self._corpus.blob_sizes()
        # A file that nothing names yet may be taken up again, and its name says what it should hold.
        for path, size in present.items():
            if named_by_hash := re.fullmatch(r"\w+/([0-9a-f]{32}|[0-9a-f]{64})(\.\w+)?", path):
                yield Blob(path=path, size=size, checksum=named_by_hash[1])
        for manifest in self.releases:
            yield from manifest.own_blobs()
        yield from (line.file for line in self.lines)
        yield from (blob for record in self.records for blob in record.files.values())
        # These may rightly be absent: a plan writes its tables again, and gc a spare.
        optional = [piece for run in runs for piece in run.parts]
        for run in runs:
            with suppress(CheckError):
                optional += run_files(self._corpus, run)
        ledgers = (record.files["ledger"] for record in self.records if record.step == "pack")
        optional += [blob.but(path=f"{SPARES}/{blob.path}") for blob in ledgers]
        yield from (blob for blob in optional if blob.path in present)


def verify_corpus(corpus: Repository) -> list[str]:
    survey = DamageSurvey(corpus)
    faults = list(survey.faults.values()) or [
        fault for manifest in survey.releases for fault in count_faults(Contents(corpus, manifest)).values()
    ]
    if faults:
        note_faults(corpus, VERIFIED, faults)
    else:
        forget_faults(corpus)
    return faults
