"""Random access to one split's kept rows, in flat memory."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.concurrency import Once, thread_map
from prep_ops.corpus.files import part_keys_in
from prep_ops.formats.derived import derived_file
from prep_ops.formats.tables import as_numpy, place_column, read_batches, text_scalar
from prep_ops.reading.contents import Contents, IndexLine
from prep_ops.store.documents import Blob

Columns = dict[str, pa.ChunkedArray]
_COLUMNS = ["id", "ref", "text", "label", "attributes", "width", "height", "stored_width", "stored_height"]
_COLUMNS += ["part", "slot", "sha256", "converted_sha256", "edited"]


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

    def __init__(self, contents: Contents, split: str, per_picture: bool, with_meta: bool = False) -> None:
        contents.require_split(split)
        self.contents = contents
        self._split = split
        self._per_picture = per_picture
        self._with_meta = with_meta
        self._files, self._starts, gone = list[Blob](), [0], []
        for number, segment in enumerate(contents.manifest.index):
            if (counts := segment.splits.get(split)) and (size := counts.pictures if per_picture else counts.rows):
                ours = (each for each in contents.withdrawn if (each.segment, each.split) == (number, split))
                places = (each.picture if per_picture else each.row for each in ours)
                gone += [self._starts[-1] + place for place in places if place is not None]
                self._files.append(segment.file)
                self._starts.append(self._starts[-1] + size)
        self.withdrawn = gone  # Their numbers in the split as it was published. Our own numbers skip them.
        self._followers = [number - earlier for earlier, number in enumerate(gone)]
        self._names = _COLUMNS + list(map(place_column, (None, *contents.sizes)))
        self._names += ["signals"] * bool(contents.manifest.signals) + ["meta"] * with_meta
        self._names += ["captions"] * bool(contents.manifest.curation.captions)
        self._columns = Once(self._map, len(self._files))
        self.index_bytes = sum(file.size for file in self._files)
        self.pictures = contents.manifest.splits[split].pictures

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.contents, self._split, self._per_picture, self._with_meta)

    def __len__(self) -> int:
        return self._starts[-1] - len(self.withdrawn)

    def _as_published(self, index: int) -> int:
        return index + bisect.bisect_right(self._followers, index)

    def line(self, index: int) -> IndexLine:
        index = self._as_published(range(len(self))[index])
        segment = bisect.bisect_right(self._starts, index) - 1
        return _LazyLine(self._columns(segment), index - self._starts[segment])

    def lines(self, indexes: Iterable[int], names: list[str]) -> dict[int, IndexLine]:
        """Some cells of each line, by index. Neighbours are read together."""
        found: dict[int, IndexLine] = {}
        ours = {self._as_published(index): index for index in indexes}
        by_segment = ((bisect.bisect_right(self._starts, index) - 1, index) for index in sorted(ours))
        stretches = itertools.groupby(enumerate(by_segment), lambda each: (each[1][0], each[1][1] - each[0]))
        for (segment, _), stretch in stretches:
            some = [index for _, (_, index) in stretch]
            first, columns = some[0] - self._starts[segment], self._columns(segment)
            cells = zip(*(columns[name].slice(first, len(some)).to_pylist() for name in names), strict=True)
            found |= {ours[index]: dict(zip(names, row, strict=True)) for index, row in zip(some, cells, strict=True)}
        return found

    def columns_by_segment(self) -> list[Columns]:
        """`without_withdrawn` turns an array of all their lines into one by our numbers."""
        return list(thread_map(self._columns, range(len(self._files))))

    def without_withdrawn(self, pieces: list[np.ndarray]) -> np.ndarray:
        whole = np.concatenate(pieces)
        return np.delete(whole, self.withdrawn) if self.withdrawn else whole

    def picture_numbers(self) -> np.ndarray:
        """Each row's picture, counted in the order in which they are stored."""
        import pyarrow.compute as pc

        parts = pa.array(sorted(part_keys_in(self.contents.file_columns("step", "key"))), pa.string())
        places = [
            as_numpy(pc.index_in(columns["part"], parts)).astype(np.int64) << 32 | as_numpy(columns["slot"])
            for columns in self.columns_by_segment()
        ]
        return np.unique(self.without_withdrawn(places), return_inverse=True)[1].astype(np.int32)

    def _map(self, segment: int) -> Columns:
        name = f"{self._split}-{'pictures' if self._per_picture else 'rows'}{'-meta' * self._with_meta}"
        cache, checksum = self.contents.corpus.cache, self._files[segment].checksum
        data = derived_file(cache, checksum, name, lambda target: self._unpack(segment, target))
        return dict(zip(self._names, pa.ipc.open_file(data).read_all().columns, strict=True))

    def _unpack(self, segment: int, target: Path) -> None:
        import pyarrow.compute as pc

        source = target.with_name("segment")
        self.contents.corpus.download(self._files[segment], source)
        schema = pa.schema(map(pq.read_schema(source).field, self._names))
        with pa.OSFile(str(target), "wb") as file, pa.ipc.new_file(file, schema) as writer:
            for batch in read_batches([source], [*self._names, "split", "first"]):
                wanted = pc.equal(batch["split"], text_scalar(self._split))
                writer.write(
                    batch.filter(pc.and_(wanted, batch["first"]) if self._per_picture else wanted).select(self._names)
                )
