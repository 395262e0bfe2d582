"""Input past each stated limit, under a cap on memory."""

import gzip
import io
import json
import resource
import struct
import zlib
from pathlib import Path

from PIL import Image

from benchmarks.bench import PREP_OPS, Bench, Figures
from benchmarks.timing import timed

MEMORY_CAP = 2**30
_GIGABYTE = 2**30


def _claiming(width: int, height: int) -> bytes:
    Image.new("L", (8, 8)).save(buffer := io.BytesIO(), "png")
    header = b"IHDR" + struct.pack(">II", width, height) + buffer.getvalue()[24:29]
    return buffer.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + buffer.getvalue()[33:]


def _padded(path: Path, start: bytes, filler: bytes = b"a") -> None:
    with path.open("wb") as file:
        file.write(start)
        file.writelines([filler * 2**20] * (_GIGABYTE // 2**20))


def limits(bench: Bench) -> Figures:
    for name in ("bytes", "pixels"):
        (bench.folder / name).mkdir()
    _padded(bench.folder / "bytes/huge.jpg", b"\xff\xd8\xff")
    (bench.folder / "pixels/huge.png").write_bytes(_claiming(60_000, 60_000))
    _padded(bench.folder / "line.tsv", b"url\tcaption\nhttp://127.0.0.1:1/a.jpg\t")
    _padded(bench.folder / "value.json", b'[{"url": "http://127.0.0.1:1/a.jpg", "caption": "')
    rows = gzip.compress((b"http://127.0.0.1:1/a.jpg\t" + b"a" * 2**16 + b"\n") * 2**8)
    (bench.folder / "bomb.tsv.gz").write_bytes(gzip.compress(b"url\tcaption\n") + rows * 2**6)
    sources = {
        "an image of 1 GiB": ("folder", "bytes"),
        "an image of 3.6 billion pixels": ("folder", "pixels"),
        "a line of 1 GiB": ("urls", "line.tsv"),
        "a JSON value of 1 GiB": ("urls", "value.json"),
        "a list that unpacks to 1 GiB": ("urls", "bomb.tsv.gz"),
    }
    figures = {}
    for name, (kind, path) in sources.items():
        bench.empty("store")
        command = [PREP_OPS, "build", bench.spec(source={"kind": kind, "path": path}), "--json"]
        result = timed(command, (1, 2), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP,) * 2))
        outcome = json.loads(result.output)
        verdict = outcome.get("error", "").replace(f"{bench.folder}/", "") or outcome["rows"]["dropped"]
        figures[name] = f"{result.seconds} s, {result.peak_megabytes} MB: {verdict}"
    return figures
