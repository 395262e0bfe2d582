"""Planning and building from Python."""

import graphlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from prep_ops.api.display import working
from prep_ops.errors import InputError, RefusedError
from prep_ops.spec.loading import load_spec, specs_in
from prep_ops.spec.model import Spec
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.report import PlanReport
from prep_ops.steps.report import BuildReport
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository

StorePath = str | os.PathLike[str] | None
GivenSpec = str | os.PathLike[str] | Mapping[str, Any] | Spec


@contextmanager
def _opened(spec: GivenSpec, store: StorePath) -> Iterator[tuple[Repository, Spec]]:
    with working(), ExitStack() as stack:
        if isinstance(spec, Mapping):
            from prep_ops.api.objects import spec_with_objects

            spec = stack.enter_context(spec_with_objects(spec))
        elif not isinstance(spec, Spec):
            spec = load_spec(spec)
        yield Repository(open_store(store or spec.store), spec.name), spec


def _joined(reasons: str | Sequence[str]) -> str:
    return reasons if isinstance(reasons, str) else ",".join(reasons)


def plan(
    spec: GivenSpec,
    store: StorePath = None,
    *,
    date: str | None = None,
    retry_failed: bool = False,
    retry_reason: str | Sequence[str] = (),
    refetch: bool = False,
    force: bool = False,
) -> PlanReport:
    """Say what `build` would do, as a `PlanReport`. It fetches no picture and writes nothing.

    It raises `RefusedError` if a gate is sure to refuse the build.
    """
    from prep_ops.steps.plan.forecast import dry_run

    options = Options(date, retry_failed, refetch, force, _joined(retry_reason))
    with _opened(spec, store) as (corpus, settings):
        report = PlanReport.model_validate(dry_run(corpus, settings, options)).of(corpus)
    if report.failed_checks:
        raise RefusedError(f"{report.name} would be refused: {'; '.join(report.failed_checks)}", report)
    return report


def build(
    spec: GivenSpec,
    store: StorePath = None,
    *,
    workers: int | None = None,
    date: str | None = None,
    retry_failed: bool = False,
    retry_reason: str | Sequence[str] = (),
    refetch: bool = False,
    force: bool = False,
) -> BuildReport:
    """Build a corpus, and give a `BuildReport`. It raises `RefusedError` if a gate refuses the build.

    The other arguments are the options of [`prep-ops build`](commands.md).

    :param spec: A path, a `Spec`, or a mapping with a spec's keys. In a mapping, `source` may be
        [a data frame, and a signal or an edit a function](from-python.md), and paths start at the working folder.
    :param store: Else the spec's `store`, else `$PREP_OPS_STORE`.
    """
    from prep_ops.steps.build import build as run_build

    options = Options(date, retry_failed, refetch, force, _joined(retry_reason))
    with _opened(spec, store) as (corpus, settings):
        built, export_error = run_build(corpus, settings, options, workers)
    kinds = [
        "fetched",
        "resized",
        "bytes_fetched",
        "bytes_written",
        *["measured"] * bool(settings.signals or settings.edits),
    ]
    report = built.but(work={name: corpus.work[name] for name in kinds}).of(corpus)
    if report.failed_checks:
        raise report.as_refusal()
    if export_error:
        raise export_error.after(report, "the build is done, but an export failed: ")
    return report


def needed_corpora(spec: Spec) -> set[str]:
    """Its parents, and any that it takes a benchmark from."""
    refs = [*getattr(spec.source, "parents", ()), *(each.like for each in spec.likes if not each.store)]
    return {ref.partition("@")[0] for ref in refs}


def in_build_order(paths: Iterable[str]) -> list[Spec]:
    """The specs in these files and folders, each after those that it needs."""
    specs, files = dict[str, Spec](), dict[str, Path]()
    for given in map(Path, paths):
        if not (found := specs_in(given) if given.is_dir() else [given]):
            raise InputError(f"{given}: it holds no .yaml or .yml file")
        for path in found:
            spec = load_spec(path)
            if not files.setdefault(spec.name, path).samefile(path):
                raise InputError(f"{path}: name: {spec.name!r} is already the name of {files[spec.name]}")
            specs[spec.name] = spec
    needs = {name: sorted(needed_corpora(spec) & specs.keys() - {name}) for name, spec in specs.items()}
    try:
        return [specs[name] for name in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise InputError(f"the specs are made from one another in a cycle: {', '.join(error.args[1])}") from None
