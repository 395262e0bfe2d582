"""The DAG run of a night with no change."""

import subprocess
import sys

from benchmarks.bench import PARTS, PREP_OPS, ROOT, Bench, Figures
from benchmarks.hosts import hosts
from benchmarks.timing import Timed, side_by_side, timed


def dag(bench: Bench) -> Figures:
    count = bench.count(6_000)
    with hosts(bench.sample("mixed"), bench.folder, "http") as write_list:
        source = {"kind": "urls", "path": str(write_list(count))}
        (folder := bench.folder / "corpora").mkdir()
        settings = {"store": str(folder / "store"), "part_size": count // PARTS, "airflow": {"paused": False}}
        timed([PREP_OPS, "build", bench.spec(source=source, **settings).rename(folder / "bench.yaml")])
        command = [sys.executable, "-m", "benchmarks.dag_runs", str(folder)]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as runner:

            def one_run() -> Timed:
                assert runner.stdin and runner.stdout
                runner.stdin.write(b"\n")
                return Timed(round(float(runner.stdout.readline()), 2))

            one_run()  # The first also pays for the start of Airflow's workers.
            return side_by_side(bench.runs, {"prep-ops": one_run})
