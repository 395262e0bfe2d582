"""Steering `latest` by hand, and pinning releases."""

from prep_ops.errors import CheckError, InputError
from prep_ops.releases.contents import Contents
from prep_ops.releases.history import load_manifest, load_pointer, update_pointer
from prep_ops.releases.leases import building
from prep_ops.releases.model import Manifest, Pin, Pointer
from prep_ops.steps.checks import forget
from prep_ops.steps.export import refresh_exports
from prep_ops.store.documents import new_id
from prep_ops.store.repository import Repository
from prep_ops.upkeep.derive import derive, newest_spec


def refresh_spec_exports(corpus: Repository) -> None:
    if spec := newest_spec(corpus):
        refresh_exports(corpus, spec.exports)


def rollback(corpus: Repository, target: Manifest) -> str:
    """Point `latest` at a release, less anything taken down since, and hold it there. Gives the release's id."""
    if target.is_trial:
        raise InputError(f"{corpus.name}@{target.id} is a trial, which can never be latest")

    def change(_: Pointer) -> dict[str, object]:
        return {"release": derive(corpus, target, {}).id, "moved_by": new_id(), "is_held": True, "is_damaged": False}

    with building(corpus):
        _require_retained(corpus, target)
        for blob in Contents(corpus, target).blobs():
            if fault := corpus.fault(blob, rehash=False):
                raise CheckError(f"cannot roll back to a damaged release: {fault}")
        release = update_pointer(corpus, change).release
        refresh_spec_exports(corpus)
    return release


def resume(corpus: Repository) -> str:
    """Lift the hold. `latest` stays where it is until the next build, since the newest release may be the bad one."""
    return update_pointer(corpus, lambda _: {"is_held": False}).release


def pin(corpus: Repository, manifest: Manifest) -> None:
    with building(corpus):
        _require_retained(corpus, manifest)
        corpus.save(f"pins/{manifest.id}.json", Pin())


def unpin(corpus: Repository, manifest: Manifest) -> None:
    corpus.delete([f"pins/{manifest.id}.json"])


def repair(corpus: Repository, damaged: list[str]) -> None:
    """Forget a release's damaged files. The next build makes them again, and publishes even if nothing changed."""
    with building(corpus):
        forget(corpus, damaged)
        if load_pointer(corpus):
            update_pointer(corpus, lambda _: {"is_damaged": True})


def _require_retained(corpus: Repository, manifest: Manifest) -> None:
    if not load_manifest(corpus, manifest.id):
        raise InputError(f"{corpus.name}@{manifest.id} has just been retired")
