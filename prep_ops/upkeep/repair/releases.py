"""Mending a release under its own id. Its listing and its index can each be made again from the other."""

from collections.abc import Collection

from prep_ops.columns.kinds import all_columns
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.attempts import picture_by_content
from prep_ops.corpus.barred_packs import attach_ledgers
from prep_ops.corpus.catalog import required_records
from prep_ops.corpus.files import FileLine, files_of, lines_of, part_keys
from prep_ops.corpus.history import load_manifest, manifest_path
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.records import PackRecord
from prep_ops.curation.judging import open_judging
from prep_ops.formats.sql import database
from prep_ops.formats.tables import INDEX, LISTING, conform, write_segments
from prep_ops.reading.contents import Contents
from prep_ops.steps.select.select import select_what_is_left
from prep_ops.steps.validate.manifest import with_changes
from prep_ops.steps.wanted_values import compute_what_select_needs
from prep_ops.store.documents import Blob, digest, is_borrowed, new_id
from prep_ops.store.repository import Repository
from prep_ops.upkeep.repair.report import RepairReport
from prep_ops.upkeep.revise import Moves, finished, revised, save_in_place


def mend_release(
    corpus: Repository, old: Manifest, replaced: Moves, damaged: Collection[str], report: RepairReport
) -> None:
    """The damaged files must have been set aside. Mending another release may have brought some of them back."""

    def is_gone(*blobs: Blob | None) -> bool:
        suspects = (blob for blob in blobs if blob and blob.path in damaged)
        return any(corpus.fault(blob, rehash=is_borrowed(blob.path)) for blob in suspects)

    has_index, has_listing = not is_gone(*old.index_files), not is_gone(*old.listing_files, *old.rule_files())
    files = _files_from_elsewhere(corpus, old, has_index) if is_gone(*old.files) else files_of(corpus, old)
    if (not files and old.rows.kept) or not (has_index or has_listing):
        report.copy_aside(corpus, manifest_path(old.id))
        corpus.delete([manifest_path(old.id)])
        report.lost.append(
            f"the release {corpus.name}@{old.id}: too many of its tables are damaged; its images are kept"
        )
        return
    moved = {
        key: new if (new := replaced.get(key, key)) and corpus.record(PackRecord, new) else None
        for key in part_keys(files)
    }
    is_hurt = is_gone(*old.files, old.added, *(line.file for line in files))
    is_hurt |= any(line.record in damaged for line in files)
    if has_index and has_listing and not is_hurt and all(key == new for key, new in moved.items()):
        return
    keys = list(dict.fromkeys(filter(None, moved.values())))
    base = old
    if not has_listing:
        curation = old.curation.but(
            benchmarks=[], not_duplicates=None, drops_near_copies=False, decided_pictures=None, side_lines=None
        )
        remade = {"listing_files": _listing_from_index(corpus, old, keys), "exclusions": None, "curation": curation}
        # Its rows carry their fates, so a sample is not drawn from them again.
        base = old.but(**remade, outputs=old.outputs.but(choices=old.outputs.choices.but(sample=None)))
    manifest = revised(corpus, base, moved, files=files) if has_index else _selected_again(corpus, base, keys)
    if is_gone(old.added):
        previous = load_manifest(corpus, old.previous or "")
        manifest = with_changes(corpus, manifest, previous if previous and not is_gone(*previous.index_files) else None)
    if manifest.content_digest != old.content_digest:
        note = f"a repair left {manifest.rows.kept:,} of its {old.rows.kept:,} rows, and changed its content digest"
        summary = manifest.summary | {"warnings": [*manifest.summary["warnings"], note]}
        manifest = manifest.but(summary=summary)
        report.lost.append(f"in {corpus.name}@{old.id}, {note}")
    save_in_place(corpus, old, manifest)
    report.remade.append(f"the release {corpus.name}@{old.id}")


def _files_from_elsewhere(corpus: Repository, manifest: Manifest, has_index: bool) -> list[FileLine]:
    """Without the table of files: the index names the parts that have its pictures, and those are enough."""
    batches = Contents(corpus, manifest).index_batches(["part"]) if has_index else ()
    keys = dict.fromkeys(key for batch in batches for key in batch["part"].unique().to_pylist() if key)
    return [line for key in keys if (pack := corpus.record(PackRecord, key)) for line in lines_of(pack)]


def _selected_again(corpus: Repository, base: Manifest, keys: list[str]) -> Manifest:
    packs = required_records(corpus, PackRecord, keys).sorted_by("created")
    compute_what_select_needs(corpus, base, base.listing_files, packs)
    with open_judging(corpus, base, base.listing_files, packs, StoredValues(corpus, all_columns(base))) as judging:
        selection = select_what_is_left(judging, base.listing_files, digest("repaired", new_id()))
    return finished(corpus, base, selection)


def _listing_from_index(corpus: Repository, manifest: Manifest, keys: list[str]) -> list[Blob]:
    """It gives the same ids and fates: a dropped row carries its fate as the source's own verdict."""
    packs = [corpus.required_record(PackRecord, key) for key in keys]
    given = {
        "reason": "nullif(fate, 'kept')",
        "content": "unhex(id)",
        "image": "NULL::BLOB",
        "picture": "coalesce(picture, unhex(id))",
        **{name: f"listed.{name}" for name in LISTING.names if name in INDEX.names},
    }
    if manifest.lineage.parents:
        given["picture"] = f"coalesce(unhex({picture_by_content('listed.')}), unhex(id))"
    with database() as db:
        index = db.attach_stored(corpus, manifest.index_files, INDEX)
        batches = db.batches(
            f"""SELECT {", ".join(f"{given.get(name, 'NULL')} AS {name}" for name in LISTING.names)}
                FROM {index} AS listed LEFT JOIN (
                    SELECT ref, crop, sha256, arg_max(picture::BLOB, checked_at) AS picture
                    FROM {attach_ledgers(corpus, db, packs)} GROUP BY ALL) AS fetched
                ON fetched.ref = listed.ref AND fetched.crop IS NOT DISTINCT FROM listed.crop
                    AND fetched.sha256 IS NOT DISTINCT FROM listed.sha256
                ORDER BY position"""
        )
        paths = write_segments(db.scratch, "listing", (conform(batch, LISTING) for batch in batches), LISTING)
        return [corpus.put("tables", path) for path in paths]
