"""Making a release from another one's listing and packs, without the source."""

from collections.abc import Callable

from prep_ops.releases.contents import Contents
from prep_ops.releases.history import manifest_path, move_marks, pointed_at, update_pointer
from prep_ops.releases.model import Basis, Manifest, Pointer
from prep_ops.spec.model import Spec
from prep_ops.steps.build import make_outputs
from prep_ops.steps.run import Run, unfinished_packs
from prep_ops.steps.validate import draft
from prep_ops.store.documents import new_id
from prep_ops.store.repository import Repository

Rewrite = Callable[[Manifest], dict[str, str]]


def derive(corpus: Repository, base: Manifest, replaced: dict[str, str]) -> Manifest:
    """`base` under today's tombstones, with some parts replaced; `base` itself if that changes nothing."""
    keys = [part.key for part in Contents(corpus, base).parts()]
    tombstones = corpus.names("tombstones")
    is_rewritten = any(key in replaced for key in keys)
    if tombstones == base.tombstones and not is_rewritten:
        return base
    fields = {name: getattr(base, name) for name in Basis.model_fields} | {"id": new_id(), "tombstones": tombstones}
    known = list(dict.fromkeys(replaced.get(key, key) for key in keys))
    run = Run(**fields, planned=fields["id"], known_parts=known)
    stale = unfinished_packs(corpus, run, [corpus.required_record("pack", key) for key in known])
    run = run.model_copy(update={"unfinished": [pack.key for pack in stale]})
    selection = make_outputs(corpus, run)
    if selection.content_digest == base.content_digest and not is_rewritten:
        return base
    manifest = draft(corpus, run, selection, previous=base)
    corpus.save(manifest_path(manifest.id), manifest)
    return manifest


def rederive_latest(corpus: Repository, rewrite: Rewrite = lambda _: {}) -> Manifest:
    """Replace `latest` with its derived release. A hold stays, and so does the order of builds."""
    base = None

    def change(pointer: Pointer) -> dict[str, object]:
        nonlocal base
        base = pointed_at(corpus, pointer)
        derived = derive(corpus, base, rewrite(base))
        return {} if derived.id == base.id else {"release": derived.id, "moved_by": derived.id}

    manifest = pointed_at(corpus, update_pointer(corpus, change))
    if base and base.id != manifest.id:
        move_marks(corpus, base.id, manifest.id)
    return manifest


def newest_spec(corpus: Repository) -> Spec | None:
    """The spec as it was last built. It can be newer than that of `latest`, since a quiet night publishes nothing."""
    for folder in ("runs", "releases"):
        for name in reversed(corpus.names(folder)):
            if (basis := corpus.load(Basis, f"{folder}/{name}.json")) and not basis.is_trial:
                return basis.spec
    return None
