"""Clean-up: merge small parts, retire old releases, and delete what nothing needs."""

from datetime import UTC, datetime, timedelta
from typing import Any

from prep_ops.releases.history import load_pointer, pointed_at
from prep_ops.releases.leases import BusyError, building, deleting, live_leases
from prep_ops.releases.model import Manifest
from prep_ops.spec.sections import Retention
from prep_ops.store.documents import id_time
from prep_ops.store.repository import Repository
from prep_ops.upkeep.derive import newest_spec, rederive_latest
from prep_ops.upkeep.rewrite import merge_groups, rewrite_packs
from prep_ops.upkeep.sweep import Garbage, delete_garbage, find_garbage


def collect(
    corpus: Repository, keep_last: int | None = None, keep_days: float | None = None, dry_run: bool = False
) -> dict[str, Any]:
    """`yielded` names the build that made it stop, if one did. A later run picks up where it left off."""
    spec = newest_spec(corpus)
    usual = spec.retention if spec else Retention()
    retention = Retention(
        keep_last=keep_last or usual.keep_last, keep_days=usual.keep_days if keep_days is None else keep_days
    )
    report = {
        "name": corpus.name,
        "dry_run": dry_run,
        "yielded": None,
        "merged_parts": 0,
        "retired": [],
        "files": 0,
        "bytes": 0,
    }
    try:
        report["merged_parts"] = _merge(corpus, dry_run)
        if dry_run:
            retired, garbage = _survey(corpus, retention)
        else:
            with deleting(corpus) as check:
                retired, garbage = _survey(corpus, retention)
                delete_garbage(corpus, garbage, check)
    except BusyError as busy:
        return report | {"yielded": str(busy)}
    return report | {"retired": retired, "files": len(garbage.files), "bytes": sum(garbage.files.values())}


def _merge(corpus: Repository, dry_run: bool) -> int:
    """Merging deletes nothing, so it holds only a builder's lease and no build has to wait for it."""
    pointer = load_pointer(corpus)
    if not pointer or pointer.is_held or pointer.is_damaged:
        return 0
    count = sum(map(len, merge_groups(corpus, pointed_at(corpus, pointer))))
    if not count or dry_run:
        return count
    if leases := live_leases(corpus):
        raise BusyError(f"{corpus.name} is in use ({corpus.describe(f'leases/{leases[0]}.json')})")

    def rewrite(base: Manifest) -> dict[str, str]:
        merged = [(group, rewrite_packs(corpus, group).key) for group in merge_groups(corpus, base)]
        return {pack.key: key for group, key in merged for pack in group}

    with building(corpus):
        rederive_latest(corpus, rewrite)
    return count


def _survey(corpus: Repository, retention: Retention) -> tuple[list[str], Garbage]:
    pointer = load_pointer(corpus)
    manifests = list(corpus.load_all(Manifest, "releases"))
    cutoff = datetime.now(UTC) - timedelta(days=retention.keep_days)
    kept = {
        *corpus.names("pins"),
        *[manifest.id for manifest in manifests if not manifest.is_trial][-retention.keep_last :],
    }
    kept |= {manifest.id for manifest in manifests if manifest.created > cutoff}
    if pointer:
        kept.add(pointed_at(corpus, pointer).id)
    retired = [manifest.id for manifest in manifests if manifest.id not in kept]
    garbage = find_garbage(corpus, [manifest for manifest in manifests if manifest.id in kept], retired)
    settled = (name for name in corpus.names("refused") if pointer and name < pointer.planned)
    garbage.documents.append([f"refused/{name}.json" for name in settled if id_time(name) <= cutoff])
    return retired, garbage
