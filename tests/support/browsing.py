"""The corpus browser without Airflow."""

import html
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

from fastapi import FastAPI, HTTPException, Request
from fastapi.testclient import TestClient

from prep_ops.browser.app import create_app
from prep_ops.browser.corpus_cache import Place
from prep_ops.store.opening import open_store

HOSTILE = "<script>alert(1)</script> & <img src=x onerror=alert(2)>"


def client_of(project, user="admin", name="cats", barred="cats", **others):
    """Anyone but `admin` is barred from one corpus, and may decide nothing."""

    def current_user(request: Request):
        if not request.headers.get("User"):
            raise HTTPException(401)
        return request.headers["User"]

    corpora = {name: Place(lambda: open_store(project.store)), "lost": Place(lambda: open_store("ftp://nowhere"))}
    app = FastAPI()
    browser = create_app(
        lambda: corpora | others,
        current_user,
        lambda _, user, name: user == "admin" or name != barred,
        lambda _, user, name: user if user == "admin" else None,
    )
    app.mount("/prep-ops", browser)
    return TestClient(app, base_url="http://testserver/prep-ops", headers={"User": user})


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text
    plain = re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", re.sub("</?mark>", "", reply.text), flags=re.S)
    return " ".join(html.unescape(plain).split())


def shown(reply):
    """The position of each card's first row."""
    assert reply.status_code == 200, reply.text
    return [int(position) for position in re.findall(r'/rows/(\d+)">row ', reply.text)]


def link_to(reply, label):
    return "http://testserver" + html.unescape(re.search(rf'href="([^"]*)">{re.escape(label)}</a>', reply.text)[1])


@contextmanager
def browsing_alone(project, *options):
    """`prep-ops browse`, where Airflow cannot be imported. Gives the address that it prints."""
    code = "import sys; sys.modules['airflow'] = None; from prep_ops.cli import main; main()"
    command = [sys.executable, "-c", code, "browse", "--store", project.store, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield urlsplit(server.stdout.readline().split()[-1])
        finally:
            server.terminate()
