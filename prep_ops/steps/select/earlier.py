"""Taking over the segments of the latest release's index whose rows have not changed."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prep_ops.concurrency import thread_map
from prep_ops.errors import CheckError
from prep_ops.releases.history import latest
from prep_ops.releases.index_stats import Tally, TallyLine
from prep_ops.steps.records import SegmentNote, SelectRecord
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository


class IndexSegment(NamedTuple):
    file: Blob
    path: str | Path  # On this machine.
    key: str | None = None
    tally: Tally | None = None


def _latest_record(corpus: Repository) -> SelectRecord | None:
    with suppress(CheckError):
        paths = manifest.records if (manifest := latest(corpus)) else []
        return next((corpus.load(SelectRecord, path) for path in paths if path.startswith("records/select/")), None)
    return None


def earlier_segments(corpus: Repository, keys: list[str], scratch: Path) -> dict[int, IndexSegment]:
    """By their number. It is only a short cut, so a file that is damaged or gone is left out."""
    if not (record := _latest_record(corpus)):
        return {}

    def fetched(found: tuple[int, Blob, SegmentNote]) -> tuple[int, IndexSegment] | None:
        number, file, note = found
        tally = None if note.tally is None else [TallyLine(*line) for line in note.tally]
        with suppress(CheckError):
            return number, IndexSegment(file, corpus.checked(file, scratch), note.key, tally)
        return None

    beside = enumerate(zip(keys, record.facts.index, record.notes, strict=False))
    same = ((number, segment.file, note) for number, (key, segment, note) in beside if key == note.key)
    return dict(filter(None, thread_map(fetched, same)))
