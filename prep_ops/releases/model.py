"""The documents that describe releases."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

from prep_ops.errors import DELIBERATE_REASONS
from prep_ops.imaging.settings import DecodeSettings, ResizeSettings
from prep_ops.spec.model import Spec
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


class Shard(Data):
    rows: int
    files: list[Blob]


class Part(Data):
    """One line of a release's table of parts."""

    key: str
    slots: int
    files: dict[str, Blob]
    shards: dict[str, list[Shard]]
    records: list[str]

    def blobs(self) -> Iterator[Blob]:
        yield from self.files.values()
        yield from (blob for shards in self.shards.values() for shard in shards for blob in shard.files)


class Traits(Data):
    """What a source says of itself."""

    classes: list[str] = []
    attributes: list[str] = []
    has_text: bool = False
    has_labels: bool = False
    is_grey: bool = False
    license: str | None = None


class Basis(Document):
    """All that a build's result follows from, beside the packs."""

    id: str
    date: str
    is_trial: bool
    settings: dict[str, Any]
    traits: Traits
    listing: str
    exclusions: Blob | None
    tombstones: list[str]

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.settings)

    @cached_property
    def decoding(self) -> DecodeSettings:
        return DecodeSettings(**self.spec.images.model_dump())

    @cached_property
    def resizing(self) -> ResizeSettings | None:
        if (lmdb := self.spec.lmdb) is None:
            return None
        return ResizeSettings(
            tuple(lmdb.size_list), **lmdb.model_dump(exclude={"sizes"}), keep_grey=self.traits.is_grey
        )

    @property
    def created(self) -> datetime:
        return id_time(self.id)


class Manifest(Basis):
    """A release; or, with `failed_checks`, the account of a refused build. Its size does not grow with its parts."""

    content_digest: str
    output_digest: str
    rows: RowCounts
    splits: dict[str, SplitCounts]
    summary: dict[str, Any]
    failed_checks: list[str] = []
    index: list[Segment] = []
    listing_files: list[Blob] = []
    parts: Blob | None = None
    records: list[str] = []
    size: int = 0
    previous: str | None = None
    changes: dict[str, int] = {}
    added: Blob | None = None

    def own_blobs(self) -> list[Blob]:
        tables = (self.parts, self.added, self.exclusions)
        return [*(segment.file for segment in self.index), *self.listing_files, *filter(None, tables)]


class Pointer(Document):
    release: str
    date: str  # The newest as-of date that was checked,
    planned: str  # and the build that checked it. Together they order builds.
    moved_by: str  # The build that last moved `release`.
    revision: str  # Differs on every write, so that compare-and-swap sees each one.
    is_held: bool = False
    is_damaged: bool = False  # The next build publishes even if its content is the same.


class DateMark(Document):
    """Says which release stood for an as-of date. The last mark of a date counts."""

    release: str


class Pin(Document):
    pass


class Tombstone(Document):
    refs: list[str]
    hashes: list[str]
