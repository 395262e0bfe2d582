"""`images.keep: shrunk`: the bytes of the image column go into the part's pack, in place of the originals."""

from collections.abc import Collection, Iterator
from typing import Any

from prep_ops.columns.computing import NewChunks
from prep_ops.columns.decoding import decoded, jobs_in, wanted_of
from prep_ops.columns.kinds import columns_of, recipe_for
from prep_ops.corpus.ledger import LedgerLine, item_of
from prep_ops.formats.pack import PackWriter
from prep_ops.imaging.settings import FILE_HASHES, Value
from prep_ops.spans import read_span
from prep_ops.steps.session import Session

_OF_THE_ATTEMPT = ("picture", "ref", "attempts", "checked_at")


def shrunk_lines(
    session: Session,
    originals: PackWriter,
    lines: list[LedgerLine],
    kept: PackWriter,
    chunks: NewChunks,
    stored_before: Collection[bytes],
) -> Iterator[LedgerLine]:
    """The ledger of `kept`. This is the only decode of the originals, so it also gives the other columns."""
    recipe = recipe_for(session.run, columns := [each for each in columns_of(session.run) if each.runs_on == "convert"])
    recipe = recipe._replace(outputs=(FILE_HASHES, *recipe.outputs))
    results = decoded(session.pool, jobs_in(originals, wanted_of(lines)), recipe)
    changes: dict[bytes, dict[str, Any]] = {}  # By item.
    for line in lines:
        if (item := line.item) and item not in changes:
            wanted, (hashes, image, *others) = next(results)
            if image.reason:
                failed = line.without_bytes(image.reason, image.detail, image.is_transient)
                changes[item] = {name: each for name, each in failed._asdict().items() if name not in _OF_THE_ATTEMPT}
            else:
                # Lines from an earlier try are already shrunk, and are carried over.
                data = image.data or read_span(originals.path, wanted.offset, wanted.length)
                place = kept.add(data, image.value["sha256"])
                changes[item] = {"kept_sha256": place.sha256, "offset": place.offset, "length": place.length}
                changes[item]["checksum"] = place.quick
                if not line.kept_sha256:
                    sides = {side: image.value[side] for side in ("width", "height")}
                    changes[item] |= {"file_bytes": line.length, **sides, **hashes.value}
                as_kept = wanted._replace(item=item_of(wanted.sha256, wanted.crop, place.sha256))
                chunks.add(as_kept, columns, [Value(image.value | {"sha256": None}), *others])
        new = line._replace(**changes[item]) if item else line
        # A newer line wins over the old bytes, so it has to be a picture.
        if not (item and new.reason not in (None, "empty_crop") and line.picture in stored_before):
            yield new
