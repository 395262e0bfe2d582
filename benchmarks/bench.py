"""What every case gets: a folder, the given paths, and inputs made from the photographs."""

import itertools
import random
import shutil
import struct
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from PIL import Image, ImageOps

Figures = dict[str, Any]
ROOT = Path(__file__).parents[1]
PREP_OPS = Path(sys.executable).with_name("prep-ops")
PARTS = 6
_ONE_LARGE_IN = 50


def distinct_copy(data: bytes, number: int) -> bytes:
    """The same picture in other bytes, by way of a comment, so that nothing can be reused."""
    if data.startswith(b"\xff\xd8"):
        return data[:2] + b"\xff\xfe\x00\x0a" + b"%08d" % number + data[2:]
    if data.startswith(b"RIFF"):
        return b"RIFF" + struct.pack("<I", len(data) + 8) + data[8:] + b"COPY\x08\0\0\0%08d" % number
    chunk = b"tEXtcopy\0%08d" % number
    return data[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[-12:]


def photographs(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in (".jpg", ".png", ".webp"))


def collages(folder: Path, count: int) -> Iterator[Image.Image]:
    """Each is four photographs' quarters, so that no two are alike even when they are shrunk."""
    photos = [ImageOps.fit(Image.open(path).convert("RGB"), (640, 480)) for path in photographs(folder)]
    chance = random.Random(0)
    for _ in range(count):
        picture = chance.choice(photos).copy()
        for left, top in ((320, 0), (0, 240), (320, 240)):
            picture.paste(chance.choice(photos).crop((left, top, left + 320, top + 240)), (left, top))
        yield picture


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def caption(number: int) -> str:
    return f"a photograph, number {number} of the set, with a caption of about the length that is usual"


@dataclass
class Bench:
    folder: Path
    photos: Path | None
    peers: Path | None
    img2dataset: Path | None
    runs: int
    share: float

    def given(self, name: str) -> Path:
        if not (path := getattr(self, name)):
            sys.exit(f"this case needs --{name}")
        return Path(path).absolute()

    def peer(self, pattern: str) -> Path:
        return next(self.given("peers").glob(pattern), None) or sys.exit(f"{self.peers} has no {pattern}")

    def count(self, full: int) -> int:
        return max(1, round(full * self.share))

    def empty(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def sample(self, kind: str) -> Path:
        """A folder of photographs: `web`, `large`, or `mixed`, which is 85% JPEG, 10% PNG and 5% WebP."""
        if kind != "mixed":
            return self.given("photos") / kind
        if not (folder := self.folder / "mixed").exists():
            folder.mkdir()
            large = [path for path in photographs(self.sample("large")) if path.suffix == ".jpg"]
            for number, path in enumerate(photographs(self.sample("web"))):
                if suffix := {3: "png", 13: "png", 8: "webp"}.get(number % 20):
                    Image.open(path).convert("RGB").save(folder / f"{number:03}.{suffix}")
                else:
                    is_large = number % _ONE_LARGE_IN == _ONE_LARGE_IN // 2
                    shutil.copy(large[number % len(large)] if is_large else path, folder / f"{number:03}.jpg")
        return folder

    def copies(self, kind: str, count: int, name: str) -> list[Path]:
        def write() -> Iterator[Path]:
            originals = [(path.suffix, path.read_bytes()) for path in photographs(self.sample(kind))]
            for number, (suffix, data) in zip(range(count), itertools.cycle(originals)):
                (path := self.folder / name / f"{number:07}{suffix}").write_bytes(distinct_copy(data, number))
                yield path

        (self.folder / name).mkdir(parents=True)
        return list(write())

    def spec(self, **settings: Any) -> Path:
        path = self.folder / "bench.yaml"
        usual = {"name": "bench", "store": "store", "download": {"allow_private_hosts": True}}
        path.write_text(yaml.safe_dump(usual | settings))
        return path
