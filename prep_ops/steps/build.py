"""Planning a run in its turn, and a whole build in one process."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prep_ops.columns.signals.kinds import require_libraries
from prep_ops.corpus.leases import building, take_run_lease
from prep_ops.corpus.progress_notes import note_failure
from prep_ops.corpus.run import Run
from prep_ops.corpus.turn import NotOurTurn, Turn, end_turn, take_turn, turn_of_another
from prep_ops.errors import PrepOpsError, RefusedError, disk_errors_explained
from prep_ops.spec.model import Spec
from prep_ops.steps.driver import Driver
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.plan import plan
from prep_ops.steps.report import BuildReport
from prep_ops.steps.session import TaskFacts
from prep_ops.store.documents import new_id
from prep_ops.store.repository import Repository

log = logging.getLogger(__name__)


@contextmanager
def planned(
    corpus: Repository, spec: Spec, options: Options, lease: str | None = None, dag_run: tuple[str, str] | None = None
) -> Iterator[Run]:
    """With `lease`, the run outlasts this process. A DAG run does not wait here, but gets `NotOurTurn`."""
    owner = lease or new_id()
    with ExitStack() as stack:

        def start_writing() -> Turn | None:
            stack.enter_context(building(corpus, owner))
            if not dag_run:
                stack.callback(end_turn, corpus, owner)
            if not (other := take_turn(corpus, owner, dag_run)) and lease:
                take_run_lease(corpus, lease)
            return other

        while True:
            try:
                if other := turn_of_another(corpus, owner):
                    raise NotOurTurn(corpus, other)
                run = plan(corpus, spec, options, owner, start_writing, dag_run)
                break
            except NotOurTurn as waiting:
                if dag_run:
                    raise
                stack.close()
                log.info("%s", waiting)
            while turn_of_another(corpus, owner):
                time.sleep(0.5)
        if not run.needs_its_turn:
            end_turn(corpus, owner)
        yield run


def build(
    corpus: Repository, spec: Spec, options: Options, workers: int | None = None
) -> tuple[BuildReport, PrepOpsError | None]:
    """The report, also of a refused build, and why the exports could not follow it."""
    try:
        with disk_errors_explained():
            report, failure = _build(corpus, spec, options, workers)
    except PrepOpsError as error:
        if not options.is_trial:
            note_failure(corpus, str(error), only_of_a_corpus=True)
        raise
    if failure and not options.is_trial:
        note_failure(corpus, f"an export failed: {failure}")
    return report, failure


def _build(
    corpus: Repository, spec: Spec, options: Options, workers: int | None
) -> tuple[BuildReport, PrepOpsError | None]:
    from prep_ops.exports.export import export_failure

    for name, signal in spec.signals.items():
        require_libraries(name, signal)  # Now, and not after hours of downloads.
    with planned(corpus, spec, options) as run:
        driver = Driver(corpus, run, TaskFacts(workers))
        try:
            driver.run_steps(driver.steps)
        except RefusedError as refusal:
            return refusal.report, None
        assert driver.report
        return driver.report, export_failure(corpus, run)
