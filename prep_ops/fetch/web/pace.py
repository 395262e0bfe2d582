"""Keeping the average bandwidth from one host under a limit."""

import asyncio
import time


class Pace:
    """Each request waits for the time that the replies before it would have taken at the limit."""

    def __init__(self, megabits: float) -> None:
        self._seconds_for_a_byte = 8 / (megabits * 1e6)
        self._free_at = 0.0

    async def __aenter__(self) -> None:
        while (seconds := self._free_at - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def __aexit__(self, *_: object) -> None:
        pass

    def count(self, size: int, asked_at: float) -> None:
        self._free_at = max(self._free_at, asked_at) + size * self._seconds_for_a_byte
