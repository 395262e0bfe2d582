"""Shrunk pictures of which the store has less than a spec now asks for. Only a refetch can mend that."""

from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import PackRecord
from prep_ops.formats.sql import among
from prep_ops.imaging.settings import DecodeSettings

_NO_BOUND = 2**31


def _scale_sql(settings: DecodeSettings) -> str:
    short, long = settings.short_side or _NO_BOUND, settings.max_side or _NO_BOUND
    return f"least(1, {short} / least(width, height), {long} / greatest(width, height))"


def _encoding_falls_short(kept: DecodeSettings, asked: DecodeSettings) -> bool:
    is_too_lossy = kept.reencode != "png" and (asked.reencode == "png" or asked.quality > kept.quality)
    return not asked.shrinks or is_too_lossy or kept.to_srgb != asked.to_srgb


def may_fall_short(kept: DecodeSettings, asked: DecodeSettings) -> bool:
    sides = (kept.short_side, asked.short_side or asked.max_side), (kept.max_side, asked.max_side)
    is_smaller = any(ours and ours < (theirs or _NO_BOUND) for ours, theirs in sides)
    return kept.shrinks and (is_smaller or _encoding_falls_short(kept, asked))


def falls_short(packs: Records[PackRecord], asked: DecodeSettings, number: str) -> str | None:
    """SQL over a picture's true `width` and `height`, and its pack's `number`. None where no picture can."""
    by_settings = packs.numbers_by(lambda facts: facts.shrunk_with)
    numbers = {kept: some for kept, some in by_settings.items() if kept and may_fall_short(kept, asked)}
    conditions = (
        f"{among(number, some)} AND ({_encoding_falls_short(kept, asked)} OR {_scale_sql(asked)} > {_scale_sql(kept)})"
        for kept, some in numbers.items()
    )
    return f"(width IS NOT NULL AND ({' OR '.join(conditions)}))" if numbers else None


def in_words(settings: DecodeSettings) -> str:
    keys = ("keep", "short_side", "max_side", "quality", "reencode", "to_srgb") if settings.shrinks else ("keep",)
    shown = (
        key for key in keys if key in ("keep", "quality") or getattr(settings, key) != getattr(DecodeSettings(), key)
    )
    return "{" + ", ".join(f"{key}: {str(getattr(settings, key)).lower()}" for key in shown) + "}"
