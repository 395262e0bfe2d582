"""Files that readers work out from stored ones, and map from the machine's cache. Each ends with its checksum."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from prep_ops.errors import CheckError
from prep_ops.store.cache import Cache

_ATTEMPTS = 3


def _mapped(path: Path) -> pa.Buffer:
    with pa.memory_map(str(path)) as file:  # The mapping outlives the file, and holds no descriptor.
        return file.read_buffer()


def _checksum(data: pa.Buffer) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def derived_file(cache: Cache, source_sha256: str, name: str, write: Callable[[Path], object]) -> pa.Buffer:
    """`write` runs under one of the cache's locks, so it must not use the cache."""
    written: list[pa.Buffer] = []  # Mapped at once, since a small cache may evict it before it can be opened.

    def write_sealed(target: Path) -> None:
        write(target)
        written.append(_mapped(target))
        with target.open("ab") as file:
            file.write(_checksum(written[0]))

    key = cache.derived_key(source_sha256, name)
    for _ in range(_ATTEMPTS):
        path = cache.get(key, write_sealed)
        if written:
            return written[0]
        with suppress(FileNotFoundError):
            sealed = _mapped(path)
            if len(sealed) >= 4 and _checksum(sealed[:-4]) == sealed[-4:].to_pybytes():
                return sealed[:-4]
        cache.forget(key)
    raise CheckError(f"the cache ($PREP_OPS_CACHE) does not keep {key} as it was written")
