"""Reading a source's rows into a listing."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.concurrency import batched
from prep_ops.corpus.manifest import Traits
from prep_ops.corpus.records import ListingColumns, ListingFacts, ReadStretch
from prep_ops.errors import InputError
from prep_ops.formats.tables import LISTING, RowStream, has_secret, read_batches, write_segments
from prep_ops.progress import Advance, progress
from prep_ops.redaction import without_secrets
from prep_ops.sources.base import Source
from prep_ops.spec.model import Spec
from prep_ops.steps.listing.lines import content_key, encodable, table_of_rows
from prep_ops.steps.listing.stretches import MOST_COLUMNS, Reading, is_in_split, write_stretches

_BATCH_ROWS = 2_000
_CONTENT_COLUMNS = ("ref", "text", "meta", "split", "label", "attributes", "crop")
Columns = dict[str, list[Any]]
Change = Callable[[Columns, list[Any]], Columns]


class Snapshot(NamedTuple):
    """A listing that is still on this machine."""

    segments: list[Path]
    rows: int
    facts: ListingFacts
    stretches: Sequence[ReadStretch] = ()  # Only while the rows are as the source gave them.


def read_rows(reading: Reading, spec: Spec, scratch: Path) -> tuple[list[Path], list[ReadStretch]]:
    """In one piece."""
    if reading.source.stretches and spec.limit is None:  # Reading ahead would find warnings beyond a limit.
        return write_stretches(reading, scratch), reading.stretches
    keys = dict[str, None]()
    segments = write_segments(scratch, "listing", _row_by_row(reading.source, spec, keys, reading.advance), LISTING)
    return segments, [ReadStretch(key=None, meta_keys=[encodable(str(key)) for key in keys])]


def snapshot_of(
    source: Source, spec: Spec, origin: str, segments: list[Path], stretches: list[ReadStretch]
) -> Snapshot:
    split, keys = spec.source.split, dict.fromkeys(key for each in stretches for key in each.meta_keys)
    if not (count := sum(pq.read_metadata(path).num_rows for path in segments)):
        raise InputError(
            f"{origin}: the source is empty: it has no rows or images"
            + (f" in the split {split!r}; check `source.split`" if split else "; check `source.path` and `source.kind`")
        )
    if all(set(batch[0].to_pylist()) == {"bad_row"} for batch in read_batches(segments, ["reason"])):
        first_fault = next(read_batches(segments, ["detail"]))[0][0].as_py()
        if count == 1:
            raise InputError(f"{origin}: its only row cannot be read: {first_fault}")
        raise InputError(f"{origin}: none of its {count:,} rows can be read; the first: {first_fault}")
    if source.word_among_numbers and not spec.classes:
        raise InputError(
            f"{origin}: most labels are class numbers, but {source.word_among_numbers[:80]!r} is not. Mend or empty "
            "such cells. If the numbers are names too, list the classes in order in the spec's `classes`"
        )
    traits = Traits(
        classes=[encodable(name) for name in source.classes],
        attributes=source.attributes,
        has_text=_has_any(segments, "text"),
        has_labels=_has_any(segments, "label"),
        is_grey=source.is_grey,
        license=source.license,
    )
    columns = ListingColumns(meta=list(keys), roles=source.roles if spec.names_columns else {})
    warnings = list(map(without_secrets, source.warnings))
    has_secrets = any(has_secret(batch[0]).true_count for batch in read_batches(segments, ["member"]))
    facts = ListingFacts(traits=traits, warnings=warnings, columns=columns, has_secrets=has_secrets)
    return Snapshot(segments, count, facts, stretches)


def _row_by_row(source: Source, spec: Spec, keys: dict[str, None], advance: Advance) -> Iterator[pa.Table]:
    """It adds the keys of the rows' metadata to `keys`."""
    rows, count = source.rows(), 0
    if split := spec.source.split:
        rows = (row for row in rows if is_in_split(row, split))
    for batch in batched(itertools.islice(rows, spec.limit), _BATCH_ROWS):
        if spec.names_columns and len(keys) < MOST_COLUMNS:
            keys.update(dict.fromkeys(itertools.chain.from_iterable(row.meta or () for row in batch)))
        yield table_of_rows(batch, range(count, count := count + len(batch)), source.classes)
        advance(len(batch))


def _has_any(segments: list[Path], column: str) -> bool:
    return any(batch[0].null_count < len(batch) for batch in read_batches(segments, [column]))


def changed_segments(
    snapshot: Snapshot, label: str, beside: Iterable[pa.RecordBatch | pa.Table], change: Change, scratch: Path
) -> list[Path]:
    """The rows with another `text`, `meta` or `label`, and the ids that they would have if the source gave those.

    `beside` has one column, with a value for each row. `change` makes the new columns from that and the old ones.
    """

    def tables() -> Iterator[pa.Table]:
        values = RowStream(beside)
        with progress(label, snapshot.rows) as advance:
            for batch in read_batches(snapshot.segments):
                given = values.take(len(batch))
                assert given
                columns = {name: batch[name].to_pylist() for name in _CONTENT_COLUMNS}
                columns |= change(columns, given.column(0).to_pylist())
                columns["content"] = list(map(content_key, *columns.values()))
                yield pa.table([columns.get(name) or batch[name] for name in LISTING.names], schema=LISTING)
                advance(len(batch))
        values.take(1)  # Its query stays open until it is asked for more than it has.

    return write_segments(Path(tempfile.mkdtemp(dir=scratch)), "listing", tables(), LISTING)
