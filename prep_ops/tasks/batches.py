"""Grouping parts into a bounded number of mapped tasks. A batch's label is also its whole definition."""

import re
from typing import TypeVar

from prep_ops.errors import InputError

Item = TypeVar("Item")


def batch_labels(parts: int, max_tasks: int, noun: str = "part") -> list[str]:
    tasks = min(parts, max_tasks)
    bounds = [(parts * task // tasks + 1, parts * (task + 1) // tasks) for task in range(tasks)]
    return [
        f"{noun} {first} of {parts}" if first == last else f"{noun}s {first}-{last} of {parts}"
        for first, last in bounds
    ]


def in_batch(keys: list[Item], label: str | None) -> list[Item]:
    if label is None:
        return keys
    match = re.fullmatch(r"(?:part|share)s? (\d+)(?:-(\d+))? of (\d+)", label)
    if not match or int(match[3]) != len(keys):
        raise InputError(
            f"{label!r} is not a batch of this run, which has {len(keys)} parts to do; clear the whole run"
        )
    return keys[int(match[1]) - 1 : int(match[2] or match[1])]
