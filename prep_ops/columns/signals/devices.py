"""Giving a task that runs models a device to itself."""

import fcntl
import itertools
import logging
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from prep_ops.errors import InputError
from prep_ops.store.scratch import machine_folder

log = logging.getLogger(__name__)

_NO_GPU = "cpu"


@dataclass
class Machine:
    """What the signals of one task share."""

    gpu: str | None = None  # Its UUID.
    models: dict[object, Any] = field(default_factory=dict)
    # Held while a batch is given to the device.
    turn: AbstractContextManager[Any] = field(default_factory=threading.Lock)

    @property
    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": self.gpu} if self.gpu else {}


def _gpus() -> list[str]:
    """The UUIDs of those that this process may use, the emptiest first. To ask torch would take memory on each."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    query = [program, "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    gpus = [cells for line in lines if len(cells := line.split(", ")) == 3]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [each.strip() for each in visible.split(",") if each.strip()]
        gpus = [each for each in gpus if each[0] in names or each[1].startswith(tuple(names))]
    return [uuid for _, uuid, free in sorted(gpus, key=lambda each: -int(each[2]) if each[2].isdecimal() else 0)]


@contextmanager
def free_device() -> Iterator[Machine]:
    """It waits for one. A machine without a GPU counts as one device, since a model uses all of its cores."""
    if not (given := os.environ.get("PREP_OPS_TASKS_PER_DEVICE") or "1").isdecimal() or not int(given):
        raise InputError(f"$PREP_OPS_TASKS_PER_DEVICE must be a whole number above 0, not {given!r}")
    for looks in itertools.count():
        for share, device in itertools.product(range(int(given)), _gpus() or [_NO_GPU]):
            with open(machine_folder() / f"device-{device}-{share}.lock", "ab") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield Machine(None if device == _NO_GPU else device)
                return
        if not looks:
            log.info("Every device of this machine is running another task's models; waiting for one")
        time.sleep(1)
