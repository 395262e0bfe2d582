"""A pack: encoded images end to end, with no framing. A table beside it says where each one lies."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from prep_ops.checksums import Checksum, quick_checksum
from prep_ops.formats.writeback import HashedFile
from prep_ops.spans import read_span


class Place(NamedTuple):
    sha256: bytes
    offset: int
    length: int
    quick: int | None  # Its quick checksum. A migrated pack has none.

    @property
    def checksum(self) -> Checksum:
        return self.quick or self.sha256

    def read(self, pack: Path) -> bytes:
        """What lies there, unchecked."""
        return read_span(pack, self.offset, self.length)


class PackWriter(HashedFile):
    def __init__(self, path: Path, *, to_store: bool = True) -> None:
        super().__init__(path, to_store=to_store)
        self._places: dict[bytes, Place] = {}

    def add(self, data: bytes, sha256: bytes | None = None) -> Place:
        """Equal images share one copy."""
        sha256 = sha256 or hashlib.sha256(data).digest()
        if sha256 not in self._places:
            self._places[sha256] = Place(sha256, self.size, self.write(data), quick_checksum(data))
        return self._places[sha256]


class ScratchPack(PackWriter):
    """One that is decoded at once and never stored."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, to_store=False)
