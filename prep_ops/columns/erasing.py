"""Erasing pictures from all columns at once, with all that was made of their rows."""

from collections.abc import Iterable

from prep_ops.columns.chunks import attach_chunks, copied_chunk, load_chunks
from prep_ops.columns.stored import key_sql
from prep_ops.corpus.barred import Items
from prep_ops.corpus.family import borrowed_chunk
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.records import ChunkRecord
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import INDEX
from prep_ops.store.repository import Repository


def lines_that_stay(db: Database, lines: Relation, stays: str) -> list[tuple[int, list[int]]]:
    """The number of each attached file in which some line fails the condition, with the lines that pass it."""
    numbers = db.column(f"SELECT DISTINCT file_number FROM {lines} WHERE NOT ({stays}) ORDER BY 1")
    return db.rows(
        f"""SELECT file_number, coalesce(list(line ORDER BY line) FILTER (stays), [])
            FROM (SELECT file_number, line, {stays} AS stays FROM {db.some_files(lines, numbers)})
            GROUP BY 1 ORDER BY 1"""
    )


def keys_in_use(corpus: Repository, db: Database, manifests: Iterable[Manifest], is_barred: str = "false") -> Relation:
    """Of the values that no picture went into, such as a caption's embedding. Only rows say whose those are."""
    keys = db.table("SELECT NULL::UUID AS key LIMIT 0")
    for manifest in manifests:
        if columns := [each for each in manifest.curation.signals if not each.reads_picture]:
            shaped = [each.but(shape=manifest.signals.get(each.name)) for each in manifest.curation.signals]
            index = db.attach_stored(corpus, manifest.index_files, INDEX)
            each_key = ", ".join(key_sql(each, {one.name: one for one in shaped}) for each in columns)
            rows = f"{index} WHERE fate != 'taken_down' AND NOT ({is_barred})"
            db.run(f"INSERT INTO {keys} SELECT unnest([{each_key}]) FROM {rows} EXCEPT FROM {keys}")
    return keys


def is_spared(barred: Items, in_use: Relation | None) -> str:
    """SQL that is true of a chunk's lines that a purge leaves. Without `in_use`, only pictures' values go."""
    of_a_row = f"coalesce(item IN (FROM {in_use}), false)" if in_use else "true"
    return f"if(sha256 IS NULL, {of_a_row}, NOT {barred.has('lower(hex(sha256))')})"


def chunks_that_hold(
    corpus: Repository, db: Database, barred: Items, in_use: Relation | None = None
) -> list[tuple[ChunkRecord, list[int]]]:
    chunks = load_chunks(corpus)
    found = lines_that_stay(db, attach_chunks(corpus, db, chunks), is_spared(barred, in_use))
    return [(chunks[number], lines) for number, lines in found]


def erase_values(corpus: Repository, db: Database, barred: Items, in_use: Relation | None = None) -> None:
    """Of the originals with these hashes. Each chunk keeps its key; its old files are left for the caller to delete."""
    for chunk, _ in chunks_that_hold(corpus, db, barred):
        # A parent that has erased them already saves its child a copy.
        if (loan := chunk.facts.loan) and (theirs := corpus.sibling(loan.parent).record(ChunkRecord, loan.key)):
            corpus.replace(chunk.path, borrowed_chunk(loan.parent, theirs))
    for chunk, lines in chunks_that_hold(corpus, db, barred, in_use):
        corpus.replace(chunk.path, copied_chunk(corpus, chunk.key, [(chunk, lines)]))
