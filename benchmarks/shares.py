"""A long `plan` and `select`, in one piece and as the tasks that Airflow would run. No scheduler takes part."""

import json
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.bench import Bench, Figures
from benchmarks.planning import write_list
from benchmarks.timing import Timed, require, timed
from prep_ops.spec.loading import load_spec

_FILES, _TASKS_AT_ONCE = 100, 2
_TASK = """
import json, sys
from prep_ops.startup import prepare_own_process
prepare_own_process()
from prep_ops.tasks.handlers import handle
print(json.dumps(handle(json.loads(sys.argv[1]))))
"""


class _Step:
    """Each start of the step's own task, and each helper, is a new process."""

    def __init__(self, request: dict[str, Any], rows_in_a_share: int) -> None:
        self._environment = os.environ | {"PREP_OPS_ROWS_IN_A_SHARE": str(rows_in_a_share)}
        self.tasks: dict[str, list[Timed]] = defaultdict(list)
        attempt = {"name": request["step"], "resumes": False, "hands_out": True}
        os.sync()
        start, cpu = time.perf_counter(), sum(os.times()[2:4])
        while "round" in (result := self._run("the step", request | {"attempt": attempt})):
            attempt["resumes"], name = True, result["round"]
            helper = request | {"step": "shares", "helps": [attempt["name"], name]}
            with ThreadPoolExecutor(_TASKS_AT_ONCE) as pool:
                helpers = [pool.submit(self._run, name, helper | {"batch": each}) for each in result["batches"]]
            [each.result() for each in helpers]
        self.result, self.seconds, self.cpu = result, time.perf_counter() - start, sum(os.times()[2:4]) - cpu

    def _run(self, name: str, request: dict[str, Any]) -> Any:
        task = timed([sys.executable, "-c", _TASK, json.dumps(request)], syncs=False, env=self._environment)
        self.tasks[name].append(task)
        return json.loads(task.output)

    def figures(self) -> Figures:
        def described(tasks: list[Timed]) -> str:
            seconds, megabytes = [each.seconds for each in tasks], max(each.peak_megabytes for each in tasks)
            return f"{len(tasks)} in {sum(seconds):.0f} s, at most {max(seconds):.1f} s and {megabytes} MB"

        total = {"total": f"{self.seconds:.1f} s, {self.cpu:.0f} s of CPU"}
        return total | {name: described(tasks) for name, tasks in self.tasks.items()}


def huge(bench: Bench) -> Figures:
    """One run of a first plan and select each way, and of both again after a 1% append."""
    rows, figures = bench.count(70_000_000) // _FILES * _FILES, {}
    (lists := bench.empty("lists")).mkdir(exist_ok=True)
    for at in range(_FILES):
        write_list(lists / f"{at:03}.tsv", range(at * rows // _FILES, (at + 1) * rows // _FILES))
    path = bench.spec(source={"kind": "urls", "path": "lists"}, resized=None)
    spec, ways = load_spec(path), {"in one piece": 10 * rows, "in shares": min(2_000_000, rows // 12)}
    usual: dict[str, Any] = {
        "batch": None,
        "workers": None,
        "max_tasks": 256,
        "is_last_try": True,
        "lease": "run-bench",
        "options": {},
    }
    planning = usual | {"step": "plan", "spec": spec.storable() | {"store": spec.store}, "folder": spec._folder}
    planning["dag_run"] = ["bench", "run"]

    def measured(name: str, request: dict[str, Any], way: str) -> _Step:
        figures[f"{name}, {way}"] = (step := _Step(request, ways[way])).figures()
        print(f"    {name}, {way}: {step.figures()}", flush=True)
        return step

    def without_pixels(step: str) -> None:
        timed([sys.executable, "-m", "benchmarks.ledgers", path, step])

    for way in ways:
        bench.empty("store")
        run = measured("first plan", planning, way).result["run"]
    without_pixels("invent")
    selections = []
    for way in ways:
        bench.empty("store/bench/records/select")
        measured("first select", usual | {"step": "select", "run": run}, way)
        (record,) = (bench.folder / "store/bench/records/select").iterdir()
        selections.append(json.loads(record.read_text())["facts"])
    require("the selection in shares", selections[1], selections[0])
    require("rows", selections[0]["rows"]["source"], rows)
    without_pixels("publish")
    write_list(lists / f"{_FILES}.tsv", range(rows, rows + rows // 100))
    run = measured("plan after an append", planning, "in shares").result["run"]
    without_pixels("invent")
    measured("select after an append", usual | {"step": "select", "run": run}, "in shares")
    return figures
