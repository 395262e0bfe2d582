"""One takedown, from the items that were given to its report."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from prep_ops.errors import InputError, PrepOpsError
from prep_ops.formats.sql import database
from prep_ops.releases.family import CHILDREN, children, for_children
from prep_ops.releases.history import latest
from prep_ops.releases.leases import BusyError, building, live_leases
from prep_ops.releases.model import Manifest, Tombstone
from prep_ops.releases.tombstones import save_tombstone
from prep_ops.steps.items import canonical_item, tombstone_items
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.pointer import refresh_own_exports
from prep_ops.upkeep.revise import obey_takedowns
from prep_ops.upkeep.takedown.holders import lines_with_bytes, matching_rows, near_copies, still_held_by
from prep_ops.upkeep.takedown.identify import Identified, identify
from prep_ops.upkeep.takedown.purge import let_go_of_lent_files
from prep_ops.upkeep.takedown.purge import purge as erase


def take_down(
    corpus: Repository, items: list[str], purge: bool, dry_run: bool = False, listed: Iterable[str] = ()
) -> tuple[dict[str, Any], PrepOpsError | None]:
    """The report, and why the exports could not follow.

    One of `items` that means nothing stops it. One of `listed`, which come from a file, is only reported.
    """
    failure = None
    with nullcontext() if dry_run else building(corpus):
        with scratch_folder() as scratch, database(scratch) as db:
            found = identify(corpus, db, {*map(canonical_item, items), *listed}, scratch)
        _refuse_slips(corpus, items, found)
        tombstone = found.tombstone.model_copy(update={"is_purge": purge})
        if not dry_run:
            save_tombstone(corpus, tombstone)
            obey_takedowns(corpus)
        descendants = _descendants(corpus)
        if not dry_run:
            for child in descendants:
                with building(child):
                    save_tombstone(child, for_children(tombstone))
                    obey_takedowns(child)
            failure = next(filter(None, list(map(refresh_own_exports, (corpus, *descendants)))), None)
    retired = []
    if purge and not dry_run:
        try:
            retired = erase(corpus, tombstone)
            for child in descendants:
                erase(child, for_children(tombstone))
            for lender in [*reversed(descendants[:-1]), corpus] if descendants else ():
                let_go_of_lent_files(lender)
        except BusyError as busy:
            raise BusyError(
                f"the image is taken down, but not yet erased: {busy}; run the same command again later"
            ) from None
    manifest = latest(corpus)
    holding, packs, rows_to_go, copies = _holders(corpus, tombstone, manifest)
    if purge and dry_run:
        retired, holding, packs = holding, [], 0
    return {
        "name": corpus.name,
        "dry_run": dry_run,
        "release": manifest and manifest.id,
        "rows_taken_down": manifest.rows.dropped.get("taken_down", 0) + rows_to_go if manifest else 0,
        "images": len(tombstone.hashes),
        "not_seen": found.unseen,
        "not_understood": found.unknown,
        "purged": purge,
        "children": [child.name for child in descendants],
        "retired": retired,
        "still_held_by": [f"an export that failed: {failure}"] * bool(failure)
        + copies
        + still_held_by(corpus, holding, packs, purge),
    }, failure


def _descendants(corpus: Repository) -> list[Repository]:
    """Also those whose first plan is under way, and has not yet saved its run."""
    known = [child.corpus for child in children(corpus)]
    names = (path.removeprefix(f"{CHILDREN}/") for path in corpus.paths(CHILDREN))
    others = map(corpus.sibling, (name for name in names if name not in [each.name for each in known]))
    return known + [child for child in others if live_leases(child)]


def _refuse_slips(corpus: Repository, items: list[str], found: Identified) -> None:
    """A URL or a hash can be barred before it is ever listed; anything else unknown is a slip."""
    if unknown := [item for item in map(canonical_item, items) if item in found.unknown]:
        raise InputError(f"{corpus.name} has no row, URL or file {unknown[0]!r}; nothing was taken down")
    if len(items) == 1 and len(items[0]) == 32 and items[0].lower() in found.tombstone.unmatched:
        raise InputError(
            f"{corpus.name} has no row, URL or file {items[0]!r}; nothing was taken down. "
            f"If that is no row id but an MD5 to bar from now on, write md5:{items[0]}"
        )


def _holders(
    corpus: Repository, tombstone: Tombstone, current: Manifest | None
) -> tuple[list[str], int, int, list[str]]:
    """The releases and the number of packs that hold the images, the rows `latest` has yet to lose, and near copies."""
    with scratch_folder() as scratch, database(scratch) as db:
        barred = tombstone_items(db, tombstone)
        rows = matching_rows(corpus, db, list(corpus.load_all(Manifest, "releases")), barred, scratch)
        packs = len(lines_with_bytes(corpus, db, barred, scratch))
        copies = near_copies(corpus, db, current, barred, scratch)
    kept, to_go = rows.get(current.id, (0, 0)) if current else (0, 0)
    holding = [release for release, (held, _) in rows.items() if held]
    return holding, packs, to_go if kept or tombstone.is_purge else 0, copies
