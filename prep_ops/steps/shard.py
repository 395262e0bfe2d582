"""The shard step: a part's kept rows, as `save_to_disk` folders."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.concurrency import in_background, thread_map, usable_cores
from prep_ops.formats.pack import read_image
from prep_ops.formats.shard import DATA_FILE, write_shard
from prep_ops.progress import progress
from prep_ops.releases.contents import as_example, shard_layout, stored_place
from prep_ops.releases.model import Part, Shard
from prep_ops.steps.checks import check_part, unchecked
from prep_ops.steps.run import PartRecords, Run, load_parts
from prep_ops.steps.select import Selection
from prep_ops.store.documents import Record, digest
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

SHARD_BYTES = 2 * 10**9
_COLUMNS = ["part", "split", "id", "text", "meta", "label", "sha256", "converted_sha256", "offset", "length"]


def _shard_key(run: Run, selection: Selection, records: PartRecords, split: str) -> str:
    """The rows count as a set, so reordering a list rewrites no shard."""
    rows = selection.parts[records.pack.key][split].digest
    return digest(records.convert.key, split, rows, run.settings["shards"], shard_layout(run))


def _without_shards(records: PartRecords) -> Part:
    made = [records.pack, records.convert, *filter(None, [records.lmdb])]
    return Part(
        key=records.pack.key,
        slots=records.lmdb.counts["filled"] if records.lmdb else 0,
        files={role: blob for record in made for role, blob in record.files.items()},
        shards={},
        records=[record.path for record in made],
    )


def describe_part(corpus: Repository, run: Run, selection: Selection, records: PartRecords) -> Part | None:
    """The part as a release lists it, or None while one of its shards is missing."""
    part = _without_shards(records)
    for split in selection.parts[records.pack.key] if run.spec.shards else ():
        if not (record := corpus.record("shard", _shard_key(run, selection, records, split))):
            return None
        part.shards[split] = [Shard(**shard) for shard in record.facts["shards"]]
        part.records.append(record.path)
    return part


def unsharded(corpus: Repository, run: Run, selection: Selection) -> list[str]:
    """The parts that lack a shard, or have a file that has not been read back."""
    parts = load_parts(corpus, run, selection.parts)
    described = thread_map(lambda records: describe_part(corpus, run, selection, records), parts, threads=16)
    checked = set(corpus.names("records/check"))
    return [
        records.pack.key for records, part in zip(parts, described, strict=True) if not part or unchecked(part, checked)
    ]


def shard(corpus: Repository, run: Run, selection: Selection, keys: list[str], workers: int | None = None) -> None:
    """Each part's files are also read back here, so that `validate` need not pull a whole corpus through one task."""

    def finish(records: PartRecords) -> None:
        checking = in_background(lambda: check_part(corpus, run, _without_shards(records)))
        try:
            if run.spec.shards:
                _write_shards(corpus, run, selection, records)
        finally:
            checking.result()  # First, since it also forgets a damaged pack that writing only stumbles on.
        if part := describe_part(corpus, run, selection, records):
            check_part(corpus, run, part)

    with progress("shard and read back (parts)", len(keys)) as advance:
        for _ in thread_map(finish, load_parts(corpus, run, keys), threads=min(workers or usable_cores(), 4)):
            advance(1)


def _write_shards(corpus: Repository, run: Run, selection: Selection, records: PartRecords) -> None:
    slices = selection.parts[records.pack.key]
    keys = {split: _shard_key(run, selection, records, split) for split in slices}
    if not (missing := [split for split in slices if not corpus.record("shard", keys[split])]):
        return
    packs = {
        role: blob
        for role, blob in (records.pack.files | records.convert.files).items()
        if role in ("pack", "converted")
    }
    with scratch_folder(needs=sum(blob.size for blob in packs.values()) * (1 + corpus.is_remote)) as scratch:
        paths = {role: corpus.local(blob, scratch) for role, blob in packs.items()}
        segments = sorted({number for split in missing for number in slices[split].segments})
        lines = _lines_of_part(
            corpus.tables((selection.index[number].file for number in segments), scratch), records.pack.key
        )
        for split in missing:
            shards = []
            for number, group in enumerate(_groups([line for line in lines if line["split"] == split], run)):
                places = map(stored_place, group)
                examples = (
                    as_example(line, read_image(paths[role], place))
                    for line, (role, place) in zip(group, places, strict=True)
                )
                folder = scratch / "shard"
                sha256 = write_shard(
                    folder, examples, shard_layout(run), digest(keys[split], number, [line["id"] for line in group])
                )
                shards.append(Shard(rows=len(group), files=corpus.put_folder("shards", folder, {DATA_FILE: sha256})))
                shutil.rmtree(folder)
            files = {blob.path: blob for each in shards for blob in each.files}
            facts = {"shards": [each.model_dump() for each in shards]}
            corpus.commit(Record(step="shard", key=keys[split], part=records.pack.key, files=files, facts=facts))
            corpus.count(sharded=slices[split].rows)


def _lines_of_part(segments: list[str] | list[Path], part: str) -> list[dict[str, Any]]:
    import pyarrow.compute as pc

    lines = []
    for path in segments:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                is_ours = pc.equal(file.read_row_group(group, ["part"])["part"], pa.scalar(part))
                if pc.any(is_ours).as_py():
                    lines += file.read_row_group(group, _COLUMNS).filter(is_ours).to_pylist()
    return lines


def _groups(lines: list[dict[str, Any]], run: Run) -> Iterator[list[dict[str, Any]]]:
    start = size = 0
    for end, line in enumerate(lines, 1):
        size += line["length"]
        if end == len(lines) or size >= SHARD_BYTES or (run.spec.shards and end - start == run.spec.shards.max_rows):
            yield lines[start:end]
            start, size = end, 0
