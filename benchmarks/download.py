"""A whole build of a list of URLs, beside img2dataset and a bare program."""

import json
import os
import sys
from pathlib import Path

import certifi

from benchmarks.bench import PARTS, PREP_OPS, Bench, Figures
from benchmarks.hosts import hosts
from benchmarks.timing import Timed, require, side_by_side, timed
from prep_ops.concurrency import usable_cores

_THREAD_COUNTS = (8, 16, 32, 64, 256)
_SIDE, _QUALITY = 256, 90


def https(bench: Bench) -> Figures:
    return _compare(bench, "https")


def http(bench: Bench) -> Figures:
    return _compare(bench, "http")


def _compare(bench: Bench, scheme: str) -> Figures:
    count, environment = bench.count(30_000), dict(os.environ)
    images = {"keep": "shrunk", "short_side": _SIDE, "quality": _QUALITY}
    spec = bench.spec(source={"kind": "urls", "path": "list.tsv"}, images=images, shards=True, part_size=count // PARTS)

    def ours() -> Timed:
        bench.empty("store")
        result = timed([PREP_OPS, "build", spec, "--json"], env=environment)
        require("rows kept", json.loads(result.output)["rows"]["kept"], count)
        return result

    def theirs(rows: int, threads: int) -> Timed:
        """Its time for each success, as if all had succeeded."""
        result = timed(img2dataset_command(bench, write_list(rows), rows, threads), env=environment)
        successes = sum(json.loads(path.read_text())["successes"] for path in bench.folder.glob("theirs/*_stats.json"))
        print(f"    img2dataset with {threads} threads: {successes} of {rows} in {result.seconds} s")
        return result._replace(seconds=round(result.seconds * rows / successes, 2))

    def bare() -> Timed:
        arguments = bench.folder / "list.tsv", bench.empty("bare"), _SIDE, _QUALITY
        result = timed([sys.executable, "-m", "benchmarks.bare_download", *arguments], env=environment)
        require("pictures written", int(result.output), count)
        return result

    with hosts(bench.sample("mixed"), bench.folder, scheme) as write_list:
        if scheme == "https":  # What a machine usually trusts, and our own authority.
            trusted = Path(certifi.where()).read_text() + (bench.folder / "authority.pem").read_text()
            (bench.folder / "trusted.pem").write_text(trusted)
            environment["SSL_CERT_FILE"] = str(bench.folder / "trusted.pem")
        trial = count // (30 if scheme == "https" else 6)  # Five more whole runs would take up to an hour.
        best = min(_THREAD_COUNTS, key=lambda threads: theirs(trial, threads).seconds)
        write_list(count)
        medians = side_by_side(bench.runs, {"prep-ops": ours, "peer": lambda: theirs(count, best), "bare": bare})
    return medians | {
        "times as fast": round(medians["peer"] / medians["prep-ops"], 2),
        "peer's threads": best,
        "times as long as the bare program": round(medians["prep-ops"] / medians["bare"], 2),
    }


def img2dataset_command(bench: Bench, urls: Path, rows: int, threads: int, **changes: object) -> list[object]:
    """One shard for each core, and no EXIF or hash, which it would take by default."""
    settings = {
        "url_list": urls,
        "input_format": "tsv",
        "caption_col": "caption",
        "output_folder": bench.empty("theirs"),
        "output_format": "webdataset",
        "image_size": _SIDE,
        "resize_mode": "keep_ratio",
        "resize_only_if_bigger": True,
        "encode_quality": _QUALITY,
        "processes_count": usable_cores(),
        "thread_count": threads,
        "number_sample_per_shard": -(-rows // usable_cores()),
        "extract_exif": False,
        "compute_hash": None,
        "timeout": 60,
    }
    return [bench.given("img2dataset"), *(f"--{name}={value}" for name, value in (settings | changes).items())]
