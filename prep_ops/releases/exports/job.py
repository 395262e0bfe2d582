"""The rows that one export writes."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prep_ops.formats.shard import Example, Layout
from prep_ops.releases.contents import Contents, IndexLine, as_example, shard_layout
from prep_ops.spec.sections import Export

FILE_BYTES = 500 * 10**6


class ExportJob(NamedTuple):
    contents: Contents
    settings: Export
    splits: list[str]
    advance: Callable[[int], None]

    def lines(self, split: str) -> Iterator[IndexLine]:
        for line in self.contents.kept_lines(split):
            self.advance(1)
            yield line

    def pictures(self) -> Iterator[IndexLine]:
        return (line for line in self.lines(self.splits[0]) if line["first"])

    def examples(self, split: str) -> Iterator[Example]:
        contents = self.contents
        for line in self.lines(split):
            yield as_example(line, contents.image(line, self.settings.size), contents.signals.values(line))

    @property
    def layout(self) -> Layout:
        return shard_layout(self.contents.manifest, self.contents.manifest.signals)

    def files(self, split: str, max_rows: int | None) -> Iterator[Iterator[Example]]:
        """The split's examples, a file's worth at a time. Each must be used up before the next is asked for."""
        examples = self.examples(split)

        def until_full(first: Example) -> Iterator[Example]:
            size = 0
            for rows, example in enumerate(itertools.chain([first], examples), 1):
                yield example
                if (size := size + len(example.image)) >= FILE_BYTES or rows == max_rows:
                    return

        return map(until_full, examples)
