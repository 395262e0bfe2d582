"""Commands that look after releases."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from prep_ops.cli.arguments import AsJson, DryRun, Name, Ref, StoreUrl
from prep_ops.cli.output import fail, outcome, show
from prep_ops.progress import counted, human_bytes

_ITEMS_SHOWN = 20


def rollback(ref: Ref, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """Point latest at an earlier release, and hold it there.

    Example: prep-ops rollback cats@2026-05-01
    """
    from prep_ops.corpus.history import resolve
    from prep_ops.upkeep import pointer

    corpus, manifest = resolve(ref, store)
    release, export_error = pointer.rollback(corpus, manifest)
    less = "" if release == manifest.id else f" ({manifest.id} less what was taken down)"
    line = f"Latest is now {corpus.name}@{release}{less}, and is held there until `prep-ops resume {corpus.name}`"
    result = {"name": corpus.name, "release": release, "held": True}
    show(result | ({"error": str(export_error)} if export_error else {}), [line], as_json)
    if export_error:
        fail(export_error, "the rollback is done, but an export failed: ")


def resume(name: Name, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """Let builds move latest again after a rollback.

    Example: prep-ops resume cats
    """
    from prep_ops.corpus.history import open_corpus
    from prep_ops.upkeep import pointer

    release = pointer.resume(open_corpus(name, store))
    line = f"Latest is {name}@{release}, and the next build may move it"
    show({"name": name, "release": release, "held": False}, [line], as_json)


def pin(ref: Ref, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """Keep a release from gc.

    Example: prep-ops pin cats@2026-05-01
    """
    from prep_ops.corpus.history import resolve
    from prep_ops.upkeep import pointer

    corpus, manifest = resolve(ref, store)
    pointer.pin(corpus, manifest)
    result = {"name": corpus.name, "release": manifest.id, "pinned": True}
    show(result, [f"Pinned {corpus.name}@{manifest.id}"], as_json)


def unpin(ref: Ref, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """Let gc retire a release again.

    Example: prep-ops unpin cats@2026-05-01
    """
    from prep_ops.corpus.history import resolve
    from prep_ops.upkeep import pointer

    corpus, manifest = resolve(ref, store)
    ref = f"{corpus.name}@{manifest.id}"
    line = f"Unpinned {ref}" if manifest.id in corpus.names("pins") else f"{ref} was not pinned"
    pointer.unpin(corpus, manifest)
    show({"name": corpus.name, "release": manifest.id, "pinned": False}, [line], as_json)


def takedown(
    name: Name,
    items: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ITEM...", help="URLs, file names or row ids; or MD5s, SHA-1s or SHA-256s of images or URLs."
        ),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A list of items, in any format, or what sha256sum wrote. - is stdin."),
    ] = None,
    purge: Annotated[
        bool,
        typer.Option("--purge", help="Also erase the bytes and captions, and retire the releases that held them."),
    ] = False,
    dry_run: DryRun = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Publish a release without some images and their near copies, and keep them out.

    Example: prep-ops takedown cats https://example.com/a.jpg --purge
    """
    from prep_ops.api import upkeep
    from prep_ops.store.scratch import scratch_folder

    with scratch_folder() as scratch:
        if file == "-":
            Path(file := f"{scratch}/stdin").write_bytes(sys.stdin.buffer.read())
        result, failure = outcome(
            upkeep.takedown, name, items or [], file=file, purge=purge, dry_run=dry_run, store=store
        )
    show(result, _describe_takedown(result), as_json)
    if failure:
        fail(failure)


def _describe_takedown(result: dict[str, Any]) -> Iterator[str]:
    name, is_dry = result["name"], result["dry_run"]
    rows = f"{counted(result['rows_taken_down'], 'row')} taken down in all"
    if is_dry:
        yield f"Would take down {counted(result['images'], 'stored image')}, leaving {name} with {rows}"
    else:
        yield (
            f"Latest is now {name}@{result['release']}, with {rows}"
            if result["release"]
            else f"Noted the takedown; {name} has no release yet"
        )
    if copies := result["near_copies"]:
        yield f"That covers {counted(len(copies), 'near copy', 'near copies')}, whose SHA-256s --json lists"
    if result["children"]:
        verb = "would reach" if is_dry else "reached"
        yield f"It {verb} the corpora made from {name}: {', '.join(result['children'])}"
    for key, words in (
        ("not_seen", f"Not in the corpus, but {'would be ' * is_dry}barred from now on"),
        ("not_understood", "No row has this name, so it was passed over"),
    ):
        yield from (f"{words}: {item}" for item in result[key][:_ITEMS_SHOWN])
        if (more := len(result[key]) - _ITEMS_SHOWN) > 0:
            yield f"{words}: {more:,} more, which --json lists"
    if result["purged"]:
        erased, retired = ("Would erase", "retire") if is_dry else ("Erased", "retired")
        releases = [*(f"{name}@{release}" for release in result["retired"]), *result["retired_in_children"]]
        but = " but for what is named below," * ("error" in result)
        yield f"{erased} the bytes and captions,{but} and {retired} {counted(len(releases), 'release')}"
        yield from (f"  {ref}" for ref in releases)
    yield "Would still be held by:" if is_dry else "Still held by:"
    yield from (f"  {place}" for place in result["still_held_by"])


def pull(
    ref: Ref,
    to: Annotated[str, typer.Option(metavar="STORE", help="The store to copy into.")],
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Copy a release to another store, moving only the missing files.

    Example: prep-ops pull cats --store s3://bucket/corpora --to /data/corpora
    """
    from prep_ops.corpus.history import resolve
    from prep_ops.reading.contents import Contents
    from prep_ops.store.opening import open_store
    from prep_ops.upkeep.pull import pull as copy_release

    result = copy_release(Contents(*resolve(ref, store)), open_store(to))
    copied = f"copied {counted(result['files_copied'], 'file')} ({human_bytes(result['bytes_copied'])})"
    lines = [
        f"Pulled {ref.partition('@')[0]}@{result['release']} to {to}: "
        + (copied if result["files_copied"] else "every file was there already"),
        *[f"Latest there is {result['latest']}"] * (result["latest"] not in (None, result["release"])),
    ]
    show(result, lines, as_json)
