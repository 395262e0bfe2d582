"""Commands that make things from a source."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep_ops.cli.arguments import AsJson, Date, Refetch, RetryFailed, RetryReason, SpecPath, StoreUrl
from prep_ops.cli.output import fail, show
from prep_ops.describe import describe_build, describe_plan
from prep_ops.errors import InputError
from prep_ops.progress import counted

if TYPE_CHECKING:
    from prep_ops.spec.model import Spec
    from prep_ops.store.repository import Repository


class Resample(StrEnum):
    lanczos = "lanczos"
    bicubic = "bicubic"
    bilinear = "bilinear"


def _open(path: str, store: str | None) -> tuple["Repository", "Spec"]:
    from prep_ops.spec.loading import load_spec
    from prep_ops.store.opening import open_store
    from prep_ops.store.repository import Repository

    spec = load_spec(path)
    return Repository(open_store(store or spec.store), spec.name), spec


def init(
    source: Annotated[str, typer.Argument(metavar="PATH_OR_LIST", help="A folder, a list, or a PMD subset's name.")],
    name: Annotated[str | None, typer.Option(help="The corpus's name. Default: from the input's.")] = None,
    out: Annotated[Path | None, typer.Option(help="Where to write the spec. Default: <name>.yaml.")] = None,
    as_json: AsJson = False,
) -> None:
    """Look at a folder or list, and write a spec for it.

    Example: prep-ops init lists/cats.tsv --out dags/corpora/cats.yaml
    """
    from prep_ops.cli.scaffold import write_spec

    show(*write_spec(source, name, out), as_json)


def plan(
    spec: SpecPath,
    store: StoreUrl = None,
    date: Date = None,
    retry_failed: RetryFailed = False,
    retry_reason: RetryReason = None,
    refetch: Refetch = False,
    as_json: AsJson = False,
) -> None:
    """Say what a build would keep, drop, fetch and write, and whether a gate would refuse it.

    Example: prep-ops plan cats.yaml --json
    """
    from prep_ops.steps.plan.forecast import dry_run
    from prep_ops.steps.plan.options import Options

    options = Options(date, retry_failed, refetch, retry_reason=",".join(retry_reason or ()))
    result = dry_run(*_open(spec, store), options)
    show(result, describe_plan(result), as_json)


def build(
    spec: SpecPath,
    store: StoreUrl = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Image processes. Default: one for each core.")] = None,
    date: Date = None,
    retry_failed: RetryFailed = False,
    retry_reason: RetryReason = None,
    refetch: Refetch = False,
    force: Annotated[bool, typer.Option("--force", help="Publish even if a gate fails.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run the whole pipeline, without Airflow.

    Example: prep-ops build cats.yaml --store s3://bucket/corpora
    """
    corpus, settings = _open(spec, store)

    from prep_ops.steps.build import build as run_build
    from prep_ops.steps.plan.options import Options

    options = Options(date, retry_failed, refetch, force, ",".join(retry_reason or ()))
    built, export_error = run_build(corpus, settings, options, workers)
    report = built.model_dump()
    report["work"] = {name: corpus.work[name] for name in ("fetched", "resized", "bytes_fetched", "bytes_written")}
    if settings.signals or settings.edits:
        report["work"]["measured"] = corpus.work["measured"]
    show(report | ({"error": str(export_error)} if export_error else {}), describe_build(report), as_json)
    if export_error:
        fail(export_error, "the build is done, but an export failed: ")
    if built.failed_checks:
        if as_json:
            typer.echo(f"error: {'; '.join(built.failed_checks)}", err=True)
        raise typer.Exit(1)


def lmdb(
    path: Annotated[str, typer.Argument(help="A folder of images, flat or with class subfolders.")],
    out: Annotated[Path, typer.Option(help="The LMDB's folder.")],
    size: Annotated[str, typer.Option(help="Sizes, with commas between.")] = "128,256,512,1024",
    n_worker: Annotated[int | None, typer.Option("--n_worker", min=1, help="Default: one for each core.")] = None,
    resample: Annotated[Resample, typer.Option(help="The resize filter.")] = Resample.lanczos,
    as_json: AsJson = False,
) -> None:
    """Turn a folder into one LMDB at quality 100, with no store.

    Example: prep-ops lmdb --out ffhq.lmdb --size 128,256,512,1024 ffhq/
    """
    from prep_ops.exports.folder_to_lmdb import folder_to_lmdb
    from prep_ops.imaging.settings import ResizeSettings

    words = [word.strip() for word in size.split(",")]
    if not all(word.isdecimal() and 0 < int(word) <= 8192 for word in words):
        raise InputError(f"--size {size}: give whole numbers from 1 to 8192, with commas between")
    settings = ResizeSettings(tuple(dict.fromkeys(map(int, words))), quality=100, resample=resample.value)
    length, left_out = folder_to_lmdb(path, out, settings, n_worker)
    sizes = f"size{'s' * (len(settings.sizes) > 1)} {', '.join(map(str, settings.sizes))}"
    lines = [f"Wrote {counted(length, 'picture')} at {sizes} to {out}"]
    lines += [f"Left out as {reason}: {count:,}" for reason, count in left_out.items()]
    show({"out": str(out), "pictures": length, "sizes": settings.sizes, "dropped": left_out}, lines, as_json)


def schema(as_json: AsJson = False) -> None:
    """Print the spec's JSON Schema, for editors.

    Example: prep-ops schema > corpus.schema.json
    """
    from prep_ops.spec.model import Spec

    show(Spec.model_json_schema(), (), as_json=True)
