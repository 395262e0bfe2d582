"""Putting the judged rows and their text together again, as the index."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.columns.row_values import cell
from prep_ops.columns.stored import index_schema
from prep_ops.concurrency import read_ahead, thread_map, usable_cores
from prep_ops.corpus.blanking import blanked_rows
from prep_ops.corpus.columns import size_column
from prep_ops.curation.judging import Judging
from prep_ops.curation.rules import NEAR
from prep_ops.errors import CheckError
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.formats.tables import (
    INDEX,
    ROW_ID,
    RowStream,
    conform,
    place_column,
    read_batches,
    regrouped,
    write_segment,
    write_stream,
)
from prep_ops.progress import Advance
from prep_ops.spec.levels import CAPTIONS, EDITS
from prep_ops.store.documents import Blob, digest

_WIDE_COLUMNS = ["position", "ref", "crop", "text", "label", "attributes", "meta"]
_OF_A_DECODED_PICTURE = ("part", "slot", "place", "stored_width", "stored_height")
_CORRECTIONS = {"new_text": "VARCHAR", "new_label": "BIGINT", "new_meta": "VARCHAR", "source_text": "VARCHAR"}
_LOST_BECAUSE = """CASE WHEN original IS NULL THEN NULL
    WHEN rule = 'held_out' OR is_theirs_held_out > is_held_out THEN 'it is held out for ' || their_split
    WHEN their_pixels > width::BIGINT * height THEN 'it is larger'
    WHEN their_pixels < width::BIGINT * height OR copy_of > position THEN 'it is sharp, and its copy is an enlargement'
    ELSE 'it comes first in the source' END"""
# All else that an index says of a row follows from these, and from the row and its picture.
_VERDICT = ("fate", "rule", "detail", "copy_of", "lost_because", "split", "former_split", "first")
_OUT_OF_LINE = "the judged rows do not line up with the listing"


def _repeats(db: Database, judged: Relation) -> Relation:
    """The kept rows that are not the first of their picture in their split."""
    kept = f"{judged} WHERE fate = 'kept'"
    return db.table(
        f"""SELECT position, true AS is_repeat FROM {kept} AND hash(picture, split) IN (
                SELECT hash(picture, split) FROM {kept} GROUP BY ALL HAVING count(*) > 1)
            QUALIFY row_number() OVER (PARTITION BY picture, split ORDER BY position) > 1"""
    )


def _with_values(judging: Judging, rows: str) -> tuple[str, dict[str, str]]:
    """The rows, joined to their values; and SQL for the index's columns that follow from those."""
    values, build = judging.row_values, judging.build
    cells = {name: name for name in (*_OF_A_DECODED_PICTURE, "converted_sha256")} | {"edited": "NULL::UUID"}
    if not (names := [name for name in (*values.tables.stored.columns, CAPTIONS) if name in values.found]):
        return rows, cells
    cells |= {
        place_column(size): f"if(fate = 'kept', {cell(size_column(size), 'place')}, NULL)"
        for size in build.outputs.sizes
    }
    cells |= {"signals": "signals"} if build.curation.signals else {}
    cells |= {"captions": "captions"} if build.curation.captions else {}
    if build.curation.edit:
        edit, place = cell(EDITS, "value"), cell(EDITS, "place")
        # A row that was not edited has no place, so nothing can give out its original.
        is_done = (
            f"position IN (SELECT position FROM {values.found[EDITS]} WHERE file_number NOTNULL AND reason IS NULL)"
        )
        cells |= {name: f"coalesce({edit}.{name}, {name})" for name in ("stored_width", "stored_height")}
        cells |= {"edited": "edited", "converted_sha256": f"coalesce({edit}.sha256, converted_sha256)"}
        cells["place"] = f"CASE WHEN {place} IS NOT NULL THEN {place} WHEN {is_done} THEN place END"
    together = values.together(next(iter(values.found.values())), names)  # Later levels have fewer rows.
    return f"{rows} LEFT JOIN {together} USING (position)", cells


def numbered_rows(judging: Judging, judged: Relation) -> Relation:
    """The judged rows, with all else that the index says of them and the listing does not."""
    db = judging.db
    numbered = f"{judged} LEFT JOIN (SELECT position, occurrence FROM {judging.occurrences()}) USING (position)"
    originals = db.table(
        f"""SELECT position AS copy_of, {ROW_ID} AS original, label AS their_label, split AS their_split,
                   is_held_out AS is_theirs_held_out, width::BIGINT * height AS their_pixels
            FROM {numbered} WHERE position IN (SELECT copy_of FROM {judged})"""
    )
    rows = f"{numbered} LEFT JOIN {_repeats(db, judged)} USING (position) LEFT JOIN {originals} USING (copy_of)"
    rows, cells = _with_values(judging, rows)
    cells |= {"lost_because": _LOST_BECAUSE}
    if judging.decided:
        rows += f" LEFT JOIN {judging.decided} USING (position)"
    for name, kind in _CORRECTIONS.items():
        cells[name] = name if judging.decided else f"NULL::{kind}"
    return db.view(
        f"""SELECT segment, position, content, occurrence, fate, rule, detail, original, leaked, sha256, width, height,
                   split, label != their_label AS is_at_odds, item, is_repeat, was_null,
                   {", ".join(f"{sql} AS {name}" for name, sql in cells.items())}
            FROM {rows}"""
    )


class IndexWriter:
    """The index has one segment for each of the listing's. `rows` are as `numbered_rows` gives them."""

    def __init__(self, judging: Judging, rows: Relation, parts: list[str]) -> None:
        self._judging, self._rows, self._parts, self._part_names = judging, rows, parts, pa.array(parts, pa.string())
        self._schema = index_schema(judging.build, judging.values.stored.shapes())

    def keys(self, listing: list[Blob], numbers: Iterable[int]) -> dict[int, str]:
        """Segments with one key have the same rows. Working it out takes a small share of the time of writing one."""
        sums = self._judging.db.rows(
            f"""SELECT segment, sum(hash(hash(*COLUMNS(* EXCLUDE (segment))))), min(part), max(part)
                FROM {self._rows} GROUP BY segment"""
        )
        found = {at: (total, None if low is None else self._parts[low : high + 1]) for at, total, low, high in sums}
        return {at: digest(listing[at].checksum, found.get(at), str(self._schema)) for at in numbers}

    def write(self, but_for: Collection[int] = (), advance: Advance = lambda _: None) -> dict[int, Path]:
        judging = self._judging
        numbers = [at for at in judging.listing_paths if at not in but_for]
        # Hashes are sorted as bytes, and spelt out afterwards.
        in_order = f"(FROM {self._rows} WHERE {among('segment', numbers)} ORDER BY position)"
        narrow_rows = RowStream(read_ahead(judging.db.batches(self.query(in_order))))

        def tables(number: int) -> Iterator[pa.Table]:
            for wide in read_batches([judging.listing_paths[number]], _WIDE_COLUMNS):
                yield self._together(wide, narrow_rows.take(len(wide)))
                advance(len(wide))

        # The next rows are put together while these are compressed. An empty table ends a segment.
        groups = read_ahead(each for at in numbers for each in chain(regrouped(tables(at)), [pa.table({})]))
        paths = {at: judging.db.scratch / f"index-{at}.parquet" for at in numbers}
        for path in paths.values():
            write_stream(path, takewhile(len, groups), self._schema)
        if narrow_rows.take(1) is not None:
            raise CheckError(_OUT_OF_LINE)
        return paths

    def amend(self, earlier: dict[int, str]) -> dict[int, Path]:
        """New files for those of an earlier index's segments in which a row that was judged has come out otherwise."""
        db = self._judging.db
        judged = (
            db.column(f"SELECT DISTINCT segment FROM {self._rows} WHERE {among('segment', earlier)}") if earlier else []
        )
        if not judged:
            return {}
        old, new = (", ".join(f'{each}."{name}"' for name in _VERDICT) for each in ("old", "new"))
        changed = db.table(
            f"""SELECT new.*, file_number FROM {db.attach_numbered({at: earlier[at] for at in judged}, INDEX)} AS old
                JOIN ({self.query(self._rows)}) AS new USING (position) WHERE ({old}) IS DISTINCT FROM ({new})"""
        )

        def tables(number: int, narrow: pa.Table) -> Iterator[pa.Table]:
            stream = RowStream([narrow])
            for batch in read_batches([earlier[number]]):
                is_changed, rows = (
                    pc.is_in(batch["position"], narrow["position"].combine_chunks()),
                    conform(batch, self._schema),
                )
                if count := is_changed.true_count:
                    again = self._together(batch.filter(is_changed).select(_WIDE_COLUMNS), stream.take(count))
                    rows = pa.concat_tables([rows.filter(pc.invert(is_changed)), again]).sort_by("position")
                yield rows

        def written(job: tuple[int, pa.Table]) -> tuple[int, Path]:
            return job[0], write_segment(db.scratch / f"index-{job[0]}.parquet", tables(*job), self._schema)

        numbers = db.column(f"SELECT DISTINCT file_number FROM {changed} ORDER BY 1")
        jobs = ((at, db.arrow(f"FROM {changed} WHERE file_number = {at} ORDER BY position")) for at in numbers)
        return dict(thread_map(written, jobs, min(4, usable_cores())))

    def query(self, rows: str) -> str:
        """For the index's narrow columns, of some of the numbered rows."""
        decoded = ", ".join(f"CASE WHEN width IS NOT NULL THEN {name} END AS {name}" for name in _OF_A_DECODED_PICTURE)
        copy = (
            f"if(is_at_odds, 'a differently labelled ', 'a ') || if(detail = '{NEAR}', 'near ', '') || 'copy of row '"
        )
        return f"""
            SELECT position, {ROW_ID} AS id, fate, rule, coalesce({copy} || original, detail) AS detail,
                   coalesce(original, lower(hex(leaked))) AS copy_of, CASE WHEN fate = 'kept' THEN split END AS split,
                   CASE WHEN original IS NOT NULL THEN split END AS former_split, lost_because,
                   nullif(new_text NOTNULL OR new_label NOTNULL, false) AS is_corrected,
                   nullif(new_meta NOTNULL, false) AS is_joined, {", ".join(_CORRECTIONS)},
                   lower(hex(sha256)) AS sha256, width, height, item::BLOB AS item, edited::BLOB AS edited, {decoded},
                   lower(hex(converted_sha256)) AS converted_sha256, fate = 'kept' AND is_repeat IS NULL AS "first"
                   {"".join(f", {name}" for name in self._schema.names[len(INDEX) :])}
            FROM {rows}"""

    def _together(self, wide: pa.RecordBatch, narrow: pa.Table | None) -> pa.Table:
        if narrow is None or not narrow["position"].equals(pa.chunked_array([wide["position"]])):
            raise CheckError(_OUT_OF_LINE)
        columns = {name: table[name] for table in (narrow, wide) for name in table.column_names}
        columns |= {name: pc.coalesce(narrow[f"new_{name}"], wide[name]) for name in ("text", "label", "meta")}
        columns["part"] = self._part_names.take(narrow["part"])
        return blanked_rows(conform(pa.table(columns), self._schema), pc.equal(narrow["fate"], "taken_down"))
