"""Finding one page of cards. A card is a picture, with those of its rows that were asked for."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from prep_ops.browser.measures import measure_named
from prep_ops.browser.query import Query
from prep_ops.browser.tables import Stretch, stretch_from
from prep_ops.errors import InputError
from prep_ops.formats.sql import Relation, among
from prep_ops.formats.tables import CHANGES
from prep_ops.lookup.index import Index, Line, line_at
from prep_ops.lookup.nearest import embedding_of, nearest, query_vector

PAGE_CARDS = 24
NEAREST = 10 * PAGE_CARDS
_SCORES = pa.schema({"position": pa.int64(), "similarity": pa.float64()})
_CAPTIONS_ON_A_CARD = 5
PICTURE = "hash(ref, crop, split, fate, if(ref = '', position, 0))"


class Card(NamedTuple):
    lines: list[Line]
    rows: int = 1  # It may have more than `lines`.
    change: str | None = None
    value: object = None  # Of the measure that the page is about.


class Page(NamedTuple):
    cards: list[Card]
    number: int
    pages: int
    rows: int
    pictures: int
    stretch: Stretch | None = None  # None: all rows were counted.


def page_count(items: int, size: int) -> int:
    return max(1, -(-items // size))


def cards_of(index: Index, matches: Relation, ending: str) -> list[Card]:
    """`matches` has each row's `position`, `picture`, `change` and `value`. `ending` orders and limits the cards."""
    db = index.db
    chosen = db.column(f"SELECT picture FROM {matches} GROUP BY picture {ending}")
    members = defaultdict(list)
    for picture, *member in db.rows(
        f"""SELECT picture, position, count(*) OVER same, change, value FROM {matches} WHERE {among("picture", chosen)}
            WINDOW same AS (PARTITION BY picture)
            QUALIFY row_number() OVER (same ORDER BY position) <= {_CAPTIONS_ON_A_CARD} ORDER BY position"""
    ):
        members[picture].append(member)
    lines = {line["position"]: line for line in index.at([each[0] for some in members.values() for each in some])}
    return [Card([lines[each[0]] for each in members[picture]], *members[picture][0][1:]) for picture in chosen]


def changes_of(index: Index) -> Relation | None:
    """None for a first release, where everything is new."""
    return index.db.attach(index.fetch([index.manifest.added]), CHANGES) if index.manifest.added else None


def find_page(index: Index, query: Query, changes: Relation | None) -> Page:
    """For removed rows, `index` is of the release before, and `changes` of the one after it."""
    manifest, db = index.manifest, index.db
    if query.split:
        index.contents.require_split(query.split)
    is_removal = query.change == "removed"
    marks = f"(SELECT position, change FROM {changes} WHERE (change = 'removed') = {is_removal})" if changes else None
    if page := _plain_page(index, query, marks):
        return page
    stretch = stretch_from(index, min(max(query.start, 0), manifest.rows.source - query.back), query.back)
    shown = measure_named(manifest, name) if (name := query.sort.removeprefix("-") or query.by) else None
    found, value = stretch.rows, shown.sql if shown else "NULL"
    if is_by_meaning := bool(query.about.strip()) or query.like is not None:
        found, value = _nearest_rows(index, query), value if query.sort else "similarity"
    matches = _matches(index, found, marks, value, _condition(index, query, marks))
    ((rows, pictures),) = db.rows(f"SELECT count(*), count(DISTINCT picture) FROM {matches}")
    number = min(query.page, pages := page_count(pictures, PAGE_CARDS))
    order = "min(position) DESC" if query.back else "min(position)"
    if query.sort:
        order = f"{'max(value) DESC' if query.sort.startswith('-') else 'min(value)'} NULLS LAST, {order}"
    elif is_by_meaning:
        order = f"max(value) DESC, {order}"
    cards = cards_of(index, matches, f"ORDER BY {order} LIMIT {PAGE_CARDS} OFFSET {(number - 1) * PAGE_CARDS}")
    return Page(cards[:: -1 if query.back else 1], number, pages, rows, pictures, None if is_by_meaning else stretch)


def _nearest_rows(index: Index, query: Query) -> Relation:
    """The other controls then choose among these."""
    if query.about.strip() and query.like is not None:
        raise InputError("search by a phrase or by a picture, and not by both")
    embedding = embedding_of(index.manifest, None)
    vector = query_vector(index, embedding, query.about, None if query.like is None else line_at(index, query.like))
    found = nearest(index.contents, embedding, vector, NEAREST)
    segments = index.segments_of([position for position, _ in found])
    scores = f"SELECT position, similarity FROM {index.db.attach_rows(found, _SCORES)}"
    return index.db.view(f"FROM {index.rows(segments)} JOIN ({scores}) USING (position)")


def _matches(index: Index, rows: Relation, marks: str | None, value: str, condition: str) -> Relation:
    marked = (
        f"{rows} LEFT JOIN {marks} USING (position)" if marks else f"(SELECT *, NULL::VARCHAR AS change FROM {rows})"
    )
    return index.db.table(
        f"SELECT position, hash({PICTURE}, change) AS picture, change, {value} AS value FROM {marked} WHERE {condition}"
    )


def _condition(index: Index, query: Query, marks: str | None) -> str:
    if query.change == "removed":  # Also those that were taken down since.
        return f"change NOTNULL AND {query.model_copy(update={'fate': 'all'}).condition(index.manifest)}"
    condition = query.condition(index.manifest)
    if marks and (query.change or query.added):
        return f"{condition} AND contains(change, '{query.change}')"
    return "false" if query.change == "changed" else condition


def _plain_page(index: Index, query: Query, marks: str | None) -> Page | None:
    """Where each kept row is a picture of its own, the manifest says which segments a page is in."""
    manifest = index.manifest
    if not query.is_plain or not index.barred.is_empty or any(c.rows != c.pictures for c in manifest.splits.values()):
        return None
    held = [
        sum(counts.rows for name, counts in segment.splits.items() if query.split in ("", name))
        for segment in manifest.index
    ]
    number = min(query.page, pages := page_count(total := sum(held), PAGE_CARDS))
    first, ends = (number - 1) * PAGE_CARDS, list(accumulate(held))
    numbers = [at for at, end in enumerate(ends) if held[at] and end > first and end - held[at] < first + PAGE_CARDS]
    if not numbers:
        return Page([], 1, 1, 0, 0)
    matches = _matches(index, index.rows(numbers), marks, "NULL", query.condition(manifest))
    skipped = first - (ends[numbers[0]] - held[numbers[0]])
    cards = cards_of(index, matches, f"ORDER BY min(position) LIMIT {PAGE_CARDS} OFFSET {skipped}")
    return Page(cards, number, pages, total, total)
