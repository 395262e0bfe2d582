"""Random access to one split's kept rows, in flat memory."""

import bisect
import itertools
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.formats.tables import INDEX, read_batches
from prep_ops.releases.contents import Contents, Line
from prep_ops.store.folder import sync

_COLUMNS = "id ref text label attributes width height part slot offset length sha256 converted_sha256".split()  # noqa: SIM905


class _LazyLine(dict[str, Any]):
    """Reads only the cells that are asked for: a whole row costs half as much as decoding a small picture."""

    def __init__(self, columns: dict[str, pa.ChunkedArray], row: int) -> None:
        self._columns = columns
        self._row = row

    def __missing__(self, name: str) -> Any:
        return self._columns[name][self._row].as_py()


class Samples:
    """Each index segment becomes a mapped Arrow file in the machine's cache, the first time that it is read."""

    def __init__(self, contents: Contents, split: str, per_picture: bool) -> None:
        contents.require_split(split)
        self.contents = contents
        self._split = split
        self._per_picture = per_picture
        counted = [
            (segment.file, segment.splits[split]) for segment in contents.manifest.index if split in segment.splits
        ]
        sized = [(file, size) for file, counts in counted if (size := counts.pictures if per_picture else counts.rows)]
        self._files = [file for file, _ in sized]
        self._starts = [0, *itertools.accumulate(size for _, size in sized)]
        self._tables: dict[int, dict[str, pa.ChunkedArray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.contents, self._split, self._per_picture)

    def __len__(self) -> int:
        return self._starts[-1]

    def line(self, index: int) -> Line:
        index = range(len(self))[index]
        segment = bisect.bisect_right(self._starts, index) - 1
        return _LazyLine(self._table(segment), index - self._starts[segment])

    def tables(self) -> list[dict[str, pa.ChunkedArray]]:
        return [self._table(segment) for segment in range(len(self._files))]

    def _table(self, segment: int) -> dict[str, pa.ChunkedArray]:
        if segment not in self._tables:
            corpus, blob = self.contents.corpus, self._files[segment]
            key = f"samples/{blob.sha256}-{self._split}-{'pictures' if self._per_picture else 'rows'}.arrow"
            path = corpus.cache.get(key, lambda target: self._unpack(segment, target))
            with pa.memory_map(str(path)) as file:
                self._tables[segment] = dict(zip(_COLUMNS, pa.ipc.open_file(file).read_all().columns, strict=True))
        return self._tables[segment]

    def _unpack(self, segment: int, target: Path) -> None:
        import pyarrow.compute as pc

        # Past the cache: this runs under one of its locks.
        source = target.with_name("segment")
        self.contents.corpus.download(self._files[segment], source)
        schema = pa.schema([INDEX.field(name) for name in _COLUMNS])
        with pa.OSFile(str(target), "wb") as file, pa.ipc.new_file(file, schema) as writer:
            for batch in read_batches([source], [*_COLUMNS, "split", "first"]):
                wanted = pc.equal(batch["split"], self._split)
                writer.write(
                    batch.filter(pc.and_(wanted, batch["first"]) if self._per_picture else wanted).select(_COLUMNS)
                )
        sync(target)
