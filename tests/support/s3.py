"""moto's S3 server on loopback, and a proxy before it that can misbehave."""

import http.client
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from demo.local_airflow import free_port, kill_tree, wait_for
from prep_ops.store import s3_client
from tests.support.web import Handler, Site


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=2).status_code
    return None


@contextmanager
def moto_server():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for("moto", lambda: answers(f"http://127.0.0.1:{port}"), 60, 0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        kill_tree(process)


def use_endpoint(url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    monkeypatch.setattr(s3_client, "_clients", {})


def new_bucket(url, monkeypatch):
    use_endpoint(url, monkeypatch)
    s3_client.s3_client().create_bucket(Bucket=(name := f"b{uuid.uuid4().hex[:12]}"))
    return f"s3://{name}"


def put(url, data, **options):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    s3_client.s3_client().put_object(Bucket=bucket, Key=key, Body=data, **options)


class _Relay(Handler):
    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.log.append((f"{self.command} {self.path}", self.headers, None))
        if not self.server.meddle(self):
            self.pass_back(*self.forward())

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def forward(self):
        connection = http.client.HTTPConnection(self.server.upstream, timeout=30)
        headers = {
            name: value for name, value in self.headers.items() if name.lower() not in ("expect", "content-length")
        }
        connection.request(self.command, self.path, self.body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read(), dict(reply.getheaders())

    def pass_back(self, status, body, headers):
        kept = {
            name: value
            for name, value in headers.items()
            if name.lower() not in ("connection", "server", "date", "content-length")
        }
        self.reply(status, body, Content_Length=headers.get("Content-Length", len(body)), **kept)


def upload_folder(folder, url):
    """A store is the same on S3, and is built far sooner on disk."""
    for path in Path(folder).rglob("*"):
        if path.is_file():
            put(f"{url}/{path.relative_to(folder)}", path.read_bytes())


def refuse(request, status, code):
    request.reply(status, f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode())
    return True


class S3Proxy(Site):
    """`meddle(request)` returns true when it has answered the request itself."""

    def __init__(self, upstream):
        super().__init__()
        self.RequestHandlerClass = _Relay
        self.upstream = upstream.removeprefix("http://")
        self.meddle = lambda request: False
