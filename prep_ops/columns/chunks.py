"""Writing a column's values. A chunk is a table with a line for each item, and a pack of any bytes."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from prep_ops.checksums import quick_checksum
from prep_ops.columns.kinds import value_type
from prep_ops.corpus.catalog import stored_records
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ChunkFacts, ChunkRecord, identity_in
from prep_ops.corpus.shapes import Shape, common_shape
from prep_ops.formats.tables import CHUNK, read_table, to_lines, write_table
from prep_ops.formats.writeback import HashedFile
from prep_ops.imaging.settings import Value
from prep_ops.store.documents import Blob
from prep_ops.store.pieces import Piece, stream_pieces
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

if TYPE_CHECKING:
    from prep_ops.formats.sql import Database, Relation

Line = dict[str, Any]


def load_chunks(corpus: Repository, identities: Collection[str] | None = None) -> Records[ChunkRecord]:
    """In order of precedence. By default, those of every column."""
    if identities is not None and not identities:
        return Records.of(ChunkRecord)
    is_ours = None if identities is None else lambda key: identity_in(key) in identities
    return by_precedence(stored_records(corpus, ChunkRecord, is_ours))


def by_precedence(chunks: Records[ChunkRecord]) -> Records[ChunkRecord]:
    """Of two values for one item, the older counts. What gc rewrites keeps its age, and comes before its source."""
    return chunks.sorted_by("created", [-each.merges for each in chunks.facts], "key")


def attach_chunks(corpus: Repository, db: "Database", chunks: Iterable[ChunkRecord]) -> "Relation":
    """Their `value` can be read only if it has one type in all of them."""
    if isinstance(chunks, Records):
        return chunks.attach(corpus, db, CHUNK)
    return db.attach_stored(corpus, (chunk.files["values"] for chunk in chunks), CHUNK)


def piece_at(packs: dict[int, Blob], place: dict[str, int]) -> Piece:
    return Piece(packs[place["file"]], place["offset"], place["length"], place["checksum"])


def packs_by_number(*chunks: Records[ChunkRecord]) -> dict[int, Blob]:
    """By the `file` of a place."""
    return {pack.number: pack for some in chunks for pack in some.blobs("pack")}


def chunk_schema(kind: str, shape: Shape = None) -> pa.Schema:
    return CHUNK.append(pa.field("value", value_type(kind, shape)))


class ChunkWriter:
    def __init__(self, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._pack = HashedFile(self._folder / "bytes.pack")
        self.lines: list[Line] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._pack.close()

    @property
    def size(self) -> int:
        return self._pack.size

    def add(self, item: bytes, sha256: bytes | None, crop: str | None, value: Value) -> None:
        line: Line = value._asdict() | {"item": item, "sha256": sha256, "crop": crop}
        if data := line.pop("data"):
            line |= {"offset": self._pack.size, "length": self._pack.write(data), "checksum": quick_checksum(data)}
        self.lines.append(line)

    def files(self, kind: str, shape: Shape = None) -> dict[str, Path]:
        """On this machine, by role. Nothing can be added afterwards."""
        self._pack.close()
        lines = pa.Table.from_pylist(self.lines, chunk_schema(kind, shape))
        table = write_table(self._folder / "values.parquet", lines)
        return {"values": table} | ({"pack": self._pack.path} if self._pack.size else {})

    def store(self, corpus: Repository, key: str, facts: ChunkFacts) -> ChunkRecord:
        """Gives a record that has yet to be committed."""
        paths = self.files(facts.kind, facts.shape)
        files = {"values": corpus.put_and_read_back("tables", paths["values"])}
        if "pack" in paths:
            files["pack"] = corpus.put_and_read_back("columns", paths["pack"], self._pack.checksum)
        return ChunkRecord(key=key, files=files, counts={"lines": len(self.lines)}, facts=facts)


def read_values(
    corpus: Repository, chunk: ChunkRecord, scratch: Path, numbers: Sequence[int] | None = None
) -> Iterator[tuple[Line, Value]]:
    """Of all of a chunk's lines, or of some."""
    table = read_table(corpus.checked(chunk.files["values"], scratch))
    lines = to_lines(table if numbers is None else table.take(pa.array(numbers, pa.int64())))

    def pieces(line: Line) -> list[Piece]:
        return [Piece(chunk.files["pack"], line["offset"], line["length"], line["checksum"])] if line["length"] else []

    for line, data in stream_pieces(corpus, ((line, pieces(line)) for line in lines)):
        verdict = line["reason"], line["detail"], line["is_transient"]
        yield line, Value(line["value"], data[0] if data else None, *verdict)


def copied_chunk(
    corpus: Repository, key: str, some: list[tuple[ChunkRecord, list[int]]], source: Repository | None = None
) -> ChunkRecord:
    """From some lines of one column's chunks, which `source` may hold. It has yet to be committed."""
    first, all_facts = some[0][0], [chunk.facts for chunk, _ in some]
    shape, merges = reduce(common_shape, (each.shape for each in all_facts)), max(each.merges for each in all_facts)
    with scratch_folder() as scratch, ChunkWriter(scratch) as writer:
        for chunk, numbers in some:
            for line, value in read_values(source or corpus, chunk, scratch, numbers):
                writer.add(line["item"], line["sha256"], line["crop"], value)
        facts = first.facts.but(shape=shape, merges=merges + 1, loan=None)
        return writer.store(corpus, key, facts).but(created=first.created)
