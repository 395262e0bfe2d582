"""What a clean-up will do. A dry run and a real one both work from this, so they cannot differ."""

import itertools
from datetime import UTC, datetime, timedelta

from prep_ops.corpus.family import releases_that_children_name
from prep_ops.corpus.faults import FAULTS, VERIFIED, fault_path
from prep_ops.corpus.files import files_of, part_keys
from prep_ops.corpus.history import load_pointer, manifest_path, pointed_at, refusal_path
from prep_ops.corpus.leases import BusyError
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.readers import READERS, Opened, live_readers
from prep_ops.corpus.records import ChunkRecord, PackRecord, PairsRecord
from prep_ops.corpus.run import Run, has_lost_its_parts, pack_keys
from prep_ops.formats.sql import Database
from prep_ops.steps.catalog import unused_catalog_files
from prep_ops.store.documents import Record, id_time, record_path
from prep_ops.store.repository import Repository
from prep_ops.upkeep.garbage import find_garbage
from prep_ops.upkeep.gc.chunks import ChunkUsage
from prep_ops.upkeep.gc.usage import Need, Usage


class GarbageSurvey:
    """Without `keep_last`, no release is retired."""

    def __init__(self, corpus: Repository, db: Database, keep_last: int | None, keep_days: float) -> None:
        self._corpus = corpus
        self._cutoff = datetime.now(UTC) - timedelta(days=keep_days)
        pointer = load_pointer(corpus)
        self._accepted = pointer.planned if pointer else ""
        self.latest = pointed_at(corpus, pointer) if pointer else None
        everything = list(corpus.load_all(Manifest, "releases"))
        self.parts = {each.id: frozenset(part_keys(files_of(corpus, each))) for each in everything}
        reader_names = corpus.names(READERS)
        self._readers = live_readers(corpus, reader_names)
        self._seen_readers = set(reader_names)
        in_use = {opened.release for opened in self._readers.values()}
        retained = {each.id for each in (self._retained(everything, keep_last) if keep_last else everything)}
        self.kept_for_readers = [each.id for each in everything if each.id in in_use - retained]
        self.releases = [each for each in everything if each.id in retained | in_use]
        kept = {manifest.id for manifest in self.releases}
        self.retired = [manifest.id for manifest in everything if manifest.id not in kept]
        layouts = self._live_layouts(kept)
        self._staying = {Opened(each.id, each.revision) for each in (*self.releases, *layouts.values())}
        # The last build that was accepted says what the source needs; later ones hold what was fetched since.
        all_runs = list(corpus.load_all(Run, "runs"))
        runs = [run for run in all_runs if run.planned >= self._accepted]
        records = {record.path: record for record in corpus.load_all(Record, "records")}
        self.packs = PackRecord.among(records.values())
        # A repair can cost the last build its listing. Until the next build, nobody can tell what the source needs.
        lost = {run.id for run in runs if has_lost_its_parts(corpus, run)}
        is_list_lost = lost or any(record_path("listing", run.listing) not in records for run in runs)
        self._parts_of = {run.id: [] if run.id in lost else pack_keys(corpus, run) for run in runs}
        self.held = {pack.key for pack in self.packs} if is_list_lost else self._held_packs(runs)

        named = {key for manifest in layouts.values() for key in part_keys(files_of(corpus, manifest))}
        named |= {key for release in kept for key in self.parts[release]}
        needs = (Need(tuple(each.listing_files), self.parts[each.id], each == self.latest) for each in self.releases)
        listings = filter(None, (records.get(record_path("listing", run.listing)) for run in runs))
        current = [blob for listing in listings for blob in listing.files.values()]
        current += self.latest.listing_files if self.latest else []
        own = [pack for pack in self.packs if not pack.facts.loan]
        self.usage = Usage(corpus, db, own, needs, current, named | self.held)

        going = [
            *(f"layouts/{name}.json" for name in corpus.names("layouts") if name not in layouts),
            *map(manifest_path, self.retired),
            *(f"{READERS}/{name}.json" for name in reader_names if name not in self._readers),
            *(run.path for run in all_runs if run.planned < self._accepted),
            *(refusal_path(name) for name in corpus.names("refused") if self._is_settled(name)),
            *(fault_path(name) for name in corpus.names(FAULTS) if name != VERIFIED and self._is_settled(name)),
        ]
        # A pack that hides older lines goes after those that hold them.
        order = {pack.path: self.usage.of[pack.key].supersedes_at for pack in self.packs}
        ordered = sorted(records.values(), key=lambda record: order.get(record.path, 0))
        wanted = self._wanted_records(runs, records)
        staying = [pack for pack in self.packs if pack.path in wanted or pack.key in named]
        chunks = ChunkRecord.among(records.values())
        self.chunks = ChunkUsage(corpus, db, [*self.releases, *runs], chunks, staying, self._accepted)
        wanted |= {chunk.path for chunk in chunks if chunk.key in self.chunks.lines}
        refusals = [each for each in corpus.load_all(Manifest, "refused") if not self._is_settled(each.id)]
        self.garbage = find_garbage(corpus, [*self.releases, *layouts.values()], runs, ordered, wanted, going, refusals)
        self.garbage.files.update(unused_catalog_files(corpus))

    def _retained(self, manifests: list[Manifest], keep_last: int) -> list[Manifest]:
        kept = {*self._corpus.names("pins"), *[each.id for each in manifests if not each.is_trial][-keep_last:]}
        kept |= releases_that_children_name(self._corpus)
        # A reader that can leave no lease may have opened a release on the last day that it was the newest.
        pairs = itertools.pairwise(each for each in manifests if not each.is_trial)
        kept |= {each.id for each, successor in pairs if successor.created > self._cutoff}
        return [each for each in manifests if each.id in kept or each.created > self._cutoff or each == self.latest]

    def _live_layouts(self, releases: set[str]) -> dict[str, Manifest]:
        """A reader that opened a release before it was rewritten has as long as one of a superseded release."""
        names = ((name, *name.split("_")) for name in self._corpus.names("layouts"))
        is_recent = {name: id_time(since) > self._cutoff for name, release, since in names if release in releases}
        found = ((name, self._corpus.load(Manifest, f"layouts/{name}.json")) for name in is_recent)
        in_use = set(self._readers.values())
        return {name: each for name, each in found if each and (is_recent[name] or (each.id, each.revision) in in_use)}

    def require_no_new_reader(self) -> None:
        """Of what is about to go. A reader writes its lease before it reads, and does not wait for gc."""
        names = [name for name in self._corpus.names(READERS) if name not in self._seen_readers]
        if late := set(live_readers(self._corpus, names).values()) - self._staying:
            raise BusyError(f"a reader has just opened {self._corpus.name}@{min(late).release}")
        self._seen_readers.update(names)

    def _is_settled(self, build: str) -> bool:
        return build < self._accepted and id_time(build) <= self._cutoff

    def _held_packs(self, runs: list[Run]) -> set[str]:
        """Those of builds since the last accepted one, which are left just as they are."""
        pending = {key for run in runs if run.planned > self._accepted for key in self._parts_of[run.id]}
        absent = pending - {pack.key for pack in self.packs}
        known = {key for run in runs for key in self._parts_of[run.id]}.union(*self.parts.values())
        return {
            pack.key
            for pack in self.packs
            if pack.key in pending
            or not absent.isdisjoint(pack.facts.stands_for)
            # Fetched by a run whose document is gone.
            or (pack.created > self._accepted and pack.key not in known and not pack.facts.stands_for)
        }

    def _wanted_records(self, runs: list[Run], records: dict[str, Record]) -> set[str]:
        kept = self.held.union(*(self._parts_of[run.id] for run in runs if run.lineage.parents))
        usage = self.usage.of
        wanted = {
            each.path for each in self.packs if each.key in kept or usage[each.key].needed or usage[each.key].markers
        }
        for run in runs:
            wanted |= {record_path("listing", run.listing), record_path("chosen", run.id), *run.inputs}
            if run.planned > self._accepted:
                wanted.update(path for path in records if path.startswith(f"records/wanted/{run.id}_"))
        signals = (each for build in (*self.releases, *runs) for each in build.curation.signals)
        wanted |= {record_path("centres", each.identity) for each in signals if each.fitted_for}
        if any(build.curation.pairs_copies for build in (*self.releases, *runs)):
            searches = PairsRecord.among(records.values())
            wanted.update({each.facts.method: each.path for each in searches}.values())
        return wanted
