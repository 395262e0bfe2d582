"""All the pairs of copies in a corpus. Only the tables that no earlier search has covered are searched."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from prep_ops.corpus.lists import as_files, load_list, pieces_in, save_list
from prep_ops.corpus.records import PairsFacts, PairsRecord, SearchedTable
from prep_ops.curation.copies.families import as_exemplars, candidates, find_exemplars
from prep_ops.curation.copies.matching import REVISION, Matcher, Method, methods
from prep_ops.curation.copies.search import close_hashes, close_looks, write_hashes
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import LOOK_PAIRS, conform, write_stream
from prep_ops.rounds.rounds import Rounds, UnsharedRounds, shares_for
from prep_ops.rounds.share import Round, Share
from prep_ops.store.documents import Blob, digest

_RECORDS_LOOKED_AT = 10
_ROWS_FOR_A_COMPARISON = 40  # So many take as long to judge.


def pairs_of_copies(judging: Judging) -> Relation:
    """Of all the stored pictures, kept or not, so that a change of rules needs no search."""
    if not judging.pairs:
        rounds = UnsharedRounds(judging.corpus, judging.db)
        judging.pair_files = search_for_pairs(rounds, 1, judging, lambda _: judging)
        judging.pairs = attach_pairs(rounds.share, judging.pair_files)
    return judging.pairs


def attach_pairs(share: Share, files: list[Any]) -> Relation:
    pairs = share.db.attach(list(map(share.fetch, files)), LOOK_PAIRS)
    return share.db.view(f"SELECT one, other, is_exemplar FROM {pairs}")


def search_for_pairs(rounds: Rounds, count: int, judging: Judging, of_share: Callable[[Share], Judging]) -> list[Any]:
    """A file of pairs for each method, which only a dry run does not store. The judgings need no rows."""
    return [_Search(judging, number, of_share).pairs(rounds, count) for number in range(len(methods(judging)))]


class _Search:
    def __init__(self, judging: Judging, method: int, of_share: Callable[[Share], Judging]) -> None:
        self._corpus, self._is_dry, self._number, self._of_share = judging.corpus, judging.is_dry, method, of_share
        self._method = methods(judging)[method]
        self._name = digest(REVISION, (embedding := self._method.embedding) and embedding.identity)
        self._lists = Matcher.of(judging).tables(self._method)
        self._tables = {each for some in self._lists for each in some}
        self._covered = cache(self._load_covered)

    def pairs(self, rounds: Rounds, count: int) -> Any:
        bands, ending = self._method.bands, "-by-embedding" * self._number
        self._earlier = rounds.once(f"searched{ending}", PairsRecord | None, self._best_earlier)
        self._searched = self._covered(tuple(pieces_in(self._earlier, "searched"))) if self._earlier else set()
        if self._earlier and self._tables <= self._searched:
            return self._earlier.files["pairs"]
        hashes = rounds.run(f"hashes{ending}", 1, self._write_hashes)
        close = rounds.run(f"bands{ending}", min(count, bands.number), partial(self._search_bands, hashes))
        found = rounds.run(f"candidates{ending}", 1, partial(self._find_candidates, close, count))
        compared = rounds.run(f"compare{ending}", found.results[0], partial(self._compare, found))
        return rounds.run(f"pairs{ending}", 1, partial(self._write_pairs, found, compared)).results[0]

    def _load_covered(self, pieces: tuple[Blob, ...]) -> set[str]:
        return {each.sha256 for each in load_list(self._corpus, SearchedTable, pieces)}

    def _best_earlier(self) -> PairsRecord | None:
        """The one that has covered the most, if there is any."""
        usable = [each for each in reversed(self._corpus.records(PairsRecord)) if each.facts.method == self._name]
        return max(
            usable[:_RECORDS_LOOKED_AT],
            key=lambda each: len(self._tables & self._covered(tuple(pieces_in(each, "searched")))),
            default=None,
        )

    def _matcher(self, share: Share) -> tuple[Matcher, Method]:
        return Matcher.of(judging := self._of_share(share)), methods(judging)[self._number]

    def _write_hashes(self, share: Share) -> list[Any]:
        matcher, method = self._matcher(share)
        return list(map(share.keep, write_hashes(share.db, matcher.hashed(method, self._searched))))

    def _search_bands(self, hashes: Round, share: Share) -> None:
        files, bands = list(map(share.fetch, hashes.results[0])), self._method.bands
        share.send("close", close_hashes(share.db, files, bands, share.of([1] * bands.number)))

    def _find_candidates(self, found: Round, most_shares: int, share: Share) -> int:
        """Gives the number of shares that are to compare them."""
        db, (matcher, method) = share.db, self._matcher(share)
        hashed = matcher.hashed(method, self._searched)
        known = _still_stored(db, attach_pairs(share, [self._earlier.files["pairs"]] if self._earlier else []), hashed)
        close, exemplars = close_looks(db, hashed, share.receive(found, "close")), exemplars_in(db, known)
        if not method.embedding:  # The search by views has found the exemplars, and they hold for all pairs.
            exemplars = find_exemplars(db, close, exemplars, matcher.sketches)
        pairs = candidates(db, as_exemplars(db, close, exemplars))
        count = min(most_shares, shares_for(db.value(f"SELECT count(*) FROM {pairs}") * _ROWS_FOR_A_COMPARISON))
        share.send("candidates", matcher.placed(pairs), to=f"file_number % {count}")
        share.send(
            "known", f"FROM {as_exemplars(db, known, exemplars)} UNION SELECT look, exemplar, true FROM {exemplars}"
        )
        return count

    def _compare(self, found: Round, share: Share) -> None:
        matcher, method = self._matcher(share)
        copies = matcher.confirmed(method, share.receive(found, "candidates"))
        share.send("copies", f"SELECT one, other, is_exemplar FROM {copies}")

    def _write_pairs(self, found: Round, compared: Round, share: Share) -> Any:
        corpus, db = self._corpus, share.db
        batches = db.batches(
            f"""SELECT one::BLOB AS one, other::BLOB AS other, is_exemplar
                FROM (FROM {share.receive(found, "known")} UNION FROM {share.receive(compared, "copies")})
                ORDER BY ALL"""
        )
        tables = (conform(each, LOOK_PAIRS) for each in batches)
        path = write_stream(db.scratch / f"pairs-{self._name}.parquet", tables, LOOK_PAIRS)
        if self._is_dry:
            return path
        lines = ([SearchedTable(sha256=each) for each in some] for some in self._lists if some)
        listed = (piece for some in lines for piece in save_list(corpus, SearchedTable, some))
        files, key = {"pairs": corpus.put("tables", path), **as_files("searched", listed)}, sorted(self._tables)
        corpus.commit(PairsRecord(key=digest(self._name, key), files=files, facts=PairsFacts(method=self._name)))
        return files["pairs"].model_dump()


def exemplars_in(db: Database, pairs: Relation) -> Relation:
    return db.table(f"SELECT one AS look, other AS exemplar FROM {pairs} WHERE is_exemplar")


def _still_stored(db: Database, pairs: Relation, hashed: Relation) -> Relation:
    """Where an exemplar has gone, one of its family takes its place."""
    there = db.table(f"SELECT DISTINCT look FROM {hashed} WHERE look IN (SELECT unnest([one, other]) FROM {pairs})")
    heirs = db.table(
        f"""SELECT other AS look, min(one) AS exemplar FROM {pairs}
            WHERE is_exemplar AND one IN (FROM {there}) AND other NOT IN (FROM {there}) GROUP BY other"""
    )
    return db.table(
        f"""SELECT one, other, is_exemplar FROM {as_exemplars(db, pairs, heirs)}
            WHERE one IN (FROM {there}) AND other IN (FROM {there})"""
    )
