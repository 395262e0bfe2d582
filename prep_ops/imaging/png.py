"""Proving a PNG without building its pixels, which is most of a decode's work.

Once the rows have inflated and each names a known filter, nothing is left that could fail. Whatever is unusual is
left to Pillow.
"""

import struct
import zlib
from typing import NamedTuple

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")
_AFTER_HEADER = len(_SIGNATURE) + 12 + _HEADER.size
_CHANNELS = {0: 1, 2: 3, 3: 1}  # By colour type: grey, RGB and palette. The others are converted anyway.
_UNUSUAL = (b"IHDR", b"acTL", b"fcTL", b"fdAT")
_LAST_FILTER = 4
_PIECE_BYTES = 2**15  # Which inflate to 33 MB at most.


class Png(NamedTuple):
    width: int
    height: int
    row_bytes: int  # With the filter's.
    rows: bytes  # Compressed.
    one_pixel: bytes  # The same file around a single pixel, for Pillow to judge the metadata.

    def inflates(self) -> bool:
        from zlib_ng import zlib_ng  # Faster than Python's zlib, and what Pillow's wheels inflate with.

        inflater, at, size = zlib_ng.decompressobj(), 0, self.row_bytes * self.height
        try:
            for start in range(0, len(self.rows), _PIECE_BYTES):
                block = inflater.decompress(self.rows[start : start + _PIECE_BYTES])
                filters = block[-at % self.row_bytes :: self.row_bytes]
                at += len(block)
                if max(filters, default=0) > _LAST_FILTER or at > size or inflater.unused_data:
                    return False
        except zlib_ng.error:  # type: ignore[misc]
            return False
        return inflater.eof and at == size


def usual_png(data: bytes) -> Png | None:
    """None unless it is a still PNG of 8 bits, with no alpha and no interlacing."""
    header = data[16 : 16 + _HEADER.size]
    if len(header) < _HEADER.size or not data.startswith(_SIGNATURE + _chunk(b"IHDR", header)):
        return None
    width, height, bits, colours, *methods = _HEADER.unpack(header)
    if not (width and height and bits == 8 and colours in _CHANNELS) or any(methods):
        return None
    view, at, first, pieces = memoryview(data), _AFTER_HEADER, 0, list[memoryview]()
    while at + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name in _UNUSUAL or at + length + 12 > len(data):
            return None
        if name == b"IDAT":
            first = first or at
            pieces.append(view[at + 8 : at + 8 + length])
        elif first:
            break
        at += length + 12
    if not first:
        return None
    channels = _CHANNELS[colours]
    start = _SIGNATURE + _chunk(b"IHDR", _HEADER.pack(1, 1, bits, colours, *methods)) + data[_AFTER_HEADER:first]
    one_pixel = start + _chunk(b"IDAT", zlib.compress(bytes(1 + channels))) + data[at:]
    return Png(width, height, 1 + width * channels, b"".join(pieces), one_pixel)


def _chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
