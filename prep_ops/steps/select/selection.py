"""Storing an index, counting it, and recording the choice."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.concurrency import thread_map
from prep_ops.corpus.curation_summary import Extent, count_rows, summary_of
from prep_ops.corpus.index_stats import IndexStats, tally
from prep_ops.corpus.lists import as_files, save_table
from prep_ops.corpus.manifest import BuildInputs, Segment
from prep_ops.corpus.records import SelectInputs, Selection, SelectRecord
from prep_ops.corpus.shapes import Shape
from prep_ops.corpus.summary import as_counts, copy_counts
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import INDEX
from prep_ops.progress import Advance
from prep_ops.steps.select.earlier import IndexSegment, earlier_segments
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository

# Raise it when the same rules should give another index.
REVISION = 4


def stored_segments(
    judging: Judging,
    rows: Relation,
    listing: list[Blob],
    earlier: SelectRecord | None,
    untouched: dict[int, IndexSegment],
    advance: Advance = lambda _: None,
) -> dict[int, IndexSegment]:
    """One for each of the judging's segments. Those that came out as in the earlier index are not written again."""
    from prep_ops.steps.select.index import IndexWriter

    corpus, writer = judging.corpus, IndexWriter(judging, rows, judging.parts.keys)
    keys = writer.keys(listing, (at for at in judging.listing_paths if at not in untouched))
    names = {at: digest(REVISION, each) for at, each in keys.items()}
    segments = untouched | earlier_segments(corpus, earlier, names, judging.db.scratch)
    advance(sum(pq.read_metadata(each.path).num_rows for each in segments.values()))
    paths = writer.write(segments, advance) | writer.amend({at: str(each.path) for at, each in untouched.items()})
    stored = thread_map(partial(corpus.put, "tables"), paths.values(), threads=4)
    for at, file in zip(paths, stored, strict=True):
        segments[at] = IndexSegment(file, paths[at], names.get(at, file.checksum))
    return dict(sorted(segments.items()))


def tallied(db: Database, segments: dict[int, IndexSegment]) -> tuple[Relation, pa.Table]:
    """Their rows, and their tally."""
    index = db.attach_numbered({at: str(each.path) for at, each in segments.items()}, INDEX)
    counted_before = [each.tally for each in segments.values() if each.tally]
    uncounted = db.some_files(index, (at for at, each in segments.items() if not each.tally))
    return index, pa.concat_tables([*counted_before, tally(db, uncounted)]).sort_by("segment")


class CountedIndex(NamedTuple):
    files: list[Blob]
    keys: list[str | None]
    tally: pa.Table
    summary: dict[str, Any]
    shapes: dict[str, Shape]


def counted_index(
    db: Database, build: BuildInputs, segments: list[IndexSegment], shapes: dict[str, Shape]
) -> CountedIndex:
    """In one piece."""
    index, lines = tallied(db, dict(enumerate(segments)))
    extent = Extent.of(db, index, shapes)
    of_rows, of_copies = count_rows(db, index, build, shapes, extent), as_counts(db, copy_counts(db, index, build))
    summary = summary_of(db, db.view(f"FROM {of_rows} UNION ALL FROM {of_copies}"), build, shapes, extent)
    return CountedIndex([each.file for each in segments], [each.key for each in segments], lines, summary, shapes)


def commit_selection(
    corpus: Repository,
    key: str,
    index: CountedIndex,
    files: pa.Table,
    warnings: Sequence[str] = (),
    inputs: SelectInputs | None = None,
) -> Selection:
    stats, summary = IndexStats(index.tally), index.summary | {"warnings": [*index.summary["warnings"], *warnings]}
    tables = {"files": save_table(corpus, files), "tally": save_table(corpus, index.tally)}
    counted_files = zip(index.files, stats.segments, strict=True)
    segments = [Segment(file=blob, rows=rows, splits=splits) for blob, (rows, splits) in counted_files]
    selection = Selection(key=key, index=segments, summary=summary, signals=index.shapes, **stats.totals, **tables)
    named = {f"{number:05}": blob for number, blob in enumerate(index.files)}
    named |= as_files("files", tables["files"]) | as_files("tally", tables["tally"])
    keys = list(filter(None, index.keys))
    return corpus.commit(SelectRecord(key=key, files=named, facts=selection, segment_keys=keys, inputs=inputs)).facts
