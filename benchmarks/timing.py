"""Timing whole processes, with everything that they start."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float = 0
    peak_megabytes: int = 0
    output: str = ""


def _tree_bytes(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            total += member.memory_info().rss
    return total


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(command: Sequence[object], statuses: Sequence[int] = (0,), syncs: bool = True, **options: Any) -> Timed:
    """Memory is the sum of the tree's resident sizes, sampled five times a second."""
    if syncs:  # So that no run pays for the writes of the one before.
        os.sync()
    peak, ended = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not ended.wait(0.2):
            peak = max(peak, _tree_bytes(process.pid))

    with tempfile.TemporaryFile() as errors:
        cpu, start = _children_cpu(), time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True, **options)
        threading.Thread(target=watch, daemon=True).start()
        output = process.communicate()[0]
        seconds = time.perf_counter() - start
        ended.set()
        if process.returncode not in statuses:
            errors.seek(0)
            sys.exit(
                f"{command} ended with status {process.returncode}:\n{output[-2000:]}{errors.read().decode()[-3000:]}"
            )
    return Timed(round(seconds, 2), round(_children_cpu() - cpu, 2), round(peak / 1e6), output)


def side_by_side(runs: int, sides: Mapping[str, Callable[[], Timed]]) -> dict[str, float]:
    """The sides take turns, so that a slow spell of the machine falls on all. Gives each one's median seconds."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(runs):
        for name, side in sides.items():
            result = side()
            seconds[name].append(result.seconds)
            print(
                f"    {name}: {result.seconds} s, {result.cpu_seconds} s of CPU, {result.peak_megabytes} MB", flush=True
            )
    return {name: statistics.median(values) for name, values in seconds.items()}


def require(what: str, found: object, expected: object) -> None:
    """A time counts only if the work was done."""
    if found != expected:
        sys.exit(f"{what}: {found!r}, where {expected!r} was expected")
