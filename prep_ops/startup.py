"""Starting our own processes: the command line, a task's child and image workers."""

import ctypes
import functools
import gc
import os
import sys
from pathlib import Path


def _keep_freed_memory() -> None:
    """glibc returns each picture's buffers to the system, and then pays page faults to get them back."""
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 32 * 2**20)
        mallopt(trim_threshold, 64 * 2**20)


@functools.cache
def prepare_loader_worker() -> None:
    _keep_freed_memory()
    gc.freeze()  # A collection would walk all of torch's objects, and copy each of the parent's pages to do so.


def prepare_own_process() -> None:
    _keep_freed_memory()
    gc.set_threshold(20_000)  # By default, imports and long lists are walked again and again.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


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
