"""Taking the metadata out of an encoded image, for when Pillow refuses the whole file because of it."""

import re
import struct
from collections.abc import Iterator

_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_JPEG_EXIF, _JPEG_ADOBE, _JPEG_COMMENT, _JPEG_SCAN = 0xE1, 0xEE, 0xFE, 0xDA
_JPEG_SEGMENT = re.compile(rb"\xff+([^\x00\xff])(..)", re.DOTALL)
_AVIF_METADATA_ITEM = re.compile(rb"(infe\x02.{7})(?:Exif|mime)", re.DOTALL)
# XMP, IPTC, Photoshop, EXIF, the colour profile, GPS and interoperability.
_TIFF_METADATA_TAGS = (700, 33723, 34377, 34665, 34675, 34853, 40965)
_TIFF_UNUSED_TAG, _TIFF_SHORT = 65000, 3


def plainer_copies(data: bytes, extension: str) -> Iterator[bytes]:
    """The same pixels with less and less around them. EXIF goes last, since it says which way is up."""
    if strip := {"png": _png, "jpg": _jpeg, "avif": _avif, "tif": _tiff}.get(extension):
        try:
            copies = dict.fromkeys(strip(data, keep_exif) for keep_exif in (True, False))
        except struct.error:  # The structure itself is broken.
            return
        yield from (copy for copy in copies if copy != data)


def _png(data: bytes, keep_exif: bool) -> bytes:
    kept, at = [data[:8]], 8
    while at + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name in _PNG_PIXEL_CHUNKS or (keep_exif and name == b"eXIf"):
            kept.append(data[at : at + length + 12])
        at += length + 12
    return b"".join(kept)


def _jpeg(data: bytes, keep_exif: bool) -> bytes:
    kept, at = [data[:2]], 2
    while (segment := _JPEG_SEGMENT.match(data, at)) and (marker := segment[1][0]) != _JPEG_SCAN:
        end = segment.start(2) + int.from_bytes(segment[2])
        # Adobe's segment says how the colours are encoded.
        is_metadata = marker == _JPEG_COMMENT or (0xE0 <= marker <= 0xEF and marker != _JPEG_ADOBE)
        if not is_metadata or (keep_exif and marker == _JPEG_EXIF):
            kept.append(data[at:end])
        at = end
    return b"".join([*kept, data[at:]])


def _avif(data: bytes, keep_exif: bool) -> bytes:
    """Items are renamed and not cut out, since the file holds offsets."""
    return data if keep_exif else _AVIF_METADATA_ITEM.sub(rb"\1skip", data)


def _tiff(data: bytes, keep_exif: bool) -> bytes:
    """Entries are overwritten and not cut out, since the file holds offsets. The orientation is a tag of its own."""
    order = "<" if data.startswith(b"II") else ">"
    (table,) = struct.unpack_from(f"{order}I", data, 4)
    (count,) = struct.unpack_from(f"{order}H", data, table)
    copy = bytearray(data)
    for at in range(table + 2, table + 2 + 12 * count, 12):
        if struct.unpack_from(f"{order}H", data, at)[0] in _TIFF_METADATA_TAGS:
            struct.pack_into(f"{order}HHII", copy, at, _TIFF_UNUSED_TAG, _TIFF_SHORT, 1, 0)
    return bytes(copy)
