"""The documents that describe releases. Keys that this version does not know are passed over."""

import unicodedata
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PlainSerializer

from prep_ops.corpus.columns import Column
from prep_ops.corpus.curation_settings import Curation
from prep_ops.corpus.shapes import Shape
from prep_ops.errors import DELIBERATE_REASONS
from prep_ops.imaging.settings import DecodeSettings, ResizeSettings
from prep_ops.store.documents import Blob, Data, Document, id_time


class RowCounts(Data):
    source: int
    kept: int
    dropped: dict[str, int]

    @property
    def eligible(self) -> int:
        return self.source - sum(self.dropped.get(reason, 0) for reason in DELIBERATE_REASONS)

    @property
    def kept_share(self) -> float:
        return self.kept / self.eligible if self.eligible else 0.0


class SplitCounts(Data):
    rows: int
    pictures: int


class Segment(Data):
    """One file of the index, and how much of each split it holds."""

    file: Blob
    rows: int
    splits: dict[str, SplitCounts]


def _known_keys(kind: Any) -> BeforeValidator:
    return BeforeValidator(
        lambda data: {key: data[key] for key in kind._fields if key in data} if isinstance(data, dict) else data
    )


_AS_MAPPING = PlainSerializer(lambda settings: settings._asdict())
Decoding = Annotated[DecodeSettings, _known_keys(DecodeSettings), _AS_MAPPING]


class Traits(Data):
    """What a source says of itself."""

    classes: list[str] = []
    attributes: list[str] = []
    has_text: bool = False
    has_labels: bool = False
    is_grey: bool = False
    license: str | None = None

    def class_name(self, label: int | None) -> str | None:
        return self.classes[label] if self.classes and label is not None else None


def plain_class_name(name: str) -> str:
    """Unicode forms and stray spaces make no other class."""
    return " ".join(unicodedata.normalize("NFC", name).split()) or name


class Lineage(Data):
    """Of a corpus that is made of corpora."""

    parents: list[str] = []  # The releases that it was made from.
    fixed: list[str] = []  # Those of them that its spec names outright, and that their own gc must keep.
    missing: list[str] = []  # The names of the parents that had no release yet.
    ancestors: list[str] = []  # The names of its parents, of theirs, and so on.


class Choices(Data):
    """The settings of the rules that choose a release's rows and splits."""

    filters: dict[str, Any] = {}
    dedupe: Any = None
    splits: dict[str, float] | None = None
    offline: bool = False
    max_bytes: int
    sample: dict[str, Any] | None = None


class Outputs(Data):
    """What a release holds, and all that readers and upkeep need in order to use it or make it again."""

    source_label: str  # Empty where each row has its own, as `corpus` in its metadata.
    description: str = ""
    license: str | None = None
    decoding: Decoding
    resizing: Annotated[ResizeSettings, _known_keys(ResizeSettings), _AS_MAPPING] | None
    shard_rows: int | None  # None: there are no shards.
    lmdb_sizes: list[int | str] = []  # Empty: there are no LMDBs.
    part_size: int
    choices: Choices
    keep_last: int
    keep_days: float
    exports: list[dict[str, Any]] = []  # Each has at least `out`.
    buckets: dict[str, dict[str, Any]] = {}  # How to reach them.

    @property
    def sizes(self) -> list[int | str]:
        return list(self.resizing.sizes) if self.resizing else []

    @classmethod
    def of(cls, settings: dict[str, Any], is_grey: bool) -> Self:
        """From a spec with every default filled in."""
        source = settings["source"]
        label = {"pmd": source.get("subset"), "corpora": ""}.get(source["kind"], settings["name"])
        resized, lmdb = settings["resized"], settings["lmdb"]
        return cls.model_validate(
            {
                **settings,
                **settings["retention"],
                "source_label": label,
                "decoding": settings["images"],
                "resizing": resized and {**resized, "keep_grey": is_grey},
                "lmdb_sizes": [] if lmdb is None else lmdb.get("sizes") or resized["sizes"],
                "shard_rows": settings["shards"] and settings["shards"]["max_rows"],
                "choices": {**settings, "max_bytes": settings["download"]["max_bytes"]},
            }
        )


class BuildInputs(Document):
    """All that a build's result follows from, beside the packs."""

    id: str
    date: str
    is_trial: bool
    settings: dict[str, Any]  # The spec as it was built. Only the build itself looks inside.
    outputs: Outputs
    traits: Traits
    listing: str
    exclusions: Blob | None
    tombstones: list[str]
    hash_lengths: list[int] = []  # Of the hashes in exclusions and tombstones that may be of any image or URL.
    columns: list[Column] = []  # The built-in ones. Signals are in `curation`.
    curation: Curation = Curation()
    lineage: Lineage = Lineage()
    spec_folder: str = ""  # Where the plan found the spec, and with it the code of its signals.
    dag_run: tuple[str, str] | None = None  # The ids of the DAG and its run, if Airflow made it.

    @property
    def created(self) -> datetime:
        return id_time(self.id)

    def rule_files(self) -> list[Blob]:
        """What its rules look things up in."""
        return [*filter(None, [self.exclusions]), *self.curation.files()]

    def build_inputs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in BuildInputs.model_fields if name != "format_version"}


class Manifest(BuildInputs):
    """A release; or, with `failed_checks`, the account of a refused build. A table names its other files."""

    content_digest: str
    output_digest: str
    rows: RowCounts
    splits: dict[str, SplitCounts]
    summary: dict[str, Any]
    signals: dict[str, Shape] = {}
    failed_checks: list[str] = []
    waived_checks: list[str] = []  # The gates that it was forced or approved through.
    index: list[Segment] = []
    listing_files: list[Blob] = []
    files: list[Blob] = []  # The pieces of its table of files.
    records: list[str] = []
    size: int = 0
    previous: str | None = None
    changes: dict[str, int] = {}
    added: Blob | None = None  # The table of changes.
    stands_for: str | None = None  # The release that this one is, less what was taken down.
    revision: str = ""  # When upkeep last moved its rows to other files.

    @property
    def index_files(self) -> list[Blob]:
        return [segment.file for segment in self.index]

    @property
    def named_signals(self) -> dict[str, Shape]:
        """Those that users know of; see `of_caption`."""
        return {name: shape for name, shape in self.signals.items() if " " not in name}

    def own_blobs(self) -> list[Blob]:
        return [*self.index_files, *self.listing_files, *self.files, *filter(None, [self.added]), *self.rule_files()]


class RecordsSummary(Data):
    """How a build left the records of its corpus's parts. While they stay so, a plan need not open them."""

    run: str
    digest: str
    next_retry: float | None  # When the first failed picture is due another try.


class Pointer(Document):
    release: str  # Empty where a takedown came before the first release.
    date: str  # The newest as-of date that was checked,
    planned: str  # and the build that checked it. Together they order builds.
    moved_by: str  # The build that last moved `release`.
    revision: str = ""  # Differs on every write, so that compare-and-swap sees each one.
    is_held: bool = False
    summary: RecordsSummary | None = None


class DateMark(Document):
    """Says which release stood for an as-of date. The last mark of a date counts."""

    release: str


class Pin(Document):
    pass


class Tombstone(Document):
    refs: list[str] = []
    hashes: list[str] = []  # SHA-256s of originals.
    unmatched: list[str] = []  # Hashes that matched nothing yet. Each may be of an image or of a URL.
    # The originals behind other hashes, and an original's near copies. A purge leaves no way to find them again.
    matched: dict[str, list[str]] = {}
    marks: dict[str, int] = {}  # By which later copies are known: each view's hash, and the bits that may differ.
    lookalikes: list[str] = []  # Stored images that bear a mark, and that a closer look showed to be other pictures.
    is_purge: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.refs or self.hashes or self.unmatched)
