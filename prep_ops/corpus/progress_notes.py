"""Notes of how far a build is and how the last one ended. They are only for people, so no build fails for them."""

import threading
import time
from contextlib import suppress

from prep_ops.corpus.faults import PROGRESS, FaultNote
from prep_ops.corpus.history import is_corpus, require_own_folder
from prep_ops.corpus.run import Run
from prep_ops.errors import PrepOpsError
from prep_ops.redaction import without_secrets
from prep_ops.store.documents import Data, Document, id_time, new_id
from prep_ops.store.repository import Repository

FAILURE = f"{PROGRESS}/failed.json"
PHASES = ("download", "measure", "select", "outputs", "validate")
_SECONDS_BETWEEN_NOTES, _CLOCK_SLACK = 3.0, 600


class Count(Data):
    total: int  # Of the whole build.
    since: float
    done: dict[str, float]  # By part, so that what a retry does again counts once.


class ProgressNote(Document):
    """One task's share, in `progress/<run>/`."""

    phase: str
    counts: dict[str, Count]


class ProgressNotes:
    def __init__(self, corpus: Repository, run: Run) -> None:
        self._corpus, self._path = corpus, f"{PROGRESS}/{run.planned}/{new_id()}.json"
        self._lock, self._written = threading.Lock(), 0.0
        self._phase, self._counts = "", dict[str, Count]()

    def begin(self, phase: str, **totals: int) -> None:
        """Only what has been given a total is counted."""
        with self._lock:
            self._phase = phase
            self._counts = {what: Count(total=total, since=time.time(), done={}) for what, total in totals.items()}
            self._write()

    def add(self, what: str, part: str, amount: float, most: float = 1) -> None:
        with self._lock:
            if count := self._counts.get(what):
                count.done[part] = done = min(most, count.done.get(part, 0) + amount)
                is_due = time.monotonic() > self._written + _SECONDS_BETWEEN_NOTES
                if is_due or (done == most and done - amount < most):
                    self._write()

    def _write(self) -> None:
        self._written, note = time.monotonic(), ProgressNote(phase=self._phase, counts=self._counts)
        with suppress(PrepOpsError):
            self._corpus.store.leave(self._corpus.key(self._path), note.to_bytes())


def note_the_end(corpus: Repository, run: Run) -> None:
    """Of a build that has published, was refused, or has done all that it was asked to."""
    with suppress(PrepOpsError):
        runs = {path: "" if path == FAILURE else path.split("/")[1] for path in corpus.paths(PROGRESS)}
        corpus.delete(
            [path for path, of in runs.items() if of == run.planned or (of < run.planned and not run.is_trial)]
        )


def is_failure_explained(corpus: Repository, dag_run: tuple[str, ...], since: float) -> bool:
    """Whether a failure is noted, or a DAG run got through `plan`. Its notes, or its refusal, then tell the rest."""
    names = (name for name in corpus.names("runs") if id_time(name).timestamp() >= since - _CLOCK_SLACK)
    runs = filter(None, (corpus.load(Run, f"runs/{name}.json") for name in names))
    return corpus.read(FAILURE) is not None or any(run.dag_run == dag_run for run in runs)


def note_failure(corpus: Repository, cause: str, only_of_a_corpus: bool = False) -> None:
    """A command whose first build fails must not leave a corpus behind, since its very name may be the slip."""
    with suppress(PrepOpsError):
        require_own_folder(corpus)
        if not only_of_a_corpus or is_corpus(corpus):
            corpus.store.leave(corpus.key(FAILURE), FaultNote(lines=[without_secrets(cause)]).to_bytes())
