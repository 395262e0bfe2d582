"""The steps `shard` and `build_lmdb`: each part's kept rows, split by split, in layouts that other programs open."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.columns.kinds import captions_identity, definitions
from prep_ops.concurrency import thread_map, usable_cores
from prep_ops.corpus.catalog import required_records, stored_keys
from prep_ops.corpus.columns import IMAGE_COLUMN, size_column
from prep_ops.corpus.files import FILES, file_table
from prep_ops.corpus.index_stats import Slice, Slices, stored_stats
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.records import OutputRecord, Selection
from prep_ops.corpus.shapes import Shape, plain_shapes
from prep_ops.errors import CheckError, StoreError
from prep_ops.exports.lmdb_pictures import write_pictures
from prep_ops.formats import lmdb_file, shard
from prep_ops.formats.shard import SHARD_REVISION, write_shard
from prep_ops.formats.tables import place_column
from prep_ops.formats.writeback import uncache
from prep_ops.progress import progress
from prep_ops.reading.contents import Contents, shard_layout
from prep_ops.reading.verify import count_fault
from prep_ops.spec.levels import EDITS
from prep_ops.steps.order import OUTPUT_STEPS
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

SHARD_BYTES = 2 * 10**9


class WantedOutput(NamedTuple):
    name: str
    part: str
    split: str
    rows: Slice
    key: str


class _Format(NamedTuple):
    # What its files depend on, beside their part and split. None means that the build does not ask for it.
    depends_on: Callable[[BuildInputs, dict[str, Shape], Slice], Any]
    # Fills folders in a scratch folder, and gives each with its rows and the hashes that it knows.
    write: Callable[[Contents, WantedOutput, Path], Iterator[tuple[Path, int, dict[str, str]]]]
    data_file: str


def _shards_depend_on(build: BuildInputs, shapes: dict[str, Shape], rows: Slice) -> Any:
    """The rows count as a set, so reordering a list rewrites no shard."""
    shapes = plain_shapes(shapes)
    layout, columns = shard_layout(build, shapes)[:3], definitions(build, [IMAGE_COLUMN, EDITS, *shapes])
    columns += captions_identity(build)
    return build.outputs.shard_rows and [SHARD_REVISION, build.outputs.shard_rows, layout, shapes, columns, rows.digest]


def _write_shards(
    contents: Contents, wanted: WantedOutput, scratch: Path
) -> Iterator[tuple[Path, int, dict[str, str]]]:
    def lines(columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
        return contents.kept_lines(wanted.split, wanted.part, wanted.rows.segments, columns)

    manifest, rows = contents.manifest, lines()  # Streamed, since their text can be long.
    layout = shard_layout(manifest, plain_shapes(manifest.signals))
    for number, group in enumerate(_groups(list(lines(["id", "place"])), manifest.outputs.shard_rows)):
        examples = contents.examples(itertools.islice(rows, len(group)), signals=layout.signals)
        identity = digest(wanted.key, number, [line["id"] for line in group])
        sha256 = write_shard(folder := scratch / "shard", (each for _, each in examples), layout, identity)
        yield folder, len(group), {shard.DATA_FILE: sha256}


def _groups(lines: list[dict[str, Any]], max_rows: int | None) -> Iterator[list[dict[str, Any]]]:
    start = size = 0
    for end, line in enumerate(lines, 1):
        size += line["place"]["length"]
        if end == len(lines) or size >= SHARD_BYTES or end - start == max_rows:
            yield lines[start:end]
            start, size = end, 0


def _lmdb_depends_on(build: BuildInputs, _: dict[str, Shape], rows: Slice) -> Any:
    """It holds only pictures, so a caption's edit rewrites none."""
    columns = definitions(build, list(map(size_column, build.outputs.lmdb_sizes)))
    return columns and [columns, rows.digest_of_pictures]


def _write_lmdb(contents: Contents, wanted: WantedOutput, scratch: Path) -> Iterator[tuple[Path, int, dict[str, str]]]:
    sizes = contents.manifest.outputs.lmdb_sizes
    lines = contents.kept_lines(wanted.split, wanted.part, wanted.rows.segments, ["first", *map(place_column, sizes)])
    pictures = (each for each in lines if each["first"])
    yield scratch / "lmdb", write_pictures(contents, pictures, sizes, scratch / "lmdb"), {}


_FORMATS = {
    "shards": _Format(_shards_depend_on, _write_shards, shard.DATA_FILE),
    "lmdb": _Format(_lmdb_depends_on, _write_lmdb, lmdb_file.DATA_FILE),
}


def wanted_outputs(build: BuildInputs, shapes: dict[str, Shape], slices: Slices) -> list[WantedOutput]:
    return [
        WantedOutput(name, part, split, rows, digest(name, part, split, inputs))
        for part, by_split in slices.items()
        for split, rows in by_split.items()
        for name, format in _FORMATS.items()
        if (inputs := format.depends_on(build, shapes, rows))
    ]


def wants_outputs(build: BuildInputs) -> bool:
    return bool(build.outputs.shard_rows or build.outputs.lmdb_sizes)


def outputs_of(corpus: Repository, build: BuildInputs, selection: Selection) -> list[WantedOutput]:
    return (
        wanted_outputs(build, selection.signals, stored_stats(corpus, selection).slices) if wants_outputs(build) else []
    )


def missing_outputs(corpus: Repository, wanted: list[WantedOutput]) -> list[WantedOutput]:
    there = stored_keys(corpus, OutputRecord) if wanted else ()
    return [each for each in wanted if each.key not in there]


def write_outputs(
    contents: Contents,
    wanted: list[WantedOutput],
    workers: int | None = None,
    on_done: Callable[[WantedOutput], None] = lambda _: None,
) -> None:
    """Each is read back and counted here, so that `validate` need not pull a whole corpus through one task."""
    with progress("write outputs", len(wanted)) as advance:
        for each in thread_map(lambda each: _write(contents, each), wanted, min(workers or usable_cores(), 4)):
            advance(1)
            on_done(each)


def _write(contents: Contents, wanted: WantedOutput) -> WantedOutput:
    corpus, format, files, counts = contents.corpus, _FORMATS[wanted.name], dict[str, Blob](), list[int]()
    with scratch_folder() as scratch:
        for number, (folder, rows, hashes) in enumerate(format.write(contents, wanted, scratch)):
            if fault := count_fault(folder / format.data_file, wanted.name, rows, contents.manifest):
                raise CheckError(f"the new {wanted.name} of part {wanted.part} {fault}")
            stored = corpus.put_folder(wanted.name, folder, hashes)
            files |= {f"{number}/{each.path.rpartition('/')[2]}": each for each in stored}
            counts.append(rows)
            uncache(folder / format.data_file)
            shutil.rmtree(folder)
    corpus.commit(OutputRecord(key=wanted.key, part=wanted.part, files=files, facts=counts))
    corpus.count(**{"sharded" if wanted.name == "shards" else "put_in_lmdbs": sum(counts)})
    return wanted


def output_files(corpus: Repository, wanted: list[WantedOutput]) -> pa.Table:
    """Each folder's rows stand on the line of its data file."""
    if missing := missing_outputs(corpus, wanted):
        name, part = missing[0].name, missing[0].part
        raise StoreError(f"part {part} lacks its {name}: the task `{OUTPUT_STEPS[name]}` has not finished")
    records = required_records(corpus, OutputRecord, [each.key for each in wanted])
    lines = file_table(
        records, **{name: [getattr(each, name) for each in wanted] for name in ("name", "part", "split")}
    )

    def rows(at: int, role: str) -> int | None:
        folder, _, name = role.partition("/")
        return int(records.facts[at][int(folder)]) if name == _FORMATS[wanted[at].name].data_file else None

    counts = map(rows, records.files["record"].to_pylist(), records.files["role"].to_pylist())
    return lines.set_column(FILES.names.index("rows"), "rows", pa.array(counts, pa.int64()))
