"""The views that curation is decided in: groups of copies, and the two sides of a threshold."""

from typing import NamedTuple

from prep_ops.browser.gallery import PICTURE, Card, cards_of, page_count
from prep_ops.browser.measures import Measure
from prep_ops.browser.prediction import Prediction, predict
from prep_ops.browser.query import Query
from prep_ops.browser.tables import Stretch, stretch_from
from prep_ops.errors import InputError
from prep_ops.lookup.index import COPY_OF, IS_LEAK, Index, Line

_GROUPS = 12
_COPIES_SHOWN = 7
_CARDS_ON_A_SIDE = 12
_BINS = 40


class Group(NamedTuple):
    kept_id: str
    kept: Line | None  # None where it lies outside the stretch.
    copies: list[Line]
    more: int


class Groups(NamedTuple):
    groups: list[Group]
    number: int
    pages: int
    total: int
    stretch: Stretch


def groups_of_copies(index: Index, query: Query) -> Groups:
    """The largest groups come first."""
    db, stretch = index.db, stretch_from(index, max(query.start, 0))
    copies = db.table(
        f"""SELECT min(position) AS position, min({COPY_OF}) AS id FROM {stretch.rows}
            WHERE fate = 'duplicate' AND {COPY_OF} NOTNULL GROUP BY {PICTURE}"""
    )
    members = db.table(
        f"""SELECT position, id, kept_at, coalesce(picture, hash(id)) AS picture FROM {copies} LEFT JOIN (
                SELECT id, position AS kept_at, {PICTURE} AS picture FROM {stretch.rows}
                WHERE id IN (SELECT id FROM {copies})) USING (id)"""
    )
    count = db.value(f"SELECT count(DISTINCT picture) FROM {members}")
    number = min(query.page, pages := page_count(count, _GROUPS))
    found = db.rows(
        f"""SELECT min(id), min(kept_at), min(position, {_COPIES_SHOWN}), count(*) FROM {members} GROUP BY picture
            ORDER BY min(kept_at) IS NULL, count(*) DESC, min(position)
            LIMIT {_GROUPS} OFFSET {(number - 1) * _GROUPS}"""
    )
    wanted = [position for _, kept, some, _ in found for position in (kept, *some) if position is not None]
    lines = {line["position"]: line for line in index.at(wanted)}
    groups = [
        Group(kept_id, lines.get(kept), [lines[each] for each in some], size - len(some))
        for kept_id, kept, some, size in found
    ]
    return Groups(groups, number, pages, count, stretch)


class Leaks(NamedTuple):
    cards: list[Card]
    number: int
    pages: int
    total: int
    stretch: Stretch


def leaks(index: Index, query: Query) -> Leaks:
    stretch = stretch_from(index, max(query.start, 0))
    matches = index.db.table(
        f"SELECT position, {PICTURE} AS picture, NULL AS change, NULL AS value FROM {stretch.rows} WHERE {IS_LEAK}"
    )
    count = index.db.value(f"SELECT count(DISTINCT picture) FROM {matches}")
    number = min(query.page, pages := page_count(count, _GROUPS))
    cards = cards_of(index, matches, f"ORDER BY min(position) LIMIT {_GROUPS} OFFSET {(number - 1) * _GROUPS}")
    return Leaks(cards, number, pages, count, stretch)


class Side(NamedTuple):
    cards: list[Card]  # Those nearest to the threshold.
    rows: int
    kept: int


class Threshold(NamedTuple):
    at: float
    bins: list[tuple[float, int]]
    top: float  # Where the last bin ends.
    lower: Side
    higher: Side
    prediction: Prediction
    stretch: Stretch


def threshold(index: Index, measure: Measure, query: Query) -> Threshold | None:
    """Over every row that has a value, kept or not, so that a rule can be loosened too. None if no row has one."""
    if measure.shape != "number":
        raise InputError(f"{measure.name} is not a number, so it has no threshold")
    db, stretch = index.db, stretch_from(index, max(query.start, 0))
    everything = db.table(
        f"""SELECT position, {PICTURE} AS picture, NULL AS change, ({measure.sql})::DOUBLE AS value,
                   fate = 'kept' AS is_kept
            FROM {stretch.rows} WHERE fate != 'taken_down'"""
    )
    values = db.view(f"FROM {everything} WHERE isfinite(value)")
    ((low, middle, high),) = db.rows(f"SELECT min(value), median(value), max(value) FROM {values}")
    if low is None:
        return None
    at = float(f"{middle:.3g}") if query.at is None else query.at
    step = (high / _BINS - low / _BINS) or 1 / _BINS
    bin_of = f"least(floor(value / '{step!r}'::DOUBLE - '{low / step!r}'::DOUBLE), {_BINS - 1})::INTEGER"
    counts = dict(db.rows(f"SELECT greatest({bin_of}, 0), count(*) FROM {values} GROUP BY 1"))

    def side(sign: str, nearest: str) -> Side:
        rows = db.view(f"FROM {values} WHERE value {sign} '{at!r}'::DOUBLE")
        cards = cards_of(index, rows, f"ORDER BY {nearest}, min(position) LIMIT {_CARDS_ON_A_SIDE}")
        return Side(cards, *db.rows(f"SELECT count(*), count(*) FILTER (is_kept) FROM {rows}")[0])

    return Threshold(
        at,
        [(low + number * step, counts.get(number, 0)) for number in range(_BINS)],
        low + _BINS * step,
        side("<", "max(value) DESC"),
        side(">=", "min(value)"),
        predict(index, stretch.rows, measure, at, query.keep == "higher"),
        stretch,
    )
