"""A run: what one plan froze."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from prep_ops.corpus.columns import INHERITED
from prep_ops.corpus.manifest import BuildInputs, RecordsSummary, Tombstone
from prep_ops.corpus.records import JoinCounts
from prep_ops.errors import InputError
from prep_ops.fetch.access import Access
from prep_ops.fetch.containers.container import Container
from prep_ops.spec.access import Bucket
from prep_ops.spec.levels import Stage
from prep_ops.spec.sections import Download, Export, Gates
from prep_ops.store.documents import Blob, Data, new_id
from prep_ops.store.repository import Repository

if TYPE_CHECKING:
    import pyarrow as pa


class RunPart(Data):
    """A line of a run's list: a stored part, a part to download, or a table of stored pictures that lack values."""

    key: str
    task: str | None = None  # `download` or `convert`: the first that has work to do.
    wanted: Blob | None = None  # The table of that work.
    images: int = 0
    pictures: int = 0
    source_bytes: int = 0  # Estimates.
    output_bytes: int = 0


class Basis(Data):
    """What a plan followed from, for the next plan to compare."""

    inputs: str
    packs: str  # Of the keys of all the packs that it saw or asked for.
    next_retry: float | None  # Among the pictures that it did not ask for.


class Repeat(Data):
    """What a quiet run takes over from the last one."""

    selection: str
    summary: RecordsSummary


class Run(BuildInputs):
    planned: str  # The id of the run that read the source; this one's, unless it is a rerun after a takedown.
    is_forced: bool = False
    approved: list[str] = []  # The gates that a person has let it through.
    lease: str | None = None  # The name of its turn, and of the lease between its tasks, where that is not `id`.
    warnings: list[str] = []
    joins: list[JoinCounts] = []
    containers: dict[str, Container] = {}
    signal_settings: dict[str, Any] = {}  # And the edits'. With the secrets that `settings` lacks. No release has them.
    retry_reasons: list[str] = []  # The stored failures of columns that get another try,
    retries_transient: bool = False  # and whether all do that may pass.
    inputs: list[str] = []
    parts: list[Blob] = []  # The list of `RunPart`s.
    unfinished: int = 0  # How many of them have a task.
    is_packed_ahead: bool = False  # Whether `plan` has packed some of their images itself.
    basis: Basis | None = None
    repeats: Repeat | None = None

    @property
    def path(self) -> str:
        return f"runs/{self.id}.json"

    @property
    def owner(self) -> str:
        return self.lease or self.id

    @property
    def needs_its_turn(self) -> bool:
        """Whether it may do work that a run beside it would do again."""
        return bool(self.unfinished or self.levels(*Stage)) and not self.repeats

    def levels(self, *stages: Stage) -> list[str]:
        """The names of those that have tasks, in order."""
        columns = sorted((*self.columns, *self.curation.functions), key=lambda each: each.level)
        names = dict.fromkeys(each.runs_on for each in columns if each.stage in stages)
        return [name for name in names if name not in ("convert", INHERITED)]

    @property
    def failures_to_try_again(self) -> str:
        """SQL over a column's failures. They are tried on the stored bytes, since their links may have died."""
        from prep_ops.formats.sql import among

        conditions = [among("reason", self.retry_reasons)] * bool(self.retry_reasons)
        return " OR ".join(conditions + ["is_transient"] * self.retries_transient) or "false"

    @cached_property
    def download(self) -> Download:
        return Download.model_validate(self.settings["download"])

    @cached_property
    def gates(self) -> Gates:
        return Gates.model_validate(self.settings["gates"])

    @property
    def exports(self) -> list[Export]:
        try:
            return [Export.model_validate(each) for each in self.outputs.exports]
        except ValidationError:
            raise InputError(f"the run {self.id} has exports that this prep-ops cannot write; upgrade it") from None

    @property
    def sources(self) -> list[str]:
        """Where the rows came from, as addresses."""
        source = self.settings["source"]
        given = (source.get(key) for key in ("path", "mirror", "images"))
        places = [place.replace("{date}", self.date) for place in given if isinstance(place, str)]
        places += [f"prep-ops://corpora/{parent}" for parent in self.lineage.parents]
        if source.get("dataset"):
            places.insert(0, f"hf://datasets/{source['dataset']}")
        return places or [f"prep-ops://{source['kind']}/{source.get('subset') or source.get('call') or ''}"]

    def access(self, corpus: Repository, with_headers: bool = False) -> Access:
        buckets = {name: Bucket.model_validate(each) for name, each in self.outputs.buckets.items()}
        return Access(corpus.store.url, buckets, self.download.headers if with_headers else {}, corpus.name)

    def after_takedown(self, names: list[str], tombstone: Tombstone) -> "Run":
        lengths = sorted({*self.hash_lengths, *map(len, tombstone.unmatched)})
        changes = {"id": new_id(), "tombstones": names, "hash_lengths": lengths, "basis": None, "repeats": None}
        return self.but(**changes).barring(tombstone)

    def barring(self, tombstone: Tombstone) -> "Run":
        curation = self.curation.but(bars_copies=bool(tombstone.marks))
        return self.but(curation=curation)


def load_run(corpus: Repository, run_id: str) -> Run:
    if run := corpus.load(Run, f"runs/{run_id}.json"):
        return run
    raise InputError(f"{corpus.describe(f'runs/{run_id}.json')} is missing; run the plan step again")


def _list_of_parts(corpus: Repository, run: Run) -> "pa.Table":
    from prep_ops.corpus.lists import load_table  # It loads Arrow, which a quiet run can do without.
    from prep_ops.formats.tables import schema_of

    return load_table(corpus, run.parts, schema_of(RunPart))


def parts_of(corpus: Repository, run: Run) -> list[RunPart]:
    return list(map(RunPart.model_validate, _list_of_parts(corpus, run).to_pylist()))


def unfinished_parts(corpus: Repository, run: Run) -> list[RunPart]:
    """Those that have a task."""
    if not run.unfinished:
        return []
    parts = _list_of_parts(corpus, run)
    return list(map(RunPart.model_validate, parts.filter(parts["task"].is_valid()).to_pylist()))


def pack_keys(corpus: Repository, run: Run) -> list[str]:
    """Of the packs that it reads or makes."""
    parts = _list_of_parts(corpus, run)
    lines = zip(parts["key"].to_pylist(), parts["task"].to_pylist(), strict=True)
    return list(dict.fromkeys(key for key, task in lines if task != "convert"))


def has_lost_its_parts(corpus: Repository, run: Run) -> bool:
    """A repair may have cost a run its list."""
    return any(corpus.fault(each, rehash=False) for each in run.parts)


def run_files(corpus: Repository, run: Run) -> list[Blob]:
    """What its plan stored for it."""
    tables = (part.wanted for part in (() if has_lost_its_parts(corpus, run) else parts_of(corpus, run)))
    return [*run.rule_files(), *run.parts, *filter(None, tables)]


def newest_run(corpus: Repository) -> Run | None:
    """The last build in this very store, but for trials. A pulled copy has none."""
    runs = (corpus.load(Run, f"runs/{name}.json") for name in reversed(corpus.names("runs")))
    return next((run for run in runs if run and not run.is_trial), None)
