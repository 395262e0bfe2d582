"""Commands that say what is in a release or a refused build, and why."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from prep_ops.cli import completion
from prep_ops.cli.arguments import AsJson, Author, BuildRef, Ref, StoreUrl, login_name
from prep_ops.cli.output import show, until_the_reader_leaves, written_whole
from prep_ops.errors import InputError
from prep_ops.progress import counted

_EXAMPLES = 10


class RowFormat(StrEnum):
    csv = "csv"
    tsv = "tsv"
    jsonl = "jsonl"
    parquet = "parquet"


def rows(
    ref: BuildRef,
    dropped: Annotated[bool, typer.Option("--dropped", help="Only the rows that were not kept.")] = False,
    where: Annotated[
        str | None,
        typer.Option(metavar="SQL", help="A condition, as in filters.where. It may also use row, id, fate and detail."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv, .tsv, .jsonl or .parquet file.")
    ] = None,
    format: Annotated[RowFormat | None, typer.Option(help="Default: from the file's name, else a table.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after this many rows.")] = None,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """List a build's rows, each with its fate.

    Example: prep-ops rows cats --dropped --where "fate = 'not_found'" --out dead.csv
    """
    import sys

    from prep_ops.cli.row_output import Counted, print_as_json, print_as_table
    from prep_ops.formats.row_files import format_of, write_rows
    from prep_ops.lookup.builds import open_build, require_rows
    from prep_ops.lookup.index import open_index
    from prep_ops.lookup.rows import matching_rows, row_schema

    if not out and (format == RowFormat.parquet or (format and as_json)):
        raise InputError(f"--format {format}{' with --json' * as_json} needs a file; give --out")
    kind = format or (out and format_of(out))
    contents = require_rows(open_build(ref, store))
    about = {"name": contents.corpus.name, "release": contents.manifest.id}
    with open_index(contents) as index, until_the_reader_leaves():
        schema = row_schema(index)
        found = Counted(matching_rows(index, dropped, where), limit)
        if out:
            with written_whole(out, contents.corpus.name) as file:
                file.write(b"\xef\xbb\xbf" * (kind in ("csv", "tsv")))  # Without it, Excel misreads UTF-8.
                write_rows(file, str(kind), schema, found)
            line = f"Wrote {counted(found.count, 'row')} of {contents.ref} to {out}"
            show(about | {"count": found.count, "out": str(out)}, [line], as_json)
        elif kind:
            write_rows(sys.stdout.buffer, str(kind), schema, found)
        elif as_json:
            print_as_json(about, found)
        else:
            print_as_table(found, contents.manifest.rows.source)


def show_(
    ref: BuildRef,
    row: Annotated[str, typer.Argument(metavar="ROW", help="A row's id, URL, file name, hash or number.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also save its picture, as it is stored.")] = None,
    size: Annotated[str | None, typer.Option(help="Save this one of the picture's sizes.")] = None,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Show one row: its fate, history, signals, duplicates and picture.

    Example: prep-ops show cats https://example.com/a.jpg --out a.jpg
    """
    from prep_ops.cli.row_output import describe_row
    from prep_ops.lookup.builds import open_build, require_rows
    from prep_ops.lookup.index import open_index
    from prep_ops.lookup.pictures import picture_at, picture_in_format, require_place
    from prep_ops.lookup.row import account_of, find_row

    if size and not out:
        raise InputError("--size chooses the picture to save; give --out too")
    contents = require_rows(open_build(ref, store))
    with open_index(contents) as index:
        everything = index.rows()
        line = find_row(index, everything, row)
        result = account_of(index, everything, line)
        if out:
            chosen = contents.size_named(size) if size else None
            data = picture_in_format(picture_at(contents, require_place(index, line), chosen), out.suffix)
            with written_whole(out, contents.corpus.name) as file:
                file.write(data)
    result["out"] = out and str(out)
    show(result, describe_row(result), as_json)


def search(
    ref: Ref,
    text: Annotated[str | None, typer.Option(metavar="PHRASE", help="What the pictures should show.")] = None,
    like: Annotated[
        str | None, typer.Option(metavar="PICTURE", help="A picture's file, or a row's id, URL, file name or hash.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many pictures to list.")] = 20,
    embedding: Annotated[str | None, typer.Option(metavar="SIGNAL", help="Default: the corpus's first.")] = None,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """List the kept pictures that are nearest in meaning to a phrase or to a picture.

    Example: prep-ops search cats --text "a cat asleep in the sun"
    """
    from prep_ops.cli.row_output import describe_nearest
    from prep_ops.lookup.nearest import search

    found = search(ref, text=text, like=like, count=count, embedding=embedding, store=store)
    show({"rows": found}, describe_nearest(found), as_json)


def browse(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Default: any that is free.")] = 0,
    author: Author = None,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Serve the corpus browser on this machine alone, with no Airflow, until it is interrupted.

    Example: prep-ops browse --store corpora
    """
    from prep_ops.browser.alone import serve
    from prep_ops.store.opening import open_store

    def announce(address: str) -> None:
        show({"address": address}, [f"Open {address}"], as_json)
        sys.stdout.flush()

    serve(open_store(store), port, author or login_name(), announce)


def spec(ref: BuildRef, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """Print the spec that made a release, ready to build.

    Example: prep-ops spec cats@2026-05-01 > cats.yaml
    """
    from prep_ops.lookup.builds import open_build
    from prep_ops.lookup.spec import as_yaml, stored_spec

    contents = open_build(ref, store)
    settings = stored_spec(contents)
    show(settings, as_yaml(contents, settings).removesuffix("\n").split("\n"), as_json)


def diff(
    old: Annotated[
        str, typer.Argument(metavar="REF", help="The build to compare from.", autocompletion=completion.refs)
    ],
    new: Annotated[
        str, typer.Argument(metavar="REF", help="The build to compare with.", autocompletion=completion.refs)
    ],
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Count the rows added, changed and removed between two releases or refused builds.

    Example: prep-ops diff cats@2026-05-01 cats
    """
    from prep_ops.corpus.diff import diff_releases
    from prep_ops.lookup.builds import open_build, require_rows
    from prep_ops.lookup.index import Index, open_index

    before, after = (require_rows(open_build(ref, store)) for ref in (old, new))
    result: dict[str, Any] = {"from": before.manifest.id, "to": after.manifest.id}
    with open_index(before) as index:
        db = index.db
        difference = diff_releases(db, (before.corpus, before.manifest), (after.corpus, after.manifest))
        result |= (counts := difference.counts())
        for key, side, is_new in (("only_in_old", index, False), ("only_in_new", Index(after, db), True)):
            found = side.at(difference.first_positions(_EXAMPLES, is_new))
            result[key] = [{name: line[name] for name in ("id", "ref", "split", "text")} for line in found]
    lines = [f"{result['from']} to {result['to']}: " + ", ".join(f"{count:,} {kind}" for kind, count in counts.items())]
    for sign, key in (("-", "only_in_old"), ("+", "only_in_new")):
        lines += [
            f"{sign} {row['ref']} [{row['split'] or 'taken down'}] {(row['text'] or '')[:80]}".rstrip()
            for row in result[key]
        ]
    show(result, lines, as_json)
