"""Commands about whole corpora: which a store holds, and cleaning, renaming and deleting them."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from prep_ops.cli import completion
from prep_ops.cli.arguments import AsJson, DryRun, Name, StoreUrl
from prep_ops.cli.output import fail, show, table
from prep_ops.errors import InputError, PrepOpsError
from prep_ops.progress import counted, human_age, human_bytes


def list_(
    store: StoreUrl = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Do not work out what gc would free, which reads every corpus's tables.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List a store's corpora: rows, age, state, bytes by kind, and what gc would free.

    Example: prep-ops list --store corpora
    """
    from prep_ops.lookup.corpora import describe_store
    from prep_ops.store.opening import open_store

    result = describe_store(open_store(store), with_gc=not quick)
    show(result, _describe_store(result), as_json)


def _describe_store(result: dict[str, Any]) -> Iterator[str]:
    corpora = result["corpora"]
    if not corpora:
        yield f"{result['store']} holds no corpus"
        return
    kinds = [kind for kind in corpora[0]["bytes_by_kind"] if any(each["bytes_by_kind"][kind] for each in corpora)]
    rows = (
        (
            each["name"],
            each["state"],
            f"{each['rows']:,}",
            "" if each["age_seconds"] is None else human_age(each["age_seconds"]),
            *(human_bytes(size) for size in (each["bytes"], *map(each["bytes_by_kind"].get, kinds))),
            "?" if each["gc_would_free"] is None else human_bytes(each["gc_would_free"]),
        )
        for each in corpora
    )
    header = ("NAME", "STATE", "ROWS", "BUILT", "TOTAL", *map(str.upper, kinds), "GC FREES")
    yield from table(header, rows, numbers={2, *range(4, len(header))})
    if result["shared_bytes"]:
        yield f"Upstream files that all corpora share: {human_bytes(result['shared_bytes'])}"
    yield from (f"{each['name']}: {note}" for each in corpora for note in each["notes"][:3])


def gc(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="The corpus's name.", autocompletion=completion.names)
    ] = None,
    keep_last: Annotated[
        int | None, typer.Option(min=1, help="Releases to keep. Default: the spec's retention.")
    ] = None,
    keep_days: Annotated[
        float | None, typer.Option(min=0, max=1e5, help="Days to keep. Default: the spec's retention.")
    ] = None,
    dry_run: DryRun = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
    every_corpus: Annotated[bool, typer.Option("--all", help="Clean every corpus in the store.")] = False,
) -> None:
    """Retire old releases, free what nothing needs, and merge small parts.

    Example: prep-ops gc cats --keep-last 3 --keep-days 7 --dry-run
    """
    from prep_ops.api import upkeep
    from prep_ops.corpus.family import children_first
    from prep_ops.store.opening import open_store

    def clean(name: str) -> dict[str, Any]:
        return upkeep.gc(name, keep_last=keep_last, keep_days=keep_days, dry_run=dry_run, store=store).model_dump()

    if every_corpus == (name is not None):
        raise InputError("give either a corpus's name or --all")
    if name is not None:
        result = clean(name)
        return show(result, _describe_gc(result), as_json)
    results, lines, failures = [], list[str](), []
    for corpus in children_first(opened := open_store(store)):
        try:
            results.append(result := clean(corpus.name))
            lines += (f"{corpus.name}: {line}" for line in _describe_gc(result))
        except PrepOpsError as error:  # One corpus's trouble must not keep the others from being cleaned.
            results.append({"name": corpus.name, "error": str(error)})
            lines.append(f"{corpus.name}: Failed: {error}")
            failures.append((corpus.name, error))
    total = sum(each.get("bytes", 0) for each in results)
    lines.append(f"{'Would free' if dry_run else 'Freed'} {human_bytes(total)} of {opened.url}")
    show({"dry_run": dry_run, "bytes": total, "corpora": results}, lines, as_json)
    if failures:
        fail(failures[0][1], f"{', '.join(name for name, _ in failures)} could not be cleaned: ")
    return None


def _describe_gc(result: dict[str, Any]) -> list[str]:
    def did(present: str, past: str) -> str:
        return f"Would {present}" if result["dry_run"] else past

    releases, files = counted(len(result["retired"]), "release"), counted(result["files"], "file")
    lines = {
        f"{did('retire', 'Retired')} {releases}": result["retired"],
        f"{did('delete', 'Deleted')} {files} ({human_bytes(result['bytes'])})": result["files"],
        **{f"Kept {result['name']}@{each}, which a job is reading": True for each in result["kept_for_readers"]},
        f"{did('merge', 'Merged')} {counted(result['merged_parts'], 'small part')}": result["merged_parts"],
        f"{did('rewrite', 'Rewrote')} {counted(result['compacted_parts'], 'mostly dead part')}": result[
            "compacted_parts"
        ],
        f"{did('stop', 'Stopped')} for other work: {result['yielded']}": result["yielded"],
    }
    return [line for line, applies in lines.items() if applies] or ["Nothing to clean up"]


def _extent(result: dict[str, Any]) -> str:
    files = f"{counted(result['files'], 'file')} ({human_bytes(result['bytes'])})"
    return f"{counted(result['releases'], 'release')} in {files}"


def rename(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The corpus's name.", autocompletion=completion.names)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")],
    dry_run: DryRun = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Give a corpus another name, unless it is in use or a parent of another.

    Example: prep-ops rename cats felines --dry-run
    """
    from prep_ops.store.opening import open_store
    from prep_ops.upkeep.rename import rename_corpus

    result = rename_corpus(open_store(store), old, new, dry_run)
    lines = [
        f"{'Would rename' if dry_run else 'Renamed'} {old} to {new}: {_extent(result)}",
        f"Set `name: {new}` in its spec{' as well' * dry_run}, or the next build will start {old} again from nothing.",
    ]
    show(result, lines, as_json)


def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: DryRun = False,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """Delete a corpus for good, unless it is pinned, in use or a parent of another.

    Example: prep-ops delete cats --dry-run
    """
    from prep_ops.corpus.history import open_corpus
    from prep_ops.upkeep.delete import delete_corpus

    result = delete_corpus(corpus := open_corpus(name, store), dry_run=True)
    takedowns = result["takedowns"]
    what = f"{name}: {_extent(result)}" + f", and {counted(takedowns, 'takedown')}" * bool(takedowns)
    if not dry_run:
        if not yes:
            print(f"Delete {what}? Pictures whose links have died cannot be had again. [y/N]", file=sys.stderr)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError("nothing was deleted; answer y, or add --yes")
        result = delete_corpus(corpus, dry_run=False)
    show(result, [f"{'Would delete' if dry_run else 'Deleted'} {what}"], as_json)


def migrate(dry_run: DryRun = False, store: StoreUrl = None, as_json: AsJson = False) -> None:
    """Bring every corpus of a store to the current format. If it is stopped, run it again.

    Example: prep-ops migrate --store s3://bucket/corpora --dry-run
    """
    from prep_ops.migration.migrate import migrate as migrate_store
    from prep_ops.store.documents import FORMAT_VERSION
    from prep_ops.store.opening import open_store

    result = migrate_store(open_store(store), dry_run)
    lines = [
        f"{'Would migrate' if dry_run else 'Migrated'} {each['name']} from format {each['format']}: "
        f"{counted(each['releases'], 'release')}, {counted(each['parts'], 'part')}"
        for each in result["corpora"]
        if each["format"] < FORMAT_VERSION
    ]
    advice = ["`prep-ops gc --all` deletes the files that only the old format needed"] * (not dry_run)
    show(result, [*lines, *advice] if lines else [f"All of {result['store']} has format {FORMAT_VERSION}"], as_json)
