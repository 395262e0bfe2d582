"""A long step is a series of rounds. A round has shares that do not depend on one another.

A step is plain code that calls `Rounds.run` for each round. The command does the shares in turn. Under Airflow, the
step stops at the first round that is not done, and mapped tasks take its shares. Each of those *helpers* runs the same
code, as far as that round. The step then starts again, and passes over the rounds that are done. So the code between
the rounds must be quick, and must come to the same each time: what may change goes through `once`.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import pyarrow as pa
from pydantic import TypeAdapter

from prep_ops.concurrency import thread_map
from prep_ops.errors import CheckError, InputError, PrepOpsError, StoreError
from prep_ops.formats.sql import Database, database
from prep_ops.formats.tables import conform, read_table, write_table
from prep_ops.progress import progress, unseen
from prep_ops.rounds.attempts import Attempt, HandedOut, SharesDone, current_attempt
from prep_ops.rounds.share import OnlyShare, Round, Share
from prep_ops.store.documents import Blob, Document, new_id
from prep_ops.store.repository import WORK_FOLDER, Repository
from prep_ops.store.scratch import scratch_folder

Value = TypeVar("Value")
Work = Callable[[Share], Any]  # Does one share, and gives a small result that JSON can hold.

FEWEST_SHARES = 10  # One task does less than that sooner than many could.
MOST_SHARES = 1_000  # Each reads a little from each of the others.
_SQL_MEMORY = "950MB"


def shares_for(rows: float) -> int:
    """One, where they are too few to be worth sharing."""
    given = os.environ.get("PREP_OPS_ROWS_IN_A_SHARE") or "2000000"
    if not given.isdecimal() or not int(given):
        raise InputError(f"$PREP_OPS_ROWS_IN_A_SHARE must be a whole number above 0, not {given!r}")
    shares = -int(-rows // int(given))
    return min(shares, MOST_SHARES) if shares >= FEWEST_SHARES else 1


def remove_work(corpus: Repository, attempt: str) -> None:
    with suppress(StoreError):  # gc removes what is left.
        corpus.delete(corpus.paths(f"{WORK_FOLDER}/{attempt}"))


class _Saved(Document):
    value: Any = None
    failure: tuple[int, str] | None = None  # The exit status and the message of a share that will never succeed.


class Rounds:
    """Nothing is stored until a step saves its first value."""

    def __init__(self, corpus: Repository) -> None:
        self._corpus, self._attempt = corpus, current_attempt() or Attempt(new_id())
        self._folder, self._has_files = f"{WORK_FOLDER}/{self._attempt.name}", self._attempt.resumes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        if self._has_files and not isinstance(error, HandedOut) and not self._attempt.helps_with:
            remove_work(self._corpus, self._attempt.name)

    def stop_a_helper(self) -> None:
        """Comes before all that only the step itself may do. A helper gets there if the step has gone on without it."""
        if self._attempt.helps_with:
            raise SharesDone

    # Values that are worked out once

    def saved(self, name: str, kind: type[Value]) -> Value | None:
        return TypeAdapter(kind).validate_python(found.value) if (found := self._load(name)) else None

    def _load(self, name: str) -> _Saved | None:
        return self._corpus.load(_Saved, f"{self._folder}/{name}.json") if self._has_files else None

    def save(self, name: str, kind: type[Value], value: Value) -> Value:
        self.stop_a_helper()
        self._has_files, plain = True, TypeAdapter(kind).dump_python(value, mode="json")
        self._corpus.save(f"{self._folder}/{name}.json", _Saved(value=plain))
        return value

    def once(self, name: str, kind: Any, make: Callable[[], Value]) -> Value:
        """The value may be None."""
        if found := self._load(name):
            return cast(Value, TypeAdapter(kind).validate_python(found.value))
        self.stop_a_helper()
        return self.save(name, kind, make())

    def keep(self, path: Path) -> Blob:
        self._has_files = True
        return self._corpus.put_aside(self._folder, path)

    def keep_table(self, table: pa.Table) -> Blob:
        with scratch_folder() as scratch:
            return self.keep(write_table(scratch / "table.parquet", table))

    def kept_table(self, kept: Blob, schema: pa.Schema) -> pa.Table:
        """Reads what `keep_table` has stored."""
        with scratch_folder() as scratch:
            return conform(read_table(self._corpus.checked(kept, scratch)), schema)

    # Rounds

    def run(self, name: str, count: int, work: Work, is_light: bool = False, frees: Sequence[Round] = ()) -> Round:
        """A task takes more shares of a round that `is_light`. No later round needs the tables that it `frees`."""
        if (helps_with := self._attempt.helps_with) and helps_with[0] == name:
            self._do(name, count, helps_with[1](list(range(count))), work)
            raise SharesDone
        if found := self.saved(name, Round):
            return found
        self.stop_a_helper()
        if not self._attempt.hands_out:
            self._do(name, count, range(count), work)
        shares = list(thread_map(lambda at: self._corpus.load(_Saved, self._path(name, at)), range(count), 16))
        for status, message in (each.failure for each in shares if each and each.failure):
            raise (InputError if status == InputError.exit_status else CheckError)(message)
        if None in shares:
            raise HandedOut(name, count, in_a_task=6 if is_light else 2)
        done = self.save(name, Round, Round.of([Round.model_validate(each.value) for each in shares if each]))
        self._corpus.delete(one.file.path for each in frees for table in each.tables.values() for one in table.parcels)
        return done

    def _path(self, name: str, number: int) -> str:
        return f"{self._folder}/{name}-{number}.json"

    def _do(self, name: str, count: int, numbers: Sequence[int], work: Work) -> None:
        with progress(f"{name} (shares)", len(numbers)) as advance:
            for number in numbers:
                if not self._corpus.store.stat(self._corpus.key(path := self._path(name, number))):
                    self._do_one(path, number, count, work)
                advance(1)

    def _do_one(self, path: str, number: int, count: int, work: Work) -> None:
        try:
            with database(memory=_SQL_MEMORY) as db, unseen():
                result = work(share := Share(self._corpus, db, self._folder, number, count))
        except PrepOpsError as error:
            if self._attempt.helps_with and error.exit_status != StoreError.exit_status:
                self._corpus.save(path, _Saved(failure=(error.exit_status, str(error))))
            raise
        pa.default_memory_pool().release_unused()
        self._corpus.save(path, _Saved(value=Round(results=[result], tables=share.tables).model_dump(mode="json")))

    def receiving(self, db: Database) -> Share:
        """For the code between the rounds to receive what was sent to all."""
        return Share(self._corpus, db, self._folder)


class UnsharedRounds(Rounds):
    """For code that has rounds, within a step that is not shared. It uses that step's database, and stores nothing."""

    def __init__(self, corpus: Repository, db: Database) -> None:
        self.share = OnlyShare(corpus, db, "")

    def once(self, name: str, kind: Any, make: Callable[[], Value]) -> Value:
        return make()

    def run(self, name: str, count: int, work: Work, is_light: bool = False, frees: Sequence[Round] = ()) -> Round:
        return Round(results=[work(self.share)])
