"""What each rule dropped, and how each signal's values are spread."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple, Self

from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.shapes import Shape, is_bytes
from prep_ops.corpus.summary import as_counts, lines_about, row_counts, summarise
from prep_ops.errors import REVIEW
from prep_ops.formats.sql import Database, Relation, among, literal
from prep_ops.store.documents import Data

_MOST_BINS = 10
_MOST_FIELDS = 32  # Of one signal.
_IF_LEFT = "FILTER (fate != 'taken_down')"  # A takedown erases a row's signals.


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


def signal_fields(shapes: dict[str, Shape], path: tuple[str, ...] = ()) -> Iterator[SignalField]:
    for key, shape in shapes.items():
        if isinstance(shape, dict):
            yield from signal_fields(shape, (*path, key))
        elif not (is_bytes(shape) or isinstance(shape, list)):
            yield SignalField((*path, key), shape)


def _summarised(shapes: dict[str, Shape]) -> Iterator[SignalField]:
    return (field for name, shape in shapes.items() for field in islice(signal_fields({name: shape}), _MOST_FIELDS))


class Extent(Data):
    """What must be known of a whole index before a piece of it is counted."""

    rows: int
    kept: int
    ranges: dict[str, tuple[float, float]]  # Of the signals' numbers.

    @classmethod
    def of(cls, db: Database, rows: Relation, shapes: dict[str, Shape]) -> Self:
        numbers = [field for field in _summarised(shapes) if field.shape == "number"]
        ends = "".join(f", [min({each.sql}) {_IF_LEFT}, max({each.sql}) {_IF_LEFT}]" for each in numbers)
        ((count, kept, *found),) = db.rows(f"SELECT count(*), count(*) FILTER (fate = 'kept') {ends} FROM {rows}")
        ranges = {field.name: each for field, each in zip(numbers, found, strict=True) if None not in each}
        return cls(rows=count, kept=kept, ranges=ranges)

    def __add__(self, other: Self) -> Self:
        ranges = self.ranges | other.ranges
        for name in self.ranges.keys() & other.ranges.keys():
            ranges[name] = min(ends := self.ranges[name] + other.ranges[name]), max(ends)
        return self.but(rows=self.rows + other.rows, kept=self.kept + other.kept, ranges=ranges)


def count_rows(db: Database, index: Relation, build: BuildInputs, shapes: dict[str, Shape], extent: Extent) -> Relation:
    """Some segments of an index, as the table that `summary.py` describes."""
    conditions = [each.name for each in build.curation.conditions]
    filtered = (
        f"{index} WHERE fate = 'filtered' AND {among('rule', [*conditions, *build.outputs.choices.filters, REVIEW])}"
    )
    queries = [
        f"SELECT 'rule', rule, {'was_null IS TRUE' if conditions else 'false'}, count(*) FROM {filtered} GROUP BY ALL"
    ]
    # Signals are counted over all the rows that have them, kept or not, since thresholds are chosen from that.
    # A dropped row's null may only mean that an earlier rule dropped it.
    is_counted = "fate = 'kept'" + " OR was_null" * bool(conditions)
    for field in _summarised(shapes):
        bin_of = "(value::VARCHAR)[:100]"
        if ends := extent.ranges.get(field.name):
            bin_of = " + ".join(f"(value >= '{edge!r}'::DOUBLE)::INTEGER" for edge in _round_edges(*ends))
        values = (
            f"SELECT {field.sql} AS value FROM {index} WHERE signals NOTNULL AND ({field.sql} NOTNULL OR {is_counted})"
        )
        queries.append(f"SELECT 'signal', {literal(field.name)}, {bin_of}, count(*) FROM ({values}) GROUP BY 3")
    return as_counts(db, [*queries, *row_counts(db, index, build, extent.kept, extent.rows)])


def summary_of(
    db: Database, counts: Relation, build: BuildInputs, shapes: dict[str, Shape], extent: Extent
) -> dict[str, Any]:
    """A rule's `null` counts those of its `dropped` rows for which the condition was neither true nor false."""
    rules = {condition.name: {"dropped": 0, "null": 0} for condition in build.curation.conditions}
    for name, was_null, count in lines_about(db, counts, "rule", "ORDER BY name"):
        rules.setdefault(name, {"dropped": 0, "null": 0})["dropped"] += count
        rules[name]["null"] += count * (was_null == "true")
    signals = {each.name: _spread(db, counts, each.name, extent.ranges.get(each.name)) for each in _summarised(shapes)}
    return summarise(db, counts) | {"rules": rules, "signals": signals}


def _spread(db: Database, counts: Relation, name: str, ends: tuple[float, float] | None) -> dict[str, Any]:
    """A number's bins start at their edges. Of other values, the commonest are counted."""
    lines = f"{counts} WHERE topic = 'signal' AND name = {literal(name)}"
    ((count, nulls),) = db.rows(f"SELECT sum(n) FILTER (detail NOTNULL), sum(n) FILTER (detail IS NULL) FROM {lines}")
    spread = {"rows": count or 0, "null": nulls or 0}
    query = f"SELECT detail, sum(n) FROM {lines} AND detail NOTNULL GROUP BY 1 ORDER BY 2 DESC, 1"
    if not ends:
        return spread | {"histogram": list(map(list, db.rows(f"{query} LIMIT {_MOST_BINS}")))}
    bins = Counter({int(at): count for at, count in db.rows(query)})
    histogram = [[edge, bins[at] + bins[0] * (at == 1)] for at, edge in enumerate(_round_edges(*ends), 1)]
    return spread | {"min": ends[0], "max": ends[1], "histogram": histogram}


def _round_edges(low: float, high: float) -> list[float]:
    least = high / _MOST_BINS - low / _MOST_BINS
    if least <= max(abs(high) * 1e-9, 1e-300):
        return [low]
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * each for each in (1, 2, 2.5, 5, 10) if power * each >= least)
    return [float(f"{number * step:.12g}") for number in range(math.floor(low / step), math.floor(high / step) + 1)]
