"""Running a step in a child process. Celery's workers may not start process pools, but their subprocesses may."""

import json
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prep_ops.airflow.connections import ConnectionIds, cloud_settings, password, with_default_ids
from prep_ops.startup import child_environment, module_command
from prep_ops.store.scratch import remove_abandoned, scratch_root

# For the exit handlers of any code that a spec named.
_SECONDS_TO_EXIT = 10


class StepError(Exception):
    def __init__(
        self,
        message: str,
        is_final: bool = False,
        is_absent: bool = False,
        report: dict[str, Any] | None = None,
        was_killed: bool = False,
    ) -> None:
        super().__init__(message)
        self.is_final = is_final
        self.is_absent = is_absent  # A file of the source is not there.
        self.report = report
        self.was_killed = was_killed


class Child:
    """Secrets travel on its standard input only, and it exits when that closes."""

    def __init__(self) -> None:
        self._was_told_to_stop = False
        self._process = subprocess.Popen(
            module_command("prep_ops.tasks.child"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=child_environment(),
        )

    def ask(self, request: dict[str, Any], conn_ids: ConnectionIds, log: Callable[[int, str], None]) -> Any:
        assert self._process.stdout
        try:
            self._send({**request, "connected": list(conn_ids := with_default_ids(conn_ids))})
            for line in self._process.stdout:
                kind, body = json.loads(line)
                if kind in ("result", "error"):
                    with suppress(subprocess.TimeoutExpired):
                        self._process.wait(_SECONDS_TO_EXIT if request.get("spec") else 0)
                if kind == "result":
                    return body
                if kind == "error":
                    raise StepError(**body)
                if kind == "log":
                    log(*body)
                elif kind == "password":
                    self._send(password(body))
                else:
                    scheme, conn_id = body[0], body[1] or conn_ids.get(body[0])
                    self._send(cloud_settings(scheme, conn_id) if conn_id else {})
            raise StepError(f"the {request['step']} step{self._how_it_ended()}", was_killed=True)
        finally:
            self.kill()
            self._process.wait()
            with suppress(OSError), self._process:  # Closes the pipes.
                pass
            remove_abandoned(scratch_root())

    @property
    def pid(self) -> int:
        return self._process.pid

    def _how_it_ended(self) -> str:
        status = self._process.wait()
        if self._was_told_to_stop or status == 128 + signal.SIGTERM:
            return " was stopped: its task or its run was marked or cleared, or its worker is shutting down"
        return f"'s process ended with status {status}{'; was it out of memory?' * (status == -signal.SIGKILL)}"

    def kill(self) -> None:
        self._was_told_to_stop = True
        self._process.kill()

    def _send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # Its status is reported when its output ends.
            print(json.dumps(message), file=self._process.stdin, flush=True)
