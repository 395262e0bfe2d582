"""Running a batch, and telling a picture that a function fails on from a function that fails on everything."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from prep_ops.columns.signals.feeding import Row, inputs_of
from prep_ops.columns.signals.runner import Runner
from prep_ops.concurrency import batched
from prep_ops.corpus.columns import Signal, failure_reason, key_in_the_spec
from prep_ops.errors import Drop, StoreError, UsersCodeError
from prep_ops.imaging.settings import Value
from prep_ops.sources.own_code import users_code

log = logging.getLogger(__name__)

# With no row that it is known to work on, a function is given up after this many failures. One that hangs counts more.
_PATIENCE, _COST_OF_A_HANG = 64, 16


class CheckedRunner:
    """One signal, for the length of a task. `control` gives a row that it has worked on before, if there is one."""

    def __init__(self, signal: Signal, runner: Runner, control: Callable[[], Row | None]) -> None:
        self.signal, self.runner, self._control = signal, runner, control
        self._what = key_in_the_spec(signal)
        self._good: Row | None = None
        self._suspects: list[tuple[Row, UsersCodeError]] = []

    def _run(self, rows: list[Row], prepared: Callable[[], Any] | None = None) -> list[Value]:
        with users_code(self._what):
            return self.runner.run(prepared() if prepared else self.runner.prepare(inputs_of(rows)))

    def values(self, rows: list[Row], prepared: Callable[[], Any] | None = None) -> Iterator[tuple[Row, Value]]:
        if len(rows) > (most := self.runner.batch_size):  # It has been halved since they were put together.
            yield from (each for some in batched(rows, most) for each in self.values(some))
            return
        try:
            values = self._run(rows, prepared)
        except UsersCodeError as error:
            yield from self._after(error, rows)
        else:
            self._good = rows[0]
            yield from zip(rows, values, strict=True)
            yield from self.dropped()

    def _after(self, error: UsersCodeError, rows: list[Row]) -> Iterator[tuple[Row, Value]]:
        is_out_of_memory = error.needs_fewer and error.exit_status == StoreError.exit_status
        if len(rows) > 1:
            is_too_large = error.needs_fewer
            for row, value in () if is_out_of_memory else (each for one in rows for each in self.values([one])):
                is_too_large &= not value.reason  # Else it was that row that took too long.
                yield row, value
            if is_too_large:
                self.runner.batch_size = len(rows) // 2
                log.warning("%s ran out of memory or time; trying %d at a time", self._what, self.runner.batch_size)
            yield from self.values(rows) if is_out_of_memory else ()
            return
        self._suspects.append((rows[0], error))
        if is_out_of_memory:  # That says nothing about the picture: another program may have filled the device.
            raise _naming(rows[0], error)
        if good := self._good or self._control():
            try:
                self._run([good])
            except UsersCodeError:
                raise _naming(rows[0], error) from None
            yield from self.dropped()
        elif sum(_COST_OF_A_HANG if each.needs_fewer else 1 for _, each in self._suspects) >= _PATIENCE:
            self.require_no_suspects()

    def dropped(self) -> Iterator[tuple[Row, Value]]:
        """The function has just worked on another row, so those that it failed on are to blame."""
        suspects, self._suspects = self._suspects, []
        for row, error in suspects:
            drop = Drop(failure_reason(self.signal), f"{self._what}: {error.cause}")
            log.warning("Dropped %s: %s", row.line.ref, drop.detail)
            yield row, Value(reason=drop.reason, detail=drop.detail, is_transient=True)

    def require_no_suspects(self) -> None:
        if self._suspects:
            raise _naming(*self._suspects[0])


def _naming(row: Row, error: UsersCodeError) -> UsersCodeError:
    return UsersCodeError(f"{error}\nThat was on {row.line.ref}", error.exit_status == StoreError.exit_status)
