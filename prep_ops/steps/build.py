"""A whole build in one process, without Airflow."""

from contextlib import ExitStack

from prep_ops.errors import PrepOpsError
from prep_ops.releases.leases import building
from prep_ops.spec.model import Spec
from prep_ops.steps.driver import Driver, steps_after_plan
from prep_ops.steps.export.export import export_failure
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.plan import plan
from prep_ops.steps.report import BuildReport, RefusedError
from prep_ops.store.repository import Repository


def build(
    corpus: Repository, spec: Spec, options: Options, workers: int | None = None
) -> tuple[BuildReport, PrepOpsError | None]:
    """The report, also of a refused build, and why the exports could not follow it."""
    with ExitStack() as stack:
        run = plan(corpus, spec, options, lambda _: stack.enter_context(building(corpus)))
        driver = Driver(corpus, run, workers)
        try:
            driver.run_steps(steps_after_plan())
        except RefusedError as refusal:
            return refusal.report, None
        assert driver.report
        return driver.report, export_failure(corpus, run)
