"""robots.txt, as RFC 9309 has it, read once for each origin."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from cachetools import LRUCache
from protego import Protego
from yarl import URL

from prep_ops.errors import TRANSIENT_REASONS, Drop
from prep_ops.fetch.urls import AGENT_TOKEN

MAX_BYTES = 512 * 1024
_RULES_SECONDS = 24 * 3600
_FAILURE_SECONDS = 120
_ORIGINS_KEPT = 5_000

Rules = Protego | Drop | None


class Robots:
    def __init__(self) -> None:
        self._rules: LRUCache[URL, asyncio.Task[tuple[float, Rules]]] = LRUCache(_ORIGINS_KEPT)

    async def check(self, url: URL, origin: URL, fetch: Callable[[URL], Awaitable[bytes]]) -> None:
        task = self._rules.get(origin)
        if task is None or (task.done() and task.result()[0] < time.monotonic()):
            task = self._rules[origin] = asyncio.create_task(_read(origin, fetch))
        _, rules = await task
        if isinstance(rules, Drop):
            raise RobotsUnreachable(rules.reason, f"robots.txt: {rules.detail}")
        if rules and not rules.can_fetch(str(url), AGENT_TOKEN):
            raise Drop("robots", "disallowed by robots.txt")


class RobotsUnreachable(Drop):
    """Nothing may be fetched from the origin for now. The file's own attempts have been used up."""


async def _read(origin: URL, fetch: Callable[[URL], Awaitable[bytes]]) -> tuple[float, Rules]:
    try:
        text = (await fetch(origin / "robots.txt")).decode("utf-8-sig", errors="replace")
    except Drop as drop:
        if drop.reason in (*TRANSIENT_REASONS, "tls", "private_host"):
            return time.monotonic() + _FAILURE_SECONDS, drop
        return time.monotonic() + _RULES_SECONDS, None  # "Unavailable": everything is allowed.
    return time.monotonic() + _RULES_SECONDS, Protego.parse(text)
