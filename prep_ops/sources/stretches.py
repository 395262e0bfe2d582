"""Reading a list many rows at a time, which is several times as fast as one by one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from prep_ops.store.documents import digest

Block = TypeVar("Block")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Stretch(Generic[Block]):
    """Some megabytes of a list, or a whole file. It is parsed only if its blocks are asked for."""

    key: str | None  # Stretches with one key have the same rows, but for the places that their faults name.
    place: str  # What those places follow from.
    blocks: Iterable[Callable[[], Block]]  # Each may be called in another thread.

    def changed(self, change: Callable[[Block], Other], *depends_on: Any) -> "Stretch[Other]":
        blocks = (partial(_changed, change, make) for make in self.blocks)
        return Stretch(self.key and digest(self.key, *depends_on), self.place, blocks)


def _changed(change: Callable[[Block], Other], make: Callable[[], Block]) -> Other:
    return change(make())
