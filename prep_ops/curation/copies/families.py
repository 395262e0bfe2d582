"""Keeping the comparisons few where a picture has many close hashes.

A look is compared with its nearest few. That alone would leave several copies of a large family, such as a site's "no
image" sign in a thousand sizes. So the looks that show just what one of them shows count as that one, their *model*.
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
_TRIES = 3  # A look that is not the same as one of its nearest so many is no model.
_NUMBERS = pa.schema({"number": pa.int64(), "its_model": pa.int64()})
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


def as_models(db: Database, pairs: Relation, models: Relation) -> Relation:
    """The pairs, with its `model` in place of each `look` that has one."""
    return db.view(
        f"""FROM (SELECT pairs.* REPLACE (coalesce(first.model, one) AS one, coalesce(second.model, other) AS other)
                  FROM {pairs} AS pairs LEFT JOIN {models} AS first ON first.look = one
                  LEFT JOIN {models} AS second ON second.look = other)
            WHERE one != other"""
    )


def find_models(
    db: Database, close: Relation, known: Relation, sketches: Callable[[Relation], Iterable[tuple[int, bytes]]]
) -> Relation:
    """`known`, and the further looks that have a model. `sketches` reads those of numbered looks."""
    # The nearest may all be one another's, so as many more are drawn by lot.
    nearby = db.table(
        f"""FROM {close} SEMI JOIN {_crowded(db, close)} USING (one)
            QUALIFY {_is_among_first("distance, other")} OR {_is_among_first("hash(one, other)")}"""
    )
    links = as_models(db, nearby, known)
    if not db.value(f"SELECT count(*) FROM {links}"):
        return known
    looks = db.table(
        f"""SELECT *, row_number() OVER (ORDER BY NOT is_model, look) - 1 AS number
            FROM (SELECT look, look IN (SELECT model FROM {known}) AS is_model
                  FROM (SELECT DISTINCT unnest([one, other]) AS look FROM {links}))"""
    )
    ((count, models),) = db.rows(f"SELECT count(*), count(*) FILTER (is_model) FROM {looks}")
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
        model_of = _gather(
            count,
            models,
            lambda number: others[starts[number] : starts[number + 1]].tolist(),
            lambda number: Sketch.from_bytes(os.pread(file.fileno(), *spans[number])),
        )
    found = db.attach_stream([pa.table([np.arange(count), model_of], schema=_NUMBERS)], _NUMBERS)
    return db.table(
        f"""FROM {known} UNION ALL SELECT ours.look, theirs.look FROM {found} JOIN {looks} AS ours USING (number)
            JOIN {looks} AS theirs ON theirs.number = its_model WHERE its_model != ours.number"""
    )


def _gather(
    count: int, models: int, neighbours: Callable[[int], list[int]], sketch: Callable[[int], Sketch]
) -> np.ndarray:
    """Each look takes in those that are the same as it, and asks their neighbours next. The known models are first."""
    model_of = np.where(np.arange(count) < models, np.arange(count), _ALONE)
    for first in range(count):
        if model_of[first] not in (_ALONE, first):
            continue
        waiting, ours, failures = deque(neighbours(first)), sketch(first), 0
        asked = {first, *waiting}
        while waiting and (model_of[first] == first or failures < _TRIES):
            if model_of[other := waiting.popleft()] != _ALONE:
                continue
            if not are_copies(ours, sketch(other), is_strict=True):
                failures += 1
                continue
            model_of[[first, other]] = first
            waiting.extend(further := [each for each in neighbours(other) if each not in asked])
            asked.update(further)
    return model_of
