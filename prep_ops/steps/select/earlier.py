"""Taking over the segments of the latest release's index whose rows have not changed."""

import bisect
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from prep_ops.concurrency import thread_map
from prep_ops.corpus.history import latest
from prep_ops.corpus.index_stats import TALLY
from prep_ops.corpus.lists import load_table
from prep_ops.corpus.records import SelectRecord
from prep_ops.errors import CheckError
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository


class IndexSegment(NamedTuple):
    file: Blob
    path: str | Path  # On this machine.
    key: str | None = None
    tally: pa.Table | None = None


def latest_record(corpus: Repository) -> SelectRecord | None:
    with suppress(CheckError):
        paths = manifest.records if (manifest := latest(corpus)) else []
        return next((corpus.load(SelectRecord, path) for path in paths if path.startswith("records/select/")), None)
    return None


def fetched_segments(
    corpus: Repository, record: SelectRecord, numbers: Iterable[int], scratch: Path
) -> dict[int, IndexSegment]:
    """By their number. It is only a short cut, so a file that is damaged or gone is left out."""
    tally = TALLY.empty_table()
    with suppress(CheckError):
        tally = load_table(corpus, record.facts.tally if (numbers := list(numbers)) else [], TALLY)
    segments = tally["segment"].to_pylist()

    def fetched(number: int) -> tuple[int, IndexSegment] | None:
        file, key = record.facts.index[number].file, record.segment_keys[number]
        lines = tally[bisect.bisect_left(segments, number) : bisect.bisect_right(segments, number)]
        with suppress(CheckError):
            return number, IndexSegment(file, corpus.checked(file, scratch), key, lines or None)
        return None

    return dict(filter(None, thread_map(fetched, numbers)))


def earlier_segments(
    corpus: Repository, record: SelectRecord | None, keys: dict[int, str], scratch: Path
) -> dict[int, IndexSegment]:
    """Those whose rows were judged again, and came out as before."""
    same = (at for at, key in enumerate(record.segment_keys if record else ()) if keys.get(at) == key)
    return fetched_segments(corpus, record, same, scratch) if record else {}
