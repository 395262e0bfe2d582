"""Damaged files are kept under `damaged/`, where a person can look at them and a later repair can still read them."""

from collections.abc import Iterable

from prep_ops.store.base import file_sha256
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

ASIDE = "damaged"


def copy_aside(corpus: Repository, path: str) -> str | None:
    """Where the copy is, or None if there is no such file."""
    if not (entry := corpus.store.stat(corpus.key(path))):
        return None
    with scratch_folder(needs=entry.size) as scratch:
        corpus.store.download(entry.key, scratch / "file")
        sha256 = file_sha256(scratch / "file")
        aside = f"{ASIDE}/{sha256[:8]}-{path.replace('/', '-')}"
        corpus.store.upload(corpus.key(aside), scratch / "file", sha256)
    return aside


def move_aside(corpus: Repository, paths: Iterable[str]) -> None:
    for path in paths:
        copy_aside(corpus, path)
        corpus.delete([path])
