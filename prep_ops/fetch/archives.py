"""Zip and tar members, read into memory and never unpacked: no member name ever becomes a path."""

import io
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from prep_ops.concurrency import thread_map
from prep_ops.errors import Drop, InputError
from prep_ops.fetch.containers import Members, Reading
from prep_ops.fetch.locations import Ranged

_LOCAL_HEADER = struct.Struct("<26xHH")
_HEADER_SLACK = 512
ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)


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


def tar_files(stream: IO[bytes], location: str, mode: str = "r|*") -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Each regular file in turn, with a name that has no leading `./`."""
    with archive_errors_explained(location), tarfile.open(fileobj=stream, mode=mode) as archive:  # type: ignore[call-overload]
        while entry := archive.next():
            archive.members.clear()  # Otherwise every header stays in memory.
            if entry.isfile():
                entry.name = entry.name.removeprefix("./")
                yield entry, archive.extractfile(entry)
        # tarfile takes a file that stops between two members, or at a garbled header, for a whole one.
        stopped_early = archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE
        if stopped_early or any(archive.fileobj.read(tarfile.BLOCKSIZE)):
            raise EOFError("it has no end marker")


def read_tar(reading: Reading) -> Members:
    """One pass, which stops at the last member that is wanted."""
    wanted = set(reading.members)
    with reading.file.open() as stream, archive_errors_explained(reading.location):
        for entry, content in tar_files(stream, reading.location):
            if entry.name in wanted:
                wanted.remove(entry.name)
                yield entry.name, reading.over_cap(entry.size) or content.read()
                if not wanted:
                    return


def read_spans(reading: Reading) -> Members:
    """Members of a plain tar, named `<offset>+<length>`."""
    with reading.file.open() as stream:
        for member in reading.members:
            offset, length = map(int, member.split("+"))
            stream.seek(offset)
            yield member, reading.over_cap(length) or stream.read(length)
