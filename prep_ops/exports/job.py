"""The rows that one export writes."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from prep_ops.formats.shard import Example, Layout
from prep_ops.formats.sql import Database, Relation, among, database, quoted, selected_from
from prep_ops.reading.contents import Contents, IndexLine, shard_layout
from prep_ops.reading.own_columns import own_columns
from prep_ops.reading.queries import attach_index
from prep_ops.spec.sections import Export

FILE_BYTES = 500 * 10**6


@dataclass
class ExportJob:
    contents: Contents
    settings: Export
    splits: list[str]
    advance: Callable[[int], None]
    db: Database

    @cached_property
    def index(self) -> Relation:
        return attach_index(self.db, self.contents)

    @cached_property
    def kept(self) -> Relation:
        """The index's lines of the rows that it writes."""
        return self.db.view(f"FROM {self.index} WHERE fate = 'kept' AND {among('split', self.splits)}")

    @cached_property
    def own_columns(self) -> dict[str, str]:
        taken = [*self.layout.features, "id", "text", "label", "class", "file_name", "file_names", "images"]
        return own_columns(self.db, self.kept, self.contents.manifest, taken)

    def own_cells(self, metas: pa.Array) -> pa.Table:
        """The list's own columns, of some rows."""
        cells = (f"{sql} AS {quoted(name)}" for name, sql in self.own_columns.items())
        return selected_from(pa.table({"meta": metas}), ", ".join(["meta", *cells])).drop_columns("meta")

    def lines(self, split: str) -> Iterator[IndexLine]:
        seed = self.settings.shuffle
        for line in self.contents.kept_lines(split) if seed is None else _shuffled(self.contents, split, seed):
            self.advance(1)
            yield line

    def pictures(self) -> Iterator[IndexLine]:
        return (line for line in self.lines(self.splits[0]) if line["first"])

    def rows(self, split: str) -> Iterator[tuple[IndexLine, Example]]:
        return self.contents.examples(self.lines(split), self.settings.size, self.contents.manifest.named_signals)

    def examples(self, split: str) -> Iterator[Example]:
        return (example for _, example in self.rows(split))

    @property
    def layout(self) -> Layout:
        return shard_layout(self.contents.manifest, self.contents.manifest.named_signals)

    def files(self, split: str, usual_rows: int | None) -> Iterator[Iterator[tuple[IndexLine, Example]]]:
        """The split's rows, a file's worth at a time. Each must be used up before the next is asked for."""
        rows, asked = self.rows(split), self.settings.shard_rows

        def until_full(first: tuple[IndexLine, Example]) -> Iterator[tuple[IndexLine, Example]]:
            size = 0
            for count, row in enumerate(itertools.chain([first], rows), 1):
                yield row
                size += len(row[1].image)
                if count == (asked or usual_rows) or (size >= FILE_BYTES and not asked):
                    return

        return map(until_full, rows)


def _shuffled(contents: Contents, split: str, seed: int) -> Iterator[IndexLine]:
    """Sorted on disk by a hash of each row's id, so two rows keep their order from one release to the next."""
    import pyarrow.compute as pc

    batches = (batch.filter(pc.field("split") == split) for batch in contents.index_batches(split=split))
    first = next(batches)
    with database() as db:
        rows = db.attach_stream(map(pa.table, itertools.chain([first], batches)), first.schema)
        for batch in db.batches(f"FROM {rows} ORDER BY md5_number('{seed} ' || id), position"):
            yield from batch.to_pylist()
