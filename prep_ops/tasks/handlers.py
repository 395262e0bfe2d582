"""One request, one step. Given a spec in place of a run, a step first does all that comes before it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from prep_ops.errors import CheckError, InputError, PrepOpsError
from prep_ops.releases.history import corpus_names, latest
from prep_ops.releases.leases import building, release_lease
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Export
from prep_ops.steps.run import Run, load_run, unfinished_packs
from prep_ops.store.base import open_store
from prep_ops.store.documents import Record
from prep_ops.store.repository import Repository
from prep_ops.tasks.batches import batch_labels, in_batch

if TYPE_CHECKING:
    from prep_ops.steps.select import Selection

Request = dict[str, Any]
Result = dict[str, Any]


def handle(request: Request) -> Result:
    if reference := request.get("run"):
        corpus = Repository(open_store(reference["store"]), reference["corpus"])
        run = load_run(corpus, reference["id"])
        spec = run.spec
    else:
        run, spec = None, Spec.model_validate(request["spec"])
        corpus = Repository(open_store(request.get("store") or spec.store), spec.name)
    if request["step"] in _UPKEEP:
        result = _UPKEEP[request["step"]](corpus, spec, request)
    else:
        result = _build_step(corpus, spec, run, request)
    return {"corpus": corpus.name, "work": dict(corpus.work), **result}


def _build_step(corpus: Repository, spec: Spec, run: Run | None, request: Request) -> Result:
    from prep_ops.steps.outcome import RefusedError

    steps = list(_STEPS)
    todo = [request["step"]] if run else steps[: steps.index(request["step"]) + 1]
    if run is None:
        from prep_ops.steps.plan import Options, plan

        run = plan(corpus, spec, Options(**request["options"]), lambda run_id: building(corpus, run_id))
    result: Result = {}
    try:
        with building(corpus, run.id):
            for step in todo:
                result = _STEPS[step](corpus, run, request)
    except PrepOpsError as error:
        if request["is_last_try"] or isinstance(error, RefusedError | InputError):
            release_lease(corpus, run.id)
        raise
    if request["step"] == "publish":
        release_lease(corpus, run.id)
    return {"run": {"store": corpus.store.url, "corpus": corpus.name, "id": run.id}, **result}


def _planned(corpus: Repository, run: Run, request: Request) -> Result:
    return {"batches": batch_labels(len(run.unfinished), request["max_tasks"])}


def _download(corpus: Repository, run: Run, request: Request) -> Result:
    from prep_ops.imaging.pool import ImagePool
    from prep_ops.steps.download import download

    with ImagePool(1) as pool:  # Only to prove an image that a refetch replaces.
        return {
            "parts": len(
                list(download(corpus, run, in_batch(run.unfinished, request["batch"]), pool, request["is_last_try"]))
            )
        }


def _convert(corpus: Repository, run: Run, request: Request) -> Result:
    packs = [corpus.required_record("pack", key) for key in in_batch(run.unfinished, request["batch"])]
    # Usually `convert` has made the LMDB too, and `build_lmdb` ends here without loading an image library.
    if keys := [pack.key for pack in unfinished_packs(corpus, run, packs)]:
        from prep_ops.steps.convert import convert, pictures_in, shared_pool

        with shared_pool(request["workers"]) as pool:
            pool.warm_up()
            convert(corpus, run, keys, pool, request.get("with_lmdb", True), pictures_in(corpus, run, keys))
    return {"parts": len(keys)}


def _select(corpus: Repository, run: Run, request: Request) -> Result:
    from prep_ops.steps.select import select
    from prep_ops.steps.shard import unsharded

    selection = select(corpus, run)
    facts = {"selection": selection.key, "parts": unsharded(corpus, run, selection)}
    todo = corpus.commit(Record(step="unsharded", key=run.id, facts=facts))
    return {"batches": batch_labels(len(todo.facts["parts"]), request["max_tasks"])}


def _selection(corpus: Repository, run: Run) -> tuple["Selection", list[str]]:
    from prep_ops.steps.select import load_selection

    if not (todo := corpus.record("unsharded", run.id)):
        raise CheckError(f"run {run.id} has no selection: the select step has not finished")
    return load_selection(corpus, todo.facts["selection"]), todo.facts["parts"]


def _shard(corpus: Repository, run: Run, request: Request) -> Result:
    from prep_ops.steps.shard import shard

    selection, parts = _selection(corpus, run)
    shard(corpus, run, selection, keys := in_batch(parts, request["batch"]), request["workers"])
    return {"parts": len(keys)}


def _validate(corpus: Repository, run: Run, request: Request) -> Result:
    from prep_ops.steps.validate import validate

    selection, _ = _selection(corpus, run)
    validate(corpus, run, selection)
    return {"rows": selection.rows.model_dump(), "content_digest": selection.content_digest}


def _publish(corpus: Repository, run: Run, request: Request) -> Result:
    from prep_ops.steps.publish import publish

    return {"outcome": publish(corpus, run, _selection(corpus, run)[0])}


def _dry_run(corpus: Repository, spec: Spec, request: Request) -> Result:
    from prep_ops.steps.plan import Options, dry_run

    return {"plan": dry_run(corpus, spec, Options(**request["options"]))}


def _export(corpus: Repository, spec: Spec, request: Request) -> Result:
    from prep_ops.steps.export import refresh_exports

    exports = [Export.model_validate(settings) for settings in request["exports"] or ()] or spec.exports
    if not exports:
        raise InputError(f"{spec.name} has no `exports`")
    if not latest(corpus):
        return {"skipped": f"{spec.name} has no release yet"}
    with building(corpus):
        return {"exported": refresh_exports(corpus, exports)}


def _gc(corpus: Repository, spec: Spec, request: Request) -> Result:
    from prep_ops.upkeep.gc import collect

    if corpus.name not in corpus_names(corpus.store):
        return {"skipped": f"{spec.name} has never been built"}
    return {"report": collect(corpus, spec.retention.keep_last, spec.retention.keep_days)}


def _verify(corpus: Repository, spec: Spec, request: Request) -> Result:
    from prep_ops.releases.contents import Contents
    from prep_ops.releases.verify import verify

    if not (manifest := latest(corpus)):
        return {"skipped": f"{spec.name} has no release yet"}
    return {"release": manifest.id, "faults": list(verify(Contents(corpus, manifest)).values())[:20]}


_STEPS: dict[str, Callable[[Repository, Run, Request], Result]] = {
    "plan": _planned,
    "download": _download,
    "convert": _convert,
    "build_lmdb": _convert,
    "select": _select,
    "shard": _shard,
    "validate": _validate,
    "publish": _publish,
}
_UPKEEP: dict[str, Callable[[Repository, Spec, Request], Result]] = {
    "dry_run": _dry_run,
    "export": _export,
    "gc": _gc,
    "verify": _verify,
}
