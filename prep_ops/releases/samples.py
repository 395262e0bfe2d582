"""Random access to one split's kept rows, in flat memory."""

import bisect
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.formats.derived import derived_file
from prep_ops.formats.tables import read_batches, without_passwords_in
from prep_ops.releases.contents import Contents, IndexLine

Columns = dict[str, pa.ChunkedArray]
_COLUMNS = "id ref text label attributes width height part slot offset length sha256 converted_sha256".split()  # noqa: SIM905


class _LazyLine(Mapping[str, Any]):
    """Reads only the cells that are asked for: a whole row costs half as much as decoding a small picture."""

    def __init__(self, columns: Columns, row: int) -> None:
        self._columns = columns
        self._row = row

    def __getitem__(self, name: str) -> Any:
        return self._columns[name][self._row].as_py()

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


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
        self._names = _COLUMNS + ["signals"] * bool(contents.manifest.signals)
        self._mapped: dict[int, Columns] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.contents, self._split, self._per_picture)

    def __len__(self) -> int:
        return self._starts[-1]

    def line(self, index: int) -> IndexLine:
        index = range(len(self))[index]
        segment = bisect.bisect_right(self._starts, index) - 1
        return _LazyLine(self._columns(segment), index - self._starts[segment])

    def columns_by_segment(self) -> list[Columns]:
        return [self._columns(segment) for segment in range(len(self._files))]

    def _columns(self, segment: int) -> Columns:
        if segment not in self._mapped:
            name = f"{self._split}-{'pictures' if self._per_picture else 'rows'}"
            cache, sha256 = self.contents.corpus.cache, self._files[segment].sha256
            data = derived_file(cache, sha256, name, lambda target: self._unpack(segment, target))
            self._mapped[segment] = dict(zip(self._names, pa.ipc.open_file(data).read_all().columns, strict=True))
        return self._mapped[segment]

    def _unpack(self, segment: int, target: Path) -> None:
        import pyarrow.compute as pc

        source = target.with_name("segment")
        self.contents.corpus.download(self._files[segment], source)
        schema = pa.schema(map(pq.read_schema(source).field, self._names))
        with pa.OSFile(str(target), "wb") as file, pa.ipc.new_file(file, schema) as writer:
            for batch in map(without_passwords_in, read_batches([source], [*self._names, "split", "first"])):
                wanted = pc.equal(batch["split"], self._split)
                writer.write(
                    batch.filter(pc.and_(wanted, batch["first"]) if self._per_picture else wanted).select(self._names)
                )
