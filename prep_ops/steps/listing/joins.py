"""Adding the columns of a side table to each row's metadata."""

import itertools
import posixpath
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from prep_ops.concurrency import batched
from prep_ops.corpus.columns import Operand
from prep_ops.corpus.operands import operand_sql, with_repeats
from prep_ops.corpus.records import JoinCounts, ListingColumns
from prep_ops.curation.expressions.binding import Binder
from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile
from prep_ops.fetch.urls import normalise_url
from prep_ops.formats.expressions import ExpressionError, sandbox
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import LISTING, regrouped
from prep_ops.redaction import without_secrets
from prep_ops.sources.base import as_json_value
from prep_ops.sources.lists.columns import Column, canonical, file_column, url_column
from prep_ops.sources.lists.formats import read_list
from prep_ops.sources.lists.reader import RECORDS_BEFORE_JUDGING_COLUMNS
from prep_ops.sources.meta import meta_json
from prep_ops.spec.curation import Join
from prep_ops.spec.sources import Table
from prep_ops.steps.listing.snapshot import Columns, Snapshot, changed_segments

_LINES_AT_ONCE = 2_000
_LATE_KEYS = {"id": "id", "row_id": "id", "sha256": "sha256", "sha_256": "sha256"}
_SIDE = pa.schema({"key": pa.string(), "fields": pa.string()})


def _as_key(value: Any, is_reference: bool) -> str | None:
    """Spelt as the rows spell it. A spreadsheet or pandas may have turned 7 into 7.0."""
    if value is None or value != value:
        return None
    text = as_json_value(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if text and is_reference:
        return without_secrets(
            normalise_url(text) or (text if "://" in text else posixpath.normpath(text.replace("\\", "/")))
        )
    return (text.removesuffix(".0") if text[:-2].isdecimal() else text) or None


class _SideTable:
    """A column whose name the rows already have gets `joined_` before it."""

    def __init__(self, join: Join, files: list[InputFile], columns: ListingColumns) -> None:
        self._join, self._files = join, files
        self._taken = {"text", "ref", *map(canonical, (*columns.meta, *columns.roles))}
        self.names: dict[str, str] = {}
        self.unreadable = 0
        self.first_fault = ""

    def attached(self, db: Database, is_reference: bool) -> Relation:
        try:
            lines = batched(self._lines(is_reference), _LINES_AT_ONCE)
            return db.attach_stream(
                regrouped(pa.table(list(zip(*some, strict=True)), schema=_SIDE) for some in lines), _SIDE
            )
        except InputError as error:
            raise InputError(f"join: {error}".replace("`source.", "`join.")) from None

    def warnings(self) -> Iterator[str]:
        if self.unreadable:
            yield f"{self.unreadable:,} of its lines cannot be used, such as {self.first_fault[:300]}"
        for given, new in self.names.items():
            if given != new:
                yield f"its column {given} is called {new}, since the rows have one too"

    def _lines(self, is_reference: bool) -> Iterator[tuple[str, str]]:
        settings = Table(kind="join", **self._join.model_dump(include={"format", "encoding", "delimiter", "columns"}))
        column = Column("key", self._join.key)
        for file in self._files:
            lines = read_list(file, settings, column)
            head = list(itertools.islice(lines, RECORDS_BEFORE_JUDGING_COLUMNS))
            names = list(dict.fromkeys(name for line in head for name in line.values or ()))
            if head:
                column.require(names, file.location)
            elif len(self._files) == 1:
                raise InputError(f"{file.location} is empty")
            key_name = column.among(names)
            for line in itertools.chain(head, lines):
                try:
                    if line.values is None or (key := _as_key(line.values.get(key_name or ""), is_reference)) is None:
                        raise ValueError(line.fault or "it has no key")
                    fields = {self._name(name): value for name, value in line.values.items() if name != key_name}
                    text = without_secrets(meta_json(fields))
                    (key + text).encode()  # Half a surrogate pair is a fault of this line, and not of the table.
                    yield key, text
                except ValueError as error:
                    self.unreadable += 1
                    self.first_fault = self.first_fault or f"{file.name} line {line.number}: {error}"

    def _name(self, given: str) -> str:
        if given not in self.names:
            name = given
            while canonical(name) in self._taken:
                name = f"joined_{name}"
            self.names[given] = name
        return self.names[given]


def _row_key(db: Database, listing: Relation, snapshot: Snapshot, join: Join) -> Operand:
    with sandbox() as box:
        binder = Binder(db, box, listing, snapshot.facts.columns, [])
        try:
            operand = binder.operand([join.row_key or join.key])
        except ExpressionError as error:
            if not join.row_key and any(usual(None).among([join.key]) for usual in (url_column, file_column)):
                return binder.operand(["ref"])
            hint = "" if join.row_key else " (if theirs has another name, give that as `row_key`)"
            raise InputError(f"join: among the rows, {error}" + hint) from None
    is_the_reference = operand.origin == "meta" and operand.key == "image_url"
    return binder.operand(["ref"]) if is_the_reference else operand.but(type="text")


def _late_key(join: Join, columns: ListingColumns) -> str | None:
    """A column of the list's own comes first."""
    name = canonical(join.row_key or join.key)
    return None if name in map(canonical, (*columns.meta, *columns.roles)) else _LATE_KEYS.get(name)


def with_its_columns(db: Database, snapshot: Snapshot, number: int, join: Join, files: list[InputFile]) -> Snapshot:
    """A join by row id must not change the ids, and one by hash must wait for the pictures. Those only add names."""
    facts, columns = snapshot.facts, snapshot.facts.columns
    if not (key := _late_key(join, columns)):
        return _joined(db, snapshot, join, files)
    table = _SideTable(join, files, columns)
    side, name = table.attached(db, False), without_secrets(posixpath.basename(join.path))
    pattern = "[0-9a-f]{32}" if key == "id" else "[0-9a-f]{64}"
    for example in db.column(
        f"SELECT key[:80] FROM {side} WHERE NOT regexp_full_match(lower(key), '{pattern}') LIMIT 1"
    ):
        what = "a row's id" if key == "id" else "a SHA-256"
        raise InputError(
            f"join {name}: the rows have no column {join.row_key or join.key!r}, and {example!r} is not {what}"
        )
    repeated = db.value(f"SELECT count(*) - count(DISTINCT lower(key)) FROM {side}")
    warnings = [f"{repeated:,} of its keys are repeated, and the first line of each counts"] * bool(repeated)
    names = list(table.names.values())
    late = {"late": [*columns.late, *names], "late_joins": columns.late_joins | {number: key}}
    warnings = facts.warnings + [f"join {name}: {each}" for each in (*warnings, *table.warnings())]
    return snapshot._replace(
        facts=facts.but(columns=columns.but(meta=[*columns.meta, *names], **late), warnings=warnings)
    )


def late_lines(db: Database, joins: list[Join], files: list[list[InputFile]], columns: ListingColumns) -> Relation:
    """All of those side tables, as lines of `SIDE_LINES`."""
    earlier, queries = columns.but(meta=[each for each in columns.meta if each not in columns.late]), []
    for number in sorted(columns.late_joins):
        table = _SideTable(joins[number], files[number], earlier)
        side = table.attached(db, False)
        queries.append(
            f"SELECT {number} AS number, lower(key) AS key, arg_min(fields, line) AS fields FROM {side} GROUP BY 2"
        )
        earlier = earlier.but(meta=[*earlier.meta, *table.names.values()])
    return db.table(" UNION ALL ".join(queries))


def _joined(db: Database, snapshot: Snapshot, join: Join, files: list[InputFile]) -> Snapshot:
    """Of the lines that share a key, the first counts. A row that has no line keeps its metadata as it was."""
    facts, listing = snapshot.facts, db.attach(snapshot.segments, LISTING)
    operand = _row_key(db, listing, snapshot, join)
    is_reference = (operand.origin, operand.key) == ("row", "ref")
    table = _SideTable(join, files, facts.columns)
    side = table.attached(db, is_reference)
    row_key = f"trim(({operand_sql(operand, [])})::VARCHAR)"
    if not is_reference:
        row_key = rf"regexp_replace({row_key}, '^(\d+)\.0$', '\1')"
    keys = db.table(f"SELECT md5_number(key) AS key, min(line) AS line, count(*) AS lines FROM {side} GROUP BY 1")
    matches = db.table(
        f"""SELECT position, keys.line, reason FROM {with_repeats(db, listing, [operand])}
            LEFT JOIN {keys} AS keys ON keys.key = md5_number({row_key})"""
    )
    counts, warnings = _account(db, without_secrets(posixpath.basename(join.path)), listing, side, keys, matches, table)
    fields = db.batches(f"SELECT fields FROM {matches} LEFT JOIN {side} USING (line) ORDER BY position")
    segments = changed_segments(snapshot, "join", fields, _with_fields, db.scratch)
    db.drop(keys)
    db.drop(matches)
    columns = facts.columns.but(meta=[*facts.columns.meta, *table.names.values()])
    more = {"columns": columns, "warnings": facts.warnings + warnings, "joins": [*facts.joins, counts]}
    return Snapshot(segments, snapshot.rows, facts.but(**more))


def _with_fields(columns: Columns, joined: list[str | None]) -> Columns:
    """Both are JSON objects, with no key in common."""
    metas = [
        f"{meta[:-1]}{',' * (meta != '{}')}{fields[1:]}" if fields and fields != "{}" else meta
        for meta, fields in zip(columns["meta"], joined, strict=True)
    ]
    return {"meta": metas}


def _account(
    db: Database, name: str, listing: Relation, side: Relation, keys: Relation, matches: Relation, table: _SideTable
) -> tuple[JoinCounts, list[str]]:
    def first(key: str, of: str) -> tuple[int, int | None]:
        ((count, place),) = db.rows(f"SELECT count(*), min({key}) FROM {of}")
        return count, place

    found = {
        "rows are unmatched": first("position", f"{matches} WHERE line IS NULL AND reason IS NULL"),
        "of its keys are unmatched": first("line", f"{keys} ANTI JOIN {matches} USING (line)"),
        "of its keys are repeated, and the first line of each counts": first("line", f"{keys} WHERE lines > 1"),
    }
    examples = (f"ref FROM {listing} WHERE position", f"key FROM {side} WHERE line", f"key FROM {side} WHERE line")
    warnings = []
    for (what, (count, place)), example in zip(found.items(), examples, strict=True):
        if count:
            warnings.append(f"{count:,} {what}, such as {db.value(f'SELECT {example} = {place}')[:200]!r}")
    warnings += table.warnings()
    rows, unused, repeated = (count for count, _ in found.values())
    counts = JoinCounts(
        path=name,
        matched_rows=db.value(f"SELECT count(line) FROM {matches}"),
        unmatched_rows=rows,
        unmatched_keys=unused,
        repeated_keys=repeated,
    )
    return counts, [f"join {name}: {warning}" for warning in warnings]
