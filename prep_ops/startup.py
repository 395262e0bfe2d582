"""Starting and ending the processes that run only our code: the command line, a task's child and image workers."""

import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn


class _NoPandas:
    """pyarrow imports pandas on first use if it can. No step needs it, and it takes a third of a second."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("prep-ops does not load pandas", name=name)


def _keep_freed_memory() -> None:
    """glibc returns each picture's buffers to the system, and then pays page faults to get them back."""
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 32 * 2**20)
        mallopt(trim_threshold, 64 * 2**20)


def prepare_own_process() -> None:
    _keep_freed_memory()
    gc.set_threshold(20_000)  # By default, imports and long lists are walked again and again.
    sys.meta_path.insert(0, _NoPandas())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def leave(status: int) -> NoReturn:
    """Python's own exit would wait for every download in flight, and then spend time on taking modules apart."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, RuntimeError):  # Its reader has gone, or a signal came in the middle of a write.
            stream.flush()
    os._exit(status)


def module_command(module: str) -> list[str]:
    # -P keeps the working folder off the path, where a user's own `numpy.py` or `airflow/` could lie.
    return [sys.executable, "-P", "-m", module]


def child_environment() -> dict[str, str]:
    """Lets a child find this package even when it is used from a checkout and not installed."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    parent = Path(__file__).parents[1]
    if parent.name not in ("site-packages", "dist-packages"):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(parent))))
    return environment
