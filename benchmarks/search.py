"""The search for close hashes on its own, among generated ones that are as skewed as real ones."""

import itertools
import random
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.bench import Bench, Figures, photographs
from benchmarks.edits import EDITS
from benchmarks.timing import timed
from prep_ops.curation.copies.bands import PICTURE_BANDS, VECTOR_BANDS, Bands
from prep_ops.curation.copies.families import candidates
from prep_ops.curation.copies.search import close_hashes, close_looks, write_hashes
from prep_ops.formats.sql import database
from prep_ops.formats.tables import LOOK_HASHES, read_table, write_stream, write_table
from prep_ops.imaging.likeness.views import views_of
from prep_ops.startup import prepare_own_process
from prep_ops.store.scratch import scratch_folder

_PART = 10_000
_PAIRS = pa.schema({"one": pa.int64(), "other": pa.int64()})
_COPIES, _IN_FAMILIES, _FAMILIES = 0.1, 0.05, 2_000
_SUBJECTS = 10_000
_BANDS = {"pictures": PICTURE_BANDS, "embeddings": VECTOR_BANDS}


def _bits(image: Image.Image) -> list[np.ndarray]:
    return [np.unpackbits(np.frombuffer(view.hash, np.uint8)) for view in views_of(np.atleast_3d(np.asarray(image)))]


def _real(bench: Bench) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of pieces of the photographs, 20 of each; and how many bits each edit of each photograph changes."""
    chance, hashes, distances = random.Random(0), [], []
    for path in photographs(bench.given("photos") / "web"):
        photo = Image.open(path).convert("RGB")
        for _ in range(20):
            left, top, right, bottom = (chance.random() * 0.3 * side for side in photo.size * 2)
            hashes.append(_bits(photo.crop((left, top, photo.width - right, photo.height - bottom)))[0])
        ours = _bits(photo)
        for edit in (EDITS["plain"] | EDITS["mirrored or padded"]).values():
            distances.append(min((one != other).sum() for one in ours for other in _bits(edit(photo))))
    return np.array(hashes), np.array(distances)


def _generated(real: np.ndarray, distances: np.ndarray, count: int) -> np.ndarray:
    """With the real bits' bias and correlation. A tenth are copies, and a twentieth are in families of lookalikes."""
    chance, signs = np.random.default_rng(0), real * 2.0 - 1
    strengths, axes = np.linalg.eigh(np.sin(np.corrcoef(signs.T) * np.pi / 2))
    mixing = (axes * np.sqrt(strengths.clip(0))).T.astype(np.float32)
    bias = (signs.mean(axis=0) * np.sqrt(np.pi / 2)).astype(np.float32)
    hashes = np.empty((count, 32), np.uint8)
    for start in range(0, count, _PART):
        size = min(_PART, count - start)
        bits = chance.standard_normal((size, 256), np.float32) @ mixing + bias > 0
        for kind, share in (("family", _IN_FAMILIES), ("copy", _COPIES)) if start else ():
            chosen = np.flatnonzero(chance.random(size) < share)
            if kind == "family":  # The largest has a hundredth of all members; they differ as one shop's products do.
                models, flips = (chance.random(len(chosen)) ** 1.65 * _FAMILIES).astype(int), np.full(len(chosen), 40)
            else:
                models, flips = chance.integers(0, start, len(chosen)), chance.choice(distances, len(chosen))
            bits[chosen] = np.unpackbits(hashes[models], axis=1) ^ (
                chance.random((len(chosen), 256)) < flips[:, None] / 256
            )
        hashes[start : start + size] = np.packbits(bits, axis=1)
    return hashes


def _of_embeddings(count: int) -> np.ndarray:
    """Two pictures of one subject have a cosine of 0.5. A tenth are crops, whose hashes differ in 16 to 48 bits."""
    chance, hashes = np.random.default_rng(0), np.empty((count, 32), np.uint8)
    subjects = chance.standard_normal((_SUBJECTS, 256), np.float32)
    for start in range(0, count, _PART):
        size = min(_PART, count - start)
        bits = chance.standard_normal((size, 256), np.float32) + subjects[chance.integers(0, _SUBJECTS, size)] > 0
        if start:
            crops = size // 10
            flips = chance.random((crops, 256)) < chance.integers(16, 48, (crops, 1)) / 256
            bits[:crops] = np.unpackbits(hashes[chance.integers(0, start, crops)], axis=1) ^ flips
        hashes[start : start + size] = np.packbits(bits, axis=1)
    return hashes


def _skew(bits: np.ndarray) -> float:
    """How much more often than by chance two hashes agree on 12 given bits. Pieces of one photograph are not paired."""
    chance, first, second = np.random.default_rng(1), bits[: len(bits) // 2], bits[len(bits) // 2 :]
    keys = [chance.choice(256, 12, replace=False) for _ in range(200)]
    counts = (
        [np.bincount(half[:, key] @ 2 ** np.arange(12), minlength=4096) for half in (first, second)] for key in keys
    )
    return round(float(np.mean([one @ other for one, other in counts])) / len(first) / len(second) * 4096, 2)


def _write_views(folder: Path, words: np.ndarray) -> None:
    folder.mkdir()
    for start in range(0, len(words), _PART):
        some = words[start : start + _PART]
        looks = np.stack([some[:, 0], np.arange(start, start + len(some), dtype=np.uint64)], axis=1).astype(">u8")
        columns = {"look": pa.array(looks.view("V16").ravel().tolist(), pa.uuid())} | dict(
            zip("abcd", some.T, strict=True)
        )
        table = pa.table([columns.get(name, pa.nulls(len(some))) for name in LOOK_HASHES.names], schema=LOOK_HASHES)
        write_table(folder / f"{start:09}.parquet", table)


def _recall(words: np.ndarray, pairs: Path, among: range, queries: int, most: int) -> str:
    """Against brute force, for a sample of hashes. It must be large: a few hashes have a hundred close ones."""
    import faiss

    found, hashes = read_table(pairs), words.view(np.uint8)
    one, other = found["one"].to_numpy(), found["other"].to_numpy()
    (index := faiss.IndexBinaryFlat(256)).add(hashes)
    asked = random.Random(0).sample(among, min(len(among), queries))
    starts, _, near = index.range_search(hashes[asked], most + 1)
    wanted = hits = 0
    for query, (start, end) in zip(asked, itertools.pairwise(starts), strict=True):
        close = set(near[start:end].tolist()) - {query}
        wanted += len(close)
        hits += len(close & {*other[one == query].tolist(), *one[other == query].tolist()})
    return f"{hits:,} of {wanted:,} ({hits / max(wanted, 1):.1%})"


def search(bench: Bench) -> Figures:
    (real, distances), count = _real(bench), bench.count(1240) * _PART
    hashes = _generated(real, distances, total := count + count // 100)
    figures: Figures = {"skew, real": _skew(real), "skew, generated": _skew(np.unpackbits(hashes[-40_000:], axis=1))}
    return (
        figures
        | _searched(bench, "pictures", hashes, count)
        | _searched(bench, "embeddings", _of_embeddings(total), count)
    )


def _searched(bench: Bench, kind: str, hashes: np.ndarray, count: int) -> Figures:
    words, figures, pairs = hashes.view(">u8").astype(np.uint64), {}, bench.folder / "pairs.parquet"
    _write_views(folder := bench.empty("views"), words)
    for old, end in ((0, max(1, count // 10 // _PART) * _PART), (0, count), (count, len(words))):
        result = timed([sys.executable, "-m", "benchmarks.search", folder, old, end, pairs, kind])
        recall = _recall(words[:end], pairs, range(old, end), 1_000 if old else 6_000, _BANDS[kind].most_differing_bits)
        figures[f"{kind}, {'after a 1% append' if old else f'{end:,} hashes'}"] = (
            f"{result.seconds} s, {result.peak_megabytes} MB, {int(result.output):,} pairs; {recall} of brute force's"
        )
    return figures


def _search(folder: Path, old: int, end: int, out: Path, bands: Bands) -> int:
    with scratch_folder() as scratch, database(scratch) as db:
        views = db.attach([path for path in sorted(folder.iterdir()) if int(path.stem) < end], LOOK_HASHES)
        hashed = db.view(f"SELECT *, file_number < {old // _PART} AS is_old FROM {views}")
        found = db.table(close_hashes(db, write_hashes(db, hashed), bands, range(bands.number)))
        pairs = candidates(db, close_looks(db, hashed, found))
        numbers = (f"('0x' || hex({name}::BLOB)[17:])::BIGINT AS {name}" for name in _PAIRS.names)
        write_stream(out, db.batches(f"SELECT {', '.join(numbers)} FROM {pairs}"), _PAIRS)
        return int(db.value(f"SELECT count(*) FROM {pairs}"))


if __name__ == "__main__":
    prepare_own_process()
    print(_search(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]), _BANDS[sys.argv[5]]))
