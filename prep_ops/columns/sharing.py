"""Taking the values that other corpora in the store already have."""

import logging

from prep_ops.columns.chunks import attach_chunks, copied_chunk, load_chunks
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.columns import Column
from prep_ops.corpus.history import corpus_names
from prep_ops.corpus.records import ChunkRecord, chunk_key
from prep_ops.errors import CheckError, InputError
from prep_ops.formats.sql import Database, Relation, literal
from prep_ops.store.documents import new_id
from prep_ops.store.repository import Repository

log = logging.getLogger(__name__)


def take_from_others(stored: StoredValues, db: Database, column: Column, missing: Relation, is_dry: bool) -> None:
    """What is copied, or in a dry run could be, leaves `missing`. Another corpus's trouble only costs its values."""
    corpus, is_ours = stored.corpus, f"identity = {literal(column.identity)}"
    commit = stored.model_commit(column)
    for name in corpus_names(corpus.store):
        if not db.value(f"SELECT count(*) FROM {missing} WHERE {is_ours}"):
            return
        try:
            other = corpus.sibling(name)
            chunks = load_chunks(other, [] if name == corpus.name else [column.identity])
            commit = commit or next(filter(None, (each.model_commit for each in chunks.facts)), None)
            usable = [at for at, each in enumerate(chunks.facts) if not each.loan and each.model_commit == commit]
            if not (chunks := chunks.take(usable)):
                continue
            lines = f"SELECT item, file_number, line FROM {attach_chunks(other, db, chunks)} WHERE reason IS NULL"
            theirs = db.table(
                f"""SELECT DISTINCT ON (item) * FROM ({lines}) WHERE item IN (SELECT key FROM {missing} WHERE {is_ours})
                    ORDER BY file_number, line"""
            )
            for number in db.column(f"SELECT DISTINCT file_number FROM {theirs} ORDER BY 1"):
                some = f"{theirs} WHERE file_number = {number}"
                if not is_dry:
                    _copy(other, chunks[number], db.column(f"SELECT line FROM {some} ORDER BY 1"), corpus)
                db.run(f"DELETE FROM {missing} WHERE {is_ours} AND key IN (SELECT item FROM {some})")
        except (CheckError, InputError) as error:
            log.warning("The values of %s that %s has were not used: %s", column.name, name, error)


def _copy(other: Repository, chunk: ChunkRecord, lines: list[int], corpus: Repository) -> None:
    key = chunk_key(chunk.facts.identity, "copied", other.name, chunk.key, lines)
    corpus.commit(copied_chunk(corpus, key, [(chunk, lines)], other).but(created=new_id()))
    corpus.count(values_copied=len(lines))
