"""`dedupe: near`: which of the pictures that are copies of one another stays."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from prep_ops.curation.copies.families import as_exemplars
from prep_ops.curation.copies.matching import Matcher
from prep_ops.curation.copies.pairs import exemplars_in, pairs_of_copies
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import ITEM_PAIRS, write_table

_CHOICES = pa.schema({"number": pa.int64(), "chosen": pa.int64()})
_NOBODY = -1
# A picture that is not enlarged has this much more detail than a sharp copy with at most this share of its width.
_MORE_DETAIL, _SMALLER = 1.2, 0.85


def near_copies(judging: Judging, judged: Relation) -> str:
    """A query for the rows to drop. The exact copies of a picture that goes must name the kept one too."""
    best_first = "NOT is_held_out, is_enlarged, pixels DESC, position"
    return f"""SELECT position, their_position AS copy_of
               FROM {judged} JOIN {Copies(judging, judged).chosen(best_first, is_chain=False)} USING (sha256, region)
               WHERE fate IN ('kept', 'duplicate')"""


class Copies:
    """The kept pictures that have a copy. A picture is a `sha256` and a `region`.

    With `by_image`, all crops of an image count as one picture.
    """

    def __init__(self, judging: Judging, judged: Relation, by_image: bool = False) -> None:
        self._judging, db, matcher = judging, judging.db, Matcher.of(judging)
        pairs = pairs_of_copies(judging)
        judged = db.view(f"SELECT * REPLACE (0 AS region) FROM {judged}") if by_image else judged
        pairs = as_exemplars(db, pairs, exemplars := exemplars_in(db, pairs))
        views = db.view(
            f"""SELECT * REPLACE (coalesce(exemplar, look) AS look), {0 if by_image else "hash(crop)"} AS region
                FROM {matcher.views} LEFT JOIN {exemplars} USING (look)"""
        )
        links = db.table(
            f"""SELECT one AS look, other FROM {pairs} UNION SELECT other, one FROM {pairs}
                UNION SELECT look, look FROM {views} WHERE hash(look) IN (
                    SELECT hash(look) FROM {views} GROUP BY 1
                    HAVING min(hash(sha256, region)) != max(hash(sha256, region)))"""
        )
        looks = db.table(
            f"SELECT look, row_number() OVER () - 1 AS sketch_number FROM (SELECT DISTINCT look FROM {links})"
        )
        self._sketches = db.value(f"SELECT count(*) FROM {looks}")
        self.links = db.table(
            f"""SELECT sha256, region, own.sketch_number AS own, near.sketch_number AS near
                FROM {links} JOIN {views} USING (look) JOIN {looks} AS own USING (look)
                JOIN {looks} AS near ON near.look = other"""
        )
        pictures = db.table(
            f"""SELECT sha256, region, min(position) AS position, min(split) AS split,
                       bool_or(is_held_out) AS is_held_out, max(width::BIGINT * height) AS pixels
                FROM {judged} SEMI JOIN {self.links} USING (sha256, region) WHERE fate = 'kept' GROUP BY ALL"""
        )
        self._pictures = db.view(_with_enlargements_marked(pictures, views, self.links))
        self.apart = not_duplicates(judging, judged)

    def chosen(self, order: str, is_chain: bool) -> Relation:
        """Each picture that is a copy of one before it in that order, with `their_position` and `their_split`."""
        db = self._judging.db
        pictures = db.table(f"SELECT *, row_number() OVER (ORDER BY {order}) - 1 AS number FROM {self._pictures}")
        apart: dict[int, set[int]] = defaultdict(set)
        for one, other in db.rows(
            f"""SELECT ours.number, theirs.number FROM {self.apart} JOIN {pictures} AS ours USING (sha256, region)
                JOIN {pictures} AS theirs ON theirs.sha256 = their_sha256 AND theirs.region = their_region"""
        ):
            apart[one].add(other)
        choices = np.arange(db.value(f"SELECT count(*) FROM {pictures}"))
        _choose(choices, _sketches_in_order(db, pictures, self.links), self._sketches, apart, is_chain)
        table = pa.table([np.arange(len(choices)), choices], schema=_CHOICES)
        attached = db.attach([write_table(self._judging.db.scratch / f"{pictures}.parquet", table)], _CHOICES)
        return db.view(
            f"""SELECT ours.sha256, ours.region, theirs.position AS their_position, theirs.split AS their_split
                FROM {attached} JOIN {pictures} AS ours USING (number)
                JOIN {pictures} AS theirs ON theirs.number = chosen WHERE chosen != ours.number"""
        )


def _with_enlargements_marked(pictures: Relation, views: Relation, links: Relation) -> str:
    """A picture `is_enlarged` if a smaller copy is sharp, and shows as much detail."""
    return f"""
        WITH measured AS (
            SELECT sha256, region, pixels, columns, detail, is_sharp, own, near
            FROM {pictures} JOIN (FROM {views} WHERE is_whole) USING (sha256, region)
            JOIN {links} USING (sha256, region)),
        sharp AS (
            SELECT own, columns,
                   max({{'detail': detail, 'fewer': -pixels}}) OVER (PARTITION BY own ORDER BY columns) AS best
            FROM measured WHERE is_sharp)
        SELECT *, (sha256, region) IN (
            SELECT (sha256, region) FROM measured AS large
            ASOF JOIN sharp ON sharp.own = large.near AND sharp.columns < {_SMALLER} * large.columns
            WHERE -best.fewer < large.pixels AND large.detail < {_MORE_DETAIL} * best.detail) AS is_enlarged
        FROM {pictures}"""


def not_duplicates(judging: Judging, judged: Relation, others: str | None = None) -> Relation:
    """Each picture that a person has named, with each that it is no copy of. `others` names further pictures."""
    db, blob = judging.db, judging.build.curation.not_duplicates
    pairs = db.attach(judging.files([blob] if blob else []), ITEM_PAIRS)
    named = db.table(
        f"""SELECT DISTINCT item, sha256, region FROM (
                SELECT unnest([ref, lower(hex(judged.content::BLOB)), lower(hex(sha256))]) AS item, sha256, region
                FROM {judged} AS judged JOIN {judging.listing} USING (position) WHERE {blob is not None}
                {f"UNION ALL {others}" if others else ""})
            WHERE item IN (SELECT unnest([one, other]) FROM {pairs})"""
    )
    apart = db.table(
        f"""SELECT ours.sha256, ours.region, theirs.sha256 AS their_sha256, theirs.region AS their_region, one, other
            FROM (SELECT one, other FROM {pairs} UNION SELECT other, one FROM {pairs})
            JOIN {named} AS ours ON ours.item = one JOIN {named} AS theirs ON theirs.item = other"""
    )
    same = "sha256 = their_sha256 AND region = their_region"
    judging.same_bytes.update(db.rows(f"SELECT one[:200], other[:200] FROM {apart} WHERE {same} ORDER BY ALL LIMIT 1"))
    return db.view(f"SELECT * EXCLUDE (one, other) FROM {apart}")


def _sketches_in_order(db: Database, pictures: Relation, links: Relation) -> Iterator[tuple[int, set[int], set[int]]]:
    """Each picture's number, the numbers of its own sketches, and of those and their copies."""
    batches = db.batches(f"SELECT number, own, near FROM {pictures} JOIN {links} USING (sha256, region) ORDER BY 1")
    lines = (line for batch in batches for line in zip(*(each.to_pylist() for each in batch.columns), strict=True))
    for number, some in itertools.groupby(lines, lambda line: line[0]):
        _, own, near = zip(*some, strict=True)
        yield number, set(own), {*own, *near}


def _choose(
    choices: np.ndarray,
    pictures: Iterator[tuple[int, set[int], set[int]]],
    sketches: int,
    apart: dict[int, set[int]],
    is_chain: bool,
) -> None:
    """Each picture chooses the first earlier one that it is a copy of, or else itself.

    Without `is_chain`, only pictures that chose themselves can be chosen, so each is near the one that it chose. With
    it, any can, and passes on its own choice, so that no later picture can change what an earlier one got.
    """
    holder = np.full(sketches, _NOBODY)
    further: dict[int, list[int]] = defaultdict(list)  # Only behind holders that somebody is no copy of.
    for number, own, near in pictures:
        earlier = (each for sketch_number in near for each in (holder[sketch_number], *further.get(sketch_number, ())))
        first = min((each for each in earlier if each != _NOBODY and each not in apart.get(number, ())), default=number)
        choices[number] = choices[first]
        for sketch_number in own if is_chain or first == number else ():
            if holder[sketch_number] == _NOBODY:
                holder[sketch_number] = number
            elif (further[sketch_number][-1] if sketch_number in further else holder[sketch_number]) in apart:
                further[sketch_number].append(number)
