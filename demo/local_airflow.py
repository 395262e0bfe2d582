"""Airflow as plain processes on loopback. `airflow standalone` would open its log servers on every interface."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
import requests

from demo.postgres import Postgres, find_programs

ROOT = Path(__file__).parents[1]
SERVICES = {
    "api-server": ["api-server"],
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "dag-processor": ["dag-processor"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}
_MOST_RESTARTS = 5  # Of one service in ten minutes. More means that it cannot run.
Result = TypeVar("Result")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(what: str, look: Callable[[], Result | None], seconds: float = 180, pause: float = 0.5) -> Result:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for {what}")
        time.sleep(pause)
    return found


def kill_tree(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        parent.suspend()  # So that it starts nothing more while its children are listed.
        for member in (*parent.children(recursive=True), parent):
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class LocalAirflow:
    def __init__(self, home: Path, settings: Mapping[str, str], port: int | None = None) -> None:
        self.home = home
        self.url = f"http://127.0.0.1:{port or free_port()}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.postgres: Postgres | None = None
        self._starts: dict[str, Callable[[], subprocess.Popen[bytes]]] = {}
        self._restarts: list[tuple[str, float]] = []
        self._offspring: dict[str, set[psutil.Process]] = {}
        self._session = requests.Session()
        self._session.trust_env = False
        home.mkdir(parents=True, exist_ok=True)
        passwords = home / "passwords.json"
        if not passwords.exists():
            passwords.touch(0o600)
            passwords.write_text(json.dumps({"admin": secrets.token_urlsafe(12)}))
        self.password = json.loads(passwords.read_text())["admin"]
        # Settings of another Airflow in this shell must not leak in, least of all its database.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW__")}
        self.environment = inherited | {
            "PATH": os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"])),
            "NO_PROXY": ",".join(filter(None, (os.environ.get("NO_PROXY"), "127.0.0.1"))),
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__PARALLELISM": "6",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": self.url.rpartition(":")[2],
            "AIRFLOW__API__BASE_URL": self.url,
            **settings,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            if name == "postgres":  # A kill would leave its shared memory behind.
                self.processes[name].send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    self.processes[name].wait(20)
            self.kill(name)

    def use_postgres(self) -> str | None:
        """In place of SQLite, on which Airflow cannot start a backfill while a task runs. Gives why it could not."""
        if not (programs := find_programs()):
            return "this machine has no PostgreSQL server"
        server = Postgres(programs, self.home, self.password, free_port())

        def is_ready() -> bool:
            self.require_alive()
            return server.is_ready()

        try:
            server.create()
            self.spawn("postgres", server.command, **server.options)
            wait_for("PostgreSQL", is_ready, 60, 0.2)
        except (RuntimeError, OSError) as error:
            if "postgres" in self.processes:
                self.kill("postgres")
            return str(error)
        self.postgres, self.environment["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = server, server.url
        return None

    def command(self, *arguments: str) -> None:
        """Run an `airflow` command to its end. Its output goes to `commands.log`."""
        with (self.home / "commands.log").open("ab") as log:
            if subprocess.run(["airflow", *arguments], env=self.environment, stdout=log, stderr=log).returncode:
                raise RuntimeError(f"`airflow {' '.join(arguments)}` failed; see {log.name}")

    def spawn(
        self, name: str, command: Sequence[str], settings: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        environment = {**self.environment, **(settings or {})}

        def start() -> subprocess.Popen[bytes]:
            with (self.home / f"{name}.log").open("ab") as log:
                return subprocess.Popen(
                    command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
                )

        self._starts[name], self.processes[name] = start, start()

    def revive(self) -> list[str]:
        """Starts again each service that has died, and gives their names. Call it every second or so."""
        dead = [name for name, process in self.processes.items() if process.poll() is not None]
        for name in dead:
            now = time.monotonic()
            if sum(each == name and now - when < 600 for each, when in self._restarts) >= _MOST_RESTARTS:
                raise RuntimeError(f"the {name} keeps stopping; see {self.home / name}.log")
            for orphan in self._offspring.get(name, ()):  # They may still hold its port.
                with suppress(psutil.NoSuchProcess):
                    orphan.kill()
            self._restarts.append((name, now))
            self.processes[name] = self._starts[name]()
        for name, process in self.processes.items():
            # Those seen before are kept: a service that has just died no longer lists its children.
            known = self._offspring[name] = {each for each in self._offspring.get(name, ()) if each.is_running()}
            with suppress(psutil.NoSuchProcess):
                known.update(psutil.Process(process.pid).children(recursive=True))
        return dead

    def kill(self, name: str) -> None:
        kill_tree(self.processes.pop(name))

    def start(self, dag_id: str) -> None:
        """Start every service, and wait until the DAG can be triggered."""
        self.command("db", "migrate")
        for name, arguments in SERVICES.items():
            self.spawn(name, ["airflow", *arguments])
        self.wait_until_ready(dag_id)

    def wait_until_ready(self, dag_id: str) -> None:
        def is_ready() -> bool:
            self.require_alive()
            with suppress(requests.RequestException):
                if "Authorization" not in self._session.headers:
                    self._session.headers["Authorization"] = f"Bearer {self.token('admin', self.password)}"
                health = self.api("GET", "monitor/health")
                return health["scheduler"]["status"] == "healthy" and bool(self.api("GET", f"dags/{dag_id}"))
            return False

        wait_for(f"Airflow to start; see the logs in {self.home}", is_ready, 300)

    def require_alive(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"the {name} has stopped; see {self.home / name}.log")

    def token(self, user: str, password: str) -> str:
        reply = self._session.post(f"{self.url}/auth/token", json={"username": user, "password": password}, timeout=30)
        reply.raise_for_status()
        return str(reply.json()["access_token"])

    def api(self, method: str, path: str, body: Any = None) -> Any:
        # A kept connection can be closed by the server just as it is used again.
        reply = self._session.request(
            method, f"{self.url}/api/v2/{path}", json=body, timeout=60, headers={"Connection": "close"}
        )
        if not reply.ok:
            raise requests.HTTPError(f"{method} {path}: {reply.status_code} {reply.text}", response=reply)
        return reply.json() if reply.content else None

    def trigger(self, dag_id: str, **conf: Any) -> str:
        return str(self.api("POST", f"dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf})["dag_run_id"])

    def finish(self, dag_id: str, run_id: str, seconds: float = 300) -> dict[str, Any]:
        def ended() -> dict[str, Any] | None:
            run = self.api("GET", f"dags/{dag_id}/dagRuns/{run_id}")
            return run if run["state"] in ("success", "failed") else None

        return wait_for(f"the run {run_id} of {dag_id}", ended, seconds, pause=1)
