"""Leaving the first segments unjudged, where a change cannot touch their rows."""

import dataclasses
import itertools
import operator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prep_ops.columns.kinds import output_digest, released_columns
from prep_ops.columns.stored import ValueTables
from prep_ops.corpus.files import FILES, file_table, part_keys_in
from prep_ops.corpus.lists import load_table
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.operands import counts_repeats
from prep_ops.corpus.records import SelectInputs, SelectRecord
from prep_ops.corpus.shortfall import falls_short
from prep_ops.curation.decisions import has_decisions
from prep_ops.curation.judging import Judging
from prep_ops.curation.placeholders import placeholders
from prep_ops.curation.rules import Phase, active_rules, rules_identity
from prep_ops.errors import CheckError
from prep_ops.formats.sql import Relation, among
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

    @property
    def rows(self) -> int:
        return sum(self.earlier.facts.index[at].rows for at in self.segments) if self.earlier else 0


def rules_digest(build: BuildInputs) -> str:
    return digest(REVISION, rules_identity(build))


def select_inputs(build: BuildInputs, listing: list[Blob], its_placeholders: list[str]) -> SelectInputs:
    # A condition may name a class, and a later row may show that an earlier one has a placeholder.
    rules = digest(rules_digest(build), build.traits.classes, its_placeholders, output_digest(build))
    return SelectInputs(rules=rules, listing=[blob.checksum for blob in listing])


def find_untouched(judging: Judging, listing: list[Blob], earlier: SelectRecord | None) -> Untouched:
    if not looks_only_back(judging):
        return Untouched(earlier)
    inputs = select_inputs(judging.build, listing, placeholders(judging))
    with suppress(CheckError):
        if earlier:
            files = load_table(judging.corpus, earlier.facts.files, FILES)
            segments = _untouched_segments(judging, inputs, earlier, files)
            uses = zip(files["key"].to_pylist(), files["first_use"].fill_null(0).to_pylist(), strict=True)
            return Untouched(earlier, inputs, segments, {key: at for key, at in uses if at < len(segments)})
    return Untouched(earlier, inputs)


def looks_only_back(judging: Judging) -> bool:
    """Whether all that the index says of a row follows from it and from earlier rows with its picture or image."""
    build = judging.build
    return not (
        build.lineage.parents
        or build.curation.captions
        or has_decisions(build)
        or build.curation.functions  # New values can change the types of a whole column.
        or counts_repeats(build.curation.operands)
        or falls_short(judging.parts, build.outputs.decoding, "part")
    ) and all(rule.looks_only_back(judging) for rule in active_rules(build, Phase.ACROSS))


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
    for column in released_columns(judging.build):
        lines, chunks = judging.values.lines(column.name), judging.values.stored.chunks[column.name]
        is_new = among("file_number", (at for at, key in enumerate(chunks.keys) if key not in same))
        failed = judging.db.table(f"SELECT item FROM {lines} WHERE reason IS NOT NULL")
        again = f"""SELECT 1 FROM {lines} WHERE item IN (FROM {failed})
                    GROUP BY item HAVING count(*) > 1 AND bool_or({is_new})"""
        if judging.db.rows(f"{again} LIMIT 1"):
            return True
    return False


def from_segment(judging: Judging, first: int) -> Judging:
    """Only the rows from that segment on, and the earlier rows that their fates and ids depend on."""
    db, listing = judging.db, judging.listing
    later = db.some_files(listing, range(first, len(judging.listing_paths)))
    lines = judging.ledgers
    pictures = later
    if judging.build.outputs.choices.dedupe:
        images = db.table(f"SELECT sha256 FROM {_having(lines, 'picture', later)}")
        pictures = db.table(f"SELECT picture FROM {_having(lines, 'sha256', images)} UNION SELECT picture FROM {later}")
    # A row's id counts the earlier rows with its content, and a copy's `detail` has the id of its original.
    related = db.table(f"SELECT content FROM {_having(listing, 'picture', pictures)}")
    needed = db.table(f"SELECT position, file_number, picture FROM {_having(listing, 'content', related)}")
    files = db.some_files(listing, db.column(f"SELECT DISTINCT file_number FROM {needed}"))
    lines = db.table(f"FROM {_having(lines, 'picture', needed)}")
    stored, items = judging.values.stored, db.table(f"SELECT item FROM {lines}")
    values = ValueTables(stored, db, lambda name: f"(FROM {_having(stored.attach(db, name), 'item', items)})")
    some = dataclasses.replace(judging, listing=db.view(f"FROM {_having(files, 'position', needed)}"), values=values)
    some.ledgers = lines
    return some


def _having(rows: Relation, column: str, others: Relation) -> str:
    return f"{rows} WHERE {column} IN (SELECT {column} FROM {others})"
