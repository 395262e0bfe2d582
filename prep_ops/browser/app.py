"""The browser's routes. Whoever mounts it says who the user is, and what they may read and decide."""

import asyncio
import functools
import threading
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import urlencode

from cachetools import TTLCache, cached
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from prep_ops.browser import views
from prep_ops.browser.corpus_cache import CorpusCache, Place
from prep_ops.browser.decisions import Posted, carry_out
from prep_ops.browser.pictures import Shown, placeholder
from prep_ops.browser.query import Query
from prep_ops.browser.rendering import CONTENT_POLICY, render
from prep_ops.concurrency import in_background, thread_map
from prep_ops.errors import CheckError, InputError, PrepOpsError, disk_errors_explained
from prep_ops.lookup.corpora import Health
from prep_ops.store.repository import Repository

Corpora = Callable[[], dict[str, Place]]
MayRead = Callable[[Request, Any, str], bool]
AuthorOf = Callable[[Request, Any, str], str | None]  # The user's name, if they may decide on that corpus.

_PAGE_SECONDS = 60
_OUR_HEADER = "X-Prep-Ops"
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-store",  # Nothing may outlast a takedown or a logout.
}
_BUILD = "/corpora/{name}/builds/{build}"
_PICTURES: dict[str, Callable[..., Shown]] = {
    f"{_BUILD}/pictures/{{position}}": views.picture,
    f"{_BUILD}/leaks/{{position}}": views.benchmark_picture,
}
_PAGES: dict[str, Callable[..., Response]] = {
    "/corpora/{name}": views.corpus,
    _BUILD: views.release,
    f"{_BUILD}/gallery": views.gallery,
    f"{_BUILD}/copies": views.copies,
    f"{_BUILD}/leaks": views.leaks,
    f"{_BUILD}/clusters": views.clusters,
    f"{_BUILD}/threshold": views.threshold,
    f"{_BUILD}/decisions": views.decisions,
    f"{_BUILD}/rows/{{position}}": views.row,
}


def _root(request: Request) -> str:
    return str(request.scope.get("root_path", ""))


def _fault(request: Request, status: int, message: str) -> Response:
    return HTMLResponse(render("fault", _root(request), fault=message), status, _HEADERS)


class _Browser:
    def __init__(self, corpora: Corpora, may_read: MayRead, author_of: AuthorOf) -> None:
        self._corpora = cached(TTLCache(1, ttl=5), lock=threading.Lock())(corpora)
        self._may_read, self._author_of = may_read, author_of
        self._caches: TTLCache[tuple[str, str], CorpusCache] = TTLCache(1_000, ttl=1_800)
        self._lock = threading.Lock()

    def _cache(self, name: str, place: Place) -> CorpusCache:
        store = place.open_store()
        with self._lock:
            return self._caches.setdefault((store.url, name), CorpusCache(Repository(store, name)))

    def all_corpora(self, request: Request, user: Any) -> Response:
        rows = self._states(request, user, self._corpora())
        rows.sort(key=lambda row: row[1].state == "no release" and not row[2])
        return HTMLResponse(render("corpora", _root(request), corpora=rows))

    def run(self, request: Request, user: Any) -> Response:
        """A DAG of a user's own may build any corpus, or several."""
        ids, places = (request.path_params["dag"], request.path_params["run"]), self._corpora()
        own = {name: place for name, place in places.items() if ids[0].removeprefix("manual_") == f"corpus_{name}"}
        states = self._states(request, user, own or places)
        builds = [(name, [each for each in health.running if each.run.dag_run == ids]) for name, health, _ in states]
        return HTMLResponse(render("run", _root(request), builds=[each for each in builds if own or each[1]]))

    def _states(self, request: Request, user: Any, places: dict[str, Place]) -> list[tuple[str, Health, str | None]]:

        def row(name: str) -> tuple[str, Health, str | None]:
            try:
                return name, self._cache(name, places[name]).health(), places[name].spec_fault
            except PrepOpsError as error:
                return name, Health(fault=str(error)), places[name].spec_fault

        names = [name for name in sorted(places) if self._may_read(request, user, name)]
        return list(thread_map(row, names, len(names) or 1))

    def visit(self, view: Callable[..., Response | Shown], request: Request, user: Any) -> Response:
        arguments = dict(request.path_params)
        if not self._may_read(request, user, name := arguments.pop("name")):
            return _fault(request, 403, f"You may not read the DAG corpus_{name}.")
        try:
            query = Query.model_validate({key: value for key, value in request.query_params.items() if value})
        except ValidationError as error:
            return _fault(request, 400, "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors()))
        try:
            if "position" in arguments:
                arguments["position"] = _position(arguments["position"])
            place, may_read = self._place(name), functools.partial(self._may_read, request, user)
            author = None if view in _PICTURES.values() else self._author_of(request, user, name)
            with disk_errors_explained():
                visit = views.Visit(_root(request), self._cache(name, place), place.spec_fault, query, may_read, author)
                answer, status = view(visit, **arguments), 200
        except PrepOpsError as error:
            status = 404 if isinstance(error, InputError) else 502
            if view not in _PICTURES.values():
                return _fault(request, status, str(error))
            answer = placeholder("The stored picture is damaged." if isinstance(error, CheckError) else str(error))
        return Response(answer.data, status, media_type=answer.media_type) if isinstance(answer, Shown) else answer

    def _place(self, name: str) -> Place:
        if place := self._corpora().get(name):
            return place
        raise InputError(f"There is no corpus named {name}.")

    def decide(self, request: Request, user: Any, body: bytes) -> Response:
        """Another site can make a browser send its cookies, but it cannot add our header."""
        name, headers = request.path_params["name"], request.headers
        if _OUR_HEADER not in headers or headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            return PlainTextResponse("Only the corpus browser's own pages can decide.", 403)
        if not (self._may_read(request, user, name) and (author := self._author_of(request, user, name))):
            return PlainTextResponse(f"You may not edit the DAG corpus_{name}.", 403)
        try:
            posted = Posted.model_validate_json(body)
            with disk_errors_explained():
                carry_out(self._cache(name, self._place(name)), request.path_params["build"], posted, author)
        except ValidationError as error:
            return PlainTextResponse(error.errors()[0]["msg"], 400)
        except PrepOpsError as error:
            return PlainTextResponse(str(error), 400 if isinstance(error, InputError) else 502)
        return Response(status_code=204)


def _position(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise InputError(f"{text!r} is not the number of a row")
    return int(text)


async def _refused(request: Request, error: Any) -> Response:
    """A person who is not logged in is sent to Airflow's login, and from there back. A program gets the status."""
    if _root(request) and error.status_code in (401, 403) and "text/html" in request.headers.get("Accept", ""):
        here = request.url.path + f"?{request.url.query}" * bool(request.url.query)
        login = f"{_root(request).rpartition('/')[0]}/api/v2/auth/login?{urlencode({'next': here})}"
        return RedirectResponse(login, 303, _HEADERS)
    return _fault(request, error.status_code, "There is no such page." if error.status_code == 404 else error.detail)


async def _in_our_own_thread(request: Request, respond: Callable[[], Response]) -> Response:
    """A slow store must not use up the threads that Airflow's routes run in."""
    try:
        response = await asyncio.wait_for(asyncio.wrap_future(in_background(respond)), _PAGE_SECONDS)
    except TimeoutError:
        return _fault(request, 504, "The store is too slow to answer. What it has sent is kept; try again.")
    response.headers.update(_HEADERS)
    return response


def create_app(corpora: Corpora, current_user: Callable[..., Any], may_read: MayRead, author_of: AuthorOf) -> FastAPI:
    """`current_user` is a dependency that refuses anonymous requests."""
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _refused})
    browser = _Browser(corpora, may_read, author_of)

    def route(path: str, respond: Callable[[Request, Any], Response]) -> None:
        @app.get(path)
        async def answer(request: Request, user: Annotated[Any, Depends(current_user)]) -> Response:
            return await _in_our_own_thread(request, lambda: respond(request, user))

    route("/", browser.all_corpora)
    route("/runs/{dag}/{run:path}", browser.run)
    for path, view in (_PAGES | _PICTURES).items():
        route(path, functools.partial(browser.visit, view))

    @app.post(f"{_BUILD}/decisions")
    async def decide(request: Request, user: Annotated[Any, Depends(current_user)]) -> Response:
        return await _in_our_own_thread(request, functools.partial(browser.decide, request, user, await request.body()))

    return app
