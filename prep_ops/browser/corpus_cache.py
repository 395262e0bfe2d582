"""What the browser remembers of each corpus between requests. Corpora share nothing, so none can hold up another."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cachetools import TTLCache

from prep_ops.browser.tables import LocalTables
from prep_ops.browser.waiting import SharedCalls
from prep_ops.corpus.manifest import Tombstone
from prep_ops.corpus.tombstones import load_tombstones
from prep_ops.errors import InputError, StoreError
from prep_ops.lookup.builds import load_build, require_rows
from prep_ops.lookup.corpora import Health, health
from prep_ops.lookup.index import Index, Line, line_at, open_index
from prep_ops.lookup.pictures import require_place, why_no_picture
from prep_ops.reading.contents import Contents
from prep_ops.reading.withdrawn import later_takedowns
from prep_ops.store.base import Store
from prep_ops.store.repository import Repository

_PAGES_AT_ONCE = 4
_SECONDS_IN_THE_QUEUE = 30


class Place(NamedTuple):
    """Where a corpus is."""

    open_store: Callable[[], Store]
    spec_fault: str | None = None


class Build(NamedTuple):
    contents: Contents
    takedowns: tuple[str, ...]  # Those that came after it.
    barred: Tombstone

    @property
    def key(self) -> tuple[object, ...]:
        return self.contents.manifest.id, self.contents.manifest.revision, self.takedowns


class CorpusCache:
    def __init__(self, corpus: Repository) -> None:
        self.corpus = corpus
        self._shared_calls = SharedCalls()
        self._tables = LocalTables(corpus)
        self._turns = threading.Semaphore(_PAGES_AT_ONCE)
        self._lock = threading.Lock()
        self._contents: TTLCache[str, Contents] = TTLCache(4, ttl=600)
        self._placed: TTLCache[tuple[object, ...], Line] = TTLCache(2_000, ttl=600)
        self._tombstones = functools.lru_cache(2)(functools.partial(load_tombstones, corpus))

    def health(self) -> Health:
        try:
            return self._shared_calls("health", lambda: health(self.corpus))
        except StoreError as error:
            return Health(fault=str(error))

    def find_build(self, build: str) -> Build | None:
        """The manifest and the takedowns are read for every request, so a takedown counts at once."""
        return self._shared_calls(("build", build), lambda: self._open(build))

    def build(self, build: str) -> Build:
        if found := self.find_build(build):
            return found
        raise InputError(f"{self.corpus.name} has no release {build}: it never had, or it was retired")

    def _open(self, build: str) -> Build | None:
        if not (manifest := load_build(self.corpus, build)):
            return None
        with self._lock:
            contents = self._contents.get(build)
            if not contents or contents.manifest != manifest:
                contents = self._contents[build] = Contents(self.corpus, manifest)
        return Build(contents, names := later_takedowns(contents), self._tombstones(names))

    @contextmanager
    def turn(self) -> Iterator[None]:
        if not self._turns.acquire(timeout=_SECONDS_IN_THE_QUEUE):
            raise StoreError(f"too many pages of {self.corpus.name} are waiting for its store; try again")
        try:
            yield
        finally:
            self._turns.release()

    @contextmanager
    def index(self, build: Build) -> Iterator[Index]:
        with self.turn(), open_index(require_rows(build.contents), self._tables, build.barred) as index:
            yield index

    def beside(self, index: Index, build: Build) -> Index:
        """Another build, in the same database."""
        return Index(build.contents, index.db, self._tables, build.barred)

    def expect_requests(self, build: Build, lines: Iterable[Line]) -> None:
        """A page has already found its pictures' lines, so their own requests need no search."""
        placed = [line for line in lines if line["part"] and not why_no_picture(line)]
        with self._lock:
            self._placed.update({(*build.key, line["position"]): line for line in placed})

    def placed_line(self, build: Build, position: int) -> Line:
        with self._lock:
            line = self._placed.get((*build.key, position))
        if line:
            return line
        with self.index(build) as index:
            return require_place(index, line_at(index, position))
