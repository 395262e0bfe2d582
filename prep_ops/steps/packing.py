"""Assembling a pack and its ledger, from fresh downloads or from other packs."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.formats.pack import PackWriter, Place, read_image
from prep_ops.formats.tables import LEDGER, read_table, to_lines, write_table
from prep_ops.store.documents import Blob, Record
from prep_ops.store.repository import Repository

LedgerLine = dict[str, Any]


def read_ledger(corpus: Repository, pack: Record, scratch: Path) -> list[LedgerLine]:
    return to_lines(read_table(corpus.table(pack.files["ledger"], scratch)))


def copy_lines(
    corpus: Repository,
    pack: Record,
    writer: PackWriter,
    scratch: Path,
    erase: Callable[[LedgerLine], bool] | None = None,
) -> list[LedgerLine]:
    """Copy a pack's images into another. An erased line keeps its hash, so that it is never fetched again."""
    source = corpus.local(pack.files["pack"], scratch)
    lines = read_ledger(corpus, pack, scratch)
    for line in lines:
        if line["offset"] is None:
            continue
        if erase and erase(line):
            line |= {"reason": "taken_down", "offset": None, "length": None}
        else:
            data = read_image(source, Place(line["sha256"], line["offset"], line["length"]))
            line |= writer.add(data, line["sha256"])._asdict()
    return lines


def commit_pack(
    corpus: Repository, key: str, writer: PackWriter, lines: list[LedgerLine], facts: dict[str, Any], **more: Blob
) -> Record:
    """The writer must be closed."""
    ledger = write_table(writer.path.with_name("ledger.parquet"), pa.Table.from_pylist(lines, LEDGER))
    files = {"pack": corpus.put("packs", writer.path, writer.sha256), "ledger": corpus.put("tables", ledger), **more}
    outcomes = Counter(line["reason"] or "fetched" for line in lines)
    counts = {"pictures": len(lines), "fetched": 0, **outcomes}
    return corpus.commit(Record(step="pack", key=key, part=key, files=files, counts=counts, facts=facts))
