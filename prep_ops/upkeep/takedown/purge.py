"""Erasing taken-down images: their bytes, all that was made from them, and their rows' captions and metadata."""

from typing import TypeVar

from prep_ops.columns.erasing import chunks_that_hold, erase_values, keys_in_use
from prep_ops.corpus.attempts import current_attempts
from prep_ops.corpus.barred import Items, matches, tombstone_items
from prep_ops.corpus.barred_packs import attach_ledgers, lines_with_bytes, pack_without
from prep_ops.corpus.catalog import delete_working_copies
from prep_ops.corpus.decisions import decisions_without, save_decision
from prep_ops.corpus.family import borrowed_pack
from prep_ops.corpus.history import load_pointer, manifest_path, refusal_path
from prep_ops.corpus.leases import deleting
from prep_ops.corpus.manifest import Manifest, Tombstone
from prep_ops.corpus.readers import Opened, note_purge
from prep_ops.corpus.records import ListingRecord, PackRecord
from prep_ops.corpus.run import Run
from prep_ops.corpus.side_lines import write_side_lines
from prep_ops.corpus.summary import EXAMPLE_REF_LENGTH
from prep_ops.formats.sql import Database, Relation, database
from prep_ops.formats.tables import INDEX, SIDE_LINES
from prep_ops.steps.listing.erase import erase_rows
from prep_ops.store.aside import ASIDE
from prep_ops.store.documents import Blob, Record
from prep_ops.store.repository import Repository
from prep_ops.upkeep.garbage import delete_garbage, find_garbage, keep_spares
from prep_ops.upkeep.revise import obey_takedowns, revised, save_in_place
from prep_ops.upkeep.takedown.holders import matching_rows

Build = TypeVar("Build", Manifest, Run)
# Their files or facts hold rows of any part. Those that no release names are made again when needed.
_RECORDS_OF_WHOLE_INDEXES = ("select", "chosen", "validate", "wanted", "output")
# There while a purge is under way. Near its end, only files that nothing names still hold the images.
_UNFINISHED = "purging"


def purge(corpus: Repository, tombstone: Tombstone) -> list[str]:
    """Gives the releases that were retired: just those that had one of the images among their kept rows.

    Every step finds its work from what the store still holds, so a purge that failed is finished by running it again.
    """
    with deleting(corpus, yields=False) as check, database() as db:
        corpus.overwrite(_UNFINISHED, b"")
        delete_working_copies(corpus)
        tombstone = _with_former_refs(corpus, db, tombstone)
        barred = tombstone_items(db, tombstone)
        if load_pointer(corpus):
            obey_takedowns(corpus)
        manifests = list(corpus.load_all(Manifest, "releases"))
        rows = matching_rows(corpus, db, manifests, barred)
        retired = [release for release, (kept, _) in rows.items() if kept]
        staying = [manifest for manifest in manifests if manifest.id not in retired]
        erase_values(
            corpus, db, _images_that_go(corpus, db, tombstone), keys_in_use(corpus, db, staying, matches(barred))
        )
        replaced = _replacements(corpus, db, barred)
        listings = corpus.records(ListingRecord)
        segments = {blob for each in staying for blob in each.listing_files}
        segments.update(blob for each in listings for blob in each.files.values())
        described = _rows_that_describe(corpus, db, manifests, staying, barred)
        erased = _erase_listings(corpus, db, list(segments), barred, described)
        every_row = db.attach_stored(corpus, {blob for each in manifests for blob in each.index_files}, INDEX)
        ids = f"SELECT id FROM {every_row} WHERE {matches(barred)}"
        for run in list(corpus.load_all(Run, "runs")):
            if (without := _without_side_lines(corpus, db, run, tombstone, ids)) != run:
                corpus.replace(run.path, without)

        for old in (*(each for each in manifests if each.id in retired), *corpus.load_all(Manifest, "layouts")):
            note_purge(corpus, Opened(old.id, old.revision))
        for old in staying:
            base = old.but(listing_files=[erased.get(blob, blob) for blob in old.listing_files])
            base = _without_side_lines(corpus, db, base, tombstone, ids)
            if (new := revised(corpus, base, replaced, tombstone)) != old:
                note_purge(corpus, Opened(old.id, old.revision))
                save_in_place(corpus, old, new)
        for listing in (each for each in listings if not erased.keys().isdisjoint(each.files.values())):
            files = {name: erased.get(blob, blob) for name, blob in listing.files.items()}
            corpus.replace(listing.path, listing.but(files=files))
        _erase_examples(corpus, tombstone)
        for decision in decisions_without(corpus, tombstone):
            save_decision(corpus, decision)
        keep_spares(corpus)

        records = list(corpus.load_all(Record, "records"))
        of_staying_parts = (record for record in records if record.part not in replaced)
        wanted = {record.path for record in of_staying_parts if record.step not in _RECORDS_OF_WHOLE_INDEXES}
        # Nobody can tell what a damaged file holds.
        going = [*corpus.paths(ASIDE), *corpus.paths("layouts"), *map(manifest_path, retired)]
        revisions = [manifest for manifest in corpus.load_all(Manifest, "releases") if manifest.id not in retired]
        runs = list(corpus.load_all(Run, "runs"))
        delete_garbage(corpus, find_garbage(corpus, revisions, runs, records, wanted, going), check)
        corpus.delete([_UNFINISHED])
    return retired


def _without_side_lines(corpus: Repository, db: Database, build: Build, barred: Tombstone, ids: str) -> Build:
    if not (blob := build.curation.side_lines) or corpus.fault(blob, rehash=False):
        return build
    path = write_side_lines(db, db.attach_stored(corpus, [blob], SIDE_LINES), barred, ids)
    return build.but(curation=build.curation.but(side_lines=corpus.put("tables", path)))


def _replacements(corpus: Repository, db: Database, barred: Items) -> dict[str, str]:
    """The new part of each that holds a barred image. A borrowed one gives way to its parent's own new part."""
    holding = lines_with_bytes(corpus, db, barred)
    successors = {pack.key: key for pack, _ in holding if (key := _borrow_successor(corpus, pack))}
    if successors:  # These may hold an image that only the child bars.
        holding = lines_with_bytes(corpus, db, barred)
    rewritten = {pack.key: pack_without(corpus, pack, lines) for pack, lines in holding if pack.key not in successors}
    return rewritten | {old: rewritten.get(new, new) for old, new in successors.items()}


def _borrow_successor(corpus: Repository, pack: PackRecord) -> str | None:
    if not (loan := pack.facts.loan):
        return None
    for each in reversed(corpus.sibling(loan.parent).records(PackRecord)):
        if each.facts.stands_for == [loan.key] and each.counts["pictures"] == pack.counts["pictures"]:
            return corpus.commit(borrowed_pack(loan.parent, each, stands_for=[pack.key])).key
    return None


def _images_that_go(corpus: Repository, db: Database, tombstone: Tombstone) -> Items:
    """The hashes that are barred, and those that only barred references gave."""
    barred, ledgers = tombstone_items(db, tombstone), attach_ledgers(corpus, db, corpus.records(PackRecord))
    by_ref = f"""SELECT sha256 FROM {ledgers}
                 WHERE item IS NOT NULL AND sha256 IN (SELECT sha256 FROM {ledgers} WHERE {barred.has_ref()})
                 GROUP BY sha256 HAVING bool_and({barred.has_ref()})"""
    return Items(db.table(f"SELECT item FROM {barred.table} UNION {by_ref}"), ())


def delete_lent_files(corpus: Repository) -> None:
    """Deletes the files that a purge had to leave for children, once theirs is done."""
    with deleting(corpus, yields=False) as check:
        manifests, records = list(corpus.load_all(Manifest, "releases")), list(corpus.load_all(Record, "records"))
        runs, wanted = list(corpus.load_all(Run, "runs")), {each.path for each in records}
        delete_garbage(corpus, find_garbage(corpus, manifests, runs, records, wanted, []), check)


def needs_purge(corpus: Repository, tombstone: Tombstone) -> bool:
    """It takes no lease and changes nothing."""
    if corpus.read(_UNFINISHED) is not None or any(decisions_without(corpus, tombstone)):
        return True
    with database() as db:
        barred, manifests = tombstone_items(db, tombstone), list(corpus.load_all(Manifest, "releases"))
        rows = matching_rows(corpus, db, manifests, barred)
        return bool(
            any(map(any, rows.values())) or lines_with_bytes(corpus, db, barred) or chunks_that_hold(corpus, db, barred)
        )


def _with_former_refs(corpus: Repository, db: Database, tombstone: Tombstone) -> Tombstone:
    """A reference that never gave other bytes describes the image, also in builds that did not get them."""
    ledgers = attach_ledgers(corpus, db, corpus.records(PackRecord))
    is_barred = tombstone_items(db, tombstone).has("sha256")
    refs = db.column(
        f"""SELECT ref FROM {ledgers} WHERE sha256 IS NOT NULL AND ref IN (SELECT ref FROM {ledgers} WHERE {is_barred})
            GROUP BY ref HAVING bool_and({is_barred})"""
    )
    return tombstone.but(refs=sorted({*tombstone.refs, *refs}))


def _rows_that_describe(
    corpus: Repository, db: Database, manifests: list[Manifest], staying: list[Manifest], barred: Items
) -> Relation:
    """The ids of rows that had a barred image, unless a release has the same row with other bytes of its URL."""
    everywhere, kept = (
        db.attach_stored(corpus, {blob for each in some for blob in each.index_files}, INDEX)
        for some in (manifests, staying)
    )
    return db.table(
        f"""SELECT id FROM {everywhere} WHERE {barred.has("sha256")}
            EXCEPT SELECT id FROM {kept} WHERE fate = 'kept'"""
    )


def _erase_listings(
    corpus: Repository, db: Database, segments: list[Blob], barred: Items, row_ids: Relation
) -> dict[Blob, Blob]:
    """A row whose reference has since given another image stays, also where no release has that one."""
    current = current_attempts(db, attach_ledgers(corpus, db, corpus.records(PackRecord)))
    moved_on = db.table(f"SELECT picture FROM {current} WHERE sha256 IS NOT NULL AND NOT {barred.has('sha256')}")
    condition = (
        f"""{barred.has_ref()} OR (content IN (SELECT id::UUID FROM {row_ids}) AND picture NOT IN (FROM {moved_on}))"""
    )
    erased = erase_rows(db, corpus.tables(segments, db.scratch), condition)
    return {segments[number]: corpus.put("tables", path) for number, path in erased.items()}


def _erase_examples(corpus: Repository, tombstone: Tombstone) -> None:
    """The account of a refused build quotes some of its dropped rows, and the text that its signals gave."""
    shown = {ref[:EXAMPLE_REF_LENGTH] for ref in tombstone.refs}
    for refusal in list(corpus.load_all(Manifest, "refused")):
        examples = {
            reason: [row for row in rows if row["ref"] not in shown]
            for reason, rows in refusal.summary["examples"].items()
        }
        summary = refusal.summary | {"examples": examples}
        if signals := summary.get("signals"):
            summary["signals"] = {name: spread for name, spread in signals.items() if "min" in spread}
        if summary != refusal.summary:
            corpus.replace(refusal_path(refusal.id), refusal.but(summary=summary))
