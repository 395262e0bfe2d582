"""Reading the files of one release. Every byte that is handed out has been checked."""

import bisect
import hashlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.concurrency import thread_map
from prep_ops.corpus.blanking import blanked_rows
from prep_ops.corpus.columns import of_caption
from prep_ops.corpus.files import FILES, FileLine, blobs_of, files_of
from prep_ops.corpus.lists import load_table
from prep_ops.corpus.manifest import BuildInputs, Manifest, RowCounts, SplitCounts
from prep_ops.corpus.readers import Opened, ReaderLease, loss_explained, reader_lease
from prep_ops.corpus.shapes import Shape, arrow_type, is_bytes
from prep_ops.errors import CheckError, InputError
from prep_ops.formats.npy import read_vector
from prep_ops.formats.shard import Example, Layout
from prep_ops.formats.tables import place_column, read_batches, text_scalar
from prep_ops.imaging.geometry import place
from prep_ops.imaging.metadata import without_metadata
from prep_ops.progress import human_bytes
from prep_ops.store.documents import Blob, file_number
from prep_ops.store.pieces import Piece, ReadPolicy, read_pieces, stream_pieces
from prep_ops.store.repository import Repository

IndexLine = Mapping[str, Any]
_FILES_REMEMBERED = 20_000
_USUALLY, _WITH_READAHEAD = ReadPolicy(), ReadPolicy(readahead=2**18)


def shard_layout(build: BuildInputs, signals: dict[str, Shape]) -> Layout:
    types = {name: arrow_type(shape) for name, shape in signals.items()}
    return Layout(build.outputs.source_label, build.traits.has_labels, tuple(build.traits.classes), types)


class Withdrawn(NamedTuple):
    """A row that was taken down after its release was published."""

    segment: int
    position: int
    fate: str
    split: str | None
    row: int  # Among its segment's rows of that split.
    picture: int | None  # Likewise among their pictures, if it is its picture's first row.


def _counts_without(manifest: Manifest, withdrawn: Sequence[Withdrawn]) -> Manifest:
    """Its segments keep their counts, since they describe files."""
    fates = Counter({"kept": manifest.rows.kept, **manifest.rows.dropped}) + Counter(taken_down=len(withdrawn))
    fates -= Counter(each.fate for each in withdrawn)
    rows = Counter(each.split for each in withdrawn)
    pictures = Counter(each.split for each in withdrawn if each.picture is not None)
    splits = {
        name: SplitCounts(rows=counts.rows - rows[name], pictures=counts.pictures - pictures[name])
        for name, counts in manifest.splits.items()
        if counts.rows > rows[name]
    }
    kept = fates.pop("kept", 0)
    return manifest.but(rows=RowCounts(source=manifest.rows.source, kept=kept, dropped=fates), splits=splits)


class Contents:
    """Readers and exports get theirs through `as_of_today`, which finds the rows that are `withdrawn`."""

    def __init__(self, corpus: Repository, manifest: Manifest, withdrawn: Sequence[Withdrawn] = ()) -> None:
        self.corpus = corpus
        self.as_published, self.withdrawn = manifest, withdrawn
        self.manifest = _counts_without(manifest, withdrawn) if withdrawn else manifest
        self._file = lru_cache(_FILES_REMEMBERED)(self._find_file)

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, (self.corpus, self.as_published, self.withdrawn)

    @property
    def ref(self) -> str:
        return f"{self.corpus.name}@{self.manifest.id}"

    @property
    def sizes(self) -> list[int | str]:
        return self.manifest.outputs.sizes

    @property
    def as_opened(self) -> Opened:
        return Opened(self.manifest.id, self.manifest.revision)

    def lease(self) -> ReaderLease:
        return reader_lease(self.corpus, self.as_opened)

    def loss_explained(self) -> AbstractContextManager[None]:
        return loss_explained(self.corpus, self.as_opened)

    def require_split(self, split: str) -> None:
        if split not in self.manifest.splits:
            raise InputError(f"{self.ref} has no split {split!r}; it has {', '.join(self.manifest.splits) or 'none'}")

    def require_size(self, size: int | str) -> None:
        if size not in self.sizes:
            built = ", ".join(map(str, self.sizes)) or "none"
            raise InputError(f"{self.ref} was not built at size {size!r}; its sizes are: {built}")

    def size_named(self, word: str) -> int | str:
        size = int(word) if word.isascii() and word.isdecimal() and len(word) < 6 else word
        self.require_size(size)
        return size

    @cached_property
    def files(self) -> list[FileLine]:
        return files_of(self.corpus, self.manifest)

    def file_columns(self, *names: str) -> pa.Table:
        """Of `files`. A large release has too many of those for a reader to make an object of each."""
        return load_table(self.corpus, self.manifest.files, pa.schema(map(FILES.field, names)))

    def bytes_in_packs(self, columns: Collection[str | None]) -> int:
        """None stands for the downloads."""
        import pyarrow.compute as pc

        lines = self.file_columns("role", "name", "file")
        packs = lines.filter(pc.equal(lines["role"], text_scalar("pack")))
        sizes = zip(packs["name"].to_pylist(), pc.struct_field(packs["file"], "size").to_pylist(), strict=True)
        return sum(size for name, size in sizes if name in columns)

    def blobs(self) -> list[Blob]:
        return blobs_of(self.manifest, self.files)

    @cached_property
    def _stored_files(self) -> tuple[pa.ChunkedArray, dict[int, int]]:
        """With the line of each file's number. A loader's worker needs few of them, so they stay in Arrow."""
        import pyarrow.compute as pc

        files = self.file_columns("file")["file"]
        return files, {file_number(each): at for at, each in enumerate(pc.struct_field(files, "checksum").to_pylist())}

    def _find_file(self, number: int) -> Blob:
        files, lines = self._stored_files
        if number not in lines:
            raise CheckError(
                f"{self.corpus.name} has lost some embeddings or arrays to damage; its next build computes them again"
            )
        return Blob(**files[lines[number]].as_py())

    def output_folders(self, name: str, split: str) -> list[Path]:
        """Of its shards or its LMDBs, on this machine and hashed just now."""
        corpus, files = self.corpus, [each for each in self.files if (each.step, each.name) == ("output", name)]
        if corpus.is_remote and (size := sum(each.file.size for each in files)) > corpus.cache.capacity * 0.9:
            raise InputError(
                f"the {name} of {self.ref} ({human_bytes(size)}) would not fit the local cache; "
                "raise $PREP_OPS_CACHE_GB, or `prep-ops pull` the release to a folder"
            )
        ours = [each for each in files if each.split == split]
        paths = thread_map(lambda each: corpus.checked(each.file), ours, threads=4)
        return [path.parent for each, path in zip(ours, list(paths), strict=True) if each.rows is not None]

    def index_batches(
        self, columns: list[str] | None = None, split: str | None = None, segments: Iterable[int] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """With a split, the segments that have none of it are left out."""
        import pyarrow.compute as pc

        index = self.manifest.index if segments is None else [self.manifest.index[at] for at in segments]
        paths = (self.corpus.checked(each.file) for each in index if split is None or split in each.splits)
        if not self.withdrawn:
            return read_batches(paths, columns)
        positions = pa.array([each.position for each in self.withdrawn], pa.int64())
        return (
            blanked_rows(batch, pc.is_in(batch["position"], positions)).select(columns or batch.column_names)
            for batch in read_batches(paths, columns and list({*columns, "position"}))
        )

    def kept_lines(
        self,
        split: str,
        part: str | None = None,
        segments: Iterable[int] | None = None,
        columns: list[str] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The split's rows, in source order."""
        import pyarrow.compute as pc

        for batch in self.index_batches(columns and [*columns, "split", "part"], split, segments):
            is_ours = pc.equal(batch["split"], text_scalar(split))
            is_ours = pc.and_(is_ours, pc.equal(batch["part"], text_scalar(part))) if part else is_ours
            yield from batch.filter(is_ours).to_pylist()

    def shape(self, line: IndexLine, size: int | str | None) -> tuple[int, int]:
        """The width and height of what `image` gives."""
        sides = ("width", "height") if size and not line["edited"] else ("stored_width", "stored_height")
        return self.resized_shape(line[sides[0]], line[sides[1]], size)

    def resized_shape(self, width: int, height: int, size: int | str | None) -> tuple[int, int]:
        resizing = self.manifest.outputs.resizing
        return place(width, height, size, resizing).canvas if size and resizing else (width, height)

    def captions(self, line: IndexLine) -> dict[int, str | None]:
        """Those that training can get of a row, by their number in the mix. Exports give the first."""
        if not self.manifest.curation.captions:
            return {0: line["text"]}
        return {number: text for number, text in enumerate(line["captions"] or [""]) if text is not None}

    def drawn_caption(self, line: IndexLine, lot: bytes | None = None) -> int:
        """By weight, from a hash of the row's id and the lot. Without one, the heaviest that it has."""
        if not (mix := self.manifest.curation.captions):
            return 0
        numbers = list(self.captions(line))
        if lot is None:
            return numbers[0]
        bounds = list(itertools.accumulate(mix[number].weight for number in numbers))
        chance = int.from_bytes(hashlib.sha256(lot + line["id"].encode()).digest()[:6]) / 2**48
        return numbers[bisect.bisect_right(bounds, chance * bounds[-1])]

    def piece(self, line: IndexLine, size: int | str | None) -> Piece:
        at = line[place_column(size)]
        checksum = (
            bytes.fromhex(line["converted_sha256"] or line["sha256"]) if at["checksum"] is None else at["checksum"]
        )
        return self._piece_at(at, checksum)

    def _piece_at(self, place: Mapping[str, int], checksum: int | bytes) -> Piece:
        return Piece(self._file(place["file"]), place["offset"], place["length"], checksum)

    def image(self, line: IndexLine, size: int | str | None = None, readahead: bool = False) -> bytes:
        """A row's encoded picture: the original without its metadata, or one size of it."""
        (data,) = read_pieces(self.corpus, [self.piece(line, size)], _WITH_READAHEAD if readahead else _USUALLY)
        return data if size else without_metadata(data)

    def signals(
        self,
        lines: Sequence[IndexLine],
        names: Collection[str],
        lot: bytes | None = None,
        policy: ReadPolicy = _USUALLY,
    ) -> list[dict[str, Any]]:
        """Of each line, to go with the caption that the lot draws. An array is the bytes of a `.npy` file."""
        if not names:
            return [{} for _ in lines]
        wanted = [self._signals_of(line, names, lot) for line in lines]
        pieces = [piece for _, some in wanted for piece in some.values()]
        found = iter(read_pieces(self.corpus, pieces, policy) if pieces else ())
        return [values | self._opened(some, [next(found) for _ in some]) for values, some in wanted]

    def _opened(self, names: Iterable[str], found: list[bytes]) -> dict[str, Any]:
        shapes = self.manifest.signals
        return {
            name: read_vector(data) if shapes[name] == "vector" else data
            for name, data in zip(names, found, strict=True)
        }

    @cached_property
    def _following_captions(self) -> set[str]:
        return {each.name for each in self.manifest.curation.signals if each.follows_captions}

    def _signals_of(
        self, line: IndexLine, names: Collection[str], lot: bytes | None = None
    ) -> tuple[dict[str, Any], dict[str, Piece]]:
        """Its values, and the pieces that hold those that are bytes."""
        stored, shapes = line["signals"] if names else None, self.manifest.signals
        values = {name: stored and stored[name] for name in names}
        for name in self._following_captions.intersection(names):
            values[name] = stored and stored[of_caption(name, self.drawn_caption(line, lot))]
        places = ((name, at) for name, at in values.items() if at and is_bytes(shapes[name]))
        return values, {name: self._piece_at(at, at["checksum"]) for name, at in places}

    def with_bytes(
        self, lines: Iterable[IndexLine], sizes: Sequence[int | str | None], signals: Collection[str] = ()
    ) -> Iterator[tuple[IndexLine, list[bytes], dict[str, Any]]]:
        """Each line, with what `image` and `signals` give. It reads many at once."""

        def wanted(line: IndexLine) -> tuple[tuple[IndexLine, dict[str, Any], dict[str, Piece]], list[Piece]]:
            values, vectors = self._signals_of(line, signals)
            return (line, values, vectors), [*(self.piece(line, size) for size in sizes), *vectors.values()]

        for (line, values, vectors), found in stream_pieces(self.corpus, map(wanted, lines)):
            images = [data if size else without_metadata(data) for size, data in zip(sizes, found, strict=False)]
            yield line, images, values | self._opened(vectors, found[len(sizes) :])

    def examples(
        self, lines: Iterable[IndexLine], size: int | str | None = None, signals: Collection[str] = ()
    ) -> Iterator[tuple[IndexLine, Example]]:
        for line, (image,), values in self.with_bytes(lines, [size], signals):
            yield (
                line,
                Example(
                    line["id"],
                    image,
                    self.captions(line)[self.drawn_caption(line)],
                    line["meta"],
                    line["label"],
                    values,
                ),
            )

    def signal_column(self, stored: pa.StructArray, name: str) -> pa.Array:
        column = stored.flatten()[stored.type.get_field_index(name)]
        if self.manifest.signals[name] != "vector":
            return column
        found = self.with_bytes(({"signals": {name: at}} for at in column.to_pylist()), (), [name])
        return pa.array([values[name] for _, _, values in found], arrow_type("vector"))
