"""A pack: encoded images end to end, with no framing. A table beside it says where each one lies."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple, Self

from prep_ops.errors import CheckError


class Place(NamedTuple):
    sha256: bytes
    offset: int
    length: int


class PackWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._file = path.open("wb", buffering=2**16)
        self._hasher = hashlib.sha256()
        self._places: dict[bytes, Place] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def sha256(self) -> str:
        return self._hasher.hexdigest()

    def flush(self) -> None:
        self._file.flush()

    def add(self, data: bytes, sha256: bytes | None = None) -> Place:
        """Equal images share one copy."""
        sha256 = sha256 or hashlib.sha256(data).digest()
        if sha256 not in self._places:
            self._file.write(data)
            self._hasher.update(data)
            self._places[sha256] = Place(sha256, self.size, len(data))
            self.size += len(data)
        return self._places[sha256]


def read_image(pack: Path, place: Place) -> bytes:
    with open(pack, "rb", buffering=0) as file:
        return checked(os.pread(file.fileno(), place.length, place.offset), place, str(pack))


def checked(data: bytes, place: Place, pack: str) -> bytes:
    if hashlib.sha256(data).digest() != place.sha256:
        raise CheckError(f"{pack} is damaged: the image at byte {place.offset} does not match its SHA-256")
    return data
