"""The steps after `plan`, in order. DAG files load this, so it imports little."""

import re
from collections.abc import Iterable

from prep_ops.errors import InputError

# For each kind of level: the step that finds its missing values, and the mapped step that computes those.
_VALUE_STEPS = {
    "texts": ("plan_texts", "measure_texts"),
    "text_models": ("plan_text_models", "run_text_models"),
    "cpu": ("plan_signals", "measure"),
    "model": ("plan_models", "run_models"),
    "sizes": ("plan_sizes", "resize"),
}
# The mapped step that writes each output.
OUTPUT_STEPS = {"shards": "shard", "lmdb": "build_lmdb"}


def steps_of_level(level: str) -> tuple[str, str]:
    """Those of `cpu_2` are `plan_signals_2` and `measure_2`."""
    if not (named := re.fullmatch(rf"({'|'.join(_VALUE_STEPS)})(_\d+)?", level)):
        raise InputError(
            f"a level is one of {', '.join(_VALUE_STEPS)}, with or without an ending such as _2, not {level!r}"
        )
    finding, computing = (step + (named[2] or "") for step in _VALUE_STEPS[named[1]])
    return finding, computing


def all_steps(before: Iterable[str], after: Iterable[str]) -> list[str]:
    """With these levels before and after the download."""
    first, later = ([step for level in levels for step in steps_of_level(level)] for levels in (before, after))
    fetching = [*["plan_downloads"] * bool(first), "download", "convert"]
    return [*first, *fetching, *later, "select", *OUTPUT_STEPS.values(), "validate", "publish"]
