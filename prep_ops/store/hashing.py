"""Checking bytes that this process wrote, for a tenth of what a second SHA-256 would cost.

A quick hash guards against damage only. It never names anything, and is never stored.
"""

import hashlib
from pathlib import Path
from typing import Any

from prep_ops.store.base import file_sha256

try:
    from xxhash import xxh3_128
except ModuleNotFoundError:  # The reader's package goes without it.
    xxh3_128 = None  # type: ignore[assignment, misc]

_quick_hashes: dict[str, bytes] = {}  # By the SHA-256 of the same file. There are a few for each part.


class Hasher:
    """A file's SHA-256. It also notes a quick hash of the same bytes."""

    def __init__(self) -> None:
        self._sha256, self._quick = hashlib.sha256(), None if xxh3_128 is None else xxh3_128()

    def update(self, data: Any) -> None:
        self._sha256.update(data)
        if self._quick:
            self._quick.update(data)

    def hexdigest(self) -> str:
        sha256 = self._sha256.hexdigest()
        if self._quick:
            _quick_hashes[sha256] = self._quick.digest()
        return sha256


def has_sha256(path: Path, sha256: str) -> bool:
    if not (quick := _quick_hashes.get(sha256)):
        return file_sha256(path) == sha256
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, xxh3_128).digest() == quick
