"""200 web hosts on loopback addresses, each answering after 50 ms. It shares the cores, so it does little else."""

import asyncio
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trustme
import uvloop

from benchmarks.bench import caption, distinct_copy, photographs
from demo.local_airflow import free_port

ADDRESSES = [f"127.0.1.{number}" for number in range(1, 201)]
LATENCY = 0.05
_REPLY = b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s"


class _Connection(asyncio.Protocol):
    def __init__(self, images: list[bytes]) -> None:
        self._images = images
        self._request = b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._request += data
        if self._request.endswith(b"\r\n\r\n"):
            asyncio.get_running_loop().call_later(LATENCY, self._answer, self._request)
            self._request = b""

    def _answer(self, request: bytes) -> None:
        name = request.split(b" ", 2)[1][1:].removesuffix(b".jpg")
        body = distinct_copy(self._images[int(name) % len(self._images)], int(name)) if name.isdigit() else b""
        if not self._transport.is_closing():
            self._transport.write(_REPLY % (b"200 OK" if body else b"404 Not Found", len(body), body))


async def _serve(photos: str, port: str, certificate: str | None = None) -> None:
    images = [path.read_bytes() for path in photographs(Path(photos))]
    context = None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: _Connection(images), ADDRESSES, int(port), ssl=context, backlog=1024):
        print("ready", flush=True)
        await loop.run_in_executor(None, sys.stdin.read)  # Until the benchmark ends.


@contextmanager
def hosts(photos: Path, folder: Path, scheme: str) -> Iterator[Callable[[int], Path]]:
    """Gives a function that writes `list.tsv` with that many URLs. Their authority's certificate is `authority.pem`."""
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.hosts", str(photos), str(port)]
    if scheme == "https":
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "authority.pem")
        authority.issue_cert(*ADDRESSES).private_key_and_cert_chain_pem.write_to_path(folder / "hosts.pem")
        command.append(str(folder / "hosts.pem"))

    def write_list(count: int) -> Path:
        rows = (f"{scheme}://{ADDRESSES[n % len(ADDRESSES)]}:{port}/{n}.jpg\t{caption(n)}\n" for n in range(count))
        (folder / "list.tsv").write_text("url\tcaption\n" + "".join(rows))
        return folder / "list.tsv"

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        if not server.stdout or not server.stdout.readline():
            sys.exit("the web hosts did not start")
        yield write_list


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
