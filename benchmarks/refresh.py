"""Refreshes and the DAG, beside our own full build of 20,000 URLs with the default outputs."""

import json
import time

import prep_ops
from benchmarks.bench import PARTS, PREP_OPS, Bench, Figures
from benchmarks.dag_runs import awake, started_airflow
from benchmarks.hosts import hosts
from benchmarks.timing import Timed, require, side_by_side, timed


def refresh_and_dag(bench: Bench) -> Figures:
    count = bench.count(20_000)
    work: dict[str, dict[str, int]] = {}
    spec = bench.spec(source={"kind": "urls", "path": "list.tsv"}, airflow={"paused": False}, part_size=count // PARTS)

    def build(name: str, rows: int | None, fetched: int) -> Timed:
        if rows == count:
            bench.empty("store")
        if rows:
            write_list(rows)
        result = timed([PREP_OPS, "build", spec, "--json"])
        work[name] = json.loads(result.output)["work"]
        require("images fetched", work[name]["fetched"], fetched)
        return result

    def dag() -> Timed:
        """From the trigger to the end of the run. Airflow sleeps while the other sides have their turns."""
        bench.empty("store")
        write_list(count)
        timed(["true"])
        with awake(airflow):
            start = time.perf_counter()
            run = airflow.finish("corpus_bench", airflow.trigger("corpus_bench"), 3600)
            seconds = time.perf_counter() - start
            tasks = airflow.api("GET", f"dags/corpus_bench/dagRuns/{run['dag_run_id']}/taskInstances")["task_instances"]
        require(
            "the run",
            (run["state"], prep_ops.open_release("bench", bench.folder / "store").rows["kept"]),
            ("success", count),
        )
        for task in sorted(tasks, key=lambda task: task["start_date"]):
            print(f"      {task['task_id']}: from {task['start_date'][11:21]} for {task['duration']:.1f} s")
        return Timed(round(seconds, 2))

    with hosts(bench.sample("mixed"), bench.folder, "http") as write_list, started_airflow(bench.folder) as airflow:
        sides = {
            "DAG": dag,
            "full build": lambda: build("full", count, count),
            "1% appended": lambda: build("append", count + count // 100, count // 100),
            "no change": lambda: build("same", None, 0),
        }
        medians = side_by_side(bench.runs, sides)
    full = medians["full build"]
    return medians | {
        "1% appended, share of the time": f"{medians['1% appended'] / full:.2%}",
        "1% appended, share of the bytes": f"{work['append']['bytes_written'] / work['full']['bytes_written']:.2%}",
        "no change, share of the time": f"{medians['no change'] / full:.2%}",
        "DAG, times as long": round(medians["DAG"] / full, 2),
        "source bytes": work["full"]["bytes_fetched"],
        "bytes stored for each source byte": round(work["full"]["bytes_written"] / work["full"]["bytes_fetched"], 2),
    }
