"""What each step leaves in its record."""

from typing import Any

from prep_ops.corpus.manifest import Manifest, RowCounts, Segment, SplitCounts, Traits
from prep_ops.corpus.shapes import Shape
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.store.documents import Blob, Data, Record, digest


class ListingColumns(Data):
    late: list[str] = []  # Those of `meta` that rows get only after the download,
    late_joins: dict[int, str] = {}  # from these of the spec's joins, by `id` or by `sha256`.
    meta: list[str] = []  # The keys in the rows' metadata.
    roles: dict[str, str] = {}  # The listing's column for each of the list's that became one, such as its URL's.


class JoinCounts(Data):
    path: str
    matched_rows: int
    unmatched_rows: int
    unmatched_keys: int
    repeated_keys: int


class ListingFacts(Data):
    traits: Traits
    warnings: list[str]
    columns: ListingColumns = ListingColumns()
    joins: list[JoinCounts] = []
    has_secrets: bool = False  # In `member`, where the downloader finds the URL to ask.


class ReadStretch(Data):
    """The rows that one stretch of the source gave."""

    key: str | None
    place: str | None = None  # Where it lay, if one of its rows has a fault that says so.
    rows: int = 0
    meta_keys: list[str] = []


class ListingRecord(Record):
    step: str = "listing"
    facts: ListingFacts
    stretches: list[ReadStretch] = []


class Loan(Data):
    """The parent's record whose files a borrowed one names."""

    parent: str
    key: str


class PackFacts(Data):
    policy: dict[str, Any]  # The settings behind its final failures, and under `images` those of shrunk pictures.
    stands_for: list[str] = []  # The parts that it was made from, or that it is a first share of.
    loan: Loan | None = None

    @property
    def shrunk_with(self) -> DecodeSettings | None:
        """None for a pack of originals."""
        if not (images := self.policy.get("images")):
            return None
        return DecodeSettings(**{key: images[key] for key in DecodeSettings._fields if key in images})


class PackRecord(Record):
    step: str = "pack"
    facts: PackFacts


class ChunkFacts(Data):
    kind: str
    identity: str
    shape: Shape = None
    model_commit: str | None = None
    merges: int = 0  # How often gc has rewritten its values.
    loan: Loan | None = None


class ChunkRecord(Record):
    """Some values of a derived column. They are found by content, so they belong to no part."""

    step: str = "column"
    facts: ChunkFacts


def chunk_key(identity: str, *made_from: Any) -> str:
    """It starts with the identity, so that a column's chunks are found without opening any other."""
    return f"{identity}-{digest(*made_from)}"


def identity_in(key: str) -> str:
    """Of the column that a chunk belongs to."""
    return key.partition("-")[0]


class WantedValuesRecord(Record):
    """The tables of missing values that one run's tasks share out."""

    step: str = "wanted"

    @property
    def controls(self) -> Blob | None:
        """A row for each column that it is known to work on."""
        return self.files.get("controls")

    @property
    def tables(self) -> dict[str, Blob]:
        return {key: table for key, table in self.files.items() if key != "controls"}


class Selection(Data):
    key: str
    content_digest: str
    rows: RowCounts
    splits: dict[str, SplitCounts]
    index: list[Segment]
    files: list[Blob] = []  # The list of its packs and chunks. A dry run has none, and no tally.
    tally: list[Blob] = []
    summary: dict[str, Any]
    signals: dict[str, Shape] = {}


class SelectInputs(Data):
    """What an index was made from, where a row's fate depends only on the rows with its image or a copy of that."""

    rules: str
    listing: list[str]  # The hash of each segment.
    pairs: list[Blob] = []  # Of copies. gc may delete them, which costs only the short cut.

    def with_pairs(self, files: list[Any]) -> "SelectInputs":
        return self.but(pairs=list(map(Blob.model_validate, files)))


class SelectRecord(Record):
    step: str = "select"
    facts: Selection
    segment_keys: list[str] = []  # Of all that each segment was made from, so that a later build can take it over.
    inputs: SelectInputs | None = None


class BenchmarkRecord(Record):
    """The views of the pictures that `exclude` names with `like`."""

    step: str = "benchmark"
    facts: list[str]  # Warnings.


class CentresRecord(Record):
    """The centres of a signal of the kind `cluster`. Its key is the identity of that signal's column."""

    step: str = "centres"
    facts: str  # A hash of all that they were fitted for.


class PairsFacts(Data):
    method: str


class SearchedTable(Data):
    sha256: str


class PairsRecord(Record):
    """Its files are the `pairs`, and the list of the tables that were `searched` for them."""

    step: str = "pairs"
    facts: PairsFacts


class ChosenRecord(Record):
    """A run's selection. Its file `parts` lists those whose outputs the run's tasks share out."""

    step: str = "chosen"
    facts: str  # The selection's key.


class OutputRecord(Record):
    """One output's files for one split of one part."""

    step: str = "output"
    facts: list[int]  # The rows in each of its folders. A file's role starts with its folder's number.


class DraftRecord(Record):
    """A manifest that has been checked, and is not yet published."""

    step: str = "validate"
    facts: Manifest
