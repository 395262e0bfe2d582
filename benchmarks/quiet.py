"""The DAG run of a night with no change, beside an earlier release's."""

import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from benchmarks.bench import PARTS, Bench, Figures
from benchmarks.hosts import hosts
from benchmarks.timing import Timed, side_by_side, timed


def dag(bench: Bench) -> Figures:
    count, sides = bench.count(6_000), {}
    with hosts(bench.sample("mixed"), bench.folder, "http") as write_list, ExitStack() as stack:
        source = {"kind": "urls", "path": str(write_list(count))}
        for name, (python, checkout) in bench.versions().items():
            (folder := bench.folder / name).mkdir()
            settings = {"store": str(folder / "store"), "part_size": count // PARTS, "airflow": {"paused": False}}
            spec = bench.spec(source=source, **settings).rename(folder / "bench.yaml")
            timed([python.with_name("prep-ops"), "build", spec])
            command = [str(python), "-c", Path(__file__).with_name("dag_runs.py").read_text(), str(folder)]
            runner = subprocess.Popen(command, cwd=checkout, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            stack.enter_context(runner)
            assert runner.stdin and runner.stdout
            sides[name] = partial(_one_run, runner.stdin, runner.stdout)
            sides[name]()  # The first also pays for the start of Airflow's workers.
        medians = side_by_side(bench.runs, sides)
    return medians | {"times as fast": round(medians["before"] / medians["prep-ops"], 2)}


def _one_run(asking: IO[bytes], answers: IO[bytes]) -> Timed:
    asking.write(b"\n")
    return Timed(round(float(answers.readline()), 2))
