"""Leaving the rows of the first segments unjudged, but for those that a change can touch."""

import dataclasses
import itertools
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.columns.kinds import output_digest
from prep_ops.columns.stored import StoredValues, ValueTables
from prep_ops.corpus.attempts import current_attempts
from prep_ops.corpus.columns import VIEWS_COLUMN
from prep_ops.corpus.files import FILES, file_table, part_keys_in
from prep_ops.corpus.lists import load_table
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.operands import counts_repeats
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord, SelectInputs, SelectRecord
from prep_ops.corpus.shortfall import falls_short
from prep_ops.curation.decisions import has_decisions
from prep_ops.curation.judging import OCCURRENCES, Judging, occurrences_in
from prep_ops.curation.placeholders import placeholders
from prep_ops.curation.rules import Phase, active_rules, rules_identity, rules_stay_among_copies
from prep_ops.errors import CheckError
from prep_ops.formats.sql import Relation, among
from prep_ops.formats.tables import INDEX, LOOK_PAIRS
from prep_ops.steps.select.earlier import IndexSegment, fetched_segments
from prep_ops.steps.select.selection import REVISION
from prep_ops.store.documents import Blob, digest

# Finding the rows that the others depend on has its price, which is not repaid for fewer.
_LEAST_SHARE_OF_ROWS = 0.6


class Untouched(NamedTuple):
    earlier: SelectRecord | None
    inputs: SelectInputs | None = None  # For the next build to compare.
    segments: dict[int, IndexSegment] = {}
    first_uses: dict[str, int] = {}  # Of the files that those rely on, by their records' keys.
    images: Relation | None = None  # Those whose rows must be judged even in these segments.

    @property
    def rows(self) -> int:
        return sum(self.earlier.facts.index[at].rows for at in self.segments) if self.earlier else 0


def rules_digest(build: BuildInputs) -> str:
    return digest(REVISION, rules_identity(build))


def select_inputs(
    build: BuildInputs,
    listing: list[Blob],
    parts: Records[PackRecord],
    stored: StoredValues,
    its_placeholders: Callable[[], list[str]],
) -> SelectInputs | None:
    """None where a change can touch any row, or a warning counts rows."""
    if not _can_leave_rows(build, parts):
        return None
    # A condition may name a class, a new value can change a whole column's type, and a later row may show that an
    # earlier one has a placeholder.
    columns = [(name, column.identities, stored.shape(column)) for name, column in stored.columns.items()]
    rules = digest(rules_digest(build), build.traits.classes, columns, its_placeholders(), output_digest(build))
    return SelectInputs(rules=rules, listing=[blob.checksum for blob in listing])


def _can_leave_rows(build: BuildInputs, parts: Records[PackRecord]) -> bool:
    return rules_stay_among_copies(build) and not (
        build.lineage.parents
        or has_decisions(build)
        or build.curation.not_duplicates
        or counts_repeats(build.curation.operands)
        or falls_short(parts, build.outputs.decoding, "part")
    )


def find_untouched(judging: Judging, listing: list[Blob], earlier: SelectRecord | None) -> Untouched:
    inputs = select_inputs(judging.build, listing, judging.parts, judging.values.stored, lambda: placeholders(judging))
    with suppress(CheckError):
        if inputs and earlier:
            files = load_table(judging.corpus, earlier.facts.files, FILES)
            segments = _untouched_segments(judging, inputs, earlier, files)
            if segments and (images := _touched_images(judging, earlier, len(segments))):
                uses = zip(files["key"].to_pylist(), files["first_use"].fill_null(0).to_pylist(), strict=True)
                return Untouched(earlier, inputs, segments, {key: at for key, at in uses if at < len(segments)}, images)
    return Untouched(earlier, inputs)


def _untouched_segments(
    judging: Judging, now: SelectInputs, record: SelectRecord, files: pa.Table
) -> dict[int, IndexSegment]:
    """The earlier index's segments, up to the first whose rows, pictures or values have changed."""
    if not (before := record.inputs) or before.rules != now.rules:
        return {}
    there = [file_table(judging.parts), *map(file_table, judging.values.stored.chunks.values())]
    changed = files.filter(pc.invert(pc.is_in(_names(files), _names(pa.concat_tables(there)))))
    same = set(files["key"].unique().to_pylist()) - set(changed["key"].to_pylist())
    if [key for key in part_keys_in(files) if key in same] != [key for key in judging.parts.keys if key in same]:
        return {}  # Their order settles ties between attempts.
    db = judging.db
    rows = db.value(f"SELECT count(*) FROM {judging.listing}")

    def if_worth_it(count: int) -> int:
        return count if sum(each.rows for each in record.facts.index[:count]) >= _LEAST_SHARE_OF_ROWS * rows else 0

    same_segments = sum(itertools.takewhile(bool, map(operator.eq, before.listing, now.listing)))
    count = min([same_segments, *changed["first_use"].fill_null(0).to_pylist()])
    if not if_worth_it(count) or _has_tried_a_failure_again(judging, same):
        return {}
    new_lines = db.some_files(judging.ledgers, (at for at, key in enumerate(judging.parts.keys) if key not in same))
    count = if_worth_it(
        db.value(f"SELECT least(min(file_number), {count}) FROM {_having(judging.listing, 'picture', new_lines)}")
    )
    found = fetched_segments(judging.corpus, record, range(count), judging.db.scratch)
    return {at: found[at] for at in itertools.takewhile(found.__contains__, range(count))}


def _names(files: pa.Table) -> pa.Array:
    """A file's path has its hash."""
    return pc.binary_join_element_wise(files["key"], pc.struct_field(files["file"], "path"), " ").combine_chunks()


def _has_tried_a_failure_again(judging: Judging, same: set[str]) -> bool:
    """Only then does a new chunk change an earlier row."""
    for column in judging.values.stored.columns.values():
        lines, chunks = judging.values.lines(column.name), judging.values.stored.chunks[column.name]
        is_new = among("file_number", (at for at, key in enumerate(chunks.keys) if key not in same))
        failed = judging.db.table(f"SELECT item FROM {lines} WHERE reason IS NOT NULL")
        again = f"""SELECT 1 FROM {lines} WHERE item IN (FROM {failed})
                    GROUP BY item HAVING count(*) > 1 AND bool_or({is_new})"""
        if judging.db.rows(f"{again} LIMIT 1"):
            return True
    return False


def _later_rows(judging: Judging, first: int) -> Relation:
    return judging.db.some_files(judging.listing, range(first, len(judging.listing_paths)))


def _touched_images(judging: Judging, earlier: SelectRecord, first: int) -> Relation | None:
    """The `sha256` of each image that the later segments have or had, and of its copies, if those can be told."""
    corpus, db = judging.corpus, judging.db
    if not active_rules(judging.build, Phase.ACROSS):  # No other rule lets one picture's row change another's.
        return db.table("SELECT ''::BLOB AS sha256 LIMIT 0")
    index = db.attach_stored(corpus, (each.file for each in earlier.facts.index[first:]), INDEX)
    had = db.table(f"SELECT unhex(sha256) AS sha256 FROM {index} WHERE width NOTNULL AND fate != 'taken_down'")
    lines = _having(judging.ledgers, "picture", _later_rows(judging, first))
    images = db.table(f"FROM {had} UNION SELECT sha256 FROM {lines} AND sha256 NOTNULL")
    if not judging.build.curation.pairs_copies:
        return images
    from prep_ops.curation.copies.linked import with_their_copies

    assert earlier.inputs
    with_views = f"SELECT sha256 FROM {_having(judging.values.lines(VIEWS_COLUMN), 'sha256', had)}"
    if db.rows(f"FROM {had} EXCEPT {with_views} LIMIT 1"):  # gc has removed a picture that may have had a copy.
        return None
    return with_their_copies(judging, images, db.attach_stored(corpus, earlier.inputs.pairs, LOOK_PAIRS))


def touched_rows(judging: Judging, untouched: Untouched) -> Judging:
    """Only the rows of the later segments, and the earlier rows that have one of the touched images."""
    db, listing, stored, images = judging.db, judging.listing, judging.values.stored, untouched.images
    assert images
    later = f"SELECT picture FROM {_later_rows(judging, len(untouched.segments))}"

    def with_later(lines: Relation) -> Relation:
        return db.table(f"SELECT picture FROM {_having(lines, 'sha256', images)} UNION {later}")

    def their_values(name: str) -> Relation:
        every = judging.values.attached(name)
        return db.matching(every, "sha256", lines) if stored.is_of_one_image(name, judging.build) else every

    lines = db.matching(judging.ledgers, "picture", with_later(judging.ledgers))
    rows = db.matching(listing, "picture", with_later(current_attempts(db, lines)))
    some = dataclasses.replace(judging, listing=rows, values=ValueTables(stored, db, their_values))
    some.ledgers = lines
    # A row's id counts the earlier rows with its content, which may have other pictures.
    alike = db.table(f"SELECT position, file_number, content FROM {_having(listing, 'content', rows)}")
    some.of_all_rows(OCCURRENCES, lambda: occurrences_in(alike))
    return some


def _having(rows: Relation, column: str, others: Relation) -> str:
    return f"{rows} WHERE {column} IN (SELECT {column} FROM {others})"
