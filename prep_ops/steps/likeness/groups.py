"""`dedupe: near`: which of the pictures that are copies of one another stays."""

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
    db, matcher = judging.db, Matcher(judging, views_of_parts(judging))
    pairs = pairs_of_copies(judging, matcher)
    views = db.view(f"SELECT sha256, hash(crop) AS region, look FROM {matcher.views}")
    links = db.table(
        f"""SELECT one AS look, other FROM {pairs} UNION SELECT other, one FROM {pairs}
            UNION SELECT look, look FROM {views} WHERE hash(look) IN (
                SELECT hash(look) FROM {views} GROUP BY 1
                HAVING min(hash(sha256, region)) != max(hash(sha256, region)))"""
    )
    looks = db.table(f"SELECT look, row_number() OVER () AS seat FROM (SELECT DISTINCT look FROM {links})")
    seated = db.table(f"SELECT DISTINCT sha256, region, look, seat FROM {views} JOIN {looks} USING (look)")
    has_ratios = bool(judging.build.outputs.choices.splits)
    best_first = "pixels DESC, position" if has_ratios else "split = 'train', pixels DESC, position"
    pictures = db.table(
        f"""SELECT *, row_number() OVER (ORDER BY {best_first}) - 1 AS rank,
                   row_number() OVER (ORDER BY position) - 1 AS turn
            FROM (SELECT sha256, region, min(position) AS position, min(split) AS split,
                         max(width::BIGINT * height) AS pixels
                  FROM {judged} SEMI JOIN {seated} USING (sha256, region) WHERE fate = 'kept' GROUP BY ALL)"""
    )
    near = db.table(
        f"""SELECT sha256, region, list(DISTINCT seated.seat) AS own, list(DISTINCT looks.seat) AS near
            FROM {seated} AS seated JOIN {links} USING (look)
            JOIN {looks} AS looks ON looks.look = other GROUP BY ALL"""
    )
    apart = _not_duplicates(judging, judged)
    seats = db.value(f"SELECT count(*) + 1 FROM {looks}")

    def chosen(order: str, is_chain: bool) -> str:
        choices = _choose(
            _lines(db, pictures, near, apart, order), db.value(f"SELECT count(*) FROM {pictures}"), seats, is_chain
        )
        table = pa.table([np.arange(len(choices)), choices], schema=_CHOICES)
        attached = db.attach([write_table(judging.scratch / f"{order}.parquet", table)], _CHOICES)
        return f"""(SELECT ours.sha256, ours.region, theirs.position AS their_position, theirs.split AS their_split
                    FROM {attached} JOIN {pictures} AS ours ON ours.{order} = number
                    JOIN {pictures} AS theirs ON theirs.{order} = chosen WHERE chosen != number)"""

    # The exact copies of a picture that goes must name the kept one too.
    dropped = db.table(
        f"""SELECT position, their_position AS copy_of FROM {judged} JOIN {chosen("rank", False)} USING (sha256, region)
            WHERE fate IN ('kept', 'duplicate')"""
    )
    if not has_ratios:
        return f"FROM {dropped}"
    return f"""FROM {dropped} UNION ALL BY NAME
               SELECT position, their_split AS new_split
               FROM {judged} JOIN {chosen("turn", True)} USING (sha256, region)
               WHERE fate = 'kept' AND position NOT IN (SELECT position FROM {dropped})"""


def _not_duplicates(judging: Judging, judged: Relation) -> Relation:
    """Each picture that the spec's file names, with each that it is no copy of."""
    db, blob = judging.db, judging.build.curation.not_duplicates
    pairs = db.attach(judging.files([blob] if blob else []), ITEM_PAIRS)
    items = f"(SELECT unnest([one, other]) FROM {pairs})"
    named = db.table(
        f"""SELECT DISTINCT item, sha256, region FROM (
                SELECT unnest([ref, lower(hex(judged.content::BLOB)), lower(hex(sha256))]) AS item, sha256, region
                FROM {judged} AS judged JOIN {judging.listing} USING (position) WHERE {blob is not None})
            WHERE item IN {items}"""
    )
    return db.table(
        f"""SELECT ours.sha256, ours.region, theirs.sha256 AS their_sha256, theirs.region AS their_region
            FROM (SELECT one, other FROM {pairs} UNION SELECT other, one FROM {pairs})
            JOIN {named} AS ours ON ours.item = one JOIN {named} AS theirs ON theirs.item = other"""
    )


def _lines(
    db: Database, pictures: Relation, near: Relation, apart: Relation, order: str
) -> Iterator[tuple[list[int], ...]]:
    """For each picture in that order: its looks, those near them, and the pictures that it is no copy of."""
    exceptions = f"""SELECT apart.sha256, apart.region, list({order}) AS apart FROM {apart} AS apart
                     JOIN {pictures} AS theirs ON (theirs.sha256, theirs.region) = (their_sha256, their_region)
                     GROUP BY ALL"""
    for batch in db.batches(
        f"""SELECT own, near, coalesce(apart, []) FROM {pictures} JOIN {near} USING (sha256, region)
            LEFT JOIN ({exceptions}) USING (sha256, region) ORDER BY {order}"""
    ):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _choose(lines: Iterator[tuple[list[int], ...]], count: int, seats: int, is_chain: bool) -> np.ndarray:
    """For each picture, the first earlier one that it is a copy of; else itself.

    Without `is_chain`, only pictures that chose themselves can be chosen, so each is near the one that it chose. With
    it, any can, and passes on its own choice, so that no later picture can change what an earlier one got.
    """
    choices = np.arange(count)
    holder = np.full(seats, _NOBODY)
    further: dict[int, list[int]] = defaultdict(list)  # Only behind holders that somebody is no copy of.
    has_exceptions = np.zeros(count, bool)
    for number, (own, near, apart) in enumerate(lines):
        has_exceptions[number] = bool(apart)
        earlier = (each for seat in (*own, *near) for each in (holder[seat], *further.get(seat, ())))
        first = min((each for each in earlier if each != _NOBODY and each not in apart), default=number)
        choices[number] = choices[first]
        for seat in own if is_chain or first == number else ():
            if holder[seat] == _NOBODY:
                holder[seat] = number
            elif has_exceptions[further[seat][-1] if seat in further else holder[seat]]:
                further[seat].append(number)
    return choices
