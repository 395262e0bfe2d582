"""Zip and tar members, read into memory and never unpacked: no member name ever becomes a path."""

import gzip
import io
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import IO

from prep_ops.concurrency import thread_map
from prep_ops.errors import Drop, InputError
from prep_ops.fetch.containers.container import Members, Reading
from prep_ops.fetch.locations import Ranged

_LOCAL_HEADER = struct.Struct("<26xHH")
_HEADER_SLACK = 512
ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, EOFError)
_ZSTD = b"\x28\xb5\x2f\xfd"
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|" + re.escape(_ZSTD))
START_BYTES = 16


@contextmanager
def archive_errors_explained(location: str) -> Iterator[None]:
    try:
        yield
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{location}: the archive is damaged or cut short: {error}") from None


def read_zip(reading: Reading) -> Members:
    file = reading.file
    with archive_errors_explained(file.name), file.open() as stream, zipfile.ZipFile(stream) as archive:
        entries = [archive.NameToInfo[member] for member in reading.members if member in archive.NameToInfo]

    def read(entry: zipfile.ZipInfo) -> tuple[str, bytes | Drop]:
        return entry.filename, reading.over_cap(max(entry.file_size, entry.compress_size)) or _zip_member(file, entry)

    yield from thread_map(read, entries, threads=16) if file.is_remote else map(read, entries)


def _zip_member(file: Ranged, entry: zipfile.ZipInfo) -> bytes | Drop:
    """One ranged read, where `ZipFile` would make several and allow only one at a time."""
    wanted = _LOCAL_HEADER.size + _HEADER_SLACK + entry.compress_size
    span = file.read(entry.header_offset, min(wanted, file.size - entry.header_offset))
    try:
        start = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(span))
        data = span[start : start + entry.compress_size]
        if len(data) < entry.compress_size:
            data = file.read(entry.header_offset + start, entry.compress_size)
        return zipfile.ZipExtFile(io.BytesIO(data), "r", entry).read(entry.file_size + 1)
    except (*ARCHIVE_ERRORS, struct.error, NotImplementedError) as error:
        return Drop("undecodable", f"damaged in its archive: {error}")


def is_zip(start: bytes) -> bool:
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def span_of(entry: tarfile.TarInfo) -> str:
    return f"{entry.offset_data}+{entry.size}"


def any_tar_files(stream: IO[bytes], location: str) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Of a seekable tar, plain or compressed as its bytes say. Links come too, with no content."""
    start = stream.read(START_BYTES)
    stream.seek(0)
    if not start.startswith(_ZSTD):
        yield from tar_files(stream, location, "r|*" if _COMPRESSED.match(start) else "r:", with_links=True)
        return
    import pyarrow as pa

    try:
        yield from tar_files(pa.CompressedInputStream(stream, "zstd"), location, "r|", with_links=True)
    except OSError as error:
        raise InputError(f"{location}: the archive is damaged or cut short: {error}") from None


def tar_files(
    stream: IO[bytes], location: str, mode: str = "r|*", with_links: bool = False
) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Each regular file in turn, with a name that has no leading `./`."""
    with archive_errors_explained(location), tarfile.open(fileobj=stream, mode=mode) as archive:  # type: ignore[call-overload]
        while entry := archive.next():
            archive.members.clear()  # Otherwise every header stays in memory.
            entry.name = entry.name.removeprefix("./")
            if entry.isfile():
                yield entry, archive.extractfile(entry)
            elif with_links and (entry.islnk() or entry.issym()):
                yield entry, io.BytesIO()
        # tarfile takes a file that stops between two members, or at a garbled header, for a whole one.
        stopped_early = archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE
        if stopped_early or any(archive.fileobj.read(tarfile.BLOCKSIZE)):
            raise EOFError("it has no end marker")


def read_tar(reading: Reading, name_of: Callable[[tarfile.TarInfo], str] = attrgetter("name")) -> Members:
    """One pass, which stops at the last member that is wanted."""
    wanted = set(reading.members)
    with reading.file.open() as stream, archive_errors_explained(reading.location):
        for entry, content in any_tar_files(stream, reading.location):
            if entry.isfile() and (member := name_of(entry)) in wanted:
                wanted.remove(member)
                yield member, reading.over_cap(entry.size) or content.read()
                if not wanted:
                    return


def read_spans(reading: Reading) -> Members:
    """Members of a plain tar, named `<offset>+<length>`."""
    with reading.file.open() as stream:
        for member in reading.members:
            offset, length = map(int, member.split("+"))
            stream.seek(offset)
            yield member, reading.over_cap(length) or stream.read(length)


def read_archive(reading: Reading) -> Members:
    """A zip or any tar, whatever it is named. A tar's members are named by their spans, which are never alike."""
    file = reading.file
    if is_zip(start := file.read(0, min(START_BYTES, file.size))):
        return read_zip(reading)
    return read_tar(reading, span_of) if _COMPRESSED.match(start) else read_spans(reading)


def is_compressed(file: Ranged) -> bool:
    return bool(_COMPRESSED.match(file.read(0, min(START_BYTES, file.size))))
