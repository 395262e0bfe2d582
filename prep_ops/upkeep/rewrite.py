"""Writing a new part from old ones: to merge small parts, or to erase images."""

from collections import defaultdict
from collections.abc import Callable

from prep_ops.formats.pack import PackWriter
from prep_ops.releases.contents import Contents
from prep_ops.releases.model import Manifest
from prep_ops.steps.cut import PART_BYTES
from prep_ops.steps.packing import LedgerLine, commit_pack, copy_lines
from prep_ops.store.documents import Record, digest
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

# A part is small while it fills less than this share of both caps.
_SMALL = 0.25


def rewrite_packs(
    corpus: Repository, packs: list[Record], erase: Callable[[LedgerLine], bool] | None = None, why: object = None
) -> Record:
    """Lines keep their times, so each picture's newest success stays the newest."""
    key = digest([(pack.key, pack.files["ledger"].sha256) for pack in packs], why)
    if record := corpus.record("pack", key):
        return record
    with scratch_folder(needs=sum(pack.files["pack"].size for pack in packs)) as scratch:
        with PackWriter(scratch / "images.pack") as writer:
            lines = [line for pack in packs for line in copy_lines(corpus, pack, writer, scratch, erase)]
        stands_for = [key for pack in packs for key in (pack.key, *pack.facts.get("stands_for", ()))]
        return commit_pack(corpus, key, writer, lines, {"policy": packs[0].facts["policy"], "stands_for": stands_for})


def merge_groups(corpus: Repository, manifest: Manifest) -> list[list[Record]]:
    """The small parts of a release, in groups that each fit one part."""
    small: dict[str, list[tuple[float, Record]]] = defaultdict(list)
    for part in Contents(corpus, manifest).parts():
        pack = corpus.required_record("pack", part.key)
        fill = max(
            pack.counts["pictures"] / manifest.spec.part_size, sum(blob.size for blob in part.blobs()) / PART_BYTES
        )
        if fill < _SMALL:
            small[digest(pack.facts["policy"])].append((fill, pack))
    groups: list[list[Record]] = []
    for alike in small.values():
        room = 0.0
        for fill, pack in sorted(alike, key=lambda item: item[1].created):
            if fill > room:
                groups.append([])
                room = 1
            groups[-1].append(pack)
            room -= fill
    return [group for group in groups if len(group) > 1]
