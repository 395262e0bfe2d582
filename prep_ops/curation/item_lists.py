"""Reading the lists that `exclude` and `takedown` are given."""

import csv
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from prep_ops.clouds import ANY_SCHEME
from prep_ops.concurrency import batched
from prep_ops.corpus.barred import IS_HASH, canonical_item, is_hash
from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import ROW_GROUP
from prep_ops.sources.base import as_json_value
from prep_ops.sources.lists.columns import (
    UNREADABLE,
    Column,
    NoColumnError,
    canonical,
    file_column,
    is_file_name,
    url_column,
)
from prep_ops.sources.lists.delimited import LINES_LOOKED_AT
from prep_ops.sources.lists.encodings import ADVICE
from prep_ops.sources.lists.formats import format_of, is_a_table, read_list
from prep_ops.sources.lists.text import NotTextError, read_lines
from prep_ops.spec.sources import Table

_URL_OR_NAME = re.compile(rf"({ANY_SCHEME})://\S+|\S+[/#]\S+")
_ITEM = Column(
    "image_column",
    None,
    (
        *("ref", *url_column(None).usual, *file_column(None).usual, "item"),
        *("sha256", "sha_256", "sha1", "sha_1", "md5", "hash", "checksum", "row_id", "id", "name"),
    ),
    is_required=True,
)
_LISTED = pa.schema({"item": pa.string(), "number": pa.int64(), "list": pa.int32()})


def looks_like_an_item(item: str) -> bool:
    """A name that has none of these forms counts only if a row has it."""
    return bool(is_hash(item) or _URL_OR_NAME.fullmatch(item) or is_file_name(item))


def read_items(file: InputFile) -> Iterator[tuple[str, int]]:
    """Each item, with its line. Further columns are passed over."""
    try:
        yield from _of_a_table(file) if _has_named_columns(file) else _of_bare_lines(file)
    except NoColumnError as error:
        has = ", ".join(error.names[:20])
        raise InputError(
            f"{file.location}: no column is called url, file_name, id, sha256 or the like: {has}"
        ) from None
    except NotTextError as error:
        raise InputError(str(error).replace(ADVICE, "save it as UTF-8")) from None


def _has_named_columns(file: InputFile) -> bool:
    if is_a_table(file) or format_of(file.name) in ("json", "jsonl", "parquet"):
        return True
    for _, text in itertools.islice(read_lines(file), LINES_LOOKED_AT):
        cells = re.split(r"[\t,;|]", (text or "").strip())
        if cells[0].startswith("#"):
            continue
        if any(looks_like_an_item(canonical_item(cell.strip('" '))) for cell in cells):
            return False
        if _ITEM.among(cells):
            return True
    return False


def _of_a_table(file: InputFile) -> Iterator[tuple[str, int]]:
    """Of a line's cells, the one that covers the most counts: a URL or name, else a hash, else a row's id."""
    for line in read_list(file, Table(kind="items"), _ITEM):
        if line.values is None:
            raise InputError(f"{file.location} line {line.number}: {line.fault}")
        _ITEM.require(line.values, file.location)
        spelled = {canonical(name): cell for name, cell in line.values.items()}
        cell = next((spelled[name] for name in _ITEM.usual if spelled.get(name) not in (None, "")), None)
        if cell is None:
            raise InputError(f"{file.location} line {line.number} has no URL, name, id or hash")
        if not (item := canonical_item(as_json_value(cell))).startswith("#"):
            yield item, line.number


def _of_bare_lines(file: InputFile) -> Iterator[tuple[str, int]]:
    for number, text in read_lines(file):
        if text is None:
            raise InputError(f"{file.location} line {number}: {UNREADABLE}")
        if (text := text.strip(" \t\x1a")).strip(',;"') and not text.startswith(("#", "sep=")):
            yield canonical_item(_first_cell(text)), number


def _first_cell(line: str) -> str:
    """A URL may have commas of its own, so one ends a cell only where that is plain."""
    if is_hash(canonical_item(line)):
        return line
    if line.startswith('"'):
        return next(csv.reader([re.sub(r'^("(?:[^"]|"")*").*', r"\1", line)]))[0]
    cell = line.partition("\t")[0]
    ends = (found.start() for found in re.finditer(r"[,;|]| #", cell))
    is_an_end = (at for at in ends if is_file_name(cell[:at]) or cell[at + 1 : at + 2] in ("", " ", '"', "#"))
    return cell[: next(is_an_end, None)]


def attach_items(db: Database, files: list[InputFile]) -> Relation:
    """With each item's `list`, as a place in `files`, and the `number` of its line."""
    lines = ((*line, at) for at, file in enumerate(files) for line in read_items(file))
    batches = (pa.table(list(zip(*some, strict=True)), schema=_LISTED) for some in batched(lines, ROW_GROUP))
    return db.attach_stream(batches, _LISTED)


def refuse_unclear_lines(db: Database, listed: Relation, files: list[InputFile], refs: str) -> None:
    """`refs` is a query for the references that the corpus has."""
    unmatched = db.table(
        f"FROM (FROM {listed} WHERE NOT {IS_HASH}) ANTI JOIN (SELECT ref AS item FROM ({refs})) USING (item)"
    )
    for batch in db.batches(f"SELECT item, list, number FROM {unmatched} ORDER BY list, number"):
        for item, at, number in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            if not looks_like_an_item(item):
                raise InputError(f"{files[at].location} line {number}: {item[:100]!r} is no URL, name, row id or hash")
    starts = f"SELECT *, regexp_extract(item, '^(.*/[^,;|]*)[,;|]', 1) AS ref FROM {unmatched}"
    query = f"SELECT list, number FROM ({starts}) SEMI JOIN ({refs}) USING (ref) WHERE ref != '' ORDER BY ALL LIMIT 1"
    for at, number in db.rows(query):
        raise InputError(
            f"{files[at].location} line {number} may be one URL, or a URL and a further column; add a header, such as "
            "`url,reason`"
        )
