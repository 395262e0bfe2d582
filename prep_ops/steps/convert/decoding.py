"""Sending a pack's images to the image workers."""

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from prep_ops.imaging.settings import Box, Job, Picture, Recipe
from prep_ops.passwords import without_passwords
from prep_ops.steps.download.ledger import LedgerLine
from prep_ops.steps.lmdb.estimate import resized_pack_bytes
from prep_ops.steps.records import PackRecord
from prep_ops.steps.stage import Work
from prep_ops.store.scratch import scratch_folder


def scratch_for_decoding(work: Work) -> AbstractContextManager[Path]:
    pack = work.input(PackRecord)
    local_copy = pack.files["pack"].size * work.corpus.is_remote
    return scratch_folder(local_copy + resized_pack_bytes(work.run.outputs.resizing, pack))


def decode(work: Work, lines: list[LedgerLine], recipe: Recipe, scratch: Path) -> Iterator[Picture]:
    """A picture for each line. The crops of one image share one decode."""
    path = str(work.corpus.pack(work.input(PackRecord).files["pack"], scratch))

    def jobs() -> Iterator[Job]:
        for place, same_image in itertools.groupby(lines, key=lambda line: line.place):
            assert place
            some = list(same_image)
            crops = tuple(_box(line.crop) for line in some)
            yield Job(without_passwords(some[0].ref), path, place.offset, place.length, place.sha256, crops)

    for pictures in work.session.pool.map(jobs(), recipe):
        work.advance(len(pictures))
        yield from pictures


def _box(crop: str | None) -> Box | None:
    if not crop:
        return None
    left, top, width, height = map(int, crop.split(","))
    return left, top, width, height
