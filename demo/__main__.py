"""`python -m demo build` runs the demo's DAG once. `python -m demo up PORT` serves Airflow until Ctrl-C."""

import os
import signal
import socket
import sys
import time
from collections import Counter
from pathlib import Path

import prep_ops
from demo.local_airflow import ROOT, LocalAirflow
from demo.pictures import write_contact_sheet
from demo.site import ROWS, demo_source

FOLDER = ROOT / ".demo"
STORE = FOLDER / "store"
_SQLITE_ADVICE = (
    'A backfill can then fail with "Database is locked" while any task runs, and stop the scheduler. '
    "Install PostgreSQL and start again, or backfill with `prep-ops build --date`."
)


def _settings(corpora: Path) -> dict[str, str]:
    theirs = filter(None, os.environ.get("PREP_OPS_CORPORA", "").split(os.pathsep))
    folders = dict.fromkeys([str(corpora), str(ROOT / "dags/corpora"), *map(os.path.abspath, theirs)])
    return {
        "PREP_OPS_STORE": str(STORE),
        "PREP_OPS_CORPORA": os.pathsep.join(folders),
    }


def build() -> None:
    with demo_source(FOLDER) as corpora, LocalAirflow(FOLDER / "airflow-once", _settings(corpora)) as airflow:
        print(f"Serving {ROWS} captioned links on loopback. Running the DAG corpus_demo on Airflow with SQLite...")
        airflow.command("db", "migrate")
        airflow.command("dags", "test", "corpus_demo", "--dagfile-path", str(ROOT / "dags/corpus_dags.py"))
    release = prep_ops.open_release("demo", STORE)
    write_contact_sheet(release, FOLDER / "contact-sheet.png")
    rows = release.rows
    print(f"\nRelease        demo@{release.id}")
    print(
        f"Rows           {rows['source']} in the source = {rows['kept']} kept + {sum(rows['dropped'].values())} dropped"
    )
    print(f"Dropped        {', '.join(f'{count} {reason}' for reason, count in rows['dropped'].items())}")
    index = [line for batch in release.index() for line in batch.to_pylist()]
    names = {line["id"]: line["ref"].rpartition("/")[2] for line in index}
    for rule, count in Counter(line["detail"] for line in index if line["fate"] == "filtered").items():
        print(f"Rule           {rule} dropped {count}")
    for line in (line for line in index if line["fate"] == "duplicate"):
        print(f"Near-duplicate {names[line['id']]} is a copy of {names[line['detail'].split()[-1]]}")
    print(f"Splits         {', '.join(f'{count} {split}' for split, count in release.splits.items())}")
    print(f"Output         {STORE / 'demo'}")
    print(f"Contact sheet  {FOLDER / 'contact-sheet.png'}")
    print(f"Airflow's log  {airflow.home / 'commands.log'}")


def up(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise RuntimeError(f"cannot listen on port {port} ({error.strerror}); try make up PORT=<another>") from None
    with demo_source(FOLDER) as corpora, LocalAirflow(FOLDER / "airflow", _settings(corpora), port) as airflow:
        print("Starting Airflow...")
        without_postgres = airflow.use_postgres()
        airflow.start("corpus_demo")
        if without_postgres:
            print(f"\nWarning: Airflow runs on SQLite, because {without_postgres}.\n{_SQLITE_ADVICE}")
        print(f"\nAirflow  {airflow.url}\nLogin    admin / {airflow.password}")
        print(
            f"Trigger  {airflow.url}/dags/corpus_demo\nCorpora  {airflow.url}/plugin/prep-ops\n\nPress Ctrl-C to stop."
        )
        while True:
            for name in airflow.revive():
                print(f"The {name} stopped, and was started again; see {airflow.home / name}.log")
            time.sleep(1)


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        up(int(sys.argv[2])) if sys.argv[1:2] == ["up"] else build()
    except (RuntimeError, TimeoutError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
