"""Drawing up a run from a spec, the source and what the store already has. It writes nothing to the store."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from prep_ops.columns.chunks import load_chunks
from prep_ops.columns.kinds import all_columns, columns_of
from prep_ops.columns.stored import StoredValues, ValueTables
from prep_ops.corpus.barred import excluded_items, tombstone_items
from prep_ops.corpus.barred_packs import Holding, erased_key, lines_with_bytes
from prep_ops.corpus.catalog import required_records, stored_keys, stored_records
from prep_ops.corpus.family import borrowed_chunk, borrowed_pack
from prep_ops.corpus.files import part_keys_in
from prep_ops.corpus.history import require_own_folder
from prep_ops.corpus.manifest import Lineage, Outputs, Tombstone
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ChunkRecord, PackRecord
from prep_ops.corpus.run import Run, RunPart
from prep_ops.corpus.tombstones import combined, former_tombstones, load_tombstone, purges_among, tombstone_names
from prep_ops.curation.fates import current_pictures, pictures_in_play
from prep_ops.curation.judging import Judging
from prep_ops.fetch.access import Access, using
from prep_ops.fetch.inputs.inputs import Inputs, open_inputs
from prep_ops.formats.sql import Database, Relation, database
from prep_ops.formats.tables import LISTING
from prep_ops.redaction import settings_without_secrets, without_secrets
from prep_ops.sources.lists.reader import NO_CAPTION_COLUMN
from prep_ops.sources.registry import ready_settings
from prep_ops.spec.levels import EDITS, SIZES, levels_of
from prep_ops.spec.model import Spec
from prep_ops.spec.sources import CorporaSource
from prep_ops.steps.listing.listing import Listing
from prep_ops.steps.listing.parents import Parents
from prep_ops.steps.listing.shares import Sharing
from prep_ops.steps.plan.curation import CurationPlanner
from prep_ops.steps.plan.decisions import with_decided_pictures
from prep_ops.steps.plan.exclusions import Exclusions
from prep_ops.steps.plan.fetching import Draft, parts_in_one_piece, parts_to_convert
from prep_ops.steps.plan.options import Options
from prep_ops.steps.quiet import run_to_repeat
from prep_ops.store.documents import Blob, Record, digest, new_id
from prep_ops.store.repository import Repository, as_blob


class Plan(NamedTuple):
    run: Run
    parts: list[RunPart]
    tables: dict[Blob, Path]  # What the run names and the store does not have yet.
    judging: Judging  # Of the stored parts, for a dry run.
    listed: Relation
    taken_down: str | None  # SQL that is true of such rows of the listing.
    borrowed: Sequence[Record] = ()  # Records of the parents' work, which the store does not have yet.
    to_erase: Holding = []  # The parents' packs with a purged image, in whose place the child keeps its own.
    draft: Draft | None = None  # Where its parts are yet to be found.

    @property
    def new_parts(self) -> list[RunPart]:
        return [part for part in self.parts if part.task == "download"]


class _Given(NamedTuple):
    settings: dict[str, Any]
    outputs: Outputs
    tombstones: list[str]
    exclusions: Blob | None
    digest: str  # Of all that a plan follows from, but for the records in the store.


class Planner:
    def __init__(
        self, corpus: Repository, db: Database, spec: Spec, options: Options, inputs: Inputs, sharing: Sharing | None
    ) -> None:
        self.id = new_id()
        self.db = db
        self.inputs = inputs
        self._corpus = corpus
        self._spec = options.applied_to(spec)
        self._options, self._levels = options, levels_of(self._spec)
        self.parents = None
        settings = ready_settings(self._spec, inputs, options.as_of)
        if isinstance(settings, CorporaSource):
            self.parents = Parents(corpus, settings, inputs)
            self._spec = self.parents.settled(self._spec)
        self.curation = CurationPlanner(corpus, db, self._spec, self._levels, inputs, self.parents)
        self.listing = Listing(corpus, db, self.curation.spec, settings, inputs, self.parents, sharing)
        self._exclusions = None
        if lists := [each for each in spec.exclude if isinstance(each, str)]:
            self._exclusions = Exclusions(db, list(map(inputs.file, lists)))

    @cached_property
    def _given(self) -> _Given:
        settings = settings_without_secrets(self._spec.storable())
        outputs = Outputs.of(settings, self.listing.facts.traits.is_grey)
        curation, tombstones = self.curation.read_inputs(outputs.decoding), tombstone_names(self._corpus)
        exclusions = as_blob("tables", self._exclusions.path) if self._exclusions else None
        inputs = digest(settings, self.listing.key, curation, tombstones, exclusions and exclusions.checksum)
        return _Given(settings, outputs, tombstones, exclusions, inputs)

    def _particulars(self) -> dict[str, Any]:
        """What even a quiet run does not take from the last."""
        return {
            "id": self.id,
            "planned": self.id,
            "date": self.inputs.date,
            "is_forced": self._options.force,
            "spec_folder": self._spec._folder,
            "signal_settings": (settings := self._spec.storable())["signals"] | {EDITS: settings["edits"]},
            "retry_reasons": self._options.retry_reasons,
            "retries_transient": self._options.retry_failed or self._options.refetch,
            "containers": self.listing.source.containers,
            "inputs": [*self.inputs.records, *(record.path for record in self.curation.records)],
        }

    def inherited_tombstones(self) -> list[Tombstone]:
        """The parents', and those of a corpus that had this name. A build copies them, and a dry run does not."""
        return [*(self.parents.tombstones() if self.parents else ()), *former_tombstones(self._corpus)]

    def quiet_run(self) -> Run | None:
        if self.parents or not self._options.is_routine or not self.listing.is_stored:
            return None
        last = run_to_repeat(self._corpus, self._given.digest)
        return last and last.but(**self._particulars())

    def _bare_run(self, listing: Relation) -> Run:
        given, facts = self._given, self.listing.facts
        curation = self.curation.settle(listing, facts, self.listing.late_lines())
        traits = self.curation.decided.applied_to(facts.traits)
        listed = [each for each in facts.warnings if not (curation.captions and each == NO_CAPTION_COLUMN)]
        warnings = listed + self.curation.warnings + (self.parents.warnings if self.parents else [])
        return Run(
            **self._particulars(),
            is_trial=self._options.is_trial,
            settings=given.settings,
            outputs=given.outputs,
            curation=curation,
            joins=facts.joins,
            traits=traits.but(has_text=traits.has_text or bool(curation.captions)),
            warnings=list(map(without_secrets, warnings)),
            lineage=self.parents.lineage if self.parents else Lineage(),
            listing=self.listing.key,
            exclusions=given.exclusions,
            tombstones=given.tombstones,
        )

    def draw_up(self, cuts_parts: bool = True) -> Plan:
        corpus, db = self._corpus, self.db
        listing = db.attach(paths := self.listing.paths(), LISTING)
        run = self._bare_run(listing)
        inherited = self.inherited_tombstones()
        barred = combined(stones := [*(load_tombstone(corpus, name) for name in run.tombstones), *inherited])
        names = sorted({*run.tombstones, *(digest(stone.model_dump()) for stone in inherited)})
        takedowns, run = tombstone_items(db, barred), run.barring(barred)
        exclusions = excluded_items(db, self._exclusions.path if self._exclusions else None)
        lengths = sorted({*takedowns.hash_lengths, *exclusions.hash_lengths})
        unknown = self._exclusions.check(listing) if self._exclusions else []
        run = run.but(tombstones=names, hash_lengths=lengths, warnings=run.warnings + unknown)
        built_in = self.parents.columns(run) if self.parents else columns_of(run)
        columns = [each.at(self._levels[SIZES]) if each.kind == "size" else each for each in built_in]
        run, new_tables = run.but(columns=columns), dict(self.curation.tables)
        identities = {each for column in all_columns(run) for each in column.identities}
        lenders = self.parents.corpora if self.parents else []
        lent = [borrowed_chunk(each.name, chunk) for each in lenders for chunk in load_chunks(each, identities)]
        values = ValueTables(StoredValues(corpus, all_columns(run)).plus(lent), db)
        if run.exclusions and self._exclusions:
            new_tables[run.exclusions] = self._exclusions.path
        no_parts = Records.of(PackRecord)
        judging = Judging(
            corpus,
            db,
            run,
            listing,
            dict(enumerate(paths)),
            no_parts,
            barred,
            takedowns,
            exclusions,
            values,
            new_tables,
            True,
        )
        if self.parents:
            return self._borrowing(self.parents, judging, new_tables, lent, purges_among(stones))
        return self._fetching(judging, new_tables, cuts_parts)

    def _fetching(self, judging: Judging, tables: dict[Blob, Path], cuts_parts: bool) -> Plan:
        all_packs, takedowns = stored_records(self._corpus, PackRecord), judging.takedowns
        # It may once have been a child.
        packs = all_packs.take(at for at, facts in enumerate(all_packs.facts) if not facts.loan)
        judging = dataclasses.replace(judging, parts=packs.sorted_by("created", "key"))
        if judging.build.curation.decisions:
            judging = with_decided_pictures(judging, current_pictures(judging), tables)
        run, taken_down = cast(Run, judging.build), None
        if run.tombstones and not self.listing.is_stored:
            is_barred = f"reason = 'taken_down' OR {takedowns.has('lower(hex(sha256))')}"
            barred = f"SELECT picture FROM {current_pictures(judging)} WHERE {is_barred}"
            taken_down = f"{takedowns.has_ref()} OR picture IN ({barred})"
        borrowed = sorted({*all_packs.keys} - {*packs.keys})
        draft = Draft(run=run, inputs=self._given.digest, borrowed=borrowed, now=time.time(), rows=self.listing.rows)
        if not cuts_parts:
            return Plan(run, [], tables, judging, _nothing_listed(judging), taken_down, draft=draft)
        run, parts, judging, listed = parts_in_one_piece(draft, self._options, judging, tables)
        return Plan(run, parts, tables, judging, listed, taken_down)

    def _borrowing(
        self, parents: Parents, judging: Judging, tables: dict[Blob, Path], chunks: list[ChunkRecord], purged: Tombstone
    ) -> Plan:
        """Every picture is in one of the parents' parts, so none is wanted."""
        corpus, db, takedowns = self._corpus, self.db, judging.takedowns
        found = (
            borrowed_pack(each.corpus.name, pack)
            for each in parents.releases
            for pack in required_records(each.corpus, PackRecord, part_keys_in(each.file_columns("step", "key")))
        )
        packs = sorted({pack.key: pack for pack in found}.values(), key=lambda pack: pack.created)
        # Those that it has borrowed before have their lines in its catalog.
        stored = stored_records(corpus, PackRecord)
        judging = dataclasses.replace(judging, parts=stored.plus(packs).with_keys(pack.key for pack in packs))
        if judging.build.curation.decisions:
            judging = with_decided_pictures(judging, current_pictures(judging), tables)
        run = cast(Run, judging.build)
        has_purged = purged.hashes or purged.refs
        to_erase = lines_with_bytes(corpus, db, tombstone_items(db, purged), packs) if has_purged else []
        own = {pack.key: erased_key(pack, lines) for pack, lines in to_erase}
        held = {*stored.keys, *stored_keys(corpus, ChunkRecord)}
        records = [each for each in (*packs, *chunks) if each.key not in own and each.key not in held]
        taken_down = None
        if run.tombstones:
            barred = f"SELECT picture FROM {current_pictures(judging)} WHERE {takedowns.has('lower(hex(sha256))')}"
            taken_down = f"{takedowns.has_ref()} OR picture IN ({barred})"
        parts = [RunPart(key=own.get(pack.key, pack.key)) for pack in packs]
        parts += parts_to_convert(judging, pictures_in_play(judging), tables)
        return Plan(run, parts, tables, judging, _nothing_listed(judging), taken_down, records, to_erase)


def _nothing_listed(judging: Judging) -> Relation:
    columns = "picture, position, false AS is_wanted, true AS is_stored"
    return judging.db.view(f"SELECT {columns} FROM {judging.listing} LIMIT 0")


@contextmanager
def open_planner(
    corpus: Repository, spec: Spec, options: Options, sharing: Callable[[Inputs], Sharing] | None = None
) -> Iterator[Planner]:
    """Without `sharing`, it is for a dry run."""
    reads_in_place = not sharing or options.applied_to(spec).limit is not None
    require_own_folder(corpus)
    with (
        using(Access(corpus.store.url, spec.buckets, spec.download.headers, corpus.name)),
        database() as db,
        open_inputs(corpus, db.scratch, offline=spec.offline, reads_in_place=reads_in_place) as inputs,
    ):
        yield Planner(corpus, db, spec, options, inputs, sharing(inputs) if sharing else None)
