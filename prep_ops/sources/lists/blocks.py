"""A list's records as Arrow columns. Each line that is not plain is left to the reader of single lines."""

import hashlib
import heapq
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from prep_ops.concurrency import batched
from prep_ops.fetch.inputs.inputs import InputFile
from prep_ops.formats.foreign_tables import table_batches
from prep_ops.formats.tables import regrouped
from prep_ops.sources.lists.columns import Column, ListLine
from prep_ops.sources.lists.delimited import LINES_LOOKED_AT, Dialect, Records
from prep_ops.sources.stretches import Stretch
from prep_ops.store.documents import digest

Lines = list[str | None]

_CHARACTERS_IN_A_STRETCH = 4 * 2**20
_LINES_IN_A_STRETCH = 32_768
_RECORDS_IN_A_BLOCK = 500
_BYTES_IN_A_BLOCK = 8 * 2**20  # Of a table. As text, its numbers take five times as much.
_LINES_WITHOUT_A_CUT = 8
_MOST_COLUMNS = 200  # The pattern for a line grows with them.


class ListBlock(NamedTuple):
    numbers: pa.Array  # Of the line of each row of `cells`.
    cells: pa.Table
    odd: list[ListLine]
    is_all_text: bool = False

    def lines(self, is_plain: pa.Array | None) -> Iterator[ListLine]:
        """The odd records, and those of `cells` that have turned out not to be plain, in order."""
        numbers, cells = self.numbers, self.cells
        if is_plain is not None:
            numbers, cells = (each.filter(pc.invert(is_plain)) for each in (numbers, cells))
        records = zip(numbers.to_pylist(), cells.to_pylist(), strict=True)
        rejected = (ListLine(number, values, "", self.is_all_text) for number, values in records)
        return heapq.merge(self.odd, rejected, key=lambda line: line.number)


def line_numbers(first: int, count: int) -> pa.Array:
    return pc.cumulative_sum(pa.repeat(1, count), start=first - 1)


def _only_odd(lines: list[ListLine]) -> ListBlock:
    return ListBlock(line_numbers(0, 0), pa.table({}), lines)


def _file_key(file: InputFile) -> str:
    is_known_by_content = re.fullmatch("[0-9a-f]{64}", file.version)
    return digest(file.version, file.size, None if is_known_by_content else file.location)


def _odd_blocks(lines: Iterable[ListLine]) -> Iterator[Callable[[], ListBlock]]:
    return (partial(_only_odd, some) for some in batched(lines, _RECORDS_IN_A_BLOCK))


def stretch_of_lines(file: InputFile, lines: Iterable[ListLine]) -> Stretch[ListBlock]:
    """For a format that can only be read record by record. Its name says which format it is."""
    return Stretch(digest(_file_key(file), file.name), file.name, _odd_blocks(lines))


def stretch_of_table(file: InputFile) -> Stretch[ListBlock]:
    def blocks() -> Iterator[Callable[[], ListBlock]]:
        first = 1
        with file.open() as stream:
            for table in regrouped(table_batches(stream, file.location), _BYTES_IN_A_BLOCK):
                yield partial(ListBlock, line_numbers(first, len(table)), table, [])
                first += len(table)

    return Stretch(_file_key(file), file.name, blocks())


class Text(NamedTuple):
    """Neighbouring lines of a file."""

    first: int  # The first one's number.
    lines: Lines
    array: pa.Array


class TextStretches:
    """Cuts a text into stretches. If no line may start one, it stops early, and `rest` gives the remaining lines."""

    def __init__(
        self, name: str, batches: Iterator[Lines], first: int = 1, may_cut_before: Callable[[str], bool] | None = None
    ) -> None:
        self._name, self._batches, self._may_cut_before = name, batches, may_cut_before or (lambda _: True)
        self._lines: Lines = []
        self.next_line = first

    def __iter__(self) -> Iterator[Stretch[Text]]:
        size = 0
        for batch in self._batches:
            self._lines += batch
            size += sum(map(len, filter(None, batch)))
            if size < _CHARACTERS_IN_A_STRETCH and len(self._lines) < _LINES_IN_A_STRETCH:
                continue
            places = (at for at in range(len(self._lines) - 1, 0, -1) if self._may_cut_before(self._lines[at] or ""))
            if cut := next(places, None):
                yield self._take(cut)
                size = 0
            elif len(self._lines) > _LINES_WITHOUT_A_CUT:
                return
        if self._lines:
            yield self._take(len(self._lines))

    def rest(self) -> Iterator[tuple[int, str | None]]:
        return enumerate(itertools.chain(self._lines, itertools.chain.from_iterable(self._batches)), self.next_line)

    def _take(self, count: int) -> Stretch[Text]:
        first, lines = self.next_line, self._lines[:count]
        self._lines, self.next_line = self._lines[count:], first + count
        array, content = pa.array(lines, pa.string()), hashlib.sha256()
        for buffer in array.buffers()[1:]:
            content.update(buffer)
        key = digest(content.hexdigest(), pc.indices_nonzero(array.is_null()).to_pylist())
        return Stretch(key, f"{self._name} line {first}", [partial(Text, first, lines, array)])


def delimited_stretches(
    name: str,
    batches: Iterator[Lines],
    find_dialect: Callable[[list[tuple[int, str | None]]], Dialect | None],
    key: Column,
) -> Iterator[Stretch[ListBlock]]:
    """A record never takes in a line that starts a row, so stretches that begin with one do not depend on another."""
    start: Lines = []
    while len(start) < LINES_LOOKED_AT and (batch := next(batches, None)):
        start += batch
    if not (dialect := find_dialect(list(enumerate(start[:LINES_LOOKED_AT], 1)))):
        return
    body = itertools.chain([start[dialect.header_line :]], batches)
    text = TextStretches(name, body, dialect.header_line + 1, Records(iter(()), dialect, key).starts_a_row)
    for stretch in text:
        yield stretch.changed(partial(_delimited_block, dialect, key), dialect._replace(header_line=0))
    yield Stretch(None, name, _odd_blocks(Records(text.rest(), dialect, key).read()))


def _plain_line(dialect: Dialect) -> str | None:
    """A pattern for the lines that are one whole record, and that Arrow's parser and ours read alike."""
    if dialect.is_spaced or dialect.delimiter not in (",", ";", "\t", "|"):
        return None
    bare, quoted = rf"[^{dialect.delimiter}\r\n]*", r'(?:[^"\r\n]|"")*"'
    cell, reference = rf'(?:[^"{dialect.delimiter}\r\n\x{{feff}}]{bare})?', f"[A-Za-z0-9]{bare}"
    if dialect.is_quoted:
        cell, reference = f'{cell}|"{quoted}', f'{reference}|"[A-Za-z0-9]{quoted}'
    cells = (reference if at == dialect.key_at else cell for at in range(len(dialect.names)))
    return "^" + f"[{dialect.delimiter}]".join(f"(?:{each})" for each in cells) + "$"


def _delimited_block(dialect: Dialect, key: Column, text: Text) -> ListBlock:
    first, lines, array = text
    if not (pattern := _plain_line(dialect)) or len(dialect.names) > _MOST_COLUMNS:
        return _only_odd(list(Records(enumerate(lines, first), dialect, key).read()))
    is_plain = pc.match_substring_regex(array, pattern).fill_null(False)
    odd, taken, end = [], set[int](), 0
    for at in pc.indices_nonzero(pc.invert(is_plain)).to_pylist():
        if at >= end:
            following = ((first + each, lines[each]) for each in range(at, len(lines)))
            record, after = Records(following, dialect, key).read_one()
            odd += [record] if record else []
            end = after - first if after else len(lines)
            taken.update(range(first + at + 1, first + end))
    numbers = line_numbers(first, len(lines))
    if taken:
        is_plain = pc.and_not(is_plain, pc.is_in(numbers, pa.array(taken, pa.int64())))
    if not len(plain := array.filter(is_plain)):
        return _only_odd(odd)
    return ListBlock(numbers.filter(is_plain), _parsed(plain, dialect), odd, is_all_text=True)


def _parsed(lines: pa.Array, dialect: Dialect) -> pa.Table:
    ended = pc.binary_join_element_wise(lines, "", "\n")
    data = ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py()]
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=dialect.names),
        csv.ParseOptions(delimiter=dialect.delimiter),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(dialect.names, pa.string())),
    )
