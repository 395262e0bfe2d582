"""What a threshold would do to a build, as far as its index can tell."""

from typing import NamedTuple

from prep_ops.browser.gallery import PICTURE
from prep_ops.browser.measures import Measure
from prep_ops.formats.sql import Relation, among
from prep_ops.lookup.index import Index
from prep_ops.spec.sections import Gates


class Prediction(NamedTuple):
    kept: int
    go: int
    without_value: int  # Those of `go` whose value is null, which fails a rule.
    come_back: int
    is_exact: bool  # False if other rules may still drop some of the rows that come back.
    refusal: float | None  # The gate `max_shrink`, if the build would not pass it.


def predict(index: Index, rows: Relation, measure: Measure, at: float, keeps_higher: bool) -> Prediction:
    db, settings = index.db, index.manifest.settings
    is_freed = f"fate = 'filtered' AND {among('rule', measure.replaced_rules(keeps_higher, settings['filters']))}"
    judged = db.view(
        f"""SELECT position, id, fate, rule, copy_of, {PICTURE} AS picture, sha256, hash(text, label) AS caption,
                   width::BIGINT * height AS pixels, ({measure.sql})::DOUBLE AS value, {is_freed} AS is_freed,
                   coalesce(value {">=" if keeps_higher else "<"} '{at!r}'::DOUBLE, false) AS passes
            FROM {rows} WHERE fate IN ('kept', 'duplicate', 'filtered')"""
    )
    ((kept, go, without_value, freed, unsampled, passing_copies),) = db.rows(
        f"""SELECT count(*) FILTER (fate = 'kept'), count(*) FILTER (fate = 'kept' AND NOT passes),
                   count(*) FILTER (fate = 'kept' AND value IS NULL), count(*) FILTER (is_freed AND passes),
                   count(*) FILTER (rule = 'sample' AND passes), count(*) FILTER (copy_of NOTNULL AND passes)
            FROM {judged}"""
    )
    # Where a picture goes, the largest of its copies that pass takes its place.
    copies = passing_copies and db.value(
        f"""SELECT coalesce(sum(captions), 0) FROM (
                SELECT arg_max(captions, pixels) AS captions FROM (
                    SELECT original.picture, count(DISTINCT copy.caption) AS captions, max(copy.pixels) AS pixels
                    FROM {judged} AS copy JOIN {judged} AS original ON original.id = copy.copy_of
                    WHERE copy.passes AND NOT original.passes GROUP BY original.picture, copy.sha256)
                GROUP BY picture)"""
    )
    come_back, sample = freed + copies, index.manifest.outputs.choices.sample or {}
    if count := sample.get("count"):
        come_back = min(come_back + unsampled, max(0, count - kept + go))
    is_exact = not freed and not any(value for key, value in sample.items() if key not in ("count", "seed"))
    most = Gates.model_validate(settings.get("gates", {})).max_shrink
    return Prediction(kept, go, without_value, come_back, is_exact, most if go - come_back > most * kept else None)
