"""Giving every listed row its fate. Only narrow columns pass through the joins; text is put back at the end."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.errors import CheckError
from prep_ops.formats.sql import Database
from prep_ops.formats.tables import INDEX, RowStream, conform, read_batches
from prep_ops.spec.model import Spec
from prep_ops.steps.run import PartRecords, Run

_WIDE_COLUMNS = ["position", "ref", "crop", "text", "label", "attributes", "meta"]
_RESIZE_FAILURES = pa.schema({"part": pa.int32(), "at": pa.int32(), "why": pa.string(), "how": pa.string()})


def decide_fates(db: Database, run: Run, parts: list[PartRecords], has_takedowns: bool) -> None:
    """From the views `screened` and `best`, fill the table `judged`."""
    failures = [
        {"part": number, "at": slot, "why": reason, "how": detail}
        for number, part in enumerate(parts)
        for slot, reason, detail in (part.lmdb.facts["failures"] if part.lmdb else ())
    ]
    db.attach_table("resize_failures", pa.Table.from_pylist(failures, _RESIZE_FAILURES))
    cases = ["WHEN early IS NOT NULL THEN early", "WHEN best.file_number IS NULL THEN 'unfetched'"]
    if run.spec.offline:
        cases.insert(1, "WHEN best.file_number IS NULL AND container IS NULL THEN 'missing_file'")
    if has_takedowns:
        cases.append("WHEN lower(hex(sha256)) IN (FROM takedowns SELECT item) THEN 'taken_down'")
    if run.exclusions:
        cases.append("WHEN lower(hex(sha256)) IN (FROM exclusions SELECT item) THEN 'excluded'")
    cases += ["WHEN best.reason IS NOT NULL THEN best.reason", "WHEN why IS NOT NULL THEN why", *_filters(run.spec)]
    db.run(
        f"""CREATE TEMP TABLE judged AS
            SELECT position, content, picture, CASE {" ".join(cases)} ELSE 'kept' END AS fate,
                   CASE WHEN early IS NOT NULL THEN screened.detail
                        WHEN best.file_number IS NULL THEN 'not fetched: the spec is offline'
                        ELSE coalesce(best.detail, how) END AS detail,
                   {_split(run.spec)} AS split, {"hash(crop)" if run.spec.dedupe else "0"} AS region,
                   {"hash(text, label)" if run.spec.dedupe else "0"} AS caption,
                   sha256, width, height, best.file_number AS part, slot, "offset", length, converted_sha256
            FROM (SELECT * REPLACE (CASE WHEN early IS NULL THEN picture END AS picture) FROM screened) screened
            LEFT JOIN best USING (picture)
            LEFT JOIN resize_failures ON resize_failures.part = best.file_number AND resize_failures."at" = slot"""
    )
    if missing := db.value("SELECT count(*) FROM judged WHERE fate = 'unfetched'"):
        raise CheckError(f"{missing:,} listed rows are in none of the run's parts; run the plan step again")
    if run.spec.dedupe:
        db.run(
            """UPDATE judged SET fate = 'duplicate' WHERE position IN (
                   SELECT position FROM judged WHERE fate = 'kept' AND hash(sha256) IN (
                       SELECT hash(sha256) FROM judged WHERE fate = 'kept' GROUP BY ALL HAVING count(*) > 1)
                   QUALIFY picture != first_value(picture) OVER (PARTITION BY sha256, region ORDER BY position)
                        OR row_number() OVER (PARTITION BY picture, caption ORDER BY position) > 1)"""
        )


def _filters(spec: Spec) -> Iterator[str]:
    if side := spec.filters.min_side:
        yield f"WHEN least(width, height) < {side} THEN 'filtered'"
    if side := spec.filters.max_side:
        yield f"WHEN greatest(width, height) > {side} THEN 'filtered'"
    if ratio := spec.filters.max_aspect_ratio:
        yield f"WHEN greatest(width, height) / least(width, height) > {ratio} THEN 'filtered'"


def _split(spec: Spec) -> str:
    """A ratio split follows from the original's hash, so no refresh moves a row and no image is on two sides."""
    if not spec.splits:
        return "coalesce(split, 'train')"
    *first, last = sorted(name for name, ratio in spec.splits.items() if ratio)
    bound, cases = 0.0, ""
    for name in first:
        bound += spec.splits[name]
        cases += f" WHEN hex(sha256)[:13] < '{min(round(bound * 16**13), 16**13 - 1):013X}' THEN '{name}'"
    return f"CASE{cases} ELSE '{last}' END" if cases else f"'{last}'"


def _later_occurrences(key: str, condition: str) -> str:
    return f"""SELECT position, row_number() OVER (PARTITION BY {key} ORDER BY position) - 1 AS occurrence
               FROM judged WHERE {condition} AND hash({key}) IN (
                   SELECT hash({key}) FROM judged WHERE {condition} GROUP BY ALL HAVING count(*) > 1)
               QUALIFY occurrence > 0"""


def index_tables(db: Database, listing: Sequence[str], parts: list[PartRecords]) -> Iterator[pa.Table]:
    """The index, in source order."""
    db.run(f"CREATE TEMP TABLE repeated_rows AS {_later_occurrences('content', 'true')}")
    db.run(f"""CREATE TEMP TABLE repeated_pictures AS {_later_occurrences("picture, split", "fate = 'kept'")}""")
    located = ("split", "part", "slot", '"offset"', "length", "lower(hex(converted_sha256))")
    names = ("split", "part", "slot", '"offset"', "length", "converted_sha256")
    kept_only = ", ".join(
        f"CASE WHEN fate = 'kept' THEN {value} END AS {name}" for value, name in zip(located, names, strict=True)
    )
    content = "lower(hex(content::BLOB))"
    query = f"""
        SELECT position, fate, detail, lower(hex(sha256)) AS sha256, width, height, {kept_only},
               CASE WHEN occurrence IS NULL THEN {content} ELSE sha256({content} || ' ' || occurrence)[:32] END AS id,
               fate = 'kept' AND is_repeat IS NULL AS "first"
        FROM (SELECT judged.*, repeated_rows.occurrence, repeated_pictures.occurrence AS is_repeat FROM judged
              LEFT JOIN repeated_rows USING (position) LEFT JOIN repeated_pictures USING (position))
        ORDER BY position"""
    keys = pa.array([part.pack.key for part in parts], pa.string())
    judged = RowStream(db.batches(query))
    for wide in read_batches(listing, _WIDE_COLUMNS):
        narrow = judged.take(len(wide))
        if narrow is None or not narrow["position"].equals(pa.chunked_array([wide["position"]])):
            raise CheckError("the judged rows do not line up with the listing")
        columns = {name: table[name] for table in (narrow, wide) for name in table.column_names}
        columns["part"] = keys.take(narrow["part"])
        taken_down = pc.equal(narrow["fate"], "taken_down")
        for name in ("text", "meta"):
            columns[name] = pc.if_else(taken_down, None, columns[name])
        yield conform(pa.table(columns), INDEX)
