"""Grouping parts into a bounded number of mapped tasks. A batch's label is also its whole definition."""

import re

from prep_ops.errors import InputError


def batch_labels(parts: int, max_tasks: int) -> list[str]:
    tasks = min(parts, max_tasks)
    bounds = [(parts * task // tasks + 1, parts * (task + 1) // tasks) for task in range(tasks)]
    return [
        f"part {first} of {parts}" if first == last else f"parts {first}-{last} of {parts}" for first, last in bounds
    ]


def in_batch(keys: list[str], label: str | None) -> list[str]:
    if label is None:
        return keys
    match = re.fullmatch(r"parts? (\d+)(?:-(\d+))? of (\d+)", label)
    if not match or int(match[3]) != len(keys):
        raise InputError(
            f"{label!r} is not a batch of this run, which has {len(keys)} parts to do; clear the whole run"
        )
    return keys[int(match[1]) - 1 : int(match[2] or match[1])]
