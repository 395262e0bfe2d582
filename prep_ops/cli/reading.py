"""Commands that read releases."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from prep_ops.cli.arguments import AsJson, Name, Ref, StoreUrl
from prep_ops.cli.output import show
from prep_ops.errors import InputError
from prep_ops.progress import human_bytes


def export(
    ref: Ref,
    format: Annotated[str, typer.Option(help="lmdb, pmd, webdataset, parquet, imagefolder or pickled-lmdb.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="A path, or an s3:// prefix.")],
    split: Annotated[
        str | None, typer.Option(help="Default: train for the two LMDB formats, else every split.")
    ] = None,
    size: Annotated[str | None, typer.Option(help="Export this LMDB size, not the originals or every size.")] = None,
    captions: Annotated[
        bool, typer.Option("--captions", help="For lmdb and imagefolder: also write each picture's captions.")
    ] = False,
    store: StoreUrl = None,
    shard_rows: Annotated[
        int | None, typer.Option(metavar="N", help="For webdataset, parquet and pmd: the rows in one file.")
    ] = None,
    shuffle: Annotated[int | None, typer.Option(metavar="SEED", help="Write the rows in a random order.")] = None,
) -> None:
    """Copy a release into another tool's layout.

    Example: prep-ops export cats --format webdataset --size 256 --out tars/
    """
    from pydantic import ValidationError

    from prep_ops.releases.contents import Contents
    from prep_ops.releases.history import resolve
    from prep_ops.spec.loading import explain
    from prep_ops.spec.sections import Export
    from prep_ops.steps.export.export import export as write_export

    given = {"format": format, "out": out, "split": split, "size": int(size) if size and size.isdecimal() else size}
    given |= {"captions": captions, "shard_rows": shard_rows, "shuffle": shuffle}
    try:
        settings = Export.model_validate(given, context={"folder": os.getcwd()})
    except ValidationError as error:
        raise InputError(explain(error, given)) from None
    contents = Contents(*resolve(ref, store))
    show(None, [f"Exported {contents.ref} as {format} to {write_export(contents, settings)}"], as_json=False)


def report(
    ref: Ref,
    out: Annotated[Path | None, typer.Option(help="Default: <name>-<release id>.html.")] = None,
    store: StoreUrl = None,
) -> None:
    """Write a release's page as one self-contained HTML file.

    Example: prep-ops report cats --out cats.html
    """
    from prep_ops.browser.pages import standalone_report
    from prep_ops.releases.contents import Contents
    from prep_ops.releases.history import resolve

    contents = Contents(*resolve(ref, store))
    out = out or Path(f"{contents.corpus.name}-{contents.manifest.id}.html")
    out.write_text(standalone_report(contents), encoding="utf-8")
    show(None, [f"Wrote {out}"], as_json=False)


def releases(name: Name, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """List a corpus's releases, newest first.

    Example: prep-ops releases cats
    """
    from prep_ops.releases.history import open_corpus
    from prep_ops.releases.overview import list_releases

    listed = list_releases(open_corpus(name, store))
    lines = [f"{'RELEASE':28} {'AS OF':10} {'ROWS':>12} {'YIELD':>6} {'SIZE':>9}"]
    lines += [
        f"{entry['release']:28} {entry['date']} {entry['rows']['kept']:12,} {entry['yield']:6.1%} "
        f"{human_bytes(entry['bytes']):>9}  {', '.join(entry['tags'])}".rstrip()
        for entry in listed
    ]
    show({"name": name, "releases": listed}, lines, as_json)


def diff(
    old: Annotated[str, typer.Argument(metavar="REF", help="The release to compare from.")],
    new: Annotated[str, typer.Argument(metavar="REF", help="The release to compare with.")],
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Count the rows added, changed and removed between two releases.

    Example: prep-ops diff cats@2026-05-01 cats
    """
    from prep_ops.formats.sql import database
    from prep_ops.releases.diff import diff_indexes
    from prep_ops.releases.history import resolve
    from prep_ops.store.scratch import scratch_folder

    sides = [resolve(ref, store) for ref in (old, new)]
    before, after = ((corpus, manifest.index_files) for corpus, manifest in sides)
    with scratch_folder() as scratch, database(scratch) as db:
        difference = diff_indexes(db, before, after, scratch)
        counts, examples = difference.counts(), difference.examples(10)
    result: dict[str, Any] = {"from": sides[0][1].id, "to": sides[1][1].id, **counts, **examples}
    lines = [f"{result['from']} to {result['to']}: " + ", ".join(f"{count:,} {kind}" for kind, count in counts.items())]
    for sign, rows in zip("-+", examples.values(), strict=True):
        lines += [f"{sign} {row['ref']} [{row['split']}] {(row['text'] or '')[:80]}".rstrip() for row in rows]
    show(result, lines, as_json)
