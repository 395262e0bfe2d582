"""The order in which a spec's signals, edits and sizes are computed. A DAG and a plan work it out alike."""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from prep_ops.errors import InputError
from prep_ops.spec.model import Spec
from prep_ops.spec.names import mentioned
from prep_ops.spec.signals import UnloadedSignal

# No signal can have one of these names.
EDITS, SIZES, CAPTIONS = "edited picture", "resized pictures", "mixed captions"


class Stage(IntEnum):
    BEFORE = 0  # A rule reads it and it needs no picture, so the rows that fail are never downloaded.
    RULES = 1  # A rule reads it.
    KEPT = 2  # No rule does, so only the rows that are finally kept get it.


class Level(NamedTuple):
    """What is computed side by side. The rules that can then be decided are applied before the next level."""

    stage: Stage
    number: int
    name: str | None  # Such as `cpu`, `model_2` or `sizes`; None if it needs no task.


class _Node(NamedTuple):
    place: str | None  # One of `_CHEAPEST_FIRST`.
    inputs: set[str]
    reads_picture: bool


_CHEAPEST_FIRST = (None, "cpu", "sizes", "model")
_BEFORE_THE_DOWNLOAD = {"cpu": "texts", "model": "text_models"}


def stand_in(name: str, what: str) -> str:
    """Where only a function's code can say whether it needs no picture, or no model, it has a level for either case."""
    return f"{name}, if it needs no {what}"


def levels_of(spec: Spec) -> dict[str, Level]:
    """For each signal and stand-in, and for `EDITS`, `SIZES` and `CAPTIONS`."""
    nodes, levels, used = _nodes(spec), dict[str, Level](), Counter[str]()
    stages = _stages(spec, nodes)
    while left := [name for name in nodes if name not in levels]:
        ready = (name for name in left if nodes[name].inputs <= levels.keys())
        turns = {name: (stages[name], _CHEAPEST_FIRST.index(nodes[name].place)) for name in ready}
        stage, cost = turn = min(turns.values())
        if place := _CHEAPEST_FIRST[cost]:
            used[place := _BEFORE_THE_DOWNLOAD[place] if stage == Stage.BEFORE else place] += 1
            place += f"_{used[place]}" * (used[place] > 1)
        level = Level(stage, len(levels) + 1, place)
        levels |= {name: level for name, its_turn in turns.items() if its_turn == turn}
    return levels


def _nodes(spec: Spec) -> dict[str, _Node]:
    own = {name.lower(): name for name in spec.signals}

    def signals_among(names: Iterable[str]) -> set[str]:
        return {own[name.lower()] for name in names if name.lower() in own}

    captions = [spec.captions.source or "", *spec.captions.mix] if spec.captions else []
    edits = {EDITS} if spec.edits else set()
    nodes = {
        CAPTIONS: _Node(None, set(mentioned(spec.signals, captions)), False),
        # Otherwise `convert` makes them, from the decode that it needs anyway.
        SIZES: _Node("sizes" if spec.resized and (edits or spec.has_own_sizes) else None, edits, True),
    }
    if edits:
        inputs = signals_among(name for each in spec.edits for name in each._inputs(spec._folder) or ())
        places = {getattr(each, "runs_on", "cpu") for each in spec.edits}
        nodes[EDITS] = _Node("model" if "model" in places else "cpu", inputs, True)
    for name, signal in spec.signals.items():
        names = signal._inputs(spec._folder) or ["images"]
        has_size = signal.kind in ("python", "latent") and getattr(signal, "size", None)
        inputs = signals_among(names) | ({SIZES} if has_size else set())
        inputs |= {CAPTIONS} if signal.kind == "text_embedding" else set()
        is_placed = signal.runs_on or not isinstance(signal, UnloadedSignal)
        # A first parameter that names nothing else gets the pictures, whatever it is called.
        is_unclear = "images" not in names and names[0] != "texts" and not signals_among(names[:1])
        node = _Node((signal.runs_on or "cpu") if is_placed else "model", inputs, "images" in names or is_unclear)
        nodes[name] = node
        if not is_placed:
            nodes[stand_in(name, "model")] = node._replace(place="cpu")
        elif is_unclear:
            nodes[stand_in(name, "picture")] = node._replace(reads_picture=False)
    return nodes


def _stages(spec: Spec, nodes: dict[str, _Node]) -> dict[str, Stage]:
    try:
        order = list(TopologicalSorter({name: node.inputs for name, node in nodes.items()}).static_order())
    except CycleError as error:
        first, *others = (name if name in spec.signals else f"the {name}" for name in reversed(error.args[1]))
        raise InputError(f"signals: a circle: {first} needs {', which needs '.join(others)}") from None
    rules = [*spec.filters.where.values(), *(spec.sample.groupings if spec.sample else ())]
    ruled = {*mentioned(spec.signals, rules), spec.copy_embedding}
    for name in reversed(order):
        ruled |= nodes[name].inputs if name in ruled else set()
    ruled |= {stand_in(name, what) for name in ruled if name for what in ("model", "picture")}
    late = set(nodes) if spec.is_child else set()  # A child has no download to save.
    for name in order:
        late |= {name} if nodes[name].reads_picture or nodes[name].inputs & late else set()
    return {name: Stage.KEPT if name not in ruled else Stage.RULES if name in late else Stage.BEFORE for name in nodes}


def runs_models(level: str) -> bool:
    return "model" in level
