"""How the rows of a table get from the shares of one round to those of a later one.

A parcel is one file with a slot for each receiver, so the files follow the number of shares and not its square.
It starts with each slot's offset, length and checksum. A slot is an Arrow stream.
"""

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


def _by_receiver(rows: pa.Table) -> list[pa.Table]:
    receivers = rows[RECEIVER].to_numpy().astype(np.uint16)
    rows, counts = rows.drop_columns(RECEIVER), np.bincount(receivers).tolist()
    rows = rows.take(receivers.argsort(kind="stable")) if np.count_nonzero(counts) > 1 else rows.combine_chunks()
    return [rows.slice(end - count, count) for end, count in zip(np.cumsum(counts).tolist(), counts, strict=True)]


def _slots(tables: Iterable[pa.Table]) -> Iterator[list[pa.Buffer]]:
    """The content of each parcel."""
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    sinks: list[pa.BufferOutputStream] = []
    writers: dict[int, pa.ipc.RecordBatchStreamWriter] = {}
    for some in read_ahead(map(_by_receiver, tables)):
        sinks += [pa.BufferOutputStream() for _ in some[len(sinks) :]]
        for slot, rows in ((slot, rows) for slot, rows in enumerate(some) if len(rows)):
            if slot not in writers:
                writers[slot] = pa.ipc.new_stream(sinks[slot], rows.schema, options=options)
            writers[slot].write(rows)
        if sum(sink.tell() for sink in sinks) >= _BYTES_IN_A_PARCEL:
            yield [sink.getvalue() for sink in sinks]
            sinks, writers = [], {}
    if sinks:
        yield [sink.getvalue() for sink in sinks]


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
