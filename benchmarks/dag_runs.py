"""Runs `corpus_bench` for each line of input, and prints the seconds from its trigger to its end.

Airflow sleeps between runs, so that it takes no time from what it is compared with.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import psutil

from demo.local_airflow import LocalAirflow


@contextmanager
def started_airflow(folder: Path) -> Iterator[LocalAirflow]:
    # No DAG file is parsed again during a run, as in a deployment where that has a core of its own.
    settings = {"PREP_OPS_CORPORA": str(folder), "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "86400"}
    with LocalAirflow(folder / "airflow", settings) as airflow:
        airflow.start("corpus_bench")
        airflow.wait_until_ready("prep_ops_maintenance")
        yield airflow


@contextmanager
def awake(airflow: LocalAirflow) -> Iterator[None]:
    """For one run. Afterwards Airflow sleeps again."""
    services = [psutil.Process(process.pid) for process in airflow.processes.values()]
    for process in services:
        process.resume()
    airflow.wait_until_ready("corpus_bench")
    yield
    time.sleep(10)  # For the callback that follows a run. If that sleeps past its time limit, Airflow retires the DAG.
    for process in services:
        process.suspend()


def main(folder: Path) -> None:
    with started_airflow(folder) as airflow:
        for _ in sys.stdin:
            with awake(airflow):
                start = time.time()
                run = airflow.finish("corpus_bench", airflow.trigger("corpus_bench"))
                if run["state"] != "success":
                    sys.exit(f"the run ended as {run['state']}")
            print(datetime.fromisoformat(run["end_date"]).timestamp() - start, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
