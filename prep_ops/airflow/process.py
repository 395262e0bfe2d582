"""Running a step in a child process. Celery's workers may not start process pools, but their subprocesses may."""

import json
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prep_ops.startup import child_environment, module_command
from prep_ops.store.s3_client import ConnectionSource
from prep_ops.store.scratch import remove_abandoned, scratch_root

# For the exit handlers of any code that a spec named.
_SECONDS_TO_EXIT = 10


class StepError(Exception):
    def __init__(
        self, message: str, is_final: bool = False, report: dict[str, Any] | None = None, was_killed: bool = False
    ) -> None:
        super().__init__(message)
        self.is_final = is_final
        self.report = report
        self.was_killed = was_killed


class Child:
    """Secrets travel on its standard input only, and it exits when that closes."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            module_command("prep_ops.tasks.child"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=child_environment(),
        )

    def ask(self, request: dict[str, Any], connection: ConnectionSource | None, log: Callable[[int, str], None]) -> Any:
        assert self._process.stdout
        try:
            self._send({**request, "has_connection": connection is not None})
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
                elif connection:
                    self._send(connection())
            status = self._process.wait()
            hint = "; was it out of memory?" if status == -9 else ""
            raise StepError(f"the {request['step']} step's process ended with status {status}{hint}", was_killed=True)
        finally:
            self.kill()
            self._process.wait()
            with suppress(OSError), self._process:  # Closes the pipes.
                pass
            remove_abandoned(scratch_root())

    @property
    def pid(self) -> int:
        return self._process.pid

    def kill(self) -> None:
        self._process.kill()

    def _send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # Its status is reported when its output ends.
            print(json.dumps(message), file=self._process.stdin, flush=True)
