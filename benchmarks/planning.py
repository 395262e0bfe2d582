"""Plan and select on long lists, beside an earlier release. The ledgers are invented, with no pixels behind them."""

import json
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.bench import ROOT, Bench, Figures, caption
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
    """One version's own store of the list."""

    def __init__(self, bench: Bench, python: Path = Path(sys.executable), checkout: Path = ROOT) -> None:
        self._bench, self._python, self._checkout = bench, python, checkout
        self._store = "store" if checkout == ROOT else "store-before"
        self.list = "list.tsv"

    def _spec(self) -> Path:
        no_sizes = {"resized" if self._checkout == ROOT else "lmdb": None}
        return self._bench.spec(source={"kind": "urls", "path": self.list}, store=self._store, **no_sizes)

    def step(self, name: str) -> Timed:
        return timed([self._python, "-m", "benchmarks.ledgers", self._spec(), name], cwd=self._checkout)

    def first_plan(self, rows: int) -> Timed:
        self._bench.empty(self._store)
        result = self.step("plan")
        require("parts", json.loads(result.output)["parts"], -(-rows // 10_000))
        return result

    def select(self, rows: int) -> Timed:
        """It first invents the ledgers of the last plan, and afterwards publishes. Neither is timed."""
        self.step("invent")
        result = self.step("select")
        require("rows selected", json.loads(result.output)["source"], rows)
        if self._checkout == ROOT:  # The earlier release takes nothing over from `latest`.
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
    """Each run adds another 1% to the list."""
    rows = bench.count(12_400_000)
    write_list(listed := bench.folder / "list.tsv", range(rows))
    corpora = {name: _Corpus(bench, *version) for name, version in bench.versions().items()}
    figures = {f"{name}, first plan": _described(corpus.first_plan(rows)) for name, corpus in corpora.items()}
    figures["prep-ops, first select"] = _described(corpora["prep-ops"].select(rows))
    corpora["before"].step("invent")
    seconds = defaultdict(list)
    for _ in range(bench.runs):
        _append(listed, _lines(range(rows, rows := rows + bench.count(124_000))))
        for name, corpus in corpora.items():
            plan, select = corpus.step("plan"), corpus.select(rows)
            print(f"    {name}: plan {_described(plan)}; select {_described(select)}", flush=True)
            seconds[name].append(round(plan.seconds + select.seconds, 2))
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    return figures | medians | {"times as fast": round(medians["before"] / medians["prep-ops"], 2)}


def long_rows(bench: Bench) -> Figures:
    """Plan and select of rows that each have a caption of 50 kB."""
    rows, corpus, chance = bench.count(60_000), _Corpus(bench), random.Random(0)
    write_list(listed := bench.folder / "list.tsv", range(0))
    _append(listed, (f"{line[:-1]} {chance.randbytes(25_000).hex()}\n" for line in _lines(range(rows))))
    return {"plan": _described(corpus.first_plan(rows)), "select": _described(corpus.select(rows))}
