"""The near copies of taken-down images: finding those that are stored, and leaving marks for those that come later."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prep_ops.columns.chunks import load_chunks
from prep_ops.columns.decoding import jobs_in, read_wanted, stored_jobs, wanted_of
from prep_ops.columns.kinds import views_column
from prep_ops.columns.missing import cut_by_image, wanted_lines
from prep_ops.corpus.barred import tombstone_items
from prep_ops.corpus.barred_packs import lines_with_bytes
from prep_ops.corpus.history import latest
from prep_ops.corpus.ledger import attach_packs, read_ledger
from prep_ops.corpus.manifest import Tombstone
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.tombstones import combined
from prep_ops.curation.copies.marks import marked_images, marks_of
from prep_ops.curation.copies.matching import BY_VIEWS, Matcher
from prep_ops.curation.copies.views import ViewFiles, attach_views, take_views
from prep_ops.errors import CheckError
from prep_ops.formats.pack import ScratchPack
from prep_ops.formats.sql import Database
from prep_ops.formats.tables import CHUNK, INDEX, write_table
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.progress import progress
from prep_ops.store.documents import Blob
from prep_ops.store.pieces import read_pieces
from prep_ops.store.repository import Repository, as_blob
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.takedown.family import Family

_IMAGES_AT_ONCE = 10_000


class CopyFinder:
    """Making one decodes just the images that the tombstone names."""

    def __init__(self, family: Family, db: Database, pool: ImagePool, named: Tombstone) -> None:
        self._family, self._corpus, self._db, self._pool = family, family.head, db, pool
        self._decoding = manifest.outputs.decoding if (manifest := latest(family.head)) else DecodeSettings()
        self._unstored: dict[Blob, Path] = {}
        self._named: list[ViewFiles] = []
        seen: set[str] = set()
        for member in family.members:
            with family.trying(f"{member.name} could not be searched"):
                self._named += self._views_of(member, family.as_meant_for(member, named), seen)
        views = attach_views(db, [self._unstored[each["values"]] for each in self._named])
        self.marked = named.but(marks=marks_of(db, views))

    def _at_hand(self, files: dict[str, Path]) -> ViewFiles:
        blobs = {role: as_blob("tables", path) for role, path in files.items()}
        self._unstored |= {blobs[role]: path for role, path in files.items()}
        return blobs

    def _views_of(self, corpus: Repository, named: Tombstone, seen: set[str]) -> Iterator[ViewFiles]:
        packs, barred = _unseen_packs(corpus, seen), tombstone_items(self._db, named)
        for pack, numbers in lines_with_bytes(corpus, self._db, barred, packs):
            ledger, lines = read_ledger(corpus, pack.files["ledger"], self._db.scratch), []
            with ScratchPack(self._db.scratch / f"{pack.key}.pack") as writer:
                for line in (ledger[at] for at in numbers):
                    with suppress(CheckError):  # A damaged image must still be taken down.
                        (data,) = read_pieces(corpus, line.piece_of(pack.files["pack"]))
                        lines.append(line.stored_at(writer.add(data)))
            jobs = jobs_in(writer, wanted_of(lines))
            yield self._at_hand(take_views(self._pool, jobs, self._decoding, self._db.scratch))

    def with_stored_copies(self) -> Tombstone:
        """It decodes every picture that no build has taken the views of."""
        db, tombstone = self._db, self.marked
        if not tombstone.marks:
            return tombstone
        matcher = Matcher(self._corpus, db, [*self._named, *self._stored_views()], self._unstored)
        views = db.view(f"SELECT *, file_number >= {len(self._named)} AS is_old FROM {matcher.views}")
        pairs = matcher.matches(BY_VIEWS, views)
        found = db.rows(
            f"""SELECT lower(hex(named.sha256)), lower(hex(copy.sha256)) FROM (FROM {views} WHERE NOT is_old) AS named
                JOIN (SELECT one, other FROM {pairs} UNION SELECT look, look FROM {views} WHERE NOT is_old) AS links
                    ON one = named.look
                JOIN {views} AS copy ON copy.look = other"""
        )
        copies = defaultdict(list)
        for named, copy in (*found, *self._dropped_as_copies()):
            if copy not in tombstone.hashes:
                copies[named].append(copy)
        hashes = {copy for some in copies.values() for copy in some}
        lookalikes = set(marked_images(db, matcher.views, tombstone)) - hashes - set(tombstone.hashes)
        more = Tombstone(hashes=sorted(hashes), matched=copies, lookalikes=sorted(lookalikes))
        return combined([tombstone, more]).but(is_purge=tombstone.is_purge)

    def _stored_views(self) -> Iterator[ViewFiles]:
        db, column, seen, taken = self._db, views_column(self._decoding), set[str](), dict[str, ViewFiles]()
        with progress("look for near copies") as advance:
            for member in self._family.members:
                with self._family.trying(f"{member.name} could not be searched"):
                    for files in (each.files for each in load_chunks(member, [column.identity])):
                        key = files["values"].checksum
                        if key not in taken and not any(member.fault(each, rehash=True) for each in files.values()):
                            taken[key] = {role: blob.lent_by(member.name) for role, blob in files.items()}
                            yield taken[key]
                    known = db.attach_stored(self._corpus, (each["values"] for each in taken.values()), CHUNK)
                    ledgers = attach_packs(member, db, packs := Records.of(PackRecord, _unseen_packs(member, seen)))
                    missing = db.table(
                        f"""SELECT DISTINCT '' AS identity, item AS key, item, '' AS name, NULL::VARCHAR AS inputs
                            FROM {ledgers} ANTI JOIN {known} USING (item) WHERE item IS NOT NULL"""
                    )
                    for table in cut_by_image(wanted_lines(db, missing, packs, ledgers), _IMAGES_AT_ONCE):
                        with scratch_folder() as held:
                            jobs = stored_jobs(member, read_wanted(write_table(held / "wanted.parquet", table)), held)
                            yield self._at_hand(take_views(self._pool, jobs, self._decoding, self._db.scratch))
                        advance(len(table))

    def _dropped_as_copies(self) -> list[tuple[str, str]]:
        """With an embedding, `dedupe` knows of cropped copies too."""
        if not (manifest := latest(self._corpus)) or not manifest.curation.copy_signal:
            return []
        index = self._db.attach_stored(self._corpus, manifest.index_files, INDEX)
        return self._db.rows(
            f"""SELECT named.sha256, copy.sha256
                FROM (FROM {index} WHERE {tombstone_items(self._db, self.marked).has("sha256")}) AS named
                JOIN {index} AS copy ON copy.copy_of = named.id"""
        )


def _unseen_packs(corpus: Repository, seen: set[str]) -> list[PackRecord]:
    """A borrowed pack is searched once for the whole family."""
    packs = {pack.files["ledger"].checksum: pack for pack in corpus.records(PackRecord) if pack.counts["fetched"]}
    unseen = [pack for identity, pack in packs.items() if identity not in seen]
    seen.update(packs)
    return unseen
