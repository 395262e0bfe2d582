"""Commands that list releases, and write them out."""

from pathlib import Path
from typing import Annotated, Any

import typer

from prep_ops.cli.arguments import AsJson, BuildRef, Name, Ref, StoreUrl
from prep_ops.cli.output import outcome, show, table, written_whole
from prep_ops.progress import human_bytes


def export(
    ref: Ref,
    format: Annotated[str, typer.Option(help="lmdb, pmd, webdataset, parquet, imagefolder, kohya or pickled-lmdb.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="A path, or a prefix in a bucket.")],
    split: Annotated[str | None, typer.Option(help="Default: train for kohya and the LMDBs, else every split.")] = None,
    size: Annotated[str | None, typer.Option(help="Export this size, not the originals or every size.")] = None,
    captions: Annotated[
        bool, typer.Option("--captions", help="For lmdb and imagefolder: also write each picture's captions.")
    ] = False,
    store: StoreUrl = None,
    shard_rows: Annotated[
        int | None, typer.Option(metavar="N", help="For webdataset, parquet and pmd: the rows in one file.")
    ] = None,
    shuffle: Annotated[int | None, typer.Option(metavar="SEED", help="Write the rows in a random order.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a release into another tool's layout.

    Example: prep-ops export cats --format webdataset --size 256 --out tars/
    """
    from prep_ops.api import upkeep

    options = {"split": split, "size": int(size) if size and size.isdecimal() else size, "captions": captions}
    result, _ = outcome(upkeep.export, ref, format, out, store=store, shard_rows=shard_rows, shuffle=shuffle, **options)
    show(result, [f"Exported {result['name']}@{result['release']} as {format} to {result['out']}"], as_json)


def report(
    ref: BuildRef,
    out: Annotated[Path | None, typer.Option(help="Default: <name>-<release id>.html.")] = None,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Write the page of a release or a refused build as one self-contained HTML file.

    Example: prep-ops report cats --out cats.html
    """
    from prep_ops.browser.report import standalone_report
    from prep_ops.lookup.builds import open_build

    contents = open_build(ref, store)
    out = out or Path(f"{contents.corpus.name}-{contents.manifest.id}.html")
    with written_whole(out, contents.corpus.name) as file:
        file.write(standalone_report(contents).encode())
    show({"name": contents.corpus.name, "release": contents.manifest.id, "out": str(out)}, [f"Wrote {out}"], as_json)


def releases(name: Name, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """List a corpus's releases and refused builds, newest first.

    Example: prep-ops releases cats
    """
    from prep_ops.corpus.history import open_corpus
    from prep_ops.corpus.overview import list_refusals, list_releases

    corpus = open_corpus(name, store)
    result = {"releases": list_releases(corpus), "refused": list_refusals(corpus)}
    entries = sorted((*result["releases"], *result["refused"]), key=lambda entry: entry["release"], reverse=True)
    lines = table(("ID", "AS OF", "ROWS", "YIELD", "SIZE", ""), map(_release_cells, entries), numbers=(2, 3, 4))
    show({"name": name, **result}, lines if entries else [f"{name} has no release yet"], as_json)


def _release_cells(entry: dict[str, Any]) -> tuple[str, ...]:
    gates = ", ".join(check.partition(":")[0] for check in entry.get("failed_checks", ()))
    return (
        entry["release"],
        entry["date"],
        f"{entry['rows']['kept']:,}",
        f"{entry['yield']:.1%}",
        human_bytes(entry["bytes"]) if entry["bytes"] else "",
        ", ".join(entry["tags"]) + f" ({gates})" * bool(gates),
    )
