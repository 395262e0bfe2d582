"""Commands that look after releases."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from prep_ops.cli.arguments import AsJson, Name, Ref, StoreUrl
from prep_ops.cli.output import fail, show
from prep_ops.errors import InputError
from prep_ops.progress import human_bytes

_ITEMS_SHOWN = 20


def rollback(ref: Ref, store: StoreUrl = None) -> None:
    """Point latest at an earlier release, and hold it there.

    Example: prep-ops rollback cats@2026-05-01
    """
    from prep_ops.releases.history import resolve
    from prep_ops.upkeep import pointer

    corpus, manifest = resolve(ref, store)
    release, export_error = pointer.rollback(corpus, manifest)
    less = "" if release == manifest.id else f" ({manifest.id} less what was taken down)"
    show(None, [f"{corpus.name} is now {release}{less}, and is held until `prep-ops resume {corpus.name}`"], False)
    if export_error:
        fail(export_error, "the rollback is done, but an export failed: ")


def resume(name: Name, store: StoreUrl = None) -> None:
    """Let builds move latest again after a rollback.

    Example: prep-ops resume cats
    """
    from prep_ops.releases.history import open_corpus
    from prep_ops.upkeep import pointer

    show(None, [f"{name} is {pointer.resume(open_corpus(name, store))}, and the next build may move it"], False)


def pin(ref: Ref, store: StoreUrl = None) -> None:
    """Keep a release from gc.

    Example: prep-ops pin cats@2026-05-01
    """
    from prep_ops.releases.history import resolve
    from prep_ops.upkeep import pointer

    corpus, manifest = resolve(ref, store)
    pointer.pin(corpus, manifest)
    show(None, [f"Pinned {corpus.name}@{manifest.id}"], False)


def unpin(ref: Ref, store: StoreUrl = None) -> None:
    """Let gc retire a release again.

    Example: prep-ops unpin cats@2026-05-01
    """
    from prep_ops.releases.history import resolve
    from prep_ops.upkeep import pointer

    corpus, manifest = resolve(ref, store)
    pointer.unpin(corpus, manifest)
    show(None, [f"Unpinned {corpus.name}@{manifest.id}"], False)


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
        typer.Option(metavar="PATH", help="A list of items, one a line, or what sha256sum wrote. - is stdin."),
    ] = None,
    purge: Annotated[
        bool,
        typer.Option("--purge", help="Also erase the bytes and captions, and retire the releases that held them."),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Publish a release without some images, and keep them out for good.

    Example: prep-ops takedown cats https://example.com/a.jpg --purge
    """
    from prep_ops.fetch.inputs import open_inputs
    from prep_ops.releases.history import open_corpus
    from prep_ops.steps.items import read_items
    from prep_ops.store.scratch import scratch_folder
    from prep_ops.upkeep.takedown.takedown import take_down

    corpus, listed = open_corpus(name, store), []
    if file:
        with scratch_folder() as scratch, open_inputs(corpus, scratch) as inputs:
            if file == "-":
                (scratch / "list").write_bytes(sys.stdin.buffer.read())
            listed = list(read_items([inputs.file(str(scratch / "list") if file == "-" else file)]))
    if not (items or listed):
        raise InputError(
            f"{file} lists nothing" if file else "give the items to take down, or a list of them with --file"
        )
    result, export_error = take_down(corpus, items or [], purge, dry_run, listed)
    show(result | ({"error": str(export_error)} if export_error else {}), _describe_takedown(result), as_json)
    if export_error:
        fail(export_error, "the takedown is done, but an export failed: ")


def _describe_takedown(result: dict[str, Any]) -> Iterator[str]:
    name, rows, is_dry = result["name"], f"{result['rows_taken_down']:,} rows taken down in all", result["dry_run"]
    if is_dry:
        yield f"Would take down {result['images']:,} stored images, leaving {name} with {rows}"
    else:
        yield f"{name} is now {result['release']}, with {rows}" if result["release"] else f"{name} has no release yet"
    if result["children"]:
        verb = "would reach" if is_dry else "reached"
        yield f"It {verb} the corpora made from {name}: {', '.join(result['children'])}"
    for key, words in (
        ("not_seen", f"Not in the corpus, but {'would be ' * is_dry}barred from now on"),
        ("not_understood", "Neither a hash nor a known reference, so passed over"),
    ):
        yield from (f"{words}: {item}" for item in result[key][:_ITEMS_SHOWN])
        if (more := len(result[key]) - _ITEMS_SHOWN) > 0:
            yield f"{words}: {more:,} more, which --json lists"
    if result["purged"]:
        erased, retired = ("Would erase", "retire") if is_dry else ("Erased", "retired")
        yield f"{erased} the bytes and captions, and {retired} {len(result['retired'])} releases"
        yield from (f"  {name}@{release}" for release in result["retired"])
    yield "Would still be held by:" if is_dry else "Still held by:"
    yield from (f"  {place}" for place in result["still_held_by"])


def gc(
    name: Name,
    keep_last: Annotated[
        int | None, typer.Option(min=1, help="Releases to keep. Default: the spec's retention.")
    ] = None,
    keep_days: Annotated[
        float | None, typer.Option(min=0, max=1e5, help="Days to keep. Default: the spec's retention.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Retire old releases, free what nothing needs, and merge small parts.

    Example: prep-ops gc cats --keep-last 3 --keep-days 7 --dry-run
    """
    from prep_ops.releases.history import open_corpus
    from prep_ops.upkeep.gc.gc import collect_garbage

    result = collect_garbage(open_corpus(name, store), keep_last, keep_days, dry_run)
    tense = 0 if dry_run else 1
    lines = [
        f"{('Would retire', 'Retired')[tense]} {len(result['retired'])} releases and "
        f"{('delete', 'deleted')[tense]} {result['files']:,} files ({human_bytes(result['bytes'])})"
    ]
    lines += [f"Kept {name}@{release}, which a job is reading" for release in result["kept_for_readers"]]
    if result["merged_parts"]:
        lines.append(f"{('Would merge', 'Merged')[tense]} {result['merged_parts']:,} small parts")
    if result["compacted_parts"]:
        lines.append(f"{('Would rewrite', 'Rewrote')[tense]} {result['compacted_parts']:,} mostly dead parts")
    if result["yielded"]:
        lines = [
            *lines * bool(result["files"]),
            f"{('Would stop', 'Stopped')[tense]} for other work: {result['yielded']}",
        ]
    show(result, lines, as_json)


def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Delete a corpus for good, unless it is pinned, in use or a parent of another.

    Example: prep-ops delete cats --dry-run
    """
    from prep_ops.releases.history import open_corpus
    from prep_ops.upkeep.delete import delete_corpus

    result = delete_corpus(corpus := open_corpus(name, store), dry_run=True)
    what = f"{name}: {result['releases']:,} releases in {result['files']:,} files ({human_bytes(result['bytes'])})"
    what += f", and its {result['takedowns']:,} takedowns" * bool(result["takedowns"])
    if not dry_run:
        if not yes:
            print(f"Delete {what}? Pictures whose links have died cannot be had again. [y/N]", file=sys.stderr)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError("nothing was deleted; answer y, or add --yes")
        result = delete_corpus(corpus, dry_run=False)
    show(result, [f"{'Would delete' if dry_run else 'Deleted'} {what}"], as_json)


def pull(
    ref: Ref,
    to: Annotated[str, typer.Option(metavar="STORE", help="The store to copy into.")],
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Copy a release to another store, moving only the missing files.

    Example: prep-ops pull cats --store s3://bucket/corpora --to /data/corpora
    """
    from prep_ops.releases.contents import Contents
    from prep_ops.releases.history import resolve
    from prep_ops.store.opening import open_store
    from prep_ops.upkeep.pull import pull as copy_release

    result = copy_release(Contents(*resolve(ref, store)), open_store(to))
    line = (
        f"Pulled {result['release']} to {to}: copied {result['files_copied']:,} files "
        f"({human_bytes(result['bytes_copied'])}); {result['files_present']:,} were there. "
        f"Latest there: {result['latest']}"
    )
    show(result, [line], as_json)
