"""Copying one release to another store."""

from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

from prep_ops.columns.chunks import attach_chunks, copied_chunk, load_chunks
from prep_ops.columns.erasing import is_spared, keys_in_use, lines_that_stay
from prep_ops.concurrency import thread_map
from prep_ops.corpus.barred import matches, tombstone_items
from prep_ops.corpus.barred_packs import lines_with_bytes, without_the_bytes_of
from prep_ops.corpus.decisions import load_decisions, save_decision
from prep_ops.corpus.diff import is_another_corpus, source_of
from prep_ops.corpus.files import FileLine, blobs_of, part_keys
from prep_ops.corpus.history import (
    latest,
    layout_path,
    load_manifest,
    load_pointer,
    manifest_path,
    mark_date,
    require_own_folder,
    update_pointer,
)
from prep_ops.corpus.leases import building
from prep_ops.corpus.ledger import attach_packs, rewrite_packs
from prep_ops.corpus.lists import save_list
from prep_ops.corpus.manifest import Manifest, Pointer, Tombstone
from prep_ops.corpus.records import ChunkRecord, PackRecord, chunk_key, identity_in
from prep_ops.corpus.tombstones import (
    adopt_tombstones,
    all_tombstones,
    combined,
    load_tombstone,
    purges_among,
    save_tombstone,
    tombstone_names,
    tombstone_path,
    tombstones_for_others,
)
from prep_ops.errors import InputError
from prep_ops.formats.sql import database
from prep_ops.formats.tables import INDEX
from prep_ops.progress import progress
from prep_ops.reading.contents import Contents
from prep_ops.store.base import Store
from prep_ops.store.documents import Blob, Record, digest, own_path
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.revise import obey_takedowns, revised, without_takedowns
from prep_ops.upkeep.takedown.family import Family
from prep_ops.upkeep.takedown.identify import identify


def pull(contents: Contents, store: Store) -> dict[str, Any]:
    """The copy, and all that is made from it, also gets the source's takedowns and purges."""
    source, manifest = contents.corpus, contents.manifest
    target = Repository(store, source.name)
    require_own_folder(target)
    there = latest(target)
    is_ours = there and {there.id, there.stands_for} & set(source.names("releases"))
    if there and not is_ours and is_another_corpus((target, there), (source, manifest, manifest.index)):
        raise InputError(
            f"{store.url} has another corpus called {source.name}, made from {source_of(there)}; "
            "rename or delete that one, or pull to another store"
        )
    with building(target):
        names = tombstone_names(source)
        own_names = set(tombstone_names(target)) - set(names)
        for name in names:
            if not store.stat(target.key(tombstone_path(name))):
                target.save(tombstone_path(name), load_tombstone(source, name))
        absent = set(manifest.curation.decisions) - set(target.names("decisions"))
        for decision in load_decisions(source, sorted(absent)):
            save_decision(target, decision)
        for name in manifest.lineage.ancestors:  # The copy of a parent may have had takedowns of its own.
            adopt_tombstones(target, tombstones_for_others(target.sibling(name)))
        held, left_out = load_manifest(target, manifest.id), _left_out(contents, target)
        blobs = _files_to_copy(contents, but_for=left_out)
        has_purged = any(each.purged for each in left_out.values())
        # The copy's own upkeep may have moved the same rows to other files.
        is_same = held and (has_purged or held.content_digest == manifest.content_digest)
        is_there = held and is_same and held.revision > manifest.revision
        missing = [] if is_there else _copy_files(source, target, blobs)
        to_cut = {} if is_there else left_out
        cut = {key: _copy_of_the_rest(source, target, each, missing) for key, each in to_cut.items()}
        manifest = held if held and is_there else _copy_documents(target, contents, held, cut)
        if latest(target) != manifest:
            _match_own_hashes(target, own_names)
        if not manifest.is_trial:
            pointer = load_pointer(source)
            _offer_as_latest(target, manifest, is_latest=pointer is not None and pointer.release == manifest.id)
        current = obey_takedowns(target)
    if stones := all_tombstones(target):
        (family := Family(target)).obey()
        family.update_exports(family.descendants, combined(stones))
        if any(stone.is_purge for stone in stones):
            # The tables that were copied may have the captions of images whose bytes were left behind.
            family.erase(purges_among(stones), only_where_needed=bool(is_there or not has_purged))
        if failure := family.failure:
            raise failure
    return {
        "release": manifest.id,
        "latest": None if manifest.is_trial else current and current.id,
        "files_copied": len(missing),
        "files_present": len(set(blobs) - set(missing)),
        "bytes_copied": sum(blob.size for blob in missing),
    }


class _Share(NamedTuple):
    """Of a pack or a chunk that is not copied whole."""

    record: PackRecord | ChunkRecord
    lines: list[int] | None = None  # Those that are copied, where that is not all.
    purged: list[int] = []  # A pack's lines that are copied without their bytes.


def _left_out(contents: Contents, target: Repository) -> dict[str, _Share]:
    """By key. A child takes along only the pictures that it keeps, and the source may not know of the copy's purges."""
    source, is_child = contents.corpus, bool(contents.manifest.lineage.parents)
    if not ((purged := purges_among(all_tombstones(target))).hashes or purged.refs or is_child):
        return {}
    packs = list(thread_map(lambda key: source.required_record(PackRecord, key), part_keys(contents.files)))
    files: dict[str, dict[str, Blob]] = defaultdict(dict)
    for line in (line for line in contents.files if line.step == "column"):
        files[line.key][line.role] = line.file
    # A chunk's record may have gone before its files. Its values are then left for the copy to compute.
    chunks = [each for each in load_chunks(source, set(map(identity_in, files))) if each.files == files.get(each.key)]
    with database() as db:
        barred = tombstone_items(db, purged)
        index = db.attach_stored(source, contents.manifest.index_files, INDEX)
        kept = f"SELECT hash(unhex(sha256)) FROM {index} WHERE fate = 'kept'"
        is_kept = f"hash(sha256) IN ({kept})" if is_child else "true"
        some = lines_that_stay(db, attach_packs(source, db, packs), f"item IS NULL OR {is_kept}")
        shares = {packs[number].key: _Share(packs[number], lines) for number, lines in some}
        for pack, lines in lines_with_bytes(source, db, barred, packs):
            shares[pack.key] = shares.get(pack.key, _Share(pack))._replace(purged=lines)
        in_use = keys_in_use(source, db, [contents.manifest], matches(barred))
        stays = f"(sha256 IS NULL OR {is_kept}) AND {is_spared(barred, in_use)}"
        some = lines_that_stay(db, attach_chunks(source, db, chunks), stays)
    return shares | {chunks[number].key: _Share(chunks[number], lines) for number, lines in some}


def _copy_of_the_rest(source: Repository, target: Repository, share: _Share, copied: list[Blob]) -> str:
    """Gives the new record's key, and adds any new files to `copied`."""
    theirs, lines, purged = share
    made_from = theirs.key, [blob.checksum for blob in theirs.files.values()], lines, purged
    key = chunk_key(theirs.facts.identity, *made_from) if isinstance(theirs, ChunkRecord) else digest(*made_from)
    if not target.record(type(theirs), key):
        if isinstance(theirs, ChunkRecord):
            ours: Record = target.commit(copied_chunk(target, key, [(theirs, lines or [])], source))
        else:
            ours = rewrite_packs(target, key, [theirs], partial(without_the_bytes_of, set(purged), lines), source)
        copied += ours.files.values()
    return key


def _files_to_copy(contents: Contents, but_for: dict[str, _Share]) -> list[Blob]:
    """The outputs of a part that is cut are written anew."""
    lines = (line for line in contents.files if line.key not in but_for and line.part not in but_for)
    is_replaced = contents.manifest.lineage.parents or but_for
    named = (
        blob for blob in blobs_of(contents.manifest, lines) if not (is_replaced and blob in contents.manifest.files)
    )
    return list({own_path(blob.path): blob for blob in named}.values())


def _copy_files(source: Repository, target: Repository, blobs: list[Blob]) -> list[Blob]:
    def copy(blob: Blob) -> int:
        with scratch_folder(needs=blob.size) as scratch:
            source.download(blob, scratch / "file")
            target.store.upload(target.key(own_path(blob.path)), scratch / "file", blob.checksum)
        return blob.size

    present = target.blob_sizes()
    missing = [blob for blob in blobs if present.get(own_path(blob.path)) != blob.size]
    with progress("pull (bytes)", sum(blob.size for blob in missing)) as advance:
        for size in thread_map(copy, missing, threads=4):
            advance(size)
    return missing


def _copy_documents(target: Repository, contents: Contents, held: Manifest | None, cut: dict[str, str]) -> Manifest:
    """With the records, a build in the new store reuses the packs. The copy of a child needs no parent beside it."""
    source, manifest = contents.corpus, contents.manifest
    lines = [line.but(file=line.file.as_own()) for line in contents.files]
    files = set(blobs_of(manifest, lines)) - (set(manifest.files) if manifest.lineage.parents or cut else set())

    def copy(path: str) -> tuple[str, str] | None:
        ours = target.load(Record, path)
        theirs = None if ours and ours.step != "pack" else source.load(Record, path)
        if not theirs or {theirs.key, theirs.part} & cut.keys():
            return None
        own = {role: blob.as_own() for role, blob in theirs.results.items()}
        facts = theirs.facts | {"loan": None} if theirs.step == "column" else theirs.facts
        theirs = theirs.but(files=own, facts=facts)
        if theirs.step != "pack":
            if files.issuperset(own.values()):
                target.save(path, theirs)
            return None
        target.keep_spare(own["ledger"].path)
        if not ours or ours.files["ledger"] == own["ledger"]:
            target.save(path, theirs)
            return None
        # Both stores have built this part from one list, each with downloads of its own.
        key = digest(theirs.key, own["ledger"].checksum)
        return theirs.key, target.commit(PackRecord.model_validate({**dict(theirs), "key": key, "part": key})).key

    paths = dict.fromkeys([*manifest.records, *(line.record for line in lines)])
    if (moved := dict(filter(None, thread_map(copy, paths))) | cut) or manifest.lineage.parents:
        manifest = manifest.but(files=save_list(target, FileLine, lines))
        manifest = revised(target, manifest, moved)
    if manifest != held:
        if held:
            target.save(layout_path(held.id), held)
        target.replace(manifest_path(manifest.id), manifest)
    return manifest


def _offer_as_latest(target: Repository, manifest: Manifest, is_latest: bool) -> None:
    """A store that only pulls follows its source, also backwards. One that builds too takes only what is newer."""
    current = latest(target)
    release = current.id if current and current.stands_for == manifest.id else without_takedowns(target, manifest).id
    mark_date(target, manifest.date, manifest.id, release)
    follows = is_latest and not target.names("runs")

    def change(pointer: Pointer) -> dict[str, object]:
        is_newer = (manifest.date, manifest.id) > (pointer.date, pointer.planned)
        fields = {"release": release, "date": manifest.date, "planned": manifest.id, "moved_by": manifest.id}
        return dict(fields) if (follows or is_newer) and not pointer.is_held else {}

    update_pointer(target, change)


def _match_own_hashes(target: Repository, names: set[str]) -> None:
    """The source never heard of the copy's own takedowns, so an image that one of them waits for may have come."""
    for stone in (load_tombstone(target, name) for name in names):
        with database() as db:
            found = identify(target, db, set(stone.unmatched)).tombstone if stone.unmatched else Tombstone()
        if found.hashes:
            save_tombstone(target, found.but(unmatched=[], is_purge=stone.is_purge))
