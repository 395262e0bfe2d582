"""How the rows of a table get from the shares of one round to those of a later one.

A parcel is one file with a slot for each receiver, so the files follow the number of shares and not its square.
It starts with each slot's offset, length and checksum. A slot is some Arrow streams.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from prep_ops.checksums import quick_checksum
from prep_ops.concurrency import read_ahead
from prep_ops.errors import CheckError
from prep_ops.formats.writeback import HashedFile
from prep_ops.store.documents import Blob, Data
from prep_ops.store.repository import Repository

RECEIVER = "receiver"  # The column with each row's slot.
_BYTES_IN_A_PARCEL = 128 * 2**20
_ENTRY = struct.Struct("<3q")


class Parcel(Data):
    file: Blob
    slots: int


def _streams(rows: pa.Table) -> list[pa.Buffer | None]:
    """One for each receiver that gets some of the rows."""
    receivers = rows[RECEIVER].to_numpy().astype(np.uint16)
    # Most columns are empty in most corpora, and would cost as much as a short full one.
    columns = {name: each for name, each in zip(rows.column_names, rows.columns, strict=True) if name != RECEIVER}
    rows = pa.table(
        {name: each if each.null_count < len(each) else pa.nulls(len(each)) for name, each in columns.items()}
    )
    rows, counts = rows.take(receivers.argsort(kind="stable")), np.bincount(receivers).tolist()
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", -3), use_threads=False)

    def stream(end: int, count: int) -> pa.Buffer:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema, options=options) as writer:
            writer.write(rows.slice(end - count, count))
        return sink.getvalue()

    return [
        stream(end, count) if count else None for end, count in zip(itertools.accumulate(counts), counts, strict=True)
    ]


def _slots(tables: Iterable[pa.Table]) -> Iterator[list[bytearray]]:
    """The content of each parcel."""
    slots: list[bytearray] = []
    for streams in map(_streams, read_ahead(tables)):
        slots += [bytearray() for _ in streams[len(slots) :]]
        for slot, stream in zip(slots, streams, strict=False):
            slot.extend(memoryview(stream or b""))
        if sum(map(len, slots)) >= _BYTES_IN_A_PARCEL:
            yield slots
            slots = []
    if slots:
        yield slots


def write_parcels(tables: Iterable[pa.Table], path: Path) -> Iterator[tuple[HashedFile, int]]:
    """Each parcel with its number of slots. The next takes its place at `path`."""
    for slots in _slots(tables):
        with HashedFile(path) as file:
            offset = _ENTRY.size * len(slots)
            for data in slots:
                file.write(_ENTRY.pack(offset, len(data), quick_checksum(memoryview(data))))
                offset += len(data)
            for data in slots:
                file.write(data)
        yield file, len(slots)
        path.unlink()


def tables_in(slot: bytes) -> Iterator[pa.Table]:
    """A column with nothing but nulls has no type."""
    with pa.BufferReader(slot) as streams:
        while streams.tell() < len(slot):
            yield pa.ipc.open_stream(streams).read_all()


def read_slot(corpus: Repository, parcel: Parcel, slot: int) -> bytes:
    """Empty if it has no rows."""
    if slot >= parcel.slots:
        return b""
    key, data = corpus.key(parcel.file.path), b""
    if len(entry := corpus.store.read_range(key, slot * _ENTRY.size, _ENTRY.size)) == _ENTRY.size:
        offset, length, checksum = _ENTRY.unpack(entry)
        if 0 <= offset <= offset + length <= parcel.file.size:
            data = corpus.store.read_range(key, offset, length) if length else b""
            if quick_checksum(data) == checksum:
                return data
    raise CheckError(f"{corpus.describe(parcel.file.path)} is damaged; run the step again")
