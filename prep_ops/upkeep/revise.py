"""Making a release again from its own index and packs, without its source, its spec or the code that read them."""

from collections.abc import Iterator, Mapping

from prep_ops.columns.kinds import KINDS, released_columns
from prep_ops.columns.missing import compute_here, missing_values, wanted_lines
from prep_ops.columns.row_values import cell
from prep_ops.columns.stored import StoredValues, ValueTables, index_schema
from prep_ops.corpus.barred import blanked, matches, tombstone_items
from prep_ops.corpus.catalog import required_records
from prep_ops.corpus.files import FileLine, files_of, lines_of, part_keys
from prep_ops.corpus.history import layout_path, manifest_path, move_marks, pointed_at, update_pointer
from prep_ops.corpus.ledger import attach_packs
from prep_ops.corpus.lists import as_table
from prep_ops.corpus.manifest import Manifest, Pointer, Tombstone
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord, Selection
from prep_ops.corpus.shapes import is_bytes
from prep_ops.corpus.tombstones import load_tombstones, tombstone_names
from prep_ops.formats.sql import Database, Relation, among, database
from prep_ops.formats.tables import INDEX
from prep_ops.reading.contents import Contents
from prep_ops.spec.levels import EDITS
from prep_ops.steps.outputs import missing_outputs, outputs_of, write_outputs
from prep_ops.steps.select.earlier import IndexSegment
from prep_ops.steps.select.selection import commit_selection, counted_index
from prep_ops.steps.validate.manifest import bare_manifest, checked_manifest, with_changes
from prep_ops.store.documents import digest, new_id
from prep_ops.store.repository import Repository
from prep_ops.upkeep.reindex import names_a_file, rewritten_segments, rows_that_need, with_edits, with_new_places

# The new part of each old one, or None where it is gone. A chunk that is among the keys is not to be used any more.
Moves = Mapping[str, str | None]


def revised(
    corpus: Repository,
    base: Manifest,
    moved: Moves | None = None,
    barred: Tombstone | None = None,
    files: list[FileLine] | None = None,
) -> Manifest:
    """`base` less the barred images, and with its bytes where the store now has them. Nothing is saved.

    It is `base` itself if that changes nothing, unless `files` stands in for its table of files.
    """
    old, moved = files_of(corpus, base) if files is None else files, moved or {}
    stored = StoredValues(corpus, released_columns(base))
    current = {(each.key, blob) for some in stored.chunks.values() for each in some for blob in each.files.values()}
    gone = {each.key for each in old if each.step == "column" and (each.key, each.file) not in current}
    stale = gone | ({each.key for each in old} & moved.keys())
    with database() as db:
        index = db.attach(paths := corpus.tables(base.index_files, db.scratch), INDEX)
        is_barred = f"fate != 'taken_down' AND {matches(tombstone_items(db, barred or Tombstone()))}"
        has_moved = f"{among('part', stale)} OR {names_a_file(base, (each.file for each in old if each.key in stale))}"
        numbers = db.column(f"SELECT DISTINCT file_number FROM {index} WHERE ({is_barred}) OR {has_moved}")
        if not (numbers or stale or files is not None):
            return base
        rows = blanked(db, db.some_files(index, numbers), is_barred)
        lines = [each for each in old if each.step != "output" and each.key not in stale]
        if stale or files is not None:
            parts = {key: moved.get(key, key) for key in part_keys(old)}
            packs = required_records(corpus, PackRecord, list(dict.fromkeys(filter(None, parts.values()))))
            ledgers, staying = attach_packs(corpus, db, packs), blanked(db, index, is_barred)
            values = _with_missing_ones_computed(corpus, db, base, staying, packs, ledgers)
            rows = with_new_places(rows, db, base, parts, packs, ledgers, values)
            lines = [*(line for pack in packs for line in lines_of(pack)), *_chunks_in_use(db, values, staying, lines)]
        edited = {number: paths[number] for number in numbers}
        changed = rewritten_segments(db, rows, edited, index_schema(base, base.signals))
        segments = list(map(IndexSegment, base.index_files, paths))
        for at, path in changed.items():
            segments[at] = IndexSegment(corpus.put("tables", path), path)
        key = digest(
            "revised", [each.file.checksum for each in segments], [(each.key, each.file.checksum) for each in lines]
        )
        selection = commit_selection(
            corpus, key, counted_index(db, base, segments, base.signals), as_table(FileLine, lines)
        )
    manifest = finished(corpus, base, selection)
    has_lost_tensors = files is not None and any(
        is_bytes(base.signals.get(each.name or "")) for each in old if each.key in stale
    )
    # With another digest, the next build publishes even the same rows.
    return manifest.but(output_digest="") if has_lost_tensors else manifest


def _with_missing_ones_computed(
    corpus: Repository, db: Database, base: Manifest, index: Relation, packs: Records[PackRecord], ledgers: Relation
) -> ValueTables:
    """But for signals and edits, since upkeep runs no model and none of a user's code."""
    columns = released_columns(base)
    values = ValueTables(StoredValues(corpus, columns), db)
    rows, has_edits = with_edits(db, index, values), bool(base.curation.edit)
    needs = [(column, rows_that_need(db, rows, column, has_edits)) for column in columns if column.kind in KINDS]
    missing = missing_values(db, values, needs)
    compute_here(corpus, base, wanted_lines(db, missing, packs, ledgers), db.scratch)
    return ValueTables(StoredValues(corpus, columns), db)


def _chunks_in_use(db: Database, values: ValueTables, index: Relation, staying: list[FileLine]) -> Iterator[FileLine]:
    """Segments that are not edited go on using the `staying` ones."""
    keys, rows = {line.key for line in staying}, with_edits(db, index, values)
    for name, column in values.stored.columns.items():
        needing = rows_that_need(db, rows, column, EDITS in values.stored.columns)
        items = f"SELECT {values.stored.key_sql(column)} FROM {needing}"
        used = set(db.column(f"SELECT DISTINCT file_number FROM {values.winners(name)} WHERE item IN ({items})"))
        used |= set(db.column(f"SELECT DISTINCT {cell(EDITS, 'file_number')} FROM {rows}") if name == EDITS else ())
        for at, chunk in enumerate(values.stored.chunks[name]):
            yield from lines_of(chunk, name=name) if at in used or chunk.key in keys else ()


def finished(corpus: Repository, base: Manifest, selection: Selection) -> Manifest:
    """`base` with another selection of its rows, whose outputs are written and counted."""
    bare = bare_manifest(base, selection)
    write_outputs(Contents(corpus, bare), missing_outputs(corpus, outputs_of(corpus, base, selection)))
    manifest = checked_manifest(corpus, bare, selection, base.listing_files, base.rows.source, None)
    staying = "output_digest", "previous", "changes", "added", "revision", "stands_for", "waived_checks"
    same = {name: getattr(base, name) for name in staying}
    return manifest.but(**same, summary=manifest.summary | {"warnings": base.summary["warnings"]})


def save_in_place(corpus: Repository, old: Manifest, new: Manifest, keep_old_files: bool = False) -> None:
    """The release keeps its id, and so its pins, its dates and its place in the retention."""
    if new == old:
        return
    if keep_old_files:
        corpus.save(layout_path(old.id), old)
    corpus.replace(manifest_path(new.id), new.but(revision=new_id()))


def without_takedowns(corpus: Repository, base: Manifest) -> Manifest:
    """A new release, which is `base` less all that has been taken down; `base` itself if it holds none of that."""
    if (names := tombstone_names(corpus)) == base.tombstones:
        return base
    renamed = base.but(id=new_id(), tombstones=names, revision="", stands_for=base.id, dag_run=None)
    manifest = revised(corpus, renamed, barred=load_tombstones(corpus, names))
    if manifest.content_digest == base.content_digest:
        return base
    manifest = with_changes(corpus, manifest, base)
    corpus.save(manifest_path(manifest.id), manifest)
    return manifest


def obey_takedowns(corpus: Repository) -> Manifest | None:
    """Replace `latest` if it holds what has been taken down. A hold stays, and so does the order of builds."""

    def change(pointer: Pointer) -> dict[str, object]:
        successor = without_takedowns(corpus, pointed_at(corpus, pointer)).id if pointer.release else ""
        return {} if successor == pointer.release else {"release": successor, "moved_by": successor}

    if not (pointer := update_pointer(corpus, change)).release:
        return None
    manifest = pointed_at(corpus, pointer)
    if manifest.stands_for:  # Also where an earlier try moved the pointer, and then failed.
        move_marks(corpus, manifest.stands_for, manifest.id)
    return manifest
