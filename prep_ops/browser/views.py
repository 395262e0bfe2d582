"""One function for each page of a corpus. They block, and run in threads of their own."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fastapi import Response
from fastapi.responses import HTMLResponse, RedirectResponse

from prep_ops.browser import curation, pages
from prep_ops.browser.clusters import clusters_page
from prep_ops.browser.corpus_cache import Build, CorpusCache
from prep_ops.browser.decisions import Pending, decisions_page
from prep_ops.browser.gallery import NEAREST, Card, changes_of, find_page
from prep_ops.browser.measures import measure_named, measures_of
from prep_ops.browser.pictures import ORIGINAL, Shown, at_size, picture_of
from prep_ops.browser.query import FATES, Query
from prep_ops.browser.rendering import render
from prep_ops.browser.tables import STRETCH_ROWS, stretch_from
from prep_ops.errors import InputError
from prep_ops.lookup.index import Line, line_at
from prep_ops.lookup.pictures import leaked_picture, read_leaked
from prep_ops.lookup.row import facts_of, flattened, relatives
from prep_ops.review.history import History


class Visit(NamedTuple):
    root: str
    cache: CorpusCache
    spec_fault: str | None
    query: Query
    may_read: Callable[[str], bool]  # Another corpus.
    author: str | None  # The user's name, if they may decide.

    def page(self, template: str, build: Build, /, **values: Any) -> Response:
        corpus, manifest = self.cache.corpus, build.contents.manifest
        values |= {"author": self.author, "pending": Pending(values.get("history") or History(corpus, manifest))}
        return HTMLResponse(render(template, self.root, name=corpus.name, build=manifest, query=self.query, **values))


def _first_lines(cards: Iterable[Card]) -> list[Line]:
    return [card.lines[0] for card in cards]


def corpus(visit: Visit) -> Response:
    cache = visit.cache
    return HTMLResponse(pages.corpus_page(cache.corpus, visit.root, cache.health(), visit.spec_fault))


def release(visit: Visit, build: str) -> Response:
    cache = visit.cache
    if not (found := cache.find_build(build)):
        page = pages.unpublished_page(cache.corpus, visit.root, build)
        return HTMLResponse(page) if page else RedirectResponse(f"{visit.root}/corpora/{cache.corpus.name}")
    health = cache.health()
    damage = health.damage if health.latest and health.latest.id == build else []
    return HTMLResponse(pages.release_page(found.contents, visit.root, found.barred, damage=damage))


def gallery(visit: Visit, build: str) -> Response:
    cache, query = visit.cache, visit.query
    asked = shown = cache.build(build)
    manifest = asked.contents.manifest
    if query.size not in ("", ORIGINAL):
        asked.contents.size_named(query.size)
    if query.change == "removed":
        if not manifest.previous:
            raise InputError("this is a first release, so it removed no rows")
        shown = cache.build(manifest.previous)
    with cache.index(asked) as index:
        changes = changes_of(index)
        index = cache.beside(index, shown)
        page = find_page(index, query, changes)
        cache.expect_requests(shown, _first_lines(page.cards))
    return visit.page(
        "gallery",
        asked,
        page=page,
        shown=shown.contents.manifest,
        sizes=asked.contents.sizes,
        nearest=NEAREST,
        measures=measures_of(manifest),
        fates={name: words for name, (words, _) in FATES.items()},
    )


def copies(visit: Visit, build: str) -> Response:
    with visit.cache.index(found := visit.cache.build(build)) as index:
        page = curation.groups_of_copies(index, visit.query)
        lines = (line for group in page.groups for line in (group.kept, *group.copies) if line)
        visit.cache.expect_requests(found, lines)
    return visit.page("copies", found, page=page)


def clusters(visit: Visit, build: str) -> Response:
    with visit.cache.index(found := visit.cache.build(build)) as index:
        page = clusters_page(index, visit.query)
        visit.cache.expect_requests(found, (line for each in page.clusters for line in each.typical))
    return visit.page("clusters", found, page=page)


def leaks(visit: Visit, build: str) -> Response:
    with visit.cache.index(found := visit.cache.build(build)) as index:
        page = curation.leaks(index, visit.query)
        visit.cache.expect_requests(found, _first_lines(page.cards))
    return visit.page("leaks", found, page=page)


def threshold(visit: Visit, build: str) -> Response:
    found, query = visit.cache.build(build), visit.query
    measures = measures_of(found.contents.manifest)
    measure = measure_named(found.contents.manifest, query.by or next(iter(measures)))
    with visit.cache.index(found) as index:
        page = curation.threshold(index, measure, query)
        visit.cache.expect_requests(found, _first_lines((*page.lower.cards, *page.higher.cards)) if page else [])
    lines = page and measure.spec_lines(page.at, query.keep == "higher", found.contents.manifest.settings["filters"])
    return visit.page("threshold", found, page=page, measure=measure, measures=measures, spec_lines=lines)


def decisions(visit: Visit, build: str) -> Response:
    history = History(visit.cache.corpus, (found := visit.cache.build(build)).contents.manifest)
    return visit.page("decisions", found, history=history, page=decisions_page(history, visit.query.page))


def row(visit: Visit, build: str, position: int) -> Response:
    with visit.cache.index(found := visit.cache.build(build)) as index:
        line = line_at(index, position)
        stretch = stretch_from(
            index, max(min(position - STRETCH_ROWS // 2, index.manifest.rows.source - STRETCH_ROWS), 0)
        )
        others, same = relatives(index, stretch.rows, line)
        same = list({(each["ref"], each["crop"]): each for each in reversed(same)}.values())[::-1]
        visit.cache.expect_requests(found, [line, *same])
    facts = facts_of(found.contents.manifest, line)
    values = {name: list(flattened(facts[name])) for name in ("signals", "meta")}
    return visit.page(
        "row", found, line=line, others=others, copies=same, stretch=stretch, sizes=found.contents.sizes, **values
    )


def picture(visit: Visit, build: str, position: int) -> Shown:
    line = visit.cache.placed_line(found := visit.cache.build(build), position)
    with visit.cache.turn():
        return picture_of(found.contents, line, visit.query.size)


def benchmark_picture(visit: Visit, build: str, position: int) -> Shown:
    with visit.cache.index(found := visit.cache.build(build)) as index:
        leaked = leaked_picture(index, line_at(index, position))
        if leaked.corpus and not visit.may_read(leaked.corpus):
            raise InputError(f"you may not read the DAG corpus_{leaked.corpus}")
        return at_size(found.contents, read_leaked(visit.cache.corpus, leaked), visit.query.size)
