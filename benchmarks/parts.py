"""The same pictures in few parts and in very many: opening the release, and two nights.

The stores are generated, with real files. Each step runs in a process of its own with an empty cache, on a folder that
it takes for a bucket, so that its requests can be counted.
"""

import hashlib
import io
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.bench import PREP_OPS, Bench, Figures, distinct_copy
from benchmarks.hosts import hosts
from benchmarks.planning import write_list
from benchmarks.timing import require, timed
from prep_ops.columns.chunks import ChunkWriter
from prep_ops.concurrency import batched, usable_cores
from prep_ops.corpus.history import latest
from prep_ops.corpus.ledger import LedgerLine, commit_pack, fetch_policy
from prep_ops.corpus.records import ChunkFacts, PackFacts, chunk_key
from prep_ops.corpus.run import Run, parts_of
from prep_ops.formats.pack import PackWriter
from prep_ops.formats.tables import read_table, to_lines
from prep_ops.imaging.settings import Value
from prep_ops.reading.contents import Contents
from prep_ops.spec.loading import load_spec
from prep_ops.startup import prepare_own_process
from prep_ops.steps.build import build
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.plan import plan
from prep_ops.store.base import Store, StoredFile
from prep_ops.store.documents import digest
from prep_ops.store.folder import FolderStore
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_SIDE, _NEW_ROWS = 16, 10


class _Bucket(Store):
    """It counts a request for each call, and for each 1,000 names that it lists."""

    def __init__(self, root: str) -> None:
        self._folder, self.url, self.requests = FolderStore(root), root, Counter[str]()

    def entries(self, prefix: str) -> Iterator[StoredFile]:
        found = list(self._folder.entries(prefix))
        self.requests["entries"] += len(found) // 1_000 + 1
        return iter(found)

    @staticmethod
    def _counted(name: str) -> Callable[..., Any]:
        def call(self: "_Bucket", *arguments: Any, **options: Any) -> Any:
            self.requests[name] += 1
            return getattr(self._folder, name)(*arguments, **options)

        return call

    read, read_range, stat, download = map(_counted, ("read", "read_range", "stat", "download"))
    write, leave, upload, copy, delete = map(_counted, ("write", "leave", "upload", "copy", "delete"))
    holds, folders = map(_counted, ("holds", "folders"))


def _tiny_jpeg() -> bytes:
    Image.new("RGB", (_SIDE, _SIDE)).save(picture := io.BytesIO(), "jpeg")
    return picture.getvalue()


def _write_parts(corpus: Repository, run: Run, size: int, numbered: tuple[int, list[dict[str, Any]]]) -> None:
    """What download and convert would leave of these rows."""
    os.fsync = lambda _: None  # type: ignore[assignment]
    picture, sides = _tiny_jpeg(), dict.fromkeys(("width", "height", "stored_width", "stored_height"), _SIDE)
    facts, (batch, rows) = PackFacts(policy=fetch_policy(run.download, run.outputs.decoding)), numbered
    for number, some in enumerate(batched(enumerate(rows, (batch + 1) * 10**6), size)):
        with scratch_folder() as scratch:
            images = [distinct_copy(picture, at) for at, _ in some]
            with PackWriter(scratch / "images.pack") as writer:
                places = [writer.add(data, hashlib.sha256(data).digest()) for data in images]
            attempts = (LedgerLine(row["picture"], row["ref"], None) for _, row in some)
            lines = [line.stored_at(place) for line, place in zip(attempts, places, strict=True)]
            pack = commit_pack(corpus, digest(batch, number), writer, lines, facts)
            for column in run.columns:
                with ChunkWriter(scratch) as chunk:
                    for line, data in zip(lines, images, strict=True):
                        value = Value(sides) if column.kind == "image" else Value(data=data)
                        chunk.add(line.item or b"", line.sha256, None, value)
                    key = chunk_key(column.identity, pack.files["ledger"].checksum)
                    corpus.commit(chunk.store(corpus, key, ChunkFacts(kind=column.kind, identity=column.identity)))


def _generate(path: Path, size: int) -> None:
    spec = load_spec(path)
    corpus = Repository(FolderStore(str(spec.store)), spec.name)
    run = plan(corpus, spec, Options(), "", lambda: None)
    wanted = (to_lines(read_table(corpus.checked(part.wanted))) for part in parts_of(corpus, run) if part.wanted)
    with ProcessPoolExecutor(usable_cores()) as pool:
        list(pool.map(partial(_write_parts, corpus, run, size), enumerate(wanted)))


def _step(path: str, name: str) -> dict[str, int]:
    spec = load_spec(path)
    corpus = Repository(bucket := _Bucket(str(spec.store)), spec.name)
    if name == "open":
        contents = Contents(corpus, latest(corpus) or sys.exit("there is no release"))
        require("a picture", contents.image(next(contents.kept_lines("train")), _SIDE)[:2], b"\xff\xd8")
    else:
        failed_checks = build(corpus, spec, Options())[0].failed_checks
        require("images fetched, and failed gates", (corpus.work["fetched"], failed_checks), (int(name), []))
    return {"requests": bucket.requests.total(), "bytes written": corpus.work["bytes_written"]}


def many_parts(bench: Bench) -> Figures:
    rows, figures = bench.count(100_000), Figures()
    spec = bench.spec(source={"kind": "urls", "path": "all.tsv"}, resized={"sizes": [_SIDE]}, part_size=2_000)

    def step(name: object) -> str:
        bench.empty("../cache")
        result = timed([sys.executable, "-m", "benchmarks.parts", spec, name])
        return f"{result.seconds} s, {result.peak_megabytes} MB, {result.output.strip()}"

    (bench.folder / "served").mkdir()
    (bench.folder / "served/tiny.jpg").write_bytes(_tiny_jpeg())
    with hosts(bench.folder / "served", bench.folder, "http") as write_served:
        for size in (100, 1):
            bench.empty("store")
            write_list(listed := bench.folder / "all.tsv", range(rows))
            _generate(spec, size)
            first = timed([PREP_OPS, "build", spec])
            found = {"the first build, on disk": f"{first.seconds} s, {first.peak_megabytes} MB"}
            found |= {"opening the release": step("open"), "a night with no change": step(0)}
            listed.write_text(listed.read_text() + write_served(_NEW_ROWS).read_text().partition("\n")[2])
            found["a night with one new part"] = step(_NEW_ROWS)
            figures |= {f"{rows // size:,} parts, {name}": figure for name, figure in found.items()}
    return figures


if __name__ == "__main__":
    prepare_own_process()
    print(json.dumps(_step(*sys.argv[1:])))
