"""What each rule dropped, and how each signal's values are spread."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.shapes import Shape, is_bytes
from prep_ops.errors import REVIEW
from prep_ops.formats.sql import Database, Relation, among, literal

_MOST_BINS = 10
_MOST_FIELDS = 32  # Of one signal.


class SignalField(NamedTuple):
    """One plain value of a signal, such as `looks.sharpness`."""

    path: tuple[str, ...]
    shape: Shape

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def sql(self) -> str:
        """Reads it from an index."""
        return reduce(lambda value, key: f"struct_extract({value}, {literal(key)})", self.path, "signals")


def summarise_curation(db: Database, index: Relation, build: BuildInputs, shapes: dict[str, Shape]) -> dict[str, Any]:
    """Signals are counted over all the rows that have them, kept or not, since thresholds are chosen from that."""
    # Any other row's null may only mean that an earlier rule dropped it.
    is_counted = "fate = 'kept'" + " OR was_null" * bool(build.curation.conditions)
    fields = (field for name, shape in shapes.items() for field in islice(signal_fields({name: shape}), _MOST_FIELDS))
    return {
        "rules": rule_counts(db, index, build),
        "signals": {field.name: _spread(db, index, field.sql, field.shape, is_counted) for field in fields},
    }


def rule_counts(db: Database, index: Relation, build: BuildInputs) -> dict[str, dict[str, int]]:
    """`null` counts those of the `dropped` rows for which the condition was neither true nor false."""
    counts = {condition.name: {"dropped": 0, "null": 0} for condition in build.curation.conditions}
    nulls = "count(*) FILTER (was_null)" if counts else "0"
    is_a_rule = among("rule", [*counts, *build.outputs.choices.filters, REVIEW])
    query = f"SELECT rule, count(*), {nulls} FROM {index} WHERE fate = 'filtered' AND {is_a_rule} GROUP BY 1"
    return counts | {name: {"dropped": dropped, "null": null} for name, dropped, null in sorted(db.rows(query))}


def signal_fields(shapes: dict[str, Shape], path: tuple[str, ...] = ()) -> Iterator[SignalField]:
    for key, shape in shapes.items():
        if isinstance(shape, dict):
            yield from signal_fields(shape, (*path, key))
        elif not (is_bytes(shape) or isinstance(shape, list)):
            yield SignalField((*path, key), shape)


def _spread(db: Database, index: Relation, value: str, shape: Shape, is_counted: str) -> dict[str, Any]:
    """A number's bins start at their edges. Of other values, the commonest are counted."""
    values = f"(SELECT {value} AS value FROM {index} WHERE signals IS NOT NULL AND ({value} NOTNULL OR {is_counted}))"
    ((count, nulls, low, high),) = db.rows(
        f"SELECT count(value), count(*) - count(value), min(value), max(value) FROM {values}"
    )
    spread = {"rows": count, "null": nulls}
    if shape != "number" or not count:
        query = f"""SELECT (value::VARCHAR)[:100], count(*) FROM {values} WHERE value IS NOT NULL
                    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {_MOST_BINS}"""
        return spread | {"histogram": list(map(list, db.rows(query)))}
    edges = _round_edges(low, high)
    bin_of = " + ".join(f"(value >= '{edge!r}'::DOUBLE)::INTEGER" for edge in edges)
    counts = dict(db.rows(f"SELECT {bin_of}, count(*) FROM {values} GROUP BY 1"))
    histogram = [[edge, counts.get(at, 0) + counts.get(0, 0) * (at == 1)] for at, edge in enumerate(edges, 1)]
    return spread | {"min": low, "max": high, "histogram": histogram}


def _round_edges(low: float, high: float) -> list[float]:
    least = high / _MOST_BINS - low / _MOST_BINS
    if least <= max(abs(high) * 1e-9, 1e-300):
        return [low]
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * each for each in (1, 2, 2.5, 5, 10) if power * each >= least)
    return [float(f"{number * step:.12g}") for number in range(math.floor(low / step), math.floor(high / step) + 1)]
