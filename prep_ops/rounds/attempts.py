"""Who does the shares of a step's rounds. Tasks load this, so it imports little."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Attempt(NamedTuple):
    """One try of one step. Without one, a step does its shares itself, in turn."""

    name: str  # No other try has it.
    resumes: bool = False  # Whether it has handed out a round before.
    hands_out: bool = False
    # In a helper: the round, and what picks its own of the shares.
    helps_with: tuple[str, Callable[[list[int]], list[int]]] | None = None


class HandedOut(Exception):
    """The step stops until helpers have done a round."""

    def __init__(self, round: str, shares: int, in_a_task: int) -> None:
        self.round, self.shares, self.in_a_task = round, shares, in_a_task


class SharesDone(Exception):
    """A helper stops."""


_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
current_attempt = _attempt.get


@contextmanager
def attempting(attempt: Attempt | None) -> Iterator[None]:
    token = _attempt.set(attempt)
    try:
        yield
    finally:
        _attempt.reset(token)
