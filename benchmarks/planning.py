"""Plan and select on long lists. The ledgers are invented, with no pixels behind them."""

import json
import random
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.bench import Bench, Figures, caption
from benchmarks.timing import Timed, require, side_by_side, timed


def _lines(numbers: Iterable[int]) -> Iterable[str]:
    return (
        f"https://host{n % 50_021}.invalid/images/{n * 2_654_435_761 % 2**40:x}/photo-{n}.jpg\t{caption(n)}\n"
        for n in numbers
    )


def write_list(path: Path, numbers: range) -> None:
    path.write_text("url\tcaption\n")
    _append(path, _lines(numbers))


def _append(path: Path, lines: Iterable[str]) -> None:
    with path.open("a") as file:
        file.writelines(lines)


class _Corpus:
    def __init__(self, bench: Bench, **settings: Any) -> None:
        self._bench, self._settings, self.list = bench, settings, "list.tsv"

    def step(self, name: str) -> Timed:
        spec = self._bench.spec(source={"kind": "urls", "path": self.list}, resized=None, **self._settings)
        return timed([sys.executable, "-m", "benchmarks.ledgers", spec, name])

    def first_plan(self, rows: int) -> Timed:
        self._bench.empty("store")
        result = self.step("plan")
        require("parts", json.loads(result.output)["parts"], -(-rows // 10_000))
        return result

    def select(self, rows: int) -> Timed:
        """It first invents the ledgers of the last plan, and afterwards publishes. Neither is timed."""
        self.step("invent")
        result = self.step("select")
        require("rows selected", json.loads(result.output)["source"], rows)
        self.step("publish")
        return result


def _described(result: Timed) -> str:
    return f"{result.seconds} s, {result.peak_megabytes} MB"


def new_list(bench: Bench) -> Figures:
    """Beside Arrow reading the Parquet list and writing it again."""
    rows = bench.count(2_000_000)
    write_list(text := bench.folder / "list.tsv", range(rows))
    pq.write_table(csv.read_csv(text, parse_options=csv.ParseOptions(delimiter="\t")), text.with_suffix(".parquet"))
    copy = "import sys, pyarrow.parquet as pq; pq.write_table(pq.read_table(sys.argv[1]), 'copy', compression='zstd')"
    sides = {"Arrow": lambda: timed([sys.executable, "-c", copy, "list.parquet"], cwd=bench.folder)}
    for format in ("tsv", "parquet"):
        (corpus := _Corpus(bench)).list = f"list.{format}"
        sides[format] = partial(corpus.first_plan, rows)
    medians = side_by_side(bench.runs, sides)
    return medians | {f"{name}, times as long": round(medians[name] / medians["Arrow"], 2) for name in list(sides)[1:]}


def append(bench: Bench) -> Figures:
    """A first plan and select, and both again after a 1% append. A fiftieth of the curated pictures are copies."""
    curated = {
        "signals": {"looks": {"kind": "quality"}},
        "filters": {"min_side": 150, "where": {"worded": "length(text) > 20", "sharp": "looks.sharpness > 0.1"}},
        "dedupe": "near",
    }
    rows, figures = bench.count(12_400_000), {}
    for name, settings in {"plain": {}, "curated": curated}.items():
        write_list(listed := bench.folder / "list.tsv", range(rows))
        corpus = _Corpus(bench, **settings)
        results = {"first plan": corpus.first_plan(rows), "first select": corpus.select(rows)}
        _append(listed, _lines(range(rows, more := rows + rows // 100)))
        results |= {"plan after an append": corpus.step("plan"), "select after an append": corpus.select(more)}
        figures[name] = {step: _described(result) for step, result in results.items()}
        ratio = results["first select"].seconds / results["select after an append"].seconds
        figures[name]["select, times as fast"] = f"{ratio:.2f}"
    return figures


def long_rows(bench: Bench) -> Figures:
    """Plan and select of rows that each have a caption of 50 kB."""
    rows, corpus, chance = bench.count(60_000), _Corpus(bench), random.Random(0)
    write_list(listed := bench.folder / "list.tsv", range(0))
    _append(listed, (f"{line[:-1]} {chance.randbytes(25_000).hex()}\n" for line in _lines(range(rows))))
    return {"plan": _described(corpus.first_plan(rows)), "select": _described(corpus.select(rows))}
