"""Where each picture lies in an LMDB's file, so that it can be read by range and checked without the library.

The library does not tell a value's offset, so the B-tree of the 0.9 file format is walked here.
"""

import mmap
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from prep_ops.formats.lmdb_file import LENGTH_KEY
from prep_ops.formats.tables import OFFSETS

_PAGE_HEADER = struct.Struct("<10xHH2x")  # Flags, and the end of the list of nodes.
_META = struct.Struct("<40xI84xQ8xQ")  # Page size, the main tree's root, and the transaction that wrote it.
_NODE = struct.Struct("<IHH")  # A value's length or a child's page; flags or that page's high bits; the key's length.
_BRANCH_PAGE = _VALUE_HAS_ITS_OWN_PAGES = 1


def _values(data: mmap.mmap) -> Iterator[tuple[bytes, int, int]]:
    """Each key, with its value's offset and length."""
    page_size = _META.unpack_from(data)[0]
    _, root, _ = max((_META.unpack_from(data, at) for at in (0, page_size)), key=lambda meta: meta[2])
    pages = [root]
    while pages:
        page = pages.pop() * page_size
        page_flags, end = _PAGE_HEADER.unpack_from(data, page)
        for (node,) in struct.iter_unpack("<H", data[page + _PAGE_HEADER.size : page + end]):
            number, flags, key_length = _NODE.unpack_from(data, page + node)
            if page_flags & _BRANCH_PAGE:
                pages.append(number | flags << 32)
                continue
            offset = page + node + _NODE.size + key_length
            key = data[offset - key_length : offset]
            if flags & _VALUE_HAS_ITS_OWN_PAGES:
                offset = struct.unpack_from("<Q", data, offset)[0] * page_size + _PAGE_HEADER.size
            yield key, offset, number


def offsets_table(path: Path) -> pa.Table:
    """The file must have been checked."""
    lines = []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for key, offset, length in _values(data):
            if key != LENGTH_KEY:
                size, _, slot = key.decode().partition("-")
                lines.append((size, int(slot), offset, length, zlib.crc32(data[offset : offset + length])))
    return pa.table(list(zip(*sorted(lines), strict=True)), schema=OFFSETS) if lines else OFFSETS.empty_table()
