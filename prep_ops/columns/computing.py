"""Computing built-in columns: one decode of each picture gives all the values that it lacks."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from prep_ops.columns.chunks import ChunkWriter, load_chunks, packs_by_number
from prep_ops.columns.decoding import Wanted, decoded, stored_jobs, wanted_of
from prep_ops.columns.estimates import resized_bytes
from prep_ops.columns.kinds import columns_of, recipe_for
from prep_ops.corpus.columns import Column
from prep_ops.corpus.ledger import read_ledger
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.records import ChunkFacts, ChunkRecord, PackRecord, chunk_key
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import NOT_NEEDED, Value
from prep_ops.progress import Advance
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder


def unstored(corpus: Repository, columns: Iterable[Column], source: str) -> list[Column]:
    """Those that have no chunk yet from this source: a ledger's hash, or the key of a table of wanted values."""
    return [column for column in columns if not corpus.record(ChunkRecord, chunk_key(column.identity, source))]


class NewChunks(ExitStack):
    """A chunk for each of some columns, while they are written."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._scratch = scratch
        self._writers: dict[str, ChunkWriter] = {}
        self._work: Counter[str] = Counter()

    def add(self, line: Wanted, columns: Sequence[Column], values: Sequence[Value]) -> None:
        for column, value in zip(columns, values, strict=True):
            if value.reason == NOT_NEEDED:
                continue
            if column.identity not in self._writers:
                self._writers[column.identity] = self.enter_context(ChunkWriter(self._scratch))
            self._writers[column.identity].add(line.item, line.sha256, line.crop, value)
        made = {(column.kind, value.reason) for column, value in zip(columns, values, strict=True)}
        self._work.update(decoded=int(columns[0].kind == "image"), resized=int(("size", None) in made))

    def commit(self, corpus: Repository, columns: Iterable[Column], source: str) -> None:
        for column in columns:
            if writer := self._writers.get(column.identity):
                its_facts = ChunkFacts(kind=column.kind, identity=column.identity)
                corpus.commit(writer.store(corpus, chunk_key(column.identity, source), its_facts))
        corpus.count(**+self._work)
        self._work.clear()


def compute(
    corpus: Repository,
    build: BuildInputs,
    lines: list[Wanted],
    source: str,
    pool: Callable[[], ImagePool],
    advance: Advance = lambda _: None,
) -> None:
    """Stores the values that the lines ask for, unless an earlier try has."""
    by_need = defaultdict(list)
    for line in _of_edited_pictures(corpus, edit, lines) if (edit := build.curation.edit) else lines:
        by_need[frozenset(line.identities)].append(line)
    needed = frozenset[str]().union(*by_need)
    columns = unstored(corpus, (each for each in columns_of(build) if each.identity in needed), source)
    images = sum(line.length for line in lines)
    room = images * corpus.is_remote + len(lines) * resized_bytes(build.outputs.resizing, images / (len(lines) or 1))
    with scratch_folder(round(room) if columns else 0) as scratch, NewChunks(scratch) as chunks:
        for need, some in by_need.items():
            if not (ours := [column for column in columns if column.identity in need]):
                advance(len(some))
                continue
            for line, values in decoded(pool(), stored_jobs(corpus, some, scratch), recipe_for(build, ours)):
                chunks.add(line, ours, values)
                advance(1)
        chunks.commit(corpus, columns, source)


def _of_edited_pictures(corpus: Repository, edit: Column, lines: list[Wanted]) -> list[Wanted]:
    """A size is made from the edit's bytes, which stand in for the original as a shrunk picture does."""
    packs, merged = packs_by_number(load_chunks(corpus, edit.identities)), dict[bytes, Wanted]()
    for line in lines:
        if line.inputs and (place := (given := json.loads(line.inputs))["place"]):
            sha256, width, height = given["value"]
            line = line._replace(pack=packs[place["file"]], offset=place["offset"], length=place["length"])
            line = line._replace(checksum=place["checksum"], kept_sha256=bytes.fromhex(sha256))
            line = line._replace(width=int(width), height=int(height))
        earlier = merged[line.item].identities if line.item in merged else ()
        merged[line.item] = line._replace(identities=[*earlier, *line.identities])
    return sorted(merged.values(), key=lambda line: line.pack.path if line.pack else "")


def lines_of_part(corpus: Repository, build: BuildInputs, pack: PackRecord) -> list[Wanted]:
    """A new part's pictures get every column that `convert` computes, whatever the rules will say of them."""
    identities = [column.identity for column in columns_of(build) if column.runs_on == "convert"]
    with scratch_folder() as scratch:
        lines = read_ledger(corpus, pack.files["ledger"], scratch)
        return wanted_of(lines, pack=pack.files["pack"], identities=identities)
