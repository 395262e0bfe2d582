"""All the pairs of copies in a corpus. Only the tables that no earlier search has covered are searched."""

import itertools

from prep_ops.corpus.lists import as_files, load_list, pieces_in, save_list
from prep_ops.corpus.records import PairsFacts, PairsRecord, SearchedTable
from prep_ops.curation.copies.families import as_models, candidates, find_models
from prep_ops.curation.copies.matching import REVISION, Matcher, Method, methods
from prep_ops.curation.copies.search import close_looks
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import LOOK_PAIRS, conform, write_stream
from prep_ops.store.documents import digest

_RECORDS_LOOKED_AT = 10


def pairs_of_copies(judging: Judging, matcher: Matcher) -> Relation:
    """Of all the stored pictures, kept or not, so that a change of rules needs no search."""
    records = judging.corpus.records(PairsRecord)
    found = (
        f"SELECT one, other, is_model FROM {_pairs(judging, matcher, method, records)}" for method in methods(judging)
    )
    return judging.db.view(" UNION ALL ".join(found))


def _pairs(judging: Judging, matcher: Matcher, method: Method, records: list[PairsRecord]) -> Relation:
    corpus, db = judging.corpus, judging.db
    name, lists = digest(REVISION, method.embedding and method.embedding.identity), matcher.tables(method)
    tables = {each for some in lists for each in some}
    usable = [record for record in reversed(records) if record.facts.method == name][:_RECORDS_LOOKED_AT]
    covered = (
        {each.sha256 for each in load_list(corpus, SearchedTable, pieces_in(record, "searched"))} for record in usable
    )
    searched, earlier = max(
        zip(covered, usable, strict=True), key=lambda each: len(tables & each[0]), default=(set(), None)
    )
    known = db.attach(judging.files([earlier.files["pairs"]] if earlier else []), LOOK_PAIRS)
    if tables <= searched:
        return known
    hashed = matcher.hashed(method, searched)
    known, close = _still_stored(db, known, hashed), close_looks(db, hashed, method.bands)
    models = models_in(db, known)
    if not method.embedding:  # The search by views has found the models, and they hold for all pairs.
        models = find_models(db, close, models, matcher.sketches)
    found = matcher.confirmed(method, candidates(db, as_models(db, close, models)))
    batches = db.batches(
        f"""SELECT one::BLOB AS one, other::BLOB AS other, is_model FROM (
                FROM {as_models(db, known, models)} UNION SELECT one, other, false FROM {found}
                UNION SELECT look, model, true FROM {models}) ORDER BY ALL"""
    )
    tables_of_pairs = (conform(each, LOOK_PAIRS) for each in batches)
    path = write_stream(judging.db.scratch / f"pairs-{name}.parquet", tables_of_pairs, LOOK_PAIRS)
    if not judging.is_dry:
        listed = (
            save_list(corpus, SearchedTable, (SearchedTable(sha256=each) for each in some)) for some in lists if some
        )
        files = {"pairs": corpus.put("tables", path), **as_files("searched", itertools.chain(*listed))}
        corpus.commit(PairsRecord(key=digest(name, sorted(tables)), files=files, facts=PairsFacts(method=name)))
    return db.attach([path], LOOK_PAIRS)


def models_in(db: Database, pairs: Relation) -> Relation:
    return db.table(f"SELECT one AS look, other AS model FROM {pairs} WHERE is_model")


def _still_stored(db: Database, pairs: Relation, hashed: Relation) -> Relation:
    """Where a model has gone, one of its family takes its place."""
    there = db.table(f"SELECT DISTINCT look FROM {hashed} WHERE look IN (SELECT unnest([one, other]) FROM {pairs})")
    heirs = db.table(
        f"""SELECT other AS look, min(one) AS model FROM {pairs}
            WHERE is_model AND one IN (FROM {there}) AND other NOT IN (FROM {there}) GROUP BY other"""
    )
    return db.table(
        f"""SELECT one, other, is_model FROM {as_models(db, pairs, heirs)}
            WHERE one IN (FROM {there}) AND other IN (FROM {there})"""
    )
