"""What a plan has to say of `images.keep: shrunk`."""

from collections.abc import Iterator

from prep_ops.corpus.history import latest
from prep_ops.corpus.manifest import Outputs
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.shortfall import in_words, may_fall_short
from prep_ops.errors import InputError
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.progress import counted
from prep_ops.store.repository import Repository

_USUAL_RATIO = 2  # Few photographs are longer than this.


def require_what_is_asked(corpus: Repository, count: int, first: PackRecord, outputs: Outputs) -> None:
    """Of so many pictures that fall short and are not fetched again, and the first pack that has one.

    Once `latest` has asked for as much, the pictures that still fall short are those whose links have died.
    """
    if not (kept := first.facts.shrunk_with):
        return
    before = current.outputs.decoding if (current := latest(corpus)) else kept
    # Colours alone are not worth the loss of a night's build.
    if may_fall_short(before._replace(to_srgb=outputs.decoding.to_srgb), outputs.decoding):
        raise InputError(
            f"the store has {counted(count, 'picture')} only as shrunk with `images: {in_words(kept)}`. "
            f"`images: {in_words(outputs.decoding)}` asks for more, which needs a refetch: "
            "build once with --refetch, or in Airflow with `refetch`"
        )


def packs_shrunk_with(packs: Records[PackRecord], settings: DecodeSettings | None) -> Records[PackRecord]:
    """With None, those of originals."""
    return packs.take(packs.numbers_by(lambda facts: facts.shrunk_with).get(settings, ()))


def shrinking_warnings(outputs: Outputs, packs: Records[PackRecord]) -> Iterator[str]:
    decoding, resizing = outputs.decoding, outputs.resizing
    if not decoding.shrinks:
        return
    if originals := sum(packs_shrunk_with(packs, None).counts("fetched")):
        yield f"the store keeps {counted(originals, 'original')} from before `keep: shrunk` was set"
    if decoding.max_side and resizing and resizing.shape != "pad":
        size = max(map(int, resizing.sizes))
        if decoding.max_side < _USUAL_RATIO * size:
            yield (
                f"with images.max_side: {decoding.max_side}, a long picture is kept with fewer pixels than the "
                f"size {size} needs. A size that is made after the download enlarges it; `short_side: {size}` and a "
                "refetch would avoid that"
            )
