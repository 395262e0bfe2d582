"""`prep-ops lmdb` beside StyleGAN2's `prepare_data.py`."""

import math
import sys
from functools import partial
from pathlib import Path

import lmdb
import numpy as np
import simplejpeg

from benchmarks.bench import PREP_OPS, Bench, Figures, photographs
from benchmarks.floors import decoding_and_encoding, floor
from benchmarks.timing import require, side_by_side, timed
from prep_ops.concurrency import usable_cores

SIZES = (128, 256, 512, 1024)


def web(bench: Bench) -> Figures:
    return _compare(bench, "mixed", bench.count(2_000))


def large(bench: Bench) -> Figures:
    return _compare(bench, "large", bench.count(200))


def _compare(bench: Bench, kind: str, count: int) -> Figures:
    files = bench.copies(kind, count, "photos/class")
    arguments = ["--size", ",".join(map(str, SIZES)), "--n_worker", usable_cores(), bench.folder / "photos"]
    script = bench.peer("*prepare_data.py")
    medians = side_by_side(
        bench.runs,
        {
            "prep-ops": lambda: timed([PREP_OPS, "lmdb", "--out", bench.empty("ours"), *arguments]),
            "peer": lambda: timed([sys.executable, script, "--out", bench.empty("theirs"), *arguments]),
        },
    )
    distinct = files[: len(photographs(bench.sample(kind)))]
    least = floor(partial(decoding_and_encoding, sides=SIZES, quality=100, square=True), distinct, count)
    return medians | {
        "times as fast": round(medians["peer"] / medians["prep-ops"], 2),
        "floor": least,
        "times as fast at the floor": round(medians["peer"] / least, 2),
        "lowest PSNR": round(lowest_psnr(bench.folder / "ours", bench.folder / "theirs", len(distinct)), 1),
    }


def lowest_psnr(ours: Path, theirs: Path, pictures: int) -> float:
    """Over the first pictures, at every size. The two databases must have the same keys."""
    with (
        lmdb.open(str(ours), readonly=True, lock=False) as first,
        lmdb.open(str(theirs), readonly=True, lock=False) as second,
        first.begin() as one,
        second.begin() as other,
    ):
        keys = [bytes(key) for key in one.cursor().iternext(values=False)]
        require("the keys", keys, [bytes(key) for key in other.cursor().iternext(values=False)])
        require("the length", one.get(b"length"), other.get(b"length"))
        worst = 1e-9
        for key in keys:
            if key != b"length" and int(key.partition(b"-")[2]) < pictures:
                left, right = (simplejpeg.decode_jpeg(side.get(key)).astype(np.float32) for side in (one, other))
                worst = max(worst, float(((left - right) ** 2).mean()))
    return 10 * math.log10(255**2 / worst)
