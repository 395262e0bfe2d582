"""A source's listing: the stored one where the source is unchanged, else a new snapshot."""

from functools import cached_property

from prep_ops.corpus.records import ListingFacts, ListingRecord
from prep_ops.fetch.access import row_prefixes
from prep_ops.fetch.inputs.inputs import Inputs
from prep_ops.formats.sql import Database, Relation
from prep_ops.sources.base import Source
from prep_ops.sources.registry import open_source
from prep_ops.spec.model import Spec
from prep_ops.spec.source_base import SourceSettings
from prep_ops.steps.listing.captions import captioned
from prep_ops.steps.listing.classes import with_settled_classes
from prep_ops.steps.listing.earlier import EarlierListing
from prep_ops.steps.listing.erase import erase_rows
from prep_ops.steps.listing.joins import late_lines, with_its_columns
from prep_ops.steps.listing.parents import Parents
from prep_ops.steps.listing.snapshot import Snapshot, take_snapshot
from prep_ops.steps.listing.union import union_snapshot
from prep_ops.store.base import file_sha256
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository

# Raise it when the same side tables and `captions` should give other rows.
_CURATION_REVISION = 2
# Raise it when the same rows of any source should give another listing.
_REVISION = 2
# Raise it when the same parents should give another.
_UNION_REVISION = 3


class Listing:
    """Making one reads the whole source if that is needed, and writes nothing to the store."""

    def __init__(
        self,
        corpus: Repository,
        db: Database,
        spec: Spec,
        settings: SourceSettings,
        inputs: Inputs,
        parents: Parents | None,
    ) -> None:
        self._corpus, self._db, self._spec, self._inputs = corpus, db, spec, inputs
        self._origin = next(iter(settings._locations.values()), None) or getattr(settings, "dataset", None) or spec.name
        self._parents = parents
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
            earlier = EarlierListing(self._corpus, self._reading, scratch)
            snapshot = take_snapshot(self.source, spec, self._origin, scratch, earlier)
        snapshot = with_settled_classes(snapshot, spec.classes, scratch)
        for number, (join, files) in enumerate(zip(spec.join, self._side_tables, strict=True)):
            snapshot = with_its_columns(self._db, snapshot, number, join, files)
        if spec.listed_captions:
            snapshot = captioned(self._db, snapshot, spec.listed_captions.with_signals(snapshot.facts.columns.late))
        self._inputs.require_unchanged()
        return snapshot

    def late_lines(self) -> Relation | None:
        columns = self.facts.columns
        return late_lines(self._db, self._spec.join, self._side_tables, columns) if columns.late_joins else None

    def paths(self) -> list[str]:
        if self._record:
            return self._corpus.tables(self._record.files.values(), self._inputs.scratch)
        return list(map(str, self._snapshot.segments))

    def new_paths(self) -> list[str]:
        return [] if self._record else self.paths()

    def commit(self, taken_down: str | None) -> None:
        """Rows that meet the condition lose their text first, so that a purge is not undone by the next build."""
        if self._record:
            return
        segments = dict(enumerate(self._snapshot.segments))
        if taken_down:
            segments |= erase_rows(self._db, self._snapshot.segments, taken_down)
        files = {f"{number:05}": self._corpus.put("tables", path) for number, path in segments.items()}
        stretches = list(self._snapshot.stretches)
        record = ListingRecord(
            key=self.key, files=files, counts={"rows": self.rows}, facts=self.facts, stretches=stretches
        )
        self._record = self._corpus.commit(record)
