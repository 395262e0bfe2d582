"""The plan step: snapshot the source, and decide what must be fetched and resized."""

import datetime
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prep_ops.errors import InputError
from prep_ops.fetch.inputs import Inputs, open_inputs
from prep_ops.formats.sql import Database, database
from prep_ops.formats.tables import LEDGER
from prep_ops.releases.diff import diff_listings
from prep_ops.releases.history import latest, load_tombstones
from prep_ops.releases.model import Traits
from prep_ops.sources.base import Source
from prep_ops.sources.registry import open_source
from prep_ops.spec.loading import explain
from prep_ops.spec.model import Spec
from prep_ops.steps.cut import cut_parts, join_with_ledgers, resized_bytes
from prep_ops.steps.joins import attach_outcomes, attach_rows, write_exclusions
from prep_ops.steps.run import NewPart, Run, unfinished_packs
from prep_ops.steps.snapshot import Snapshot, take_snapshot
from prep_ops.store.documents import FORMAT_VERSION, Record, digest, new_id
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

log = logging.getLogger(__name__)

# Raise it when a source's reader is corrected, so that stored listings are read anew.
_READER_REVISION = 1
_LOCATION_KEYS = {"path", "mirror", "images", "image_mirror"}


@dataclass(frozen=True)
class Options:
    date: str | None = None
    retry_failed: bool = False
    refetch: bool = False
    force: bool = False
    # Any of these that differs from the spec makes the run a trial.
    limit: int | None = None
    sizes: list[int | str] | None = None
    split: str | None = None


def plan(corpus: Repository, spec: Spec, options: Options, lease: Callable[[str], AbstractContextManager[Any]]) -> Run:
    """Nothing is written until the whole source has been read; `lease` is then entered with the run's id."""
    with _planner(corpus, spec, options, is_dry=False) as planner:
        if not corpus.record("listing", planner.listing_key):
            planner.snapshot()
        with lease(planner.id):
            planner.inputs.commit()
            listing = corpus.record("listing", planner.listing_key) or planner.snapshot().commit(
                corpus, planner.listing_key
            )
            with database(planner.scratch) as db:
                run, _, tables = planner.draw_up(db, listing)
            for part, path in zip(run.new_parts, tables, strict=True):
                corpus.put_at(part.wanted.path, path, part.wanted.sha256)
            if planner.exclusions:
                run = run.model_copy(update={"exclusions": corpus.put("tables", planner.exclusions)})
            corpus.save(run.path, run)
    log.info(
        "Run %s of %s as of %s%s: %s rows, %s images to fetch in %s new parts, %s parts reused",
        run.id, spec.name, run.date, " (a trial)" * run.is_trial, f"{listing.counts['rows']:,}",
        f"{sum(part.images for part in run.new_parts):,}", len(run.new_parts), len(run.known_parts),
    )  # fmt: skip
    return run


def dry_run(corpus: Repository, spec: Spec, options: Options) -> dict[str, Any]:
    """What a build would do. It fetches no image and writes nothing to the store."""
    with _planner(corpus, spec, options, is_dry=True) as planner, database(planner.scratch) as db:
        listing = corpus.record("listing", planner.listing_key)
        run, stale, _ = planner.draw_up(db, listing)
        current = latest(corpus)
        before = corpus.tables(current.listing_files if current else (), planner.scratch)
        changes = diff_listings(db, before, planner.listing_paths(listing))
        rows = listing.counts["rows"] if listing else planner.snapshot().rows
    again = sum(pack.counts["fetched"] for pack in stale)
    rewritten = sum(
        resized_bytes(run.spec, pack.files["pack"].size / pack.counts["fetched"]) * pack.counts["fetched"]
        for pack in stale
        if pack.counts["fetched"]
    )
    return {
        "name": spec.name,
        "date": run.date,
        "trial": run.is_trial,
        "rows": {"source": rows, **changes},
        "parts": {"new": len(run.new_parts), "reused": len(run.known_parts)},
        "images_to_fetch": sum(part.images for part in run.new_parts),
        "pictures_to_resize": sum(part.pictures for part in run.new_parts) + again if run.resizing else 0,
        "bytes_to_write": round(sum(part.output_bytes for part in run.new_parts) + rewritten),
        "warnings": run.warnings,
    }


def _as_of(spec: Spec, date: str | None) -> str:
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    try:
        date = datetime.date.fromisoformat(date).isoformat() if date else today
    except ValueError:
        raise InputError(f"{date!r} is not a date; write it as YYYY-MM-DD") from None
    if date != today and not spec.is_dated:
        log.warning("The source has no {date}, so it cannot be read as of %s; this build is as of %s", date, today)
        return today
    return date


def _overridden(spec: Spec, options: Options) -> Spec:
    changes: dict[str, Any] = {}
    if options.limit is not None:
        changes["limit"] = options.limit
    if options.sizes:
        changes["lmdb"] = {**(spec.lmdb.model_dump() if spec.lmdb else {}), "sizes": options.sizes}
    if options.split:
        changes["source"] = {**spec.source.model_dump(), "split": options.split}
    try:
        return spec.changed(**changes) if changes else spec
    except ValidationError as error:
        raise InputError(f"the run's overrides: {explain(error, changes)}") from None


class _Planner:
    def __init__(self, corpus: Repository, spec: Spec, options: Options, is_trial: bool, inputs: Inputs) -> None:
        self.id = new_id()
        self.inputs = inputs
        self.scratch = inputs.scratch
        self._corpus = corpus
        self._spec = spec
        self._options = options
        self._is_trial = is_trial
        self._date = _as_of(spec, options.date)
        settings = spec.source_on(self._date)
        self._origin = next(
            (place for key in ("path", "dataset", "mirror") if (place := getattr(settings, key, None))), spec.name
        )
        self._source: Source = open_source(settings, inputs)
        reading = settings.model_dump(exclude=_LOCATION_KEYS)
        self.listing_key = digest(FORMAT_VERSION, _READER_REVISION, reading, spec.limit, inputs.fingerprint)
        self.exclusions = None
        if spec.exclude:
            self.exclusions = write_exclusions(map(inputs.file, spec.exclude), self.scratch / "exclusions.parquet")
        self._snapshot: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            self._snapshot = take_snapshot(self._source, self._spec, self._origin, self.scratch)
            self.inputs.require_unchanged()
        return self._snapshot

    def listing_paths(self, listing: Record | None) -> list[str]:
        if listing:
            return self._corpus.tables(listing.files.values(), self.scratch)
        return list(map(str, self.snapshot().segments))

    def draw_up(self, db: Database, listing: Record | None) -> tuple[Run, list[Record], list[Path]]:
        """The run; the known packs that lack outputs for its settings; and each new part's table."""
        corpus, spec, options = self._corpus, self._spec, self._options
        tombstones = corpus.names("tombstones")
        packs = sorted(corpus.load_all(Record, "records/pack"), key=lambda pack: pack.created)
        attach_rows(db, self.listing_paths(listing), spec, self.exclusions, load_tombstones(corpus, tombstones))
        attach_outcomes(db, corpus.tables((pack.files["ledger"] for pack in packs), self.scratch), LEDGER)
        used = join_with_ledgers(db, spec, packs, options.retry_failed, options.refetch)
        cut = list(cut_parts(db, spec, self.id if options.refetch else None, self.scratch))
        new_parts: list[NewPart] = [part for part, _ in cut]
        run = Run(
            id=self.id,
            planned=self.id,
            date=self._date,
            is_trial=self._is_trial,
            is_forced=options.force,
            settings=spec.storable(),
            traits=Traits(**listing.facts["traits"]) if listing else self.snapshot().traits,
            warnings=listing.facts["warnings"] if listing else self.snapshot().warnings,
            listing=self.listing_key,
            exclusions=None,
            tombstones=tombstones,
            containers=self._source.containers,
            inputs=self.inputs.records,
            known_parts=[pack.key for pack in used],
            new_parts=new_parts,
        )
        stale = unfinished_packs(corpus, run, used)
        unfinished = [part.key for part in new_parts] + [pack.key for pack in stale]
        return run.model_copy(update={"unfinished": unfinished}), stale, [path for _, path in cut]


@contextmanager
def _planner(corpus: Repository, spec: Spec, options: Options, is_dry: bool) -> Iterator[_Planner]:
    effective = _overridden(spec, options)
    is_glance = is_dry or effective.limit is not None
    with scratch_folder() as scratch, open_inputs(corpus, scratch, offline=spec.offline, is_glance=is_glance) as inputs:
        yield _Planner(corpus, effective, options, effective.storable() != spec.storable(), inputs)
