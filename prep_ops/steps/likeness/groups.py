"""`dedupe: near`: which of the pictures that are copies of one another stays."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import ITEM_PAIRS, write_table
from prep_ops.steps.likeness.matching import Matcher, views_of_parts
from prep_ops.steps.likeness.pairs import pairs_of_copies
from prep_ops.steps.select.judging import Judging

_CHOICES = pa.schema({"number": pa.int64(), "chosen": pa.int64()})
_NOBODY = -1


def near_copies(judging: Judging, judged: Relation) -> str:
    """A query for the rows to drop, and for the kept rows that take another ratio split."""
    copies = _Copies(judging, judged)
    has_ratios = bool(judging.build.outputs.choices.splits)
    best_first = "pixels DESC, position" if has_ratios else "split = 'train', pixels DESC, position"
    # The exact copies of a picture that goes must name the kept one too.
    dropped = judging.db.table(
        f"""SELECT position, their_position AS copy_of
            FROM {judged} JOIN {copies.chosen(best_first, is_chain=False)} USING (sha256, region)
            WHERE fate IN ('kept', 'duplicate')"""
    )
    if not has_ratios:
        return f"FROM {dropped}"
    return f"""FROM {dropped} UNION ALL BY NAME
               SELECT position, their_split AS new_split
               FROM {judged} JOIN {copies.chosen("position", is_chain=True)} USING (sha256, region)
               WHERE fate = 'kept' AND position NOT IN (SELECT position FROM {dropped})"""


class _Copies:
    """The kept pictures that have a copy. A picture is a `sha256` and a `region`, and a `seat` is a look's number."""

    def __init__(self, judging: Judging, judged: Relation) -> None:
        self._judging, db, matcher = judging, judging.db, Matcher(judging, views_of_parts(judging))
        pairs = pairs_of_copies(judging, matcher)
        views = db.view(f"SELECT sha256, hash(crop) AS region, look FROM {matcher.views}")
        links = db.table(
            f"""SELECT one AS look, other FROM {pairs} UNION SELECT other, one FROM {pairs}
                UNION SELECT look, look FROM {views} WHERE hash(look) IN (
                    SELECT hash(look) FROM {views} GROUP BY 1
                    HAVING min(hash(sha256, region)) != max(hash(sha256, region)))"""
        )
        looks = db.table(f"SELECT look, row_number() OVER () - 1 AS seat FROM (SELECT DISTINCT look FROM {links})")
        self._seats = db.value(f"SELECT count(*) FROM {looks}")
        self._links = db.table(
            f"""SELECT sha256, region, own.seat AS own, near.seat AS near
                FROM {links} JOIN {views} USING (look) JOIN {looks} AS own USING (look)
                JOIN {looks} AS near ON near.look = other"""
        )
        self._pictures = db.table(
            f"""SELECT sha256, region, min(position) AS position, min(split) AS split,
                       max(width::BIGINT * height) AS pixels
                FROM {judged} SEMI JOIN {self._links} USING (sha256, region) WHERE fate = 'kept' GROUP BY ALL"""
        )
        self._apart = _not_duplicates(judging, judged)

    def chosen(self, order: str, is_chain: bool) -> Relation:
        """Each picture that is a copy of one before it in that order, with `their_position` and `their_split`."""
        db = self._judging.db
        pictures = db.table(f"SELECT *, row_number() OVER (ORDER BY {order}) - 1 AS number FROM {self._pictures}")
        apart: dict[int, set[int]] = defaultdict(set)
        for one, other in db.rows(
            f"""SELECT ours.number, theirs.number FROM {self._apart} JOIN {pictures} AS ours USING (sha256, region)
                JOIN {pictures} AS theirs ON theirs.sha256 = their_sha256 AND theirs.region = their_region"""
        ):
            apart[one].add(other)
        choices = np.arange(db.value(f"SELECT count(*) FROM {pictures}"))
        _choose(choices, _seats_in_order(db, pictures, self._links), self._seats, apart, is_chain)
        table = pa.table([np.arange(len(choices)), choices], schema=_CHOICES)
        attached = db.attach([write_table(self._judging.scratch / f"{pictures}.parquet", table)], _CHOICES)
        return db.view(
            f"""SELECT ours.sha256, ours.region, theirs.position AS their_position, theirs.split AS their_split
                FROM {attached} JOIN {pictures} AS ours USING (number)
                JOIN {pictures} AS theirs ON theirs.number = chosen WHERE chosen != ours.number"""
        )


def _not_duplicates(judging: Judging, judged: Relation) -> Relation:
    """Each picture that the spec's file names, with each that it is no copy of."""
    db, blob = judging.db, judging.build.curation.not_duplicates
    pairs = db.attach(judging.files([blob] if blob else []), ITEM_PAIRS)
    named = db.table(
        f"""SELECT DISTINCT item, sha256, region FROM (
                SELECT unnest([ref, lower(hex(judged.content::BLOB)), lower(hex(sha256))]) AS item, sha256, region
                FROM {judged} AS judged JOIN {judging.listing} USING (position) WHERE {blob is not None})
            WHERE item IN (SELECT unnest([one, other]) FROM {pairs})"""
    )
    return db.table(
        f"""SELECT ours.sha256, ours.region, theirs.sha256 AS their_sha256, theirs.region AS their_region
            FROM (SELECT one, other FROM {pairs} UNION SELECT other, one FROM {pairs})
            JOIN {named} AS ours ON ours.item = one JOIN {named} AS theirs ON theirs.item = other"""
    )


def _seats_in_order(db: Database, pictures: Relation, links: Relation) -> Iterator[tuple[int, set[int], set[int]]]:
    """Each picture's number, its own seats, and those near them."""
    batches = db.batches(f"SELECT number, own, near FROM {pictures} JOIN {links} USING (sha256, region) ORDER BY 1")
    lines = (line for batch in batches for line in zip(*(each.to_pylist() for each in batch.columns), strict=True))
    for number, some in itertools.groupby(lines, lambda line: line[0]):
        _, own, near = zip(*some, strict=True)
        yield number, set(own), {*own, *near}


def _choose(
    choices: np.ndarray,
    pictures: Iterator[tuple[int, set[int], set[int]]],
    seats: int,
    apart: dict[int, set[int]],
    is_chain: bool,
) -> None:
    """Each picture chooses the first earlier one that it is a copy of, or else itself.

    Without `is_chain`, only pictures that chose themselves can be chosen, so each is near the one that it chose. With
    it, any can, and passes on its own choice, so that no later picture can change what an earlier one got.
    """
    holder = np.full(seats, _NOBODY)
    further: dict[int, list[int]] = defaultdict(list)  # Only behind holders that somebody is no copy of.
    for number, own, near in pictures:
        earlier = (each for seat in near for each in (holder[seat], *further.get(seat, ())))
        first = min((each for each in earlier if each != _NOBODY and each not in apart.get(number, ())), default=number)
        choices[number] = choices[first]
        for seat in own if is_chain or first == number else ():
            if holder[seat] == _NOBODY:
                holder[seat] = number
            elif (further[seat][-1] if seat in further else holder[seat]) in apart:
                further[seat].append(number)
