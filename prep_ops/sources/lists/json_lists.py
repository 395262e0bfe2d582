"""JSON and JSON Lines, streamed."""

import codecs
import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

import ijson

from prep_ops.errors import InputError
from prep_ops.fetch.inputs import InputFile
from prep_ops.sources.lists.columns import UNREADABLE, Column, ListLine
from prep_ops.sources.lists.text import MAX_LINE, decompressed, read_lines

Opener = Callable[[], AbstractContextManager[Any]]
_QUOTE = re.compile(rb'"(?<!\\")')  # One that is not escaped.


def read_json_lines(file: InputFile, encoding: str = "utf-8", bare_key: str = "url") -> Iterator[ListLine]:
    for number, text in read_lines(file, encoding):
        if text is None:
            yield ListLine(number, None, UNREADABLE)
        elif text.strip(" \t\x1a"):
            try:
                yield _line(number, json.loads(text, strict=False), bare_key)
            except (ValueError, RecursionError) as error:
                yield ListLine(number, None, f"not valid JSON: {error}")


def _line(number: int, value: Any, bare_key: str) -> ListLine:
    if isinstance(value, str):
        return ListLine(number, {bare_key: value})
    return ListLine(number, value) if isinstance(value, dict) else ListLine(number, None, "not a JSON object")


class _Metered:
    """UTF-8 for ijson, which would gather a single value of any size."""

    def __init__(self, stream: IO[bytes], location: str, encoding: str) -> None:
        self._stream = stream
        self._location = location
        self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
        self._without_a_quote = 0

    def read(self, size: int = 2**16) -> bytes:
        # The parser starts a long value again with each piece, so the pieces grow.
        data = self._stream.read(size and max(size, min(self._without_a_quote, 2 * MAX_LINE)))
        self._without_a_quote = 0 if _QUOTE.search(data, 1) else self._without_a_quote + len(data)
        if self._without_a_quote > 16 * MAX_LINE:
            raise InputError(f"{self._location}: holds a JSON value of over 64 MiB")
        return self._decoder.decode(data, final=bool(size) and not data).encode() if self._decoder else data


@contextmanager
def _parsing(opener: Opener, location: str, encoding: str) -> Iterator[_Metered]:
    try:
        with opener() as stream:
            yield _Metered(stream, location, encoding)
    except (ijson.JSONError, UnicodeError) as error:
        cause = str(error).removeprefix("b'").splitlines()[0].split("\\n")[0]
        raise InputError(f"{location}: not valid JSON, or cut short: {cause}") from None


def json_items(opener: Opener, prefix: str, location: str, encoding: str = "utf-8") -> Iterator[Any]:
    with _parsing(opener, location, encoding) as stream:
        yield from ijson.items(stream, prefix, use_float=True)


def json_columns(opener: Opener, names: list[str], location: str, encoding: str = "utf-8") -> Iterator[dict[str, Any]]:
    """The rows of an object of parallel lists, with one pass over the file for each list."""
    missing = object()
    columns = [json_items(opener, f"{name}.item", location, encoding) for name in names]
    for values in itertools.zip_longest(*columns, fillvalue=missing):
        if any(value is missing for value in values):
            raise InputError(f"{location}: the lists {', '.join(names)} differ in length")
        yield dict(zip(names, values, strict=True))


def read_json(file: InputFile, encoding: str, key: Column) -> Iterator[ListLine]:
    """A list of records, an object that holds one such list, or an object of parallel lists."""

    def opener() -> AbstractContextManager[IO[bytes]]:
        return decompressed(file)

    bare_key = key.given or key.usual[0]
    if _is_json_lines(file, encoding, key):
        yield from read_json_lines(file, encoding, bare_key)
        return
    lists = _top_level_lists(opener, file.location, encoding)
    of_records = [name for name, first in lists.items() if first == "start_map"]
    if lists and "" not in lists and (key.among(lists) or not of_records):
        values = json_columns(opener, list(lists), file.location, encoding)
    elif "" in lists or len(of_records) == 1:
        values = json_items(opener, "item" if "" in lists else f"{of_records[0]}.item", file.location, encoding)
    else:
        raise InputError(f"{file.location}: holds {len(of_records)} lists of records, and must hold one")
    yield from (_line(number, value, bare_key) for number, value in enumerate(values, 1))


def _is_json_lines(file: InputFile, encoding: str, key: Column) -> bool:
    first = next(read_json_lines(file, encoding), None)
    name = key.among(first.values) if first and first.values else None
    return bool(first and first.values and name and isinstance(first.values[name], str))


def _top_level_lists(opener: Opener, location: str, encoding: str) -> dict[str, str]:
    """The kind of each list's first item, by the list's name. A file that is itself a list has the name ""."""
    lists: dict[str, str] = {}
    opened = None
    with _parsing(opener, location, encoding) as stream:
        for prefix, event, _ in ijson.parse(stream):
            if opened is not None:
                lists[opened] = event
                if not opened:
                    break
            opened = prefix if event == "start_array" and "." not in prefix else None
    return lists
