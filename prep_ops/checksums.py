"""A picture is hashed once with SHA-256, which names it. Checks for damage use XXH3, which is many times as fast."""

import hashlib
import zlib
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest, xxh3_128

# Of some bytes within a file: a number from `quick_checksum`, a CRC-32, or a SHA-256 or its start.
Checksum = int | bytes

_QUICK = 2**62  # This bit tells them from a CRC-32, and leaves the sign free.


def quick_checksum(data: bytes | memoryview) -> int:
    return _QUICK | xxh3_64_intdigest(data) % _QUICK


def has_checksum(data: bytes | memoryview, checksum: Checksum) -> bool:
    if isinstance(checksum, bytes):
        return hashlib.sha256(data).digest().startswith(checksum)
    return (quick_checksum if checksum >= _QUICK else zlib.crc32)(data) == checksum


def hasher_for(checksum: str) -> Any:
    """A whole file's checksum is in hex. That of a file of pictures is an XXH3 of 128 bits, and any other a SHA-256."""
    return xxh3_128() if len(checksum) == 32 else hashlib.sha256()


def file_has(path: str | Path, checksum: str) -> bool:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, lambda: hasher_for(checksum)).hexdigest() == checksum
