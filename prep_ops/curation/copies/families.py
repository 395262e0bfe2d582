"""Keeping the comparisons few where a picture has many close hashes.

A look is the hash of a sketch. Each is compared with its nearest few. That alone would leave several copies of a large
family, such as a site's "no image" sign in a thousand sizes. So the looks that show just what one of them shows count
as that one, which is their exemplar.
"""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import as_numpy
from prep_ops.imaging.likeness.compare import are_copies
from prep_ops.imaging.likeness.sketch import Sketch

_NEAREST = 16
_TRIES = 3  # A look that is not the same as one of its nearest so many is no exemplar.
_NUMBERS = pa.schema({"number": pa.int64(), "its_exemplar": pa.int64()})
_ALONE = -1


def candidates(db: Database, close: Relation) -> Relation:
    """The pairs to compare, each once, from the table that `close_looks` gives."""
    close = db.table(f"SELECT one, other, min(distance) AS distance FROM {close} GROUP BY ALL")
    crowded = _crowded(db, close)
    return db.table(
        f"""SELECT DISTINCT least(one, other) AS one, greatest(one, other) AS other FROM (
                FROM {close} ANTI JOIN {crowded} USING (one)
                UNION ALL FROM {close} SEMI JOIN {crowded} USING (one) QUALIFY {_is_among_first("distance, other")})"""
    )


def _crowded(db: Database, close: Relation) -> Relation:
    return db.table(f"SELECT one FROM {close} GROUP BY one HAVING count(*) > {_NEAREST}")


def _is_among_first(order: str) -> str:
    return f"row_number() OVER (PARTITION BY one ORDER BY {order}) <= {_NEAREST}"


def as_exemplars(db: Database, pairs: Relation, exemplars: Relation) -> Relation:
    """The pairs, with its `exemplar` in place of each `look` that has one."""
    return db.view(
        f"""FROM (SELECT pairs.* REPLACE (coalesce(first.exemplar, one) AS one,
                                          coalesce(second.exemplar, other) AS other)
                  FROM {pairs} AS pairs LEFT JOIN {exemplars} AS first ON first.look = one
                  LEFT JOIN {exemplars} AS second ON second.look = other)
            WHERE one != other"""
    )


def find_exemplars(
    db: Database, close: Relation, known: Relation, sketches: Callable[[Relation], Iterable[tuple[int, bytes]]]
) -> Relation:
    """`known`, and the further looks that have an exemplar. `sketches` reads those of numbered looks."""
    # The nearest may all be one another's, so as many more are drawn by lot.
    nearby = db.table(
        f"""FROM {close} SEMI JOIN {_crowded(db, close)} USING (one)
            QUALIFY {_is_among_first("distance, other")} OR {_is_among_first("hash(one, other)")}"""
    )
    links = as_exemplars(db, nearby, known)
    if not db.value(f"SELECT count(*) FROM {links}"):
        return known
    looks = db.table(
        f"""SELECT *, row_number() OVER (ORDER BY NOT is_exemplar, look) - 1 AS number
            FROM (SELECT look, look IN (SELECT exemplar FROM {known}) AS is_exemplar
                  FROM (SELECT DISTINCT unnest([one, other]) AS look FROM {links}))"""
    )
    ((count, exemplars),) = db.rows(f"SELECT count(*), count(*) FILTER (is_exemplar) FROM {looks}")
    edges = db.batches(
        f"""SELECT first.number::INTEGER, second.number::INTEGER
            FROM (FROM {links} UNION ALL SELECT other, one, distance FROM {links})
            JOIN {looks} AS first ON first.look = one JOIN {looks} AS second ON second.look = other
            GROUP BY first.number, second.number ORDER BY first.number, min(distance), second.number"""
    )
    ones, others = map(as_numpy, pa.Table.from_batches(edges).columns)
    starts, spans = ones.searchsorted(np.arange(count + 1)), np.zeros((count, 2), np.int64)
    with tempfile.TemporaryFile(dir=db.scratch, buffering=0) as file:
        for number, data in sketches(looks):
            spans[number] = len(data), file.tell()
            file.write(data)
        exemplar_of = _gather(
            count,
            exemplars,
            lambda number: others[starts[number] : starts[number + 1]].tolist(),
            lambda number: Sketch.from_bytes(os.pread(file.fileno(), *spans[number])),
        )
    found = db.attach_stream([pa.table([np.arange(count), exemplar_of], schema=_NUMBERS)], _NUMBERS)
    return db.table(
        f"""FROM {known} UNION ALL SELECT ours.look, theirs.look FROM {found} JOIN {looks} AS ours USING (number)
            JOIN {looks} AS theirs ON theirs.number = its_exemplar WHERE its_exemplar != ours.number"""
    )


def _gather(
    count: int, exemplars: int, neighbours: Callable[[int], list[int]], sketch: Callable[[int], Sketch]
) -> np.ndarray:
    """Each look takes in those that are the same as it, and asks their neighbours next. Known exemplars come first."""
    exemplar_of = np.where(np.arange(count) < exemplars, np.arange(count), _ALONE)
    for first in range(count):
        if exemplar_of[first] not in (_ALONE, first):
            continue
        waiting, ours, failures = deque(neighbours(first)), sketch(first), 0
        asked = {first, *waiting}
        while waiting and (exemplar_of[first] == first or failures < _TRIES):
            if exemplar_of[other := waiting.popleft()] != _ALONE:
                continue
            if not are_copies(ours, sketch(other), is_strict=True):
                failures += 1
                continue
            exemplar_of[[first, other]] = first
            waiting.extend(further := [each for each in neighbours(other) if each not in asked])
            asked.update(further)
    return exemplar_of
