"""The child of a task. It speaks JSON lines with its operator, and exits at once if the operator goes away.

In: the request, then one answer to each `cloud` or `password` message.
Out: `log`, `cloud` and `password` messages, then one `result` or `error`.
"""

import json
import logging
import os
import queue
import signal
import threading
from functools import partial
from typing import Any, NoReturn

from pydantic import TypeAdapter

from prep_ops.clouds import usual_connections
from prep_ops.errors import AbsentError, CheckError, InputError, PrepOpsError, disk_errors_explained
from prep_ops.fetch.access import Access, use_airflow_connections, using
from prep_ops.redaction import without_secrets
from prep_ops.startup import prepare_own_process
from prep_ops.store.scratch import remove_own_folders


def _leave_at_once(status: int) -> NoReturn:
    """The task is over, so downloads in flight are not waited for."""
    remove_own_folders()
    os._exit(status)


class _Operator(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        # A library that prints must not garble the messages.
        self._output = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self._input = os.fdopen(os.dup(0))
        self._is_done = False
        self._received: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._asking = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self._input:
            self._received.put(json.loads(line))
        if not self._is_done:
            _leave_at_once(1)

    def receive(self) -> Any:
        return self._received.get()

    def send(self, kind: str, body: Any = None) -> None:
        with self._sending:
            self._is_done |= kind in ("result", "error")
            print(json.dumps([kind, body]), file=self._output, flush=True)

    def _ask(self, kind: str, question: Any) -> Any:
        with self._asking:
            self.send(kind, question)
            return self.receive()

    def cloud(self, scheme: str, conn_id: str | None = None) -> Any:
        return self._ask("cloud", [scheme, conn_id])

    def password(self, conn_id: str) -> Any:
        return self._ask("password", conn_id)

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", [record.levelno, without_secrets(record.getMessage())])


def _fingerprint(request: dict[str, Any]) -> str | None:
    from prep_ops.fetch.inputs.fingerprint import fingerprint

    with using(TypeAdapter(Access).validate_python(request["access"])):
        return fingerprint(request["location"])


def main() -> None:
    prepare_own_process()
    signal.signal(signal.SIGTERM, lambda *_: _leave_at_once(128 + signal.SIGTERM))
    operator = _Operator()
    logger = logging.getLogger("prep_ops")
    logger.addHandler(operator)
    logger.setLevel(logging.INFO)
    request = operator.receive()
    usual_connections.update({scheme: partial(operator.cloud, scheme) for scheme in request["connected"]})
    use_airflow_connections(operator)
    if token := request.get("hub_token"):
        os.environ["HF_TOKEN"] = token
    try:
        with disk_errors_explained():
            if request["step"] == "fingerprint":
                operator.send("result", _fingerprint(request))
            else:
                from prep_ops.tasks.handlers import handle

                operator.send("result", handle(request))
    except PrepOpsError as error:
        report = getattr(error, "report", None)
        # An earlier step's retry makes a damaged result again. These two steps make nothing.
        is_stuck = isinstance(error, CheckError) and request["step"] in ("validate", "publish")
        failure = {
            "message": str(error) + ("; trigger a new run" * (is_stuck and not report)),
            "is_final": report is not None or is_stuck or error.exit_status == InputError.exit_status,
            "is_absent": isinstance(error, AbsentError),
        }
        operator.send("error", failure | {"report": report and report.model_dump()})


if __name__ == "__main__":
    main()
