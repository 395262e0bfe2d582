"""Fetching many URLs at once: redirects, retries, and a fair share of connections for each host."""

import asyncio
import itertools
import math
import random
import resource
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urljoin

import uvloop
from yarl import URL

from prep_ops.errors import TRANSIENT_REASONS, Drop, StoreError
from prep_ops.fetch.access import all_headers, for_host
from prep_ops.fetch.validators import Fetched, Validators
from prep_ops.fetch.verdicts import is_refusal, retry_after, status_failure
from prep_ops.fetch.web import robots
from prep_ops.fetch.web.addresses import Dns
from prep_ops.fetch.web.client import Client, Reply, parse_url
from prep_ops.fetch.web.host import MAX_RETRY_AFTER, Host, HostGivenUp, Pace
from prep_ops.fetch.web.replies import REDIRECTS, is_placeholder, opt_out_in
from prep_ops.spec.sections import Download

_FIRST_BACKOFF = 0.25
_FREE_RETRIES = 4  # After a 429 that our own pace may have caused.
_DONE_BEFORE_THE_NEXT_LIST = 0.9
_SECONDS_BETWEEN_RAISES = 1.0
_FILES_FOR_OTHER_USES = 64
_FILES_FOR_A_CONNECTION = 6  # Its socket, a spooled body, its host's idle sockets, and those kept for the next list.
_KEPT_FOR_A_CONNECTION = 2
_SECONDS_KEPT = 15  # aiohttp closes a connection that is idle for longer.


Sink = Callable[[int, Fetched | Drop], None]


class _Kept(NamedTuple):
    client: Client
    sockets: int  # At most, but for those to the hosts that it was redirected to.
    since: float


class _Crowded(Drop):
    pass


class _ComeBackLater(Drop):
    pass


def _most_connections(wanted: int) -> int:
    """Raises the limit on open files as far as it will go, and stays within it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65_536, hard) if hard > 0 else 10_240), hard))
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(wanted, max(1, (files - _FILES_FOR_OTHER_USES) // _FILES_FOR_A_CONNECTION)) if files > 0 else wanted


class Downloader:
    """Runs its own event loop. Several threads may `fetch`; they share the limits, and go in order of arrival."""

    def __init__(self, settings: Download, spool: Path, tasks: int = 1) -> None:
        """`tasks` may be downloading at once, and each gets an equal share of what a named host allows."""
        self._settings = settings
        self._headers = all_headers()
        self._shares = {host: asyncio.Semaphore(most // tasks) for host, most in settings.host_limits.items()}
        self._paces = {host: Pace(most / tasks) for host, most in settings.host_megabits.items()}
        self._limited_clients: dict[str, Client] = {}
        self._kept: dict[URL, _Kept] = {}  # The oldest first.
        self._kept_sockets = 0
        self._spool = spool
        self._dns = Dns()
        self._robots = robots.Robots()
        self._proxies = urllib.request.getproxies()
        self._hosts: dict[URL, Host] = {}
        self._most = _most_connections(settings.connections)
        self._per_host = min(settings.per_host, self._most)
        self._connections = asyncio.Semaphore(self._most)
        self._open_hosts = asyncio.Semaphore(self._most)
        self._stopping = threading.Lock()
        self._floor = asyncio.Lock()
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        async def cancel_the_rest() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for client in (*self._limited_clients.values(), *(each.client for each in self._kept.values())):
                await client.close()

        with self._stopping:  # A list that came in after the cancelling would wait for ever.
            asyncio.run_coroutine_threadsafe(cancel_the_rest(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def fetch(self, requests: Sequence[tuple[str, Validators]], sink: Sink) -> None:
        """Give `sink` each request's number and answer, once, as it finishes."""
        with self._stopping:
            if self._loop.is_closed():
                raise StoreError("the downloader was stopped")
            fetching = asyncio.run_coroutine_threadsafe(self._fetch_all(requests, sink), self._loop)
        try:
            fetching.result()
        except BaseExceptionGroup as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None

    async def _fetch_all(self, requests: Sequence[tuple[str, Validators]], sink: Sink) -> None:
        nearly_done, finished = asyncio.Event(), 0

        def report(number: int, answer: Fetched | Drop) -> None:
            nonlocal finished
            sink(number, answer)
            finished += 1
            if finished >= len(requests) * _DONE_BEFORE_THE_NEXT_LIST:
                nearly_done.set()

        queues: dict[URL, list[tuple[int, URL, Validators]]] = defaultdict(list)
        for number, (text, validators) in enumerate(requests):
            try:
                url = parse_url(text)
                queues[url.origin()].append((number, url, validators))
            except Drop as drop:
                report(number, drop)
        # A list's last few slow URLs overlap the next list, and do not leave the connections idle.
        async with asyncio.TaskGroup() as tasks, self._floor:
            for origin in sorted(queues, key=lambda origin: -len(queues[origin])):
                await self._open_hosts.acquire()
                share = math.ceil(self._most * len(queues[origin]) / len(requests))
                tasks.create_task(self._drain(origin, queues[origin], share, report))
            if requests:
                await nearly_done.wait()

    async def _drain(self, origin: URL, queue: list[tuple[int, URL, Validators]], share: int, report: Sink) -> None:
        """Each connection costs a handshake, so a host gets more than its share only while some are idle."""
        # Shuffled, so that a run of bad URLs in the list is not taken for a dead host.
        random.Random(0).shuffle(queue)
        client = self._take_kept(origin) or Client(self._settings, self._dns, self._proxies, self._spool)
        started: list[asyncio.Task[None]] = []

        async def work() -> None:
            while queue:
                number, url, validators = queue.pop()
                report(number, await self._image(client, url, validators))

        try:
            with self._host(origin):
                async with asyncio.TaskGroup() as workers:
                    # More workers than turns, so that those in a backoff leave no turn unused.
                    most = min(len(queue), 2 * self._per_host)
                    while queue and len(started) < most:
                        if not started or not self._connections.locked():
                            more = min(len(started) or share, most - len(started))
                            started += [workers.create_task(work()) for _ in range(more)]
                        await asyncio.wait(started, timeout=_SECONDS_BETWEEN_RAISES)
        finally:
            self._open_hosts.release()
            await self._keep(origin, _Kept(client, len(started), time.monotonic()))

    def _take_kept(self, origin: URL) -> Client | None:
        if kept := self._kept.pop(origin, None):
            self._kept_sockets -= kept.sockets
        return kept.client if kept else None

    async def _keep(self, origin: URL, idle: _Kept) -> None:
        """The next part has mostly the same hosts, and each new connection costs a handshake."""
        old = list(itertools.takewhile(lambda each: self._kept[each].since < idle.since - _SECONDS_KEPT, self._kept))
        to_close = [self._take_kept(each) for each in (*old, origin)]
        if self._kept_sockets + idle.sockets <= _KEPT_FOR_A_CONNECTION * self._most:
            self._kept[origin] = idle
            self._kept_sockets += idle.sockets
        else:
            to_close.append(idle.client)
        for client in filter(None, to_close):
            await client.close()

    async def _image(self, client: Client, url: URL, validators: Validators) -> Fetched | Drop:
        try:
            reply = await self._with_retries(client, url, validators.conditions, is_image=True)
        except Drop as drop:
            return Drop(drop.reason, drop.detail, drop.status)  # Without the traceback, which holds buffers.
        if directive := opt_out_in(reply.headers.getall("X-Robots-Tag", ()), self._settings.opt_out):
            return Drop("opt_out", f"X-Robots-Tag: {directive}")
        if self._settings.opt_out and reply.headers.get("tdm-reservation", "").strip() == "1":
            return Drop("opt_out", "tdm-reservation: 1")
        return Fetched(reply.body if reply.status == 200 else None, Validators.of(reply.headers))

    @contextmanager
    def _host(self, origin: URL) -> Iterator[Host]:
        if origin not in self._hosts:
            self._hosts[origin] = Host(self._per_host)
        host = self._hosts[origin]
        host.users += 1
        try:
            yield host
        finally:
            host.users -= 1
            if not host.users:
                del self._hosts[origin]

    async def _with_retries(self, client: Client, url: URL, headers: dict[str, str], is_image: bool) -> Reply:
        retries = free_retries = 0
        with self._host(url.origin()) as host:
            while True:
                try:
                    return await self._follow(client, url, headers, is_image)
                except (HostGivenUp, robots.RobotsUnreachable, _ComeBackLater):
                    raise
                except Drop as drop:
                    if is_refusal(drop.reason, drop.status):
                        host.refused(drop)
                        raise
                    if drop.reason not in TRANSIENT_REASONS:
                        raise
                    if isinstance(drop, _Crowded) and free_retries < _FREE_RETRIES:
                        free_retries += 1
                        continue
                    if not host.worth_retrying(drop) or retries == self._settings.retries:
                        host.failed(drop)
                        raise
                await asyncio.sleep(_FIRST_BACKOFF * 2**retries * random.uniform(1, 1.5))
                retries += 1

    async def _follow(self, client: Client, url: URL, headers: dict[str, str], is_image: bool) -> Reply:
        async def robots_file(address: URL) -> bytes:
            return (await self._with_retries(client, address, {}, is_image=False)).body

        seconds_left, was_secure, asked = self._settings.timeout, False, url
        for hop in range(self._settings.max_redirects + 1 if is_image else 6):
            if is_image and is_placeholder(url, asked):
                raise Drop("placeholder", str(url))
            if is_image and self._settings.robots:
                await self._robots.check(url, url.origin(), robots_file)
            was_secure |= url.scheme == "https"
            # A redirect from HTTPS must not get a secret sent in the clear.
            named = None if was_secure and url.scheme == "http" else for_host(self._headers, url.raw_host, url.port)
            sent = headers | self._headers[named] if named else headers
            try:
                reply, seconds = await self._ask(client, url, sent, seconds_left, is_image)
            except Drop as drop:
                if drop.reason == "tls" and hop and not is_image:  # Another host's certificate, not the images' own.
                    raise Drop("connection", f"a redirect to {url.host}: {drop.detail}") from None
                raise
            if reply.status == 200 or (reply.status == 304 and headers):
                return reply
            if reply.status not in REDIRECTS or "Location" not in reply.headers:
                raise status_failure(reply.status)
            try:
                url = parse_url(urljoin(str(url), reply.headers["Location"]))
            except ValueError:
                raise Drop("http_error", f"a redirect to {reply.headers['Location']}") from None
            seconds_left -= seconds
        raise Drop("http_error", "too many redirects")

    def _within_limit(self, client: Client, url: URL) -> tuple[Client, AbstractAsyncContextManager[None]]:
        """A host with a limit has one client, however it is reached, so that idle connections count too."""
        if not (name := for_host(self._shares, url.raw_host, url.port)):
            return client, nullcontext()
        if name not in self._limited_clients:
            self._limited_clients[name] = Client(self._settings, self._dns, self._proxies, self._spool)
        return self._limited_clients[name], self._shares[name]

    async def _ask(
        self, client: Client, url: URL, headers: dict[str, str], seconds: float, is_image: bool
    ) -> tuple[Reply, float]:
        """One request and the time that it took. Waiting for a turn does not count against the deadline."""
        cap = self._settings.max_bytes if is_image else robots.MAX_BYTES
        client, share = self._within_limit(client, url)
        pace = self._paces.get(for_host(self._paces, url.raw_host, url.port) or "")
        with self._host(url.origin()) as host:
            async with host.turn(), share, pace or nullcontext(), self._connections:
                asked_at = time.monotonic()
                reply = await client.get(url, headers, seconds, cap, cut_at_cap=not is_image)
                if pace:
                    pace.count(len(reply.body), asked_at)
                wait = retry_after(reply.headers.get("Retry-After")) if reply.status in (429, 503) else None
                if reply.status == 429 or wait is not None:
                    drop = status_failure(reply.status)
                    crowded = host.throttled(asked_at, wait, drop)
                    if wait and wait > MAX_RETRY_AFTER:
                        raise _ComeBackLater(drop.reason, f"{drop.detail}, Retry-After {wait:.0f} s")
                    raise _Crowded(drop.reason, drop.detail) if crowded and reply.status == 429 else drop
                if reply.status < 500 and reply.status not in (403, 407, 408):
                    host.answered()
                return reply, time.monotonic() - asked_at
