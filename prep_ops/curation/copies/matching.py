"""From views to the pairs of looks that are copies: a search for candidates, and then a look at their sketches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from prep_ops.columns.stored import ValueTables
from prep_ops.corpus.columns import VIEWS_COLUMN, Signal
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ChunkRecord
from prep_ops.curation.copies.bands import PICTURE_BANDS, VECTOR_BANDS, Bands, every_match
from prep_ops.curation.copies.views import VIEW_LINES, ViewFiles, views_in
from prep_ops.curation.judging import Judging, local_tables
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.formats.tables import LOOK_PAIRS
from prep_ops.imaging.likeness.alignment import one_is_a_piece
from prep_ops.imaging.likeness.compare import are_copies
from prep_ops.imaging.likeness.sketch import Sketch
from prep_ops.progress import progress
from prep_ops.spans import read_span
from prep_ops.store.documents import Blob
from prep_ops.store.pieces import Piece, stream_pieces
from prep_ops.store.repository import Repository

# Raise it when the same views should give other pairs.
REVISION = 3
_FILE_BYTES = 2**40  # More than any file has, so that one number gives a file and an offset.


class Method(NamedTuple):
    """A way to find copies: by the views' own hashes, or by those of an embedding."""

    embedding: Signal | None
    bands: Bands
    confirms: Callable[[Sketch, Sketch], bool]
    values: ValueTables | None = None  # Where the embedding's values are.


BY_VIEWS = Method(None, PICTURE_BANDS, are_copies)


def methods(judging: Judging) -> list[Method]:
    embedding = judging.build.curation.copy_signal
    return [BY_VIEWS, Method(embedding, VECTOR_BANDS, one_is_a_piece, judging.values)] if embedding else [BY_VIEWS]


class Matcher:
    """Over some `files` of views, and then any in `values`. A view's `file_number` is its table's place among them."""

    def __init__(
        self,
        corpus: Repository,
        db: Database,
        files: Sequence[ViewFiles],
        unstored: Mapping[Blob, Path],
        values: ValueTables | None = None,
    ) -> None:
        self._corpus, self._db, self._files, self._unstored, self._values = corpus, db, files, unstored, values
        self._chunks = chunks = values.stored.chunks[VIEWS_COLUMN] if values else Records.of(ChunkRecord)
        self._pack = cache(lambda at: (files[at] if at < len(files) else chunks[at - len(files)].files)["pack"])

    @classmethod
    def of(cls, judging: Judging, files: Sequence[ViewFiles] = ()) -> "Matcher":
        """With the corpus's own views."""
        return cls(judging.corpus, judging.db, files, judging.unstored, judging.values)

    @cached_property
    def views(self) -> Relation:
        db, files, queries = self._db, self._files, []
        if files or not self._values:
            paths = local_tables(self._corpus, [each["values"] for each in files], self._unstored, db.scratch)
            queries.append(f"FROM {db.attach(paths, VIEW_LINES)}")
        if self._values:
            lines = self._values.lines(VIEWS_COLUMN)
            queries.append(f"SELECT * REPLACE (file_number + {len(files)} AS file_number) FROM {lines}")
        return views_in(db, db.view(" UNION ALL BY NAME ".join(queries)))

    def tables(self, method: Method) -> list[list[str]]:
        """The hashes of the tables that a method searches: those of views, and those of any embedding."""
        views = [each["values"].checksum for each in self._files] + self._chunks.of_file("values", "checksum")
        if not (method.embedding and method.values):
            return [views, []]
        return [views, method.values.stored.chunks[method.embedding.name].of_file("values", "checksum")]

    def hashed(self, method: Method, searched: set[str]) -> Relation:
        """Each view's look and hash, its `file_number`, and whether its tables are among those `searched`."""
        db = self._db
        old_views, old_values = (
            [at for at, each in enumerate(some) if each in searched] for some in self.tables(method)
        )
        is_old = among("views.file_number", old_views)
        if not (method.embedding and method.values):
            return db.view(f"SELECT look, a, b, c, d, file_number, {is_old} AS is_old FROM {self.views} AS views")
        return db.view(
            f"""SELECT look, vectors.value.a AS a, vectors.value.b AS b, vectors.value.c AS c, vectors.value.d AS d,
                       views.file_number, {is_old} AND {among("vectors.file_number", old_values)} AS is_old
                FROM (FROM {self.views} WHERE is_whole) AS views
                JOIN {method.values.winners(method.embedding.name)} AS vectors USING (item)"""
        )

    def matches(self, method: Method, hashed: Relation) -> Relation:
        """Every new look, `one`, with each old one that is a copy of it."""
        return self.confirmed(method, self._db.table(self.placed(every_match(self._db, hashed, method.bands))))

    def placed(self, candidates: Relation) -> str:
        """A query for the pairs, with where the `first` and the `second` sketch lie."""
        places = self._places(f"SELECT unnest([one, other]) FROM {candidates}")
        return f"""SELECT one, other, [ours.place, ours.length] AS first, [theirs.place, theirs.length] AS second,
                          least(ours.place, theirs.place) // {_FILE_BYTES} AS file_number
                   FROM {candidates}
                   JOIN {places} AS ours ON ours.look = one JOIN {places} AS theirs ON theirs.look = other"""

    def confirmed(self, method: Method, placed: Relation) -> Relation:
        return self._db.attach_stream(self._confirmed(method, placed), LOOK_PAIRS)

    def _places(self, looks: str) -> Relation:
        return self._db.table(
            f"""SELECT look, min(file_number * {_FILE_BYTES} + "offset") AS place, min(length) AS length
                FROM {self.views} WHERE look IN ({looks}) GROUP BY look"""
        )

    def sketches(self, looks: Relation) -> Iterator[tuple[int, bytes]]:
        """Each look's `number`, with its sketch."""
        places = self._places(f"SELECT look FROM {looks}")
        query = f"SELECT number, look::BLOB, [place, length] FROM {looks} JOIN {places} USING (look) ORDER BY place"
        for batch in self._db.batches(query):
            numbers, names, spans = (column.to_pylist() for column in batch.columns)
            stored = self._sketches(dict(zip(names, spans, strict=True)))
            yield from zip(numbers, map(stored.__getitem__, names), strict=True)

    def _confirmed(self, method: Method, placed: Relation) -> Iterator[pa.Table]:
        db, order = self._db, "least(first[1], second[1]), greatest(first[1], second[1])"
        query = f"SELECT one::BLOB, other::BLOB, first, second FROM {placed} ORDER BY {order}"
        with progress("compare pictures (pairs)", db.value(f"SELECT count(*) FROM {placed}")) as advance:
            for batch in db.batches(query):
                ones, others, firsts, seconds = (column.to_pylist() for column in batch.columns)
                stored = self._sketches(dict(zip(ones + others, firsts + seconds, strict=True)))
                pairs = [
                    {"one": one, "other": other, "is_exemplar": False}
                    for one, other in zip(ones, others, strict=True)
                    if method.confirms(Sketch.from_bytes(stored[one]), Sketch.from_bytes(stored[other]))
                ]
                yield pa.Table.from_pylist(pairs, LOOK_PAIRS)
                advance(len(batch))

    def _sketches(self, places: dict[bytes, list[int]]) -> dict[bytes, bytes]:
        """A look is the start of its sketch's hash."""
        sketches, pieces = {}, []
        for look, (place, length) in sorted(places.items(), key=lambda each: each[1]):
            number, offset = divmod(place, _FILE_BYTES)
            if (pack := self._pack(number)) in self._unstored:
                sketches[look] = read_span(self._unstored[pack], offset, length)
            else:
                pieces.append((look, [Piece(pack, offset, length, look)]))
        return sketches | {look: data for look, (data,) in stream_pieces(self._corpus, pieces)}
