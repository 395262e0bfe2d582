"""Commands that make things from a source."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep_ops.cli.arguments import AsJson, Date, Refetch, RetryFailed, RetryReason, SpecPath, StoreUrl
from prep_ops.cli.output import Outcome, fail, outcome, show
from prep_ops.describe import describe_build, describe_plan
from prep_ops.errors import CheckError, InputError, PrepOpsError
from prep_ops.progress import counted

if TYPE_CHECKING:
    from prep_ops.spec.model import Spec


class Resample(StrEnum):
    lanczos = "lanczos"
    bicubic = "bicubic"
    bilinear = "bilinear"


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
    from prep_ops.api import building

    options = {"date": date, "retry_failed": retry_failed, "retry_reason": retry_reason or (), "refetch": refetch}
    result, _ = outcome(building.plan, spec, store, **options)
    show(result, describe_plan(result), as_json)


def build(
    specs: Annotated[list[str], typer.Argument(metavar="SPEC...", help="YAML specs, or folders of them.")],
    store: StoreUrl = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Image processes. Default: one for each core.")] = None,
    date: Date = None,
    retry_failed: RetryFailed = False,
    retry_reason: RetryReason = None,
    refetch: Refetch = False,
    force: Annotated[bool, typer.Option("--force", help="Publish even if a gate fails.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run the whole pipeline, without Airflow. Of several specs, parents are built before their children.

    Example: prep-ops build cats.yaml --store s3://bucket/corpora
    """
    from prep_ops.api import building

    options = {"date": date, "retry_failed": retry_failed, "retry_reason": retry_reason or (), "refetch": refetch}
    build_one = partial(outcome, building.build, store=store, workers=workers, force=force, **options)
    if len(specs) > 1 or Path(specs[0]).is_dir():
        _build_each(building.in_build_order(specs), build_one, as_json)
        return
    result, error = build_one(specs[0])
    show(result, describe_build(result), as_json)
    if error:
        fail(error)


def _build_each(specs: "list[Spec]", build_one: Callable[..., Outcome], as_json: bool) -> None:
    """One that fails stops only those that need it."""
    from prep_ops.api.building import needed_corpora

    results, failures = [], dict[str, PrepOpsError]()
    for spec in specs:
        try:
            for name in sorted(needed_corpora(spec) & failures.keys()):
                raise CheckError(f"not built, since {name} failed")
            result, error = build_one(spec)
            lines = describe_build(result)
        except PrepOpsError as failure:
            result, error, lines = {"release": None, "published": False, "error": str(failure)}, failure, []
        results.append({"name": spec.name} | result)
        if not as_json:
            show(None, [*lines, *[f"Failed {spec.name}: {error}"] * ("error" in result), ""], as_json)
        failures |= {spec.name: error} if error else {}
    show({"builds": results}, [f"Built {len(specs) - len(failures):,} of {counted(len(specs), 'spec')}"], as_json)
    for error in failures.values():
        fail(error, f"{', '.join(failures)} failed; the first: ")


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
