"""Users' code runs in a process of its own, so that a picture which makes it hang or crash costs only that row."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from prep_ops.columns.signals.devices import Machine
from prep_ops.columns.signals.edits import Edits, blur_step, own_step
from prep_ops.columns.signals.kinds import describe, describe_edits, edits_in, loaded, signal_in
from prep_ops.columns.signals.own_call import OwnCall
from prep_ops.columns.signals.runner import Inputs, Runner, as_values
from prep_ops.corpus.columns import Signal, key_in_the_spec
from prep_ops.errors import InputError, PrepOpsError, StoreError, UsersCodeError
from prep_ops.imaging.channel import Worker, WorkerLost, channel_to_the_parent
from prep_ops.imaging.settings import DecodeSettings, Value
from prep_ops.sources.own_code import users_code
from prep_ops.spec.signals import CALL_SECONDS, Blur
from prep_ops.startup import module_command

_COMMAND = module_command("prep_ops.columns.signals.own_process")


class Setup(NamedTuple):
    signal: Signal  # With the shape that its values have had so far.
    settings: Any  # As the spec has them.
    decoding: DecodeSettings
    folder: str
    path: list[str]


class OwnProcess(Runner):
    def __init__(self, setup: Setup, seconds: float, machine: Machine) -> None:
        self._setup, self._seconds, self._machine = setup, seconds, machine
        self._worker: Worker | None = None
        self._started()

    def _started(self) -> Worker:
        if not self._worker:
            self._worker = Worker(_COMMAND, max(self._seconds, CALL_SECONDS), self._machine.environment)
            self._ask(self._worker, tuple(self._setup))
            self._worker.set_timeout(self._seconds)
        return self._worker

    def _ask(self, worker: Worker, message: Any) -> list[Value]:
        try:
            answer: list[Value] | PrepOpsError = worker.call(message)
        except WorkerLost as lost:
            self._worker, what = None, key_in_the_spec(self._setup.signal)
            if not lost.may_be_the_input:
                raise StoreError(f"{what} {lost}; if it was out of memory, lower its `batch_size`") from None
            cause = str(lost) + "; see its `timeout`" * lost.is_timeout
            raise UsersCodeError(f"{what} {cause}", False, cause, needs_fewer=lost.is_timeout) from None
        if isinstance(answer, PrepOpsError):
            raise answer
        return answer

    def run(self, prepared: Inputs) -> list[Value]:
        return self._ask(self._started(), prepared)

    def close(self) -> None:
        if self._worker:
            self._worker.stop()


def _function(setup: Setup) -> Callable[[Inputs], list[Value]]:
    signal, what = setup.signal, key_in_the_spec(setup.signal)
    if signal.kind == "edit":
        edits = edits_in(setup.settings)
        described = describe_edits(edits, setup.folder)
        steps = [
            blur_step(each) if isinstance(each, Blur) else own_step(OwnCall(f"edits.{at}", each))
            for at, each in enumerate(edits)
        ]
        function = Edits(steps, setup.decoding).prepare
    else:
        settings = loaded(signal.name, signal_in(setup.settings), setup.folder)
        described, call = describe(signal.name, settings, setup.folder), OwnCall(what, settings)
        are_arrays = signal.shape == "array"

        def function(inputs: Inputs) -> list[Value]:
            nonlocal are_arrays
            values = as_values(call(inputs), what, are_arrays)
            are_arrays = are_arrays or any(each.data for each in values)
            return values

    if described.definition != signal.definition:
        raise InputError(f"{what}: its code has changed since the plan; start a new build")
    return function


def main() -> None:
    channel = channel_to_the_parent()
    setup = Setup(*channel.receive())
    sys.path[:], sys.dont_write_bytecode = setup.path, True
    function = cache(lambda: _function(setup))
    inputs = None
    while True:
        try:
            with users_code(key_in_the_spec(setup.signal)):
                run = function()  # The first reply says whether the code could be loaded.
                reply: Any = run(inputs) if inputs else []
        except PrepOpsError as error:
            reply = error
        channel.send(reply)
        inputs = channel.receive()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main()
