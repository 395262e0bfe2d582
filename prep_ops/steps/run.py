"""A run: what one plan froze, and the names of the records that its steps make."""

from collections.abc import Iterable
from typing import NamedTuple

from prep_ops.concurrency import thread_map
from prep_ops.errors import InputError
from prep_ops.fetch.containers import Container
from prep_ops.releases.model import Basis
from prep_ops.store.documents import FORMAT_VERSION, Blob, Data, Record, digest, new_id, record_path
from prep_ops.store.repository import Repository


class NewPart(Data):
    key: str
    wanted: Blob
    images: int
    pictures: int
    source_bytes: int  # Estimates.
    output_bytes: int


class Run(Basis):
    planned: str  # The id of the run that read the source; this one's, unless it is a rerun after a takedown.
    is_forced: bool = False
    warnings: list[str] = []
    containers: dict[str, Container] = {}
    inputs: list[str] = []
    known_parts: list[str]
    new_parts: list[NewPart] = []
    unfinished: list[str] = []  # The parts, new or known, that have work left before `select`.

    @property
    def path(self) -> str:
        return f"runs/{self.id}.json"

    @property
    def all_parts(self) -> list[str]:
        return list(dict.fromkeys([*self.known_parts, *(part.key for part in self.new_parts)]))

    def convert_key(self, pack: Record) -> str:
        return digest(FORMAT_VERSION, pack.key, pack.files["ledger"].sha256, self.decoding._asdict())

    def lmdb_key(self, pack: Record) -> str:
        return digest(self.convert_key(pack), self.resizing and self.resizing._asdict())

    @property
    def output_digest(self) -> str:
        """Of the settings that shape a release's files without changing which rows it has."""
        shards = self.settings["shards"]
        traits = self.traits.model_dump(exclude={"license"})
        return digest(self.decoding._asdict(), self.resizing, shards, traits, self.spec.source_label)

    def again(self, tombstones: list[str]) -> "Run":
        return self.model_copy(update={"id": new_id(), "tombstones": tombstones})


def load_run(corpus: Repository, run_id: str) -> Run:
    if run := corpus.load(Run, f"runs/{run_id}.json"):
        return run
    raise InputError(f"{corpus.describe(f'runs/{run_id}.json')} is missing; run the plan step again")


class PartRecords(NamedTuple):
    pack: Record
    convert: Record
    lmdb: Record | None


def load_parts(corpus: Repository, run: Run, keys: Iterable[str]) -> list[PartRecords]:
    """The finished parts that hold anything, oldest first. An unfinished one is an error."""

    def load(key: str) -> PartRecords | None:
        pack = corpus.required_record("pack", key)
        if not pack.counts["pictures"]:
            return None
        lmdb = corpus.required_record("lmdb", run.lmdb_key(pack)) if run.resizing else None
        return PartRecords(pack, corpus.required_record("convert", run.convert_key(pack)), lmdb)

    return sorted(filter(None, thread_map(load, keys, threads=16)), key=lambda part: part.pack.created)


def unfinished_packs(corpus: Repository, run: Run, packs: list[Record]) -> list[Record]:
    """The packs that are not yet converted and resized with this run's settings."""

    def is_finished(pack: Record) -> bool:
        last = record_path("lmdb", run.lmdb_key(pack)) if run.resizing else None
        paths = filter(None, (record_path("convert", run.convert_key(pack)), last))
        return not pack.counts["pictures"] or all(corpus.store.stat(corpus.key(path)) for path in paths)

    return [pack for pack, done in zip(packs, thread_map(is_finished, packs, threads=16), strict=True) if not done]
