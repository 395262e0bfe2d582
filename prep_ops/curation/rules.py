"""The rules that drop rows, in order. The first that matches a row gives it its fate, and leaves its name."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

from prep_ops.corpus.barred import Items
from prep_ops.corpus.columns import DIGESTS_COLUMN
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.curation.conditions import conditions_before
from prep_ops.curation.decisions import has_verdict
from prep_ops.curation.judging import Judging
from prep_ops.curation.levels import dropped_in, stage_identity
from prep_ops.curation.placeholders import placeholders
from prep_ops.curation.sample import is_by_lot_alone, not_sampled, sample_identity
from prep_ops.curation.splits import rows_apart_from_their_group
from prep_ops.errors import REVIEW
from prep_ops.formats.sql import Relation, among
from prep_ops.formats.tables import CONTENT, ROW_ID
from prep_ops.spec.levels import Stage

# Not a fate: `select` refuses a run that has such a row.
UNFETCHED = "unfetched"
NEAR = "near"
SIGNAL_RULES = "signals"


class Phase(Enum):
    BEFORE = "before the download: it sees the listing's columns, and saves the download"
    AFTER = "after it: it also sees the picture's `sha256`, `width` and `height`"
    ACROSS = "last, on all the rows that are still kept: it gives a query in place of a condition"


@dataclass(frozen=True)
class Rule:
    name: str
    phase: Phase
    fate: str  # SQL.
    setting: Callable[[BuildInputs], Any]  # Plain data. None, or an empty list, turns the rule off.
    # From the setting: SQL that is true of a row to drop. A rule across rows gets the judged rows instead. Its query
    # gives each `position` to drop, with any of the columns of `_NO_VERDICTS`; or a kept one and its `new_split`.
    drops: Callable[[Any, Judging], str]
    detail: str | None = None  # SQL; the rule's name when left out.
    named_by: str | None = None  # SQL for the name that it leaves, where that is not its own.
    revision: int = 1  # Raise it when the same setting should drop other rows.
    # For a rule across rows: whether a verdict follows from the rows with one image, or with its copies, alone.
    # Only then can `select` be shared, or leave rows unjudged.
    stays_among_copies: Callable[[BuildInputs], bool] = lambda _: True
    yields_to_keep: bool = False  # Whether a person's decision to keep a picture overrides it.


def _filter(name: str, phase: Phase, condition: str) -> Rule:
    """A rule for the number `filters.<name>`."""
    return Rule(
        name,
        phase,
        "'filtered'",
        lambda build: build.outputs.choices.filters.get(name),
        lambda limit, _: f"{condition} {float(limit)}",
        yields_to_keep=True,
    )


def _passed_on(name: str, phase: Phase, reason: str, detail: str) -> Rule:
    """A rule for the verdict that an earlier step has already given."""
    return Rule(name, phase, reason, lambda _: True, lambda *_: f"{reason} IS NOT NULL", detail)


def _is_listed(_: Any, judging: Judging) -> str:
    """By its reference or its id. Rows that are alike in everything go together, whichever of their ids is given."""
    items = judging.exclusions
    if 32 not in items.hash_lengths:
        return items.has_ref()
    later = judging.db.table(
        f"""SELECT content FROM (
                SELECT content, unnest(range(1, alike)) AS occurrence
                FROM (SELECT DISTINCT content, alike FROM {judging.occurrences()}))
            WHERE {items.has(ROW_ID)}"""
    )
    return f"{items.has_ref()} OR {items.has(CONTENT)} OR content IN (FROM {later})"


def _has_image(items: Items, judging: Judging) -> str:
    condition = items.has("lower(hex(sha256))", "lower(hex(converted_sha256))")
    if judging.build.hash_lengths:
        digests = f"SELECT item AS its_item, unnest(value) AS digest FROM {judging.values.lines(DIGESTS_COLUMN)}"
        condition += f" OR item IN (SELECT its_item FROM ({digests}) WHERE {items.has('digest')})"
        condition += f" OR {items.has('lower(hex(md5))', 'lower(hex(sha1))')}"
    return condition


def _copies(judged: Relation, _: Judging) -> str:
    """Of one image's rows, those of one picture and one split stay: a held-out one if there is one, else the first."""
    kept = f"(FROM {judged} WHERE fate = 'kept')"
    order = "ORDER BY NOT is_held_out, position"
    return f"""
        SELECT position, CASE WHEN (picture, split) = winner THEN first_of_caption ELSE first_of_image END AS copy_of
        FROM (SELECT position, picture, split,
                     first_value((picture, split)) OVER image AS winner,
                     first_value(position) OVER image AS first_of_image,
                     first_value(position) OVER (PARTITION BY picture, caption {order}) AS first_of_caption
              FROM {kept} WHERE hash(sha256) IN (
                  SELECT hash(sha256) FROM {kept} GROUP BY ALL HAVING count(*) > 1)
              WINDOW image AS (PARTITION BY sha256, region {order}))
        WHERE copy_of != position"""


def _leaks(judged: Relation, judging: Judging) -> str:
    from prep_ops.curation.copies.leaks import leaks

    return leaks(judging, judged)


def _near_copies(judged: Relation, judging: Judging) -> str:
    from prep_ops.curation.copies.groups import near_copies

    return near_copies(judging, judged)


def _moved_to_their_copies(judged: Relation, judging: Judging) -> str:
    from prep_ops.curation.copies.held_out import moved_to_their_copies

    return moved_to_their_copies(judging, judged)


def _copies_across_splits(judged: Relation, judging: Judging) -> str:
    from prep_ops.curation.copies.held_out import copies_across_splits

    return copies_across_splits(judging, judged)


def _has_a_mark(_: Any, judging: Judging) -> str:
    from prep_ops.curation.copies.marks import marked_images
    from prep_ops.curation.copies.matching import Matcher

    return among("lower(hex(sha256))", marked_images(judging.db, Matcher.of(judging).views, judging.barred))


def _is_a_placeholder(_: Any, judging: Judging) -> str:
    return (
        f"container IS NULL AND {among('lower(hex(sha256))', found)}" if (found := placeholders(judging)) else "false"
    )


def _follows_copies(build: BuildInputs) -> Any:
    curation = build.curation
    return (curation.separates_splits and not curation.split_by and build.outputs.choices.splits) or None


def _stage(name: str, stage: Stage) -> Rule:
    """The conditions that need signals or the picture, and the rows whose values could not be made."""

    def drops(judged: Relation, judging: Judging) -> str:
        rows = f"SELECT position, segment, item FROM {judged} WHERE fate = 'kept'"
        return f"FROM {dropped_in(judging, stage, rows, judged)}"

    return Rule(name, Phase.ACROSS, "found.reason", partial(stage_identity, stage=stage), drops)


def _benchmarks(build: BuildInputs) -> Any:
    benchmarks = [each.model_dump() for each in build.curation.benchmarks]
    return [benchmarks, _comparing(build)] if benchmarks else None


def _comparing(build: BuildInputs) -> Any:
    return build.curation.model_dump(include={"not_duplicates", "copy_embedding"})


def _nearness(build: BuildInputs) -> Any:
    return _comparing(build) if build.curation.drops_near_copies else None


def _decisions(build: BuildInputs) -> Any:
    """With all else that amends the listing."""
    curation = build.curation
    named = curation.model_dump(include={"decisions", "decided_pictures", "side_lines"})
    return [named, build.traits.classes] if curation.decisions or curation.side_lines else None


def _tombstones(build: BuildInputs) -> list[str]:
    return build.tombstones


def _exclusions(build: BuildInputs) -> str | None:
    return build.exclusions.checksum if build.exclusions else None


RULES = [
    Rule("takedown", Phase.BEFORE, "'taken_down'", _tombstones, lambda _, judging: judging.takedowns.has_ref()),
    _passed_on("source", Phase.BEFORE, "reason", "detail"),
    Rule("exclude", Phase.BEFORE, "'excluded'", _exclusions, _is_listed),
    _filter("min_text_length", Phase.BEFORE, "length(trim(coalesce(text, ''))) <"),
    _filter("max_text_length", Phase.BEFORE, "length(trim(text)) >"),
    Rule(
        "where",
        Phase.BEFORE,
        "'filtered'",
        lambda build: [each.model_dump() for each in conditions_before(build)],
        lambda *_: "failed_rule NOTNULL",
        named_by="failed_rule",
        yields_to_keep=True,
    ),
    Rule(
        "max_bytes",
        Phase.BEFORE,
        "'too_large'",
        lambda build: build.outputs.choices.max_bytes,
        lambda most, _: f"crop IS NULL AND size > {most}",  # The size of a crop is only a guess.
    ),
    Rule(
        "offline",
        Phase.AFTER,
        "'missing_file'",
        lambda build: build.outputs.choices.offline or None,
        lambda *_: "part IS NULL AND container IS NULL",
        detail="'not fetched: the spec is offline'",
    ),
    Rule(UNFETCHED, Phase.AFTER, f"'{UNFETCHED}'", lambda _: True, lambda *_: "part IS NULL"),
    Rule(
        "takedown", Phase.AFTER, "'taken_down'", _tombstones, lambda _, judging: _has_image(judging.takedowns, judging)
    ),
    Rule(UNFETCHED, Phase.AFTER, f"'{UNFETCHED}'", lambda _: True, lambda *_: "item NOTNULL AND image_chunk IS NULL"),
    Rule("takedown", Phase.AFTER, "'taken_down'", lambda build: build.curation.bars_copies or None, _has_a_mark),
    Rule("exclude", Phase.AFTER, "'excluded'", _exclusions, lambda _, judging: _has_image(judging.exclusions, judging)),
    Rule(REVIEW, Phase.AFTER, "'filtered'", _decisions, lambda _, judging: has_verdict(judging, "drop")),
    _passed_on("picture", Phase.AFTER, "picture_reason", "picture_detail"),
    Rule(
        "placeholder",
        Phase.AFTER,
        "'placeholder'",
        lambda build: build.outputs.choices.filters.get("placeholder_after"),
        _is_a_placeholder,
        detail="'its host gives this picture for many URLs; see `filters.placeholder_after`'",
        yields_to_keep=True,
    ),
    _filter("min_side", Phase.AFTER, "least(width, height) <"),
    _filter("max_side", Phase.AFTER, "greatest(width, height) >"),
    _filter("max_aspect_ratio", Phase.AFTER, "greatest(width, height) / least(width, height) >"),
    _stage(SIGNAL_RULES, Stage.RULES),
    Rule("like", Phase.ACROSS, "'excluded'", _benchmarks, _leaks),
    Rule(
        "split_by",
        Phase.ACROSS,
        "'filtered'",
        lambda build: build.curation.split_by and build.curation.split_by.model_dump(),
        rows_apart_from_their_group,
        stays_among_copies=lambda _: False,
    ),
    Rule("splits", Phase.ACROSS, "'kept'", _follows_copies, _moved_to_their_copies),
    Rule("dedupe", Phase.ACROSS, "'duplicate'", lambda build: build.outputs.choices.dedupe, _copies),
    Rule(NEAR, Phase.ACROSS, "'duplicate'", _nearness, _near_copies, yields_to_keep=True),
    Rule(
        "held_out",
        Phase.ACROSS,
        "'duplicate'",
        lambda build: _comparing(build) if build.curation.separates_splits else None,
        _copies_across_splits,
    ),
    Rule(
        "sample",
        Phase.ACROSS,
        "'filtered'",
        sample_identity,
        not_sampled,
        stays_among_copies=is_by_lot_alone,
        yields_to_keep=True,
    ),
    # Last, so that it changes nothing whether the rows that other rules drop ever got those values.
    _stage("values", Stage.KEPT),
]


def active_rules(build: BuildInputs, phase: Phase | None = None) -> list[Rule]:
    return [rule for rule in RULES if phase in (None, rule.phase) and rule.setting(build) not in (None, [])]


def rules_stay_among_copies(build: BuildInputs) -> bool:
    """Whether each row's fate follows from its own picture and the copies of that, and from no other row."""
    return all(rule.stays_among_copies(build) for rule in active_rules(build))


def rules_identity(build: BuildInputs) -> list[Any]:
    """What the rules add to the select key."""
    settings = [(rule.name, rule.revision, rule.setting(build)) for rule in active_rules(build)]
    return [build.outputs.choices.splits, *settings, *stage_identity(build, Stage.BEFORE), *build.hash_lengths]
