"""A container holds images that need no URL: a folder, an archive, a table or an array."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from prep_ops.clouds import cloud_of
from prep_ops.errors import Drop, StoreError, if_too_large
from prep_ops.fetch.locations import Ranged, find_file, in_bucket, is_http, ranged
from prep_ops.store.documents import Data, digest

Members = Iterator[tuple[str, bytes | Drop]]


class Container(Data):
    kind: str
    location: str
    size: int = 0
    stored_at: str | None = None
    options: dict[str, Any] = {}


class Reading(NamedTuple):
    """A request for some of a container's members."""

    container: Container
    location: str
    members: Sequence[str]
    max_bytes: int
    scratch: Path

    @property
    def file(self) -> Ranged:
        if not is_http(self.location):
            found = find_file(self.location)
            if not found or found.size != self.container.size:
                raise StoreError(f"{self.location} is missing on this machine, or has changed since the plan")
        return ranged(self.location, self.container.size)

    def local(self) -> Path:
        if not cloud_of(self.file.name):
            return Path(self.location)
        store, key = in_bucket(self.location)
        store.download(key, target := self.scratch / digest(self.location))
        return target

    def over_cap(self, size: int) -> Drop | None:
        return if_too_large(size, self.max_bytes)
