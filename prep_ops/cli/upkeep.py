"""Commands that look after releases."""

from typing import Annotated

import typer

from prep_ops.cli.arguments import AsJson, Name, Ref, StoreUrl
from prep_ops.cli.output import show
from prep_ops.progress import human_bytes


def rollback(ref: Ref, store: StoreUrl = None) -> None:
    """Point latest at an earlier release, and hold it there.

    Example: prep-ops rollback cats@2026-05-01
    """
    from prep_ops.releases.history import resolve
    from prep_ops.upkeep import pointer

    corpus, manifest = resolve(ref, store)
    release = pointer.rollback(corpus, manifest)
    less = "" if release == manifest.id else f" ({manifest.id} less what was taken down)"
    show(None, [f"{corpus.name} is now {release}{less}, and is held until `prep-ops resume {corpus.name}`"], False)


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
        list[str], typer.Argument(metavar="ITEM...", help="URLs or file names, row ids, or image SHA-256s.")
    ],
    purge: Annotated[
        bool, typer.Option("--purge", help="Also erase the bytes, and retire the releases that held them.")
    ] = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Publish a release without some images, and keep them out for good.

    Example: prep-ops takedown cats https://example.com/a.jpg --purge
    """
    from prep_ops.releases.history import open_corpus
    from prep_ops.upkeep.takedown import take_down

    result = take_down(open_corpus(name, store), items, purge)
    lines = [f"{name} is now {result['release']}, with {result['rows_taken_down']:,} rows taken down in all"]
    lines += [f"Not in the corpus, but barred from now on: {item}" for item in result["not_seen"]]
    if purge:
        lines.append(f"Erased the bytes, and retired {len(result['retired'])} releases")
    show(result, lines, as_json)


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
    """Merge small parts, retire old releases and free their space.

    Example: prep-ops gc cats --keep-last 3 --keep-days 7 --dry-run
    """
    from prep_ops.releases.history import open_corpus
    from prep_ops.upkeep.gc import collect

    result = collect(open_corpus(name, store), keep_last, keep_days, dry_run)
    line = (
        f"{'Would have' if dry_run else 'Have'} merged {result['merged_parts']} parts, "
        f"retired {len(result['retired'])} releases "
        f"and deleted {result['files']:,} files ({human_bytes(result['bytes'])})"
    )
    show(result, [f"Stopped for a build: {result['yielded']}" if result["yielded"] else line], as_json)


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
    from prep_ops.store.base import open_store
    from prep_ops.upkeep.pull import pull as copy_release

    result = copy_release(Contents(*resolve(ref, store)), open_store(to))
    line = (
        f"Pulled {result['release']} to {to}: copied {result['files_copied']:,} files "
        f"({human_bytes(result['bytes_copied'])}); {result['files_present']:,} were there. "
        f"Latest there: {result['latest']}"
    )
    show(result, [line], as_json)
