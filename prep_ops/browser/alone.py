"""The browser with no Airflow: on loopback, for whoever has the token in the address that it announces."""

import secrets
import socket
from collections.abc import Callable

import uvicorn
from fastapi import HTTPException, Request
from fastapi.responses import RedirectResponse, Response

from prep_ops.browser.app import create_app
from prep_ops.browser.corpus_cache import Place
from prep_ops.corpus.history import corpus_names, require_current_format
from prep_ops.errors import InputError
from prep_ops.store.base import Store
from prep_ops.store.repository import Repository


def serve(store: Store, port: int, author: str, announce: Callable[[str], None]) -> None:
    for name in corpus_names(store):
        require_current_format(Repository(store, name))
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"--port {port}: {error.strerror}") from None
    token, port = secrets.token_urlsafe(32), listener.getsockname()[1]
    cookie = f"prep-ops-{port}"  # A host's ports share their cookies.

    def require_the_token(given: str) -> None:
        if not secrets.compare_digest(given.encode(), token.encode()):
            raise HTTPException(403, "Open the address that `prep-ops browse` printed.")

    def current_user(request: Request) -> None:
        require_the_token(request.cookies.get(cookie, ""))

    def corpora() -> dict[str, Place]:
        return dict.fromkeys(corpus_names(store), Place(lambda: store))

    app = create_app(corpora, current_user, may_read=lambda *_: True, author_of=lambda *_: author)

    @app.get("/enter")
    def enter(token: str = "") -> Response:
        require_the_token(token)
        response = RedirectResponse("/", 303)
        response.set_cookie(cookie, token, httponly=True, samesite="lax")
        return response

    announce(f"http://127.0.0.1:{port}/enter?token={token}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
