"""One request, one step. Given a spec in place of a run, a step first does all that comes before it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from prep_ops.errors import InputError
from prep_ops.releases.history import corpus_names, latest
from prep_ops.releases.leases import building, process_lease, release_lease, take_run_lease
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Export
from prep_ops.steps.driver import Driver, steps_after_plan
from prep_ops.steps.plan.options import Options
from prep_ops.steps.run import Run, load_run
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
    result = _OTHER_STEPS.get(request["step"], _build_step)(task)
    return {"corpus": task.corpus.name, "work": dict(task.corpus.work), **result}


def _build_step(task: _Task) -> Result:
    corpus, request, step = task.corpus, task.request, task.request["step"]
    every_step = ["plan", *steps_after_plan()]
    steps = [step] if task.run else every_step[: every_step.index(step) + 1]
    if step == "convert" and request.get("with_lmdb"):
        steps.append("build_lmdb")
    with ExitStack() as stack:

        def take_leases(run_id: str) -> str:
            stack.enter_context(building(corpus, lease := request.get("lease") or run_id))
            take_run_lease(corpus, lease)
            return lease

        if run := task.run:
            stack.enter_context(building(corpus, run.lease or run.id))
        else:
            from prep_ops.steps.plan.plan import plan

            run = plan(corpus, task.spec, Options(**request["options"]), take_leases)
        driver = Driver(corpus, run, request["workers"], request["is_last_try"])
        driver.run_steps(steps, lambda keys: in_batch(keys, request["batch"]))
    if step == "publish" or request.get("is_last_step"):
        release_lease(corpus, run.lease or run.id)
    return {"run": {"store": corpus.store.url, "corpus": corpus.name, "id": run.id}, **_answer(step, driver, request)}


def _answer(step: str, driver: Driver, request: Request) -> Result:
    if step in ("plan", "select"):
        parts = driver.run.unfinished if step == "plan" else driver.selected[1]
        return {"batches": batch_labels(len(parts), request["max_tasks"])}
    if step == "validate":
        return driver.selected[0].model_dump(include={"rows", "content_digest"})
    return {"report": driver.report.model_dump()} if driver.report else {}


def _end_leases(task: _Task) -> Result:
    """For a task that has failed: its child may have been killed, and its run may be over."""
    corpus, request = task.corpus, task.request
    names = [name for name in corpus.names("leases") if name.startswith(process_lease(request.get("pid", 0)))]
    if request["is_last_try"]:
        names += [task.run.lease or task.run.id] if task.run else filter(None, [request.get("lease")])
    for name in names:
        release_lease(corpus, name)
    return {}


def _dry_run(task: _Task) -> Result:
    from prep_ops.steps.plan.plan import dry_run

    return {"plan": dry_run(task.corpus, task.spec, Options(**task.request["options"]))}


def _export(task: _Task) -> Result:
    from prep_ops.steps.export.export import refresh_exports

    corpus = task.corpus
    exports = [Export.model_validate(each) for each in task.request["exports"] or ()] or (task.run or task.spec).exports
    if not exports:
        raise InputError(f"{corpus.name} has no `exports`")
    if not latest(corpus):
        return {"skipped": f"{corpus.name} has no release yet"}
    with building(corpus):
        return {"exported": refresh_exports(corpus, exports)}


def _gc(task: _Task) -> Result:
    from prep_ops.upkeep.gc.gc import collect_garbage

    if task.corpus.name not in corpus_names(task.corpus.store):
        return {"skipped": f"{task.corpus.name} has never been built"}
    retention = task.run.outputs if task.run else task.spec.retention
    return {"report": collect_garbage(task.corpus, retention.keep_last, retention.keep_days)}


def _verify(task: _Task) -> Result:
    from prep_ops.releases.contents import Contents
    from prep_ops.releases.verify import verify

    if not (manifest := latest(task.corpus)):
        return {"skipped": f"{task.corpus.name} has no release yet"}
    return {"release": manifest.id, "faults": list(verify(Contents(task.corpus, manifest)).values())[:20]}


_OTHER_STEPS: dict[str, Callable[[_Task], Result]] = {
    "end_leases": _end_leases,
    "dry_run": _dry_run,
    "export": _export,
    "gc": _gc,
    "verify": _verify,
}
