"""A cold epoch straight from S3, beside litdata and WebDataset. All three read the very same JPEGs."""

import importlib
import io
import json
import math
import os
import statistics
import sys
import tarfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import prep_ops
from benchmarks.bench import PREP_OPS, Bench, Figures, caption, collages
from benchmarks.bucket import buckets
from benchmarks.timing import require, timed
from prep_ops.concurrency import batched, usable_cores

_BATCH, _CLASSES = 64, 100
_CHUNK_BYTES = 64 * 2**20  # As litdata advises. The tars get the same.
_SIDES = ("prep-ops", "litdata", "webdataset")


def streaming(bench: Bench) -> Figures:
    count, figures = bench.count(20_480), {}
    for number, picture in enumerate(collages(bench.given("photos") / "web", count)):
        (folder := bench.folder / f"photos/{number * _CLASSES // count:03}").mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{number:05}.jpg", quality=92)
        (folder / f"{number:05}.txt").write_text(caption(number))
    settings = {"store": "s3/bucket/ours", "part_size": 5_000}
    timed([PREP_OPS, "build", bench.spec(source={"kind": "folder", "path": "photos", "layout": "{label}"}, **settings)])
    with buckets(bench.folder / "s3") as (endpoint, bytes_sent):
        for size in ("256", "128", "originals"):
            wanted = _write_for_peers(bench.folder / "s3/bucket", size)
            runs = defaultdict(list)
            for side in _SIDES * bench.runs:
                result = json.loads(_cold_epoch(bench, endpoint, side, size))
                require(f"{side}'s distinct samples", result.pop("distinct"), count)
                runs[side].append(result | {"times the pictures' bytes": bytes_sent() / wanted})
                print(f"    {size}, {side}: {runs[side][-1]}", flush=True)
            for side, some in runs.items():
                figures[f"{size}, {side}"] = {key: round(statistics.median(r[key] for r in some), 2) for key in some[0]}
    return figures


def _samples(bucket: Path, size: str) -> Iterator[dict[str, Any]]:
    contents = prep_ops.open_release("bench", bucket / "ours")._contents
    for line in contents.kept_lines("train"):
        image = contents.image(line, int(size) if size.isdigit() else None)
        yield {"image": image, "text": line["text"], "label": line["label"]}


def _write_for_peers(bucket: Path, size: str) -> int:
    """In source order. Gives the pictures' bytes."""
    from litdata import Jpeg
    from litdata.streaming.cache import Cache

    (tars := bucket / f"webdataset-{size}").mkdir()
    (chunks := bucket / f"litdata-{size}").mkdir()
    lengths = [len(sample["image"]) for sample in _samples(bucket, size)]
    # Whole batches, and as many for each worker: litdata is many times slower on a chunk that two workers share.
    for_a_worker = 2 ** max(0, round(math.log2(sum(lengths) / _CHUNK_BYTES / usable_cores())))
    each = -(-len(lengths) // (usable_cores() * for_a_worker))
    writer = Cache(str(chunks), chunk_size=each)
    for number, sample in enumerate(_samples(bucket, size)):
        writer[number] = sample | {"image": Jpeg(bytes=sample["image"], max_quality=None)}
    writer.done()
    writer.merge()
    for shard, some in enumerate(batched(enumerate(_samples(bucket, size)), each)):
        with tarfile.open(tars / f"{shard:05}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number, sample in some:
                members = {"jpg": sample["image"], "txt": sample["text"].encode(), "cls": b"%d" % sample["label"]}
                for extension, data in members.items():
                    (member := tarfile.TarInfo(f"{number}.{extension}")).size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return sum(lengths)


def _cold_epoch(bench: Bench, endpoint: str, side: str, size: str) -> str:
    cache = str(bench.empty("cache"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "bench",
        "AWS_SECRET_ACCESS_KEY": "bench",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PREP_OPS_CACHE": cache,
        "LITDATA_CACHE_DIR": cache,
    }
    tars = len(list(bench.folder.glob(f"s3/bucket/webdataset-{size}/*.tar")))
    command = [sys.executable, "-m", "benchmarks.streaming", side, size, tars]
    return timed(command, env=environment).output.splitlines()[-1]


def _from_tar(sample: dict[str, Any]) -> dict[str, Any]:
    """With the decoder that litdata uses, which is quicker than WebDataset's own."""
    import torch
    from torchvision.io import decode_jpeg

    image = decode_jpeg(torch.frombuffer(sample["jpg"], dtype=torch.uint8))
    return {"image": image, "text": sample["txt"].decode(), "label": int(sample["cls"])}


def _loader(side: str, size: str, tars: int, library: Any) -> Any:
    from torch.utils.data import DataLoader

    options: dict[str, Any] = {"batch_size": _BATCH, "num_workers": usable_cores()}
    if side == "prep-ops":
        pixels = int(size) if size.isdigit() else None
        return library.dataloaders("bench", store="s3://bucket/ours", size=pixels, **options)[0]
    if side == "litdata":
        # It has no setting for a server without TLS.
        library.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
        data = library.StreamingDataset(f"s3://bucket/litdata-{size}", shuffle=True)
        return library.StreamingDataLoader(data, **options)
    urls = [f"{os.environ['AWS_ENDPOINT_URL']}/bucket/webdataset-{size}/{number:05}.tar" for number in range(tars)]
    return DataLoader(library.WebDataset(urls, shardshuffle=100).shuffle(1000).map(_from_tar), **options)


def _epoch(side: str, size: str, tars: str) -> Figures:
    library = importlib.import_module("prep_ops.torch" if side == "prep-ops" else side)
    importlib.import_module("torchvision.io")
    start, times, texts, classes = time.perf_counter(), [], set(), []
    for batch in _loader(side, size, int(tars), library):
        times.append(time.perf_counter() - start)
        require("dimensions of a decoded batch", batch["image"].dim(), 4)
        texts.update(batch["text"])
        classes.append(len(batch["label"].unique()))
    return {
        "distinct": len(texts),
        "samples a second": len(texts) / times[-1],
        "first batch, s": times[0],
        "classes in a batch": statistics.mean(classes),
    }


if __name__ == "__main__":
    print(json.dumps(_epoch(*sys.argv[1:])))
