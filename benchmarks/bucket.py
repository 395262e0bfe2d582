"""A folder as an S3 bucket on loopback, which answers after 30 ms. It shares the cores, so it does little else."""

import asyncio
import mmap
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import uvloop

from demo.local_airflow import free_port

LATENCY = 0.03
_HEADERS = b'ETag: "0"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\nAccept-Ranges: bytes\r\n'
_ABSENT = b"<Error><Code>NoSuchKey</Code></Error>"
_sent = [0]


@cache
def _mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _listing(bucket: Path, prefix: str) -> bytes:
    files = sorted(path for path in (bucket / prefix).rglob("*") if path.is_file()) if ".." not in prefix else []
    entry = "<Contents><Key>{}</Key><Size>{}</Size><ETag>0</ETag></Contents>"
    entries = "".join(entry.format(path.relative_to(bucket), path.stat().st_size) for path in files)
    return f"<ListBucketResult>{entries}</ListBucketResult>".encode()


class _Connection(asyncio.Protocol):
    """It serves GET, HEAD and listings. A write, which only a reader's lease makes, is accepted and forgotten."""

    def __init__(self, root: Path) -> None:
        self._root, self._received, self._has_continued = root, b"", False

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, is_whole, body = self._received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if is_whole and len(body) >= (int(length[1]) if length else 0):
            asyncio.get_running_loop().call_later(LATENCY, self._answer, head.decode())
            self._received, self._has_continued = b"", False
        elif is_whole and b"100-continue" in head and not self._has_continued:
            self._has_continued = True
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _answer(self, head: str) -> None:
        method, target, _ = head.split(" ", 2)
        path = self._root / unquote(target.partition("?")[0]).lstrip("/")
        status, headers, body = b"200 OK", _HEADERS, memoryview(b"")
        if "list-type" in (query := dict(parse_qsl(target.partition("?")[2]))):
            body = memoryview(_listing(path, query.get("prefix", "")))
        elif method in ("GET", "HEAD") and (".." in path.parts or not path.is_file()):
            status, body = b"404 Not Found", memoryview(_ABSENT)
        elif method in ("GET", "HEAD"):
            body = _mapped(path)
            if wanted := re.search(r"(?i)range: bytes=(\d+)-(\d*)", head):
                first, end = int(wanted[1]), min(int(wanted[2] or len(body)) + 1, len(body))
                headers += b"Content-Range: bytes %d-%d/%d\r\n" % (first, end - 1, len(body))
                status, body = b"206 Partial Content", body[first:end]
        if not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n" % (status, headers, len(body)))
            if method != "HEAD":
                self._transport.write(body)
                _sent[0] += len(body)


async def _serve(root: str, port: str) -> None:
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: _Connection(Path(root)), "127.0.0.1", int(port), backlog=1024):
        while await loop.run_in_executor(None, sys.stdin.readline):  # Until the benchmark ends.
            print(_sent[0], flush=True)
            _sent[0] = 0


@contextmanager
def buckets(root: Path) -> Iterator[tuple[str, Callable[[], int]]]:
    """Each subfolder is a bucket. Gives the endpoint, and a function for the bytes sent since its last call."""
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.bucket", str(root), str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:

        def bytes_sent() -> int:
            assert server.stdin and server.stdout
            server.stdin.write(b"\n")
            return int(server.stdout.readline())

        bytes_sent()
        yield f"http://127.0.0.1:{port}", bytes_sent


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
