"""Images that are files in a folder or under a bucket's prefix, or that wait in a plan's spool."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from urllib.parse import quote, unquote_to_bytes

from prep_ops.clouds import cloud_of
from prep_ops.concurrency import thread_map
from prep_ops.errors import Drop, StoreError
from prep_ops.fetch.containers.container import Members, Reading
from prep_ops.fetch.locations import in_bucket, join

_ESCAPED = "/%"  # No relative name starts so.


def as_member(name: str) -> str:
    """A file's name as text that a table can hold, even if its bytes are not UTF-8."""
    try:
        return name if name.isascii() else name.encode().decode()
    except UnicodeError:
        return _ESCAPED + quote(os.fsencode(name))


def _as_name(member: str) -> str:
    return os.fsdecode(unquote_to_bytes(member.removeprefix(_ESCAPED))) if member.startswith(_ESCAPED) else member


def read_files(reading: Reading) -> Members:
    if cloud_of(reading.location):
        yield from thread_map(_bucket_reader(reading), reading.members, threads=16)
        return
    if not os.path.isdir(reading.location):
        raise StoreError(f"{reading.location}: this machine has no such folder; every worker must see the source")
    for member in reading.members:
        try:
            with open(join(reading.location, _as_name(member)), "rb", buffering=0) as file:
                body = reading.over_cap(os.fstat(file.fileno()).st_size) or file.readall()
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            body = Drop("missing_file", error.strerror or "")
        yield member, body


def _bucket_reader(reading: Reading) -> Callable[[str], tuple[str, bytes | Drop]]:
    from prep_ops.fetch.objects import if_archived

    def read(member: str) -> tuple[str, bytes | Drop]:
        store, key = in_bucket(join(reading.location, member))
        try:
            found = store.read(key)  # The plan has dropped what is over the cap.
        except StoreError as error:
            if not (drop := if_archived(error.__cause__)):
                raise
            return member, drop
        return member, found[0] if found else Drop("missing_file", "no such key")

    return read


def read_spool(reading: Reading) -> Members:
    if not os.path.exists(reading.location):
        raise StoreError("the bytes that the source gave are no longer in the store; run the build again from `plan`")
    with closing(sqlite3.connect(reading.location)) as spool:
        for member in reading.members:
            yield from spool.execute("SELECT name, data FROM images WHERE name = ?", (member,))
