"""One request, one step. Given a spec in place of a run, a step first does all that comes before it."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from prep_ops.corpus.history import is_corpus, latest
from prep_ops.corpus.leases import building, process_lease, release_lease, take_run_lease
from prep_ops.corpus.progress_notes import is_failure_explained, note_failure, note_the_end
from prep_ops.corpus.run import Run, load_run
from prep_ops.corpus.turn import NotOurTurn, end_turn
from prep_ops.errors import InputError, RefusedError
from prep_ops.fetch.access import Access, using
from prep_ops.rounds.attempts import Attempt, HandedOut, SharesDone, attempting
from prep_ops.sources.own_code import also_import_from
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Export
from prep_ops.steps.driver import Driver
from prep_ops.steps.plan.options import Options
from prep_ops.steps.session import TaskFacts
from prep_ops.steps.validate.gates import gate_name
from prep_ops.store.documents import new_id
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.tasks.batches import batch_labels, in_batch

Request = dict[str, Any]
Result = dict[str, Any]


class _Task:
    """What a request is about: a planned run, or a spec."""

    def __init__(self, request: Request) -> None:
        self.request = request
        if reference := request.get("run"):
            self.corpus = Repository(open_store(reference["store"]), reference["corpus"])
        else:
            store = open_store(request.get("store") or request["spec"].get("store"))
            self.corpus = Repository(store, request["spec"]["name"])

    @cached_property
    def run(self) -> Run | None:
        return load_run(self.corpus, self.request["run"]["id"]) if self.request.get("run") else None

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.request["spec"], context={"folder": self.request.get("folder", "")})


def handle(request: Request) -> Result:
    task = _Task(request)
    also_import_from(request.get("python_path", []))
    try:
        result = _OTHER_STEPS.get(request["step"], _build_step)(task)
    except HandedOut as handed:
        tasks = min(math.ceil(handed.shares / handed.in_a_task), request["max_tasks"])
        result = {"round": handed.round, "batches": batch_labels(handed.shares, tasks, "share")}
    return {"corpus": task.corpus.name, "work": dict(task.corpus.work), **result}


def _build_step(task: _Task) -> Result:
    corpus, request, step = task.corpus, task.request, task.request["step"]
    attempt = Attempt(**request["attempt"]) if "attempt" in request else None
    with ExitStack() as stack:
        try:
            with attempting(attempt):
                run = stack.enter_context(_at_work(task))
        except NotOurTurn as waiting:
            return {"waiting": str(waiting), "turn": waiting.turn.model_dump(include={"owner", "since", "dag_run"})}
        facts = TaskFacts(
            request["workers"], request["is_last_try"], _downloads_at_once(run, request), request.get("spec_folder")
        )
        driver = Driver(corpus, run, facts)
        every_step = ["plan", *driver.steps]
        steps = [step] if task.run or step not in every_step else every_step[: every_step.index(step) + 1]
        reference = {"run": {"store": corpus.store.url, "corpus": corpus.name, "id": run.id}}
        try:
            with attempting(attempt):
                driver.run_steps(steps, lambda keys: in_batch(keys, request["batch"]))
            if request.get("may_end_the_run") and driver.end_if_quiet():
                step = "publish"
        except RefusedError as refusal:
            if not request.get("asks_on_refusal"):
                raise
            take_run_lease(corpus, run.owner, pause=run.gates.approval_hours * 3600)
            return reference | {"refusal": refusal.report.model_dump()} | _answer(step, driver, request)
    if step == "publish" or request.get("is_last_step"):
        release_lease(corpus, run.owner)
        if step != "publish":
            end_turn(corpus, run.owner)
            note_the_end(corpus, run)
    return reference | _answer(step, driver, request)


@contextmanager
def _at_work(task: _Task) -> Iterator[Run]:
    corpus, request = task.corpus, task.request
    if run := task.run:
        approval = request.get("approval") or {}
        approved = list(map(gate_name, approval["checks"])) if approval.get("run") == run.id else []
        with building(corpus, run.owner):
            yield run.but(approved=approved)
        return
    from prep_ops.steps.build import planned

    if ended := request.get("ended_turn"):
        end_turn(corpus, ended)
    options = Options(**request["options"])
    with planned(corpus, task.spec, options, request.get("lease") or new_id(), request.get("dag_run")) as run:
        yield run


def _downloads_at_once(run: Run, request: Request) -> int:
    if (tasks := min(request.get("downloads_at_once", 1), run.unfinished)) <= 1:
        return 1
    for host, most in run.download.host_limits.items():
        if most < tasks:
            raise InputError(
                f"download.host_limits: {tasks} tasks at once cannot share {most} connections to {host}; "
                f"give the download tasks max_active_tis_per_dag={most}"
            )
    return int(tasks)


def _answer(step: str, driver: Driver, request: Request) -> Result:
    if step in ("plan", "plan_downloads", "select"):
        parts = len(driver.selected[1]) if step == "select" else driver.run.unfinished
        return {"batches": batch_labels(parts, request["max_tasks"])}
    if level := request.get("level_to_plan"):
        return {"batches": batch_labels(len(driver.wanted_values(level).tables), request["max_tasks"])}
    if step == "validate":
        return driver.selected[0].model_dump(include={"rows", "content_digest"})
    return {"report": driver.report.model_dump(), "sources": driver.run.sources} if driver.report else {}


def _end_leases(task: _Task) -> Result:
    """For a task that has failed: its child may have been killed, and its run may be over."""
    corpus, request = task.corpus, task.request
    names = [name for name in corpus.names("leases") if name.startswith(process_lease(request.get("pid", 0)))]
    if request["is_last_try"] and (owner := task.run.owner if task.run else request.get("lease")):
        names.append(owner)
        if not request.get("batch"):  # A batch has siblings, which go on downloading.
            end_turn(corpus, owner)
    for name in names:
        release_lease(corpus, name)
    if attempt := request.get("attempt"):
        from prep_ops.rounds.rounds import remove_work

        remove_work(corpus, attempt["name"])
    if (cause := request.get("failure")) and not (task.run or Options(**request["options"])).is_trial:
        note_failure(corpus, cause)
    failed = request.get("failed_run")
    if failed and not is_failure_explained(corpus, tuple(failed["ids"]), failed["since"]):
        cause = failed["note"] or "`plan` did not start, or did not live to say why"
        note_failure(corpus, "the run {1} of {0}: ".format(*failed["ids"]) + cause)
    return {}


def _shares(task: _Task) -> Result:
    """It runs the waiting step's own code, as far as its round."""
    corpus, request, (name, round) = task.corpus, task.request, task.request["helps"]
    attempt = Attempt(name, resumes=True, helps_with=(round, partial(in_batch, label=request["batch"])))
    with building(corpus, task.run.owner if task.run else request["lease"]), attempting(attempt), suppress(SharesDone):
        if task.run:
            Driver(corpus, task.run).choose_rows()
        else:
            from prep_ops.steps.plan.plan import plan

            plan(corpus, task.spec, Options(**request["options"]), request["lease"], lambda: None)
    return {}


def _dry_run(task: _Task) -> Result:
    from prep_ops.steps.plan.forecast import dry_run

    return {"plan": dry_run(task.corpus, task.spec, Options(**task.request["options"]))}


def _export(task: _Task) -> Result:
    from prep_ops.exports.export import refresh_exports

    corpus = task.corpus
    exports = [Export.model_validate(each) for each in task.request["exports"] or ()] or (task.run or task.spec).exports
    if not exports:
        raise InputError(f"{corpus.name} has no `exports`")
    if not latest(corpus):
        return {"skipped": f"{corpus.name} has no release yet"}
    access = task.run.access(corpus) if task.run else Access(corpus.store.url, task.spec.buckets)
    with building(corpus), using(access):
        exported = refresh_exports(corpus, exports)
    if task.run and not task.run.is_trial:
        note_the_end(corpus, task.run)  # An earlier try may have failed.
    return {"exported": exported}


def _gc(task: _Task) -> Result:
    from prep_ops.upkeep.gc.gc import collect_garbage

    if not is_corpus(task.corpus):
        return {"skipped": f"{task.corpus.name} has never been built"}
    retention = task.run.outputs if task.run else task.spec.retention
    return {"report": collect_garbage(task.corpus, retention.keep_last, retention.keep_days)}


def _verify(task: _Task) -> Result:
    from prep_ops.reading.contents import Contents
    from prep_ops.reading.verify import verify_and_note

    if not (manifest := latest(task.corpus)):
        return {"skipped": f"{task.corpus.name} has no release yet"}
    return {"release": manifest.id, "faults": verify_and_note(Contents(task.corpus, manifest))[:20]}


_OTHER_STEPS: dict[str, Callable[[_Task], Result]] = {
    "end_leases": _end_leases,
    "shares": _shares,
    "dry_run": _dry_run,
    "export": _export,
    "gc": _gc,
    "verify": _verify,
}
