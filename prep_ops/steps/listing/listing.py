"""A source's listing: the stored one where the source is unchanged, else a new snapshot."""

from functools import cached_property, partial
from pathlib import Path

from prep_ops.concurrency import thread_map
from prep_ops.corpus.records import ListingFacts, ListingRecord, ReadStretch
from prep_ops.fetch.access import row_prefixes
from prep_ops.fetch.inputs.inputs import Inputs
from prep_ops.formats.sql import Database, Relation
from prep_ops.progress import progress
from prep_ops.sources.base import Source
from prep_ops.sources.registry import open_source
from prep_ops.spec.model import Spec
from prep_ops.spec.source_base import SourceSettings
from prep_ops.steps.listing.captions import captioned
from prep_ops.steps.listing.classes import with_settled_classes
from prep_ops.steps.listing.earlier import EarlierListing, last_listing
from prep_ops.steps.listing.erase import erase_rows
from prep_ops.steps.listing.joins import late_lines, with_its_columns
from prep_ops.steps.listing.parents import Parents
from prep_ops.steps.listing.shares import Sharing, read_in_shares
from prep_ops.steps.listing.snapshot import Snapshot, read_rows, snapshot_of
from prep_ops.steps.listing.stretches import Reading
from prep_ops.steps.listing.union import union_snapshot
from prep_ops.store.base import file_sha256
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository

# Raise it when the same side tables and `captions` should give other rows.
_CURATION_REVISION = 2
# Raise it when the same rows of any source should give another listing.
_REVISION = 2
# Raise it when the same parents should give another.
_UNION_REVISION = 3


class Listing:
    """Making one reads the whole source if that is needed. Unless shares read it, that writes nothing to the store."""

    def __init__(
        self,
        corpus: Repository,
        db: Database,
        spec: Spec,
        settings: SourceSettings,
        inputs: Inputs,
        parents: Parents | None,
        sharing: Sharing | None = None,
    ) -> None:
        self._corpus, self._db, self._spec, self._inputs = corpus, db, spec, inputs
        self._origin = next(iter(settings._locations.values()), None) or getattr(settings, "dataset", None) or spec.name
        self._parents, self._sharing = parents, sharing
        self._reading = digest(_REVISION, settings._revision, settings._reading(), row_prefixes(), spec.names_columns)
        self.source = Source(lambda: iter(())) if parents else open_source(settings, inputs)
        for each in parents.releases if parents else ():
            manifest = each.manifest
            inputs.note(
                _UNION_REVISION,
                each.corpus.name,
                manifest.content_digest,
                manifest.traits.model_dump(),
                manifest.outputs.license,
            )
        self._side_tables = [inputs.files(join.path.replace("{date}", inputs.date)) for join in spec.join]
        if spec.names_columns:
            joins = [
                (join.model_dump(exclude={"path"}), len(files))
                for join, files in zip(spec.join, self._side_tables, strict=True)
            ]
            inputs.note(
                _CURATION_REVISION, joins, (captions := spec.listed_captions) and captions.model_dump(exclude={"mix"})
            )
        if self.source.has_no_fingerprint:
            inputs.note([file_sha256(path) for path in self._snapshot.segments], self._snapshot.facts.model_dump())
        if prefixes := row_prefixes():
            inputs.note("rows in", prefixes)
        self.key = digest(
            _REVISION, settings._revision, settings._reading(), spec.limit, spec.classes, inputs.fingerprint
        )
        self.look_up()

    def look_up(self) -> None:
        self._record = self._corpus.record(ListingRecord, self.key)
        self.rows: int = self._record.counts["rows"] if self._record else self._snapshot.rows
        self.facts: ListingFacts = self._record.facts if self._record else self._snapshot.facts

    @property
    def is_stored(self) -> bool:
        return self._record is not None

    @cached_property
    def _snapshot(self) -> Snapshot:
        spec, scratch = self._spec, self._inputs.scratch
        if self._parents:
            snapshot = union_snapshot(self._db, self._parents, spec)
        else:
            snapshot = snapshot_of(self.source, spec, self._origin, *self._read())
        snapshot = with_settled_classes(snapshot, spec.classes, scratch)
        for number, (join, files) in enumerate(zip(spec.join, self._side_tables, strict=True)):
            snapshot = with_its_columns(self._db, snapshot, number, join, files)
        if spec.listed_captions:
            snapshot = captioned(self._db, snapshot, spec.listed_captions.with_signals(snapshot.facts.columns.late))
        self._inputs.require_unchanged()
        return snapshot

    def _read(self) -> tuple[list[Path], list[ReadStretch]]:
        corpus, spec, scratch = self._corpus, self._spec, self._inputs.scratch
        reading = partial(Reading, self.source, spec, self._reading)
        if self._sharing and self.source.stretches_of and spec.limit is None:
            quietly = partial(reading, advance=lambda _: None)
            if found := read_in_shares(self._sharing, corpus, self.key, self.source, quietly):
                self._sharing.rounds.stop_a_helper()
                return list(map(Path, corpus.tables(found[0], scratch))), found[1]
        has_stretches = self.source.stretches and spec.limit is None
        with progress("list", spec.limit) as advance:
            earlier = EarlierListing(corpus, last_listing(corpus) if has_stretches else None, scratch)
            return read_rows(reading(earlier, advance), spec, scratch)

    def late_lines(self) -> Relation | None:
        columns = self.facts.columns
        return late_lines(self._db, self._spec.join, self._side_tables, columns) if columns.late_joins else None

    def paths(self) -> list[str]:
        if self._record:
            return self._corpus.tables(self._record.files.values(), self._inputs.scratch)
        return list(map(str, self._snapshot.segments))

    def new_paths(self) -> list[str]:
        return [] if self._record else self.paths()

    def commit(self, taken_down: str | None) -> list[Blob | Path]:
        """Rows that meet the condition lose their text first, so that a purge is not undone by the next build.

        It gives the segments as they were before that.
        """
        if self._record:
            return list(self._record.files.values())
        segments = dict(enumerate(self._snapshot.segments))
        erased = erase_rows(self._db, self._snapshot.segments, taken_down) if taken_down else {}
        stored = list(thread_map(partial(self._corpus.put, "tables"), (segments | erased).values(), threads=4))
        files = {f"{number:05}": blob for number, blob in enumerate(stored)}
        stretches = list(self._snapshot.stretches)
        record = ListingRecord(
            key=self.key, files=files, counts={"rows": self.rows}, facts=self.facts, stretches=stretches
        )
        self._record = self._corpus.commit(record)
        return [segments[at] if at in erased else blob for at, blob in enumerate(stored)]
