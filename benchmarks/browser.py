"""The browser's pages for a million rows on S3: with nothing fetched yet, and again."""

import os
import statistics
import sys
import time

from fastapi.testclient import TestClient

from benchmarks.bench import PREP_OPS, Bench, Figures
from benchmarks.bucket import buckets
from benchmarks.scale import write_list
from benchmarks.timing import require, timed
from prep_ops.browser.app import create_app
from prep_ops.browser.corpus_cache import Place
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository

_PAGES = {
    "the release": "",
    "the gallery": "/gallery",
    "its last page": "/gallery?page=999999",
    "a search": "/gallery?q=photograph+77777",
    "a sort": "/gallery?sort=-aspect_ratio",
    "a rule's drops": "/gallery?rule=min_side",
    "a threshold": "/threshold?by=aspect_ratio",
    "one row": "/rows/500",
}


def pages(bench: Bench) -> Figures:
    write_list(bench.folder / "list.tsv", range(bench.count(1_000_000)))
    spec = bench.spec(source={"kind": "urls", "path": "list.tsv"}, filters={"min_side": 128}, resized=None)
    for step in ("plan", "invent"):
        timed([sys.executable, "-m", "benchmarks.ledgers", spec, step])
    timed([PREP_OPS, "build", spec])
    (release,) = Repository(open_store(bench.folder / "store"), "bench").names("releases")
    figures: Figures = {}
    with buckets(bench.folder) as (endpoint, _):
        os.environ |= {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        os.environ |= {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "x", "AWS_DEFAULT_REGION": "us-east-1"}
        for name, page in _PAGES.items():
            runs = [_twice(bench, f"/corpora/bench/builds/{release}{page}") for _ in range(bench.runs)]
            figures[name] = "{:.2f} s at first, then {:.2f} s".format(*map(statistics.median, zip(*runs, strict=True)))
    return figures


def _twice(bench: Bench, path: str) -> list[float]:
    bench.empty("../cache")
    corpora = {"bench": Place(lambda: open_store("s3://store"))}
    client, seconds = TestClient(create_app(lambda: corpora, lambda: None, lambda *_: True, lambda *_: "me")), []
    for _ in range(2):
        start = time.perf_counter()
        reply = client.get(path)
        seconds.append(time.perf_counter() - start)
        require(
            "the page's status, and whether it left rows out",
            (reply.status_code, "only at rows" in reply.text),
            (200, False),
        )
    return seconds
