"""Rows in the terminal: many as a table or as JSON, and one at length."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from prep_ops.cli.output import table
from prep_ops.errors import DROP_REASONS
from prep_ops.formats.row_files import as_records
from prep_ops.lookup.row import flattened
from prep_ops.progress import as_text, counted

_MOST_CHARACTERS = 80


class Counted:
    """A stream's first rows, and how many have passed."""

    def __init__(self, batches: Iterable[pa.RecordBatch], limit: int | None) -> None:
        self._batches, self._limit = batches, limit
        self.count = 0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._batches:
            if self._limit is not None:
                batch = batch.slice(0, self._limit - self.count)
            self.count += len(batch)
            yield batch
            if self.count == self._limit:
                return


def print_as_json(about: dict[str, Any], rows: Counted) -> None:
    """One object, written as its rows come. A failure on the way leaves it unfinished, so no reader is misled."""
    records = as_records(rows)
    first = next(records, None)
    print(json.dumps(about)[:-1] + ', "rows": [' + (f"\n{json.dumps(first)}" if first else ""), end="")
    for record in records:
        print(f",\n{json.dumps(record)}", end="")
    print(f'\n], "count": {rows.count}}}')


def _short(text: str | None) -> str:
    text = text or ""
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"


def print_as_table(rows: Counted, source_rows: int) -> None:
    """The first batch sets the widths, since the rest have not been read."""
    widths = None
    for batch in filter(len, rows):
        lines = [
            (str(row["row"]), row["fate"], row["split"] or "", row["ref"], _short(row["detail"]), _short(_said(row)))
            for row in batch.to_pylist()
        ]
        if widths is None:
            lines.insert(0, ("ROW", "FATE", "SPLIT", "REFERENCE", "WHY", "CAPTION"))
            widths = [min(max(map(len, column)), _MOST_CHARACTERS) for column in zip(*lines, strict=True)]
            if len(batch) < source_rows:
                widths[:2] = max(3, len(str(source_rows))), max(map(len, DROP_REASONS))
        for line in lines:
            print(as_text("  ".join(map(str.ljust, line, widths)).rstrip()))
    print(counted(rows.count, "row") if rows.count else "No row matches", file=sys.stderr)


def _said(row: dict[str, Any]) -> str | None:
    label = row.get("class") or row["label"]
    return row["text"] or (None if label is None else f"[{label}]")


def _fate(row: dict[str, Any]) -> str:
    return (
        row["fate"] + f" ({row['detail']})" * bool(row["detail"]) + f", in {row.get('split')}" * bool(row.get("split"))
    )


def _value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def describe_row(row: dict[str, Any]) -> Iterator[str]:
    picture = f"{row['width']} x {row['height']}" + f", cropped to {row['crop']}" * bool(row["crop"])
    facts = {
        "Fate": _fate(row),
        "Reference": row["ref"],
        "Id": row["id"],
        "Caption": row["text"],
        "Label": row["class"] or row["label"],
        "Picture": f"none, since {row['no_picture']}" if row["no_picture"] else picture,
        "SHA-256": row["sha256"],
    }
    yield f"Row {row['row']:,} of {row['name']}@{row['release']}"
    yield from (f"  {name + ':':11}{value}" for name, value in facts.items() if value is not None)
    sections: dict[str, list[tuple[str, ...]]] = {
        "Signals": [(name, _value(value)) for name, value in flattened(row["signals"])],
        "Metadata": [(name, _value(value)) for name, value in flattened(row["meta"])],
        "Other rows of this picture": [(f"row {e['row']}", _fate(e), _short(e["text"])) for e in row["other_rows"]],
        "Duplicates": [(f"row {each['row']}", _fate(each), each["ref"]) for each in row["duplicates"]],
        "Downloads": [(each["time"], each["result"], each["detail"] or "") for each in row["downloads"]],
        "History": [(each["date"], each["release"], _fate(each) + _edits(each, row)) for each in row["history"]],
    }
    for title, lines in sections.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {line}" for line in table(lines[0], lines[1:]))
    if row["out"]:
        yield f"Wrote {row['out']}"


def _edits(then: dict[str, Any], now: dict[str, Any]) -> str:
    if then["sha256"] and now["sha256"] and then["sha256"] != now["sha256"]:
        return ", with another image"
    return ", with another caption, label or metadata" * (then["id"] not in (None, now["id"]))


def describe_nearest(rows: list[dict[str, Any]]) -> list[str]:
    return [f"{row['similarity']:.3f}  {row['ref']}  {_short(row['text']) or ''}".rstrip() for row in rows]
