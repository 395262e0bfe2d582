"""The browser's routes. Whoever mounts it says who the user is, and which corpora they may read."""

import re
import threading
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import urlencode

from anyio import CapacityLimiter, to_thread
from cachetools import TTLCache, cached
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from prep_ops.browser import gallery, pages
from prep_ops.concurrency import thread_map
from prep_ops.errors import InputError, PrepOpsError
from prep_ops.releases.contents import Contents
from prep_ops.releases.history import load_manifest
from prep_ops.releases.model import Manifest
from prep_ops.steps.validate.validate import last_draft
from prep_ops.store.base import Store
from prep_ops.store.repository import Repository

Corpora = Callable[[], dict[str, Callable[[], Store]]]
MayRead = Callable[[Request, Any, str], bool]

_THREADS = 4
_HEADERS = {
    "Content-Security-Policy": f"{pages.CONTENT_POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def _size(word: str) -> int | str | None:
    return int(word) if word.isdecimal() and len(word) < 6 else word or None


class _Browser:
    """Everything here blocks, and runs in the browser's own few threads."""

    def __init__(self, corpora: Corpora, may_read: MayRead) -> None:
        self._corpora = cached(TTLCache(1, ttl=5), lock=threading.Lock())(corpora)
        self._may_read = may_read
        self._release = cached(TTLCache(16, ttl=30), lock=threading.Lock())(self._open_release)

    def require_access(self, request: Request, user: Any, name: str) -> None:
        if not self._may_read(request, user, name):
            raise HTTPException(403, f"You may not read the DAG corpus_{name}.")

    def _corpus(self, name: str) -> Repository:
        if not (open_store := self._corpora().get(name)):
            raise InputError(f"There is no corpus named {name}.")
        return Repository(open_store(), name)

    def _open_release(self, name: str, build: str) -> Contents:
        corpus = self._corpus(name)
        if not re.fullmatch(r"[\w-]+", build) or not (
            manifest := load_manifest(corpus, build) or last_draft(corpus, build)
        ):
            raise InputError(f"{name} has no release {build}.")
        return Contents(corpus, manifest)

    def corpora(self, request: Request, root: str, user: Any) -> Response:
        def state(name: str) -> dict[str, Any]:
            try:
                return {"name": name, "fault": None, **pages.corpus_state(self._corpus(name))}
            except PrepOpsError as error:
                return {"name": name, "fault": str(error), "latest": None, "is_held": False, "refused": None}

        names = [name for name in sorted(self._corpora()) if self._may_read(request, user, name)]
        rows = sorted(thread_map(state, names), key=lambda row: not (row["latest"] or row["refused"]))
        return HTMLResponse(pages.render("corpora", root, corpora=rows))

    def corpus(self, root: str, name: str) -> Response:
        return HTMLResponse(pages.corpus_page(self._corpus(name), root))

    def build(self, root: str, name: str, build: str) -> Response:
        corpus = self._corpus(name)
        if not re.fullmatch(r"[\w-]+", build):
            raise InputError(f"{name} has no build {build}.")
        if manifest := load_manifest(corpus, build) or corpus.load(Manifest, f"refused/{build}.json"):
            has_gallery = not manifest.failed_checks or bool(last_draft(corpus, build))
            return HTMLResponse(pages.release_page(Contents(corpus, manifest), root, has_gallery))
        return RedirectResponse(f"{root}/corpora/{name}")  # The build changed nothing, is unfinished or was retired.

    def gallery(self, root: str, name: str, build: str, size: str, query: gallery.Query) -> Response:
        contents = self._release(name, build)
        if query.split:
            contents.require_split(query.split)
        if chosen := _size(size):
            contents.require_size(chosen)
        page = gallery.find_page(contents, query)

        def link(start: int | None, backwards: bool) -> str | None:
            filters = {
                "split": query.split,
                "size": size,
                "q": query.words,
                "added": query.only_added,
                "back": backwards,
            }
            return (
                None if start is None else "?" + urlencode({k: v for k, v in filters.items() if v} | {"start": start})
            )

        earlier, later = (
            (page.resume_at, query.start + 1)
            if query.backwards
            else (query.start - 1 if query.start > 0 else None, page.resume_at)
        )
        values = {"page": page, "query": query, "size": size, "sizes": contents.sizes, "build": contents.manifest}
        return HTMLResponse(
            pages.render("gallery", root, name=name, earlier=link(earlier, True), later=link(later, False), **values)
        )

    def picture(self, root: str, name: str, build: str, position: int, size: str) -> Response:
        data, media_type = gallery.picture(self._release(name, build), position, _size(size))
        return Response(data, media_type=media_type, headers={"Cache-Control": "private, max-age=300"})


def create_app(corpora: Corpora, current_user: Callable[..., Any], may_read: MayRead) -> FastAPI:
    """`current_user` is a dependency that refuses anonymous requests."""
    app = FastAPI(openapi_url=None, dependencies=[Depends(current_user)])
    browser = _Browser(corpora, may_read)
    # Threads of our own: a slow store must not use up those that Airflow's routes run in.
    limiter = CapacityLimiter(_THREADS)

    async def answer(request: Request, user: Annotated[Any, Depends(current_user)]) -> Callable[..., Any]:
        root = request.scope.get("root_path", "")

        def respond(view: Callable[..., Response], *arguments: Any) -> Response:
            try:
                if "name" not in request.path_params:
                    return view(request, root, user)
                browser.require_access(request, user, request.path_params["name"])
                return view(root, *arguments)
            except PrepOpsError as error:
                return HTMLResponse(
                    pages.render("fault", root, fault=str(error)), 404 if isinstance(error, InputError) else 502
                )

        async def in_thread(*call: Any) -> Response:
            response = await to_thread.run_sync(respond, *call, limiter=limiter)
            for header, value in _HEADERS.items():
                response.headers.setdefault(header, value)
            return response

        return in_thread

    Answer = Annotated[Any, Depends(answer)]

    @app.get("/")
    async def all_corpora(answer: Answer) -> Response:
        return await answer(browser.corpora)

    @app.get("/corpora/{name}")
    async def one_corpus(answer: Answer, name: str) -> Response:
        return await answer(browser.corpus, name)

    @app.get("/corpora/{name}/builds/{build}")
    async def one_build(answer: Answer, name: str, build: str) -> Response:
        return await answer(browser.build, name, build)

    @app.get("/corpora/{name}/builds/{build}/gallery")
    async def pictures(
        answer: Answer,
        name: str,
        build: str,
        split: str = "",
        size: str = "",
        q: str = "",
        added: bool = False,
        start: int = 0,
        back: bool = False,
    ) -> Response:
        query = gallery.Query(split or None, q, added, min(max(start, 0), 2**62), back)
        return await answer(browser.gallery, name, build, size, query)

    @app.get("/corpora/{name}/builds/{build}/pictures/{position}")
    async def one_picture(answer: Answer, name: str, build: str, position: int, size: str = "") -> Response:
        return await answer(browser.picture, name, build, position, size)

    return app
