"""The convert and build_lmdb steps. Run together, they share one decode of each image."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.formats.lmdb_file import DATA_FILE, LmdbWriter
from prep_ops.formats.pack import PackWriter
from prep_ops.formats.tables import PICTURES, read_table, write_table
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import Box, Job, Picture, Recipe, ResizeSettings
from prep_ops.progress import progress
from prep_ops.steps.cut import resized_bytes
from prep_ops.steps.head_start import HeadStart
from prep_ops.steps.packing import LedgerLine, read_ledger
from prep_ops.steps.run import Run
from prep_ops.store.documents import Record
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import machine_folder, owned_folder, scratch_folder, sweep

Advance = Callable[[int], None]
Workers = ImagePool | HeadStart


def convert(
    corpus: Repository, run: Run, keys: Iterable[str], pool: Workers, with_lmdb: bool, total: int | None
) -> None:
    """Prove each part's pictures. With `with_lmdb`, also make sure that the part has its LMDB."""
    with progress("convert and resize" if with_lmdb and run.resizing else "convert", total) as advance:
        for key in keys:
            pack = corpus.required_record("pack", key)
            if pack.counts["pictures"]:
                _finish_part(corpus, run, pack, pool, run.resizing if with_lmdb else None, advance)


def pictures_in(corpus: Repository, run: Run, keys: list[str]) -> int:
    planned = {part.key: part.pictures for part in run.new_parts}
    return sum(planned.get(key) or corpus.required_record("pack", key).counts["pictures"] for key in keys)


@contextmanager
def shared_pool(workers: int | None) -> Iterator[ImagePool]:
    """Unless told how many workers to use, the pools of one machine split its cores evenly."""
    register = machine_folder()
    with owned_folder(register), ImagePool(workers, neighbours=lambda: sweep(register)) as pool:
        yield pool


def _finish_part(
    corpus: Repository, run: Run, pack: Record, pool: Workers, resizing: ResizeSettings | None, advance: Advance
) -> None:
    if resizing and corpus.record("lmdb", run.lmdb_key(pack)):
        resizing = None
    converted = corpus.record("convert", run.convert_key(pack))
    if converted and not resizing:
        return
    fetched, source_bytes = pack.counts["fetched"], pack.files["pack"].size
    needs = source_bytes * corpus.is_remote + round(fetched * resized_bytes(run.spec, source_bytes / (fetched or 1)))
    with scratch_folder(needs) as scratch:
        work = _PartWork(corpus, run, pack, pool, advance, scratch)
        if not converted:
            converted, has_lmdb = work.convert(resizing)
            resizing = None if has_lmdb else resizing
        if resizing:
            work.resize(converted, resizing)


class _Lmdb:
    """A part's LMDB while it is written. Slots number the pictures that decode, in the ledger's order."""

    def __init__(self, folder: Path, settings: ResizeSettings, stack: ExitStack) -> None:
        folder.mkdir()
        self.folder = folder
        self.slots = 0
        self.failures: list[tuple[int, str | None, str | None]] = []
        self._sizes = settings.sizes
        self._writer = stack.enter_context(LmdbWriter(folder / DATA_FILE))
        stack.callback(lambda: self._writer.put_length(self.slots))

    def add(self, picture: Picture) -> None:
        if picture.reason:
            self.failures.append((self.slots, picture.reason, picture.detail))
        else:
            self._writer.put_picture(self.slots, self._sizes, picture.resized)
        self.slots += 1


class _PartWork:
    def __init__(
        self, corpus: Repository, run: Run, pack: Record, pool: Workers, advance: Advance, scratch: Path
    ) -> None:
        self._corpus = corpus
        self._run = run
        self._pack = pack
        self._pool = pool
        self._advance = advance
        self._scratch = scratch
        self._ledger = read_ledger(corpus, pack, scratch)

    def _pictures(self, lines: list[LedgerLine], recipe: Recipe) -> Iterator[Picture]:
        path = str(self._corpus.local(self._pack.files["pack"], self._scratch))

        def jobs() -> Iterator[Job]:
            for _, same_image in itertools.groupby(lines, key=lambda line: line["offset"]):
                first, *others = same_image
                crops = tuple(_box(line["crop"]) for line in (first, *others))
                yield Job(first["ref"], path, first["offset"], first["length"], first["sha256"], crops)

        for pictures in self._pool.map(jobs(), recipe):
            self._advance(len(pictures))
            yield from pictures

    def convert(self, resizing: ResizeSettings | None) -> tuple[Record, bool]:
        """The record that stands, and whether the LMDB was committed with it."""
        corpus = self._corpus
        fetched = [line for line in self._ledger if not line["reason"]]
        self._advance(len(self._ledger) - len(fetched))
        outcomes: dict[int, dict[str, Any]] = {}
        slots = itertools.count()
        with ExitStack() as stack:
            writer = stack.enter_context(PackWriter(self._scratch / "converted.pack"))
            lmdb = _Lmdb(self._scratch / "fused", resizing, stack) if resizing else None
            pictures = self._pictures(fetched, Recipe(self._run.decoding, resizing, convert=True))
            for line, picture in zip(fetched, pictures, strict=True):
                if not picture.width:
                    outcomes[id(line)] = {"reason": picture.reason, "detail": picture.detail}
                    continue
                outcome: dict[str, Any] = {"width": picture.width, "height": picture.height, "slot": next(slots)}
                outcomes[id(line)] = outcome
                if picture.converted:
                    outcome["converted_sha256"], outcome["offset"], outcome["length"] = writer.add(picture.converted)
                if lmdb:
                    lmdb.add(picture)
        lines = [line | outcomes.get(id(line), {}) for line in self._ledger]
        table = write_table(self._scratch / "pictures.parquet", pa.Table.from_pylist(lines, PICTURES))
        files = {"pictures": corpus.put("tables", table)}
        if writer.size:
            files["converted"] = corpus.put("packs", writer.path, writer.sha256)
        counts = dict(Counter(line["reason"] or "decoded" for line in lines))
        key = self._run.convert_key(self._pack)
        record = corpus.commit(Record(step="convert", key=key, part=self._pack.key, files=files, counts=counts))
        corpus.count(decoded=len(fetched))
        # A rival attempt may have numbered the slots otherwise, if a worker died on an image for only one of us.
        if not lmdb or record.files["pictures"] != files["pictures"]:
            return record, False
        self._commit_lmdb(lmdb, record)
        return record, True

    def resize(self, converted: Record, resizing: ResizeSettings) -> None:
        """From the originals again, so that the pixels are the same as when both steps run together."""
        slots = read_table(self._corpus.table(converted.files["pictures"], self._scratch), ["slot"])["slot"].to_pylist()
        lines = [line for line, slot in zip(self._ledger, slots, strict=True) if slot is not None]
        self._advance(len(self._ledger) - len(lines))
        with ExitStack() as stack:
            lmdb = _Lmdb(self._scratch / "resized", resizing, stack)
            for picture in self._pictures(lines, Recipe(self._run.decoding, resizing, convert=False)):
                lmdb.add(picture)
        self._commit_lmdb(lmdb, converted)

    def _commit_lmdb(self, lmdb: _Lmdb, converted: Record) -> None:
        (blob,) = self._corpus.put_folder("lmdb", lmdb.folder)
        filled = lmdb.slots - len(lmdb.failures)
        facts = {"failures": lmdb.failures, "pictures": converted.files["pictures"].sha256}
        key = self._run.lmdb_key(self._pack)
        self._corpus.commit(
            Record(
                step="lmdb", key=key, part=self._pack.key, files={"lmdb": blob}, counts={"filled": filled}, facts=facts
            )
        )
        self._corpus.count(resized=filled)


def _box(crop: str | None) -> Box | None:
    if not crop:
        return None
    left, top, width, height = map(int, crop.split(","))
    return left, top, width, height
