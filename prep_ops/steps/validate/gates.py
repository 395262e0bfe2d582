"""The gates: what makes a build too poor to publish."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from prep_ops.corpus.diff import is_another_corpus, source_of
from prep_ops.corpus.history import load_manifest
from prep_ops.corpus.manifest import Manifest, RowCounts, Segment, plain_class_name
from prep_ops.corpus.records import Selection
from prep_ops.corpus.run import Run
from prep_ops.corpus.summary import MOST_LABELS
from prep_ops.formats.sql import database
from prep_ops.formats.tables import INDEX
from prep_ops.progress import counted
from prep_ops.spec.sections import Gates
from prep_ops.store.repository import Repository

# The gates that fewer kept rows can only make worse.
ROW_COUNT_GATES = ("min_yield", "max_shrink", "max_class_loss", "class_numbers")
_FEWEST_IN_A_COLLAPSE = 5


def gate_name(failed_check: str) -> str:
    return failed_check.partition(":")[0]


def fewest_rows(gates: Gates, rows: RowCounts, latest: Manifest | None) -> int:
    """That those gates let through."""
    least = max(gates.min_yield * rows.eligible, (1 - gates.max_shrink) * latest.rows.kept if latest else 0)
    return math.ceil(round(least, 6))


def failed_gates(corpus: Repository, run: Run, selection: Selection, latest: Manifest | None) -> list[str]:
    gates, rows, failed = run.gates, selection.rows, []
    if not rows.eligible and gates.min_yield:
        failed.append(f"min_yield: no row is left, since all {rows.source:,} were dropped on purpose")
    elif rows.kept_share < gates.min_yield:
        failed.append(
            f"min_yield: kept {rows.kept:,} of {counted(rows.eligible, 'row')} ({rows.kept_share:.1%}), "
            f"below {gates.min_yield:.1%}"
        )
    if not (latest and latest.rows.kept):
        return failed
    if (shrink := (latest.rows.kept - rows.kept) / latest.rows.kept) > gates.max_shrink:
        failed.append(
            f"max_shrink: kept {counted(rows.kept, 'row')} where latest has {latest.rows.kept:,} ({shrink:.1%} fewer), "
            f"over {gates.max_shrink:.1%}{_stricter_rules(selection, latest)}"
            + "".join(
                f", and its parent {each.name} has gone from {each.rows_before:,} to {counted(each.rows_now, 'row')}"
                for each in parent_changes(corpus, run, latest)
                if each.rows_now < each.rows_before
            )
        )
    if rows.kept and selection.content_digest != latest.content_digest:
        failed += _lost_annotations(gates, selection, latest)
        failed += _lost_splits(gates, selection, latest)
        failed += _lost_classes(corpus, run, selection, latest)
        if selection.index and is_another_corpus((corpus, latest), (corpus, run, selection.index)):
            failed.append(
                f"same_source: latest was made from {source_of(latest)}, and this build, from {source_of(run)}, lacks "
                "most of its pictures. If it is another corpus, give it another `name`"
            )
    return failed + _renumbered_classes(latest.traits.classes, run.traits.classes)


def gates_waived_by_parents(corpus: Repository, run: Run, selection: Selection, latest: Manifest | None) -> set[str]:
    """A person has let a parent through these, so they are not asked again, unless this corpus's spec has changed."""
    if not (latest and run.lineage.parents and run.settings == latest.settings):
        return set()
    forced = [each for each in parent_changes(corpus, run, latest) if each.waived_checks]
    waived = {gate_name(check) for each in forced for check in each.waived_checks}
    expected = latest.rows.kept - sum(max(0, each.rows_before - each.rows_now) for each in forced)
    return waived - {"max_shrink"} if selection.rows.kept < (1 - run.gates.max_shrink) * expected else waived


def _lost_annotations(gates: Gates, selection: Selection, latest: Manifest) -> Iterator[str]:
    had, has = latest.summary["annotated"], selection.summary["annotated"]
    for what, most in (("caption", gates.max_caption_loss), ("label", gates.max_label_loss)):
        before, now = had[what] / latest.rows.kept, has[what] / selection.rows.kept
        if before and round(loss := 1 - now / before, 9) > most:
            yield (
                f"max_{what}_loss: {now:.1%} of the rows have a {what} where latest has {before:.1%} "
                f"({loss:.1%} less), over {most:.1%}"
            )
    if had["caption"] and has["commonest_caption"] >= _FEWEST_IN_A_COLLAPSE:
        before, now = (min(1, each["commonest_caption"] / each["caption"]) for each in (had, has))
        if round(now - before, 9) > gates.max_caption_collapse:
            yield (
                f"max_caption_collapse: {now:.1%} of the captions are one and the same, where latest has "
                f"{before:.1%}; that is over {gates.max_caption_collapse:.1%} more"
            )


def _lost_splits(gates: Gates, selection: Selection, latest: Manifest) -> Iterator[str]:
    """With one split before and after, `max_shrink` says it all."""
    for name, before in latest.splits.items() if len(latest.splits | selection.splits) > 1 else ():
        now = selection.splits[name].rows if name in selection.splits else 0
        if round(loss := 1 - now / before.rows, 9) > gates.max_split_loss:
            yield (
                f"max_split_loss: {name} has {counted(now, 'row')} where latest has {before.rows:,} "
                f"({loss:.1%} fewer), over {gates.max_split_loss:.1%}"
            )


def _lost_classes(corpus: Repository, run: Run, selection: Selection, latest: Manifest) -> Iterator[str]:
    def classes(summary: dict[str, Any], index: list[Segment], names: list[str]) -> set[str]:
        labels = [label for label, _ in summary["labels"]]
        if len(labels) == MOST_LABELS:
            with database() as db:
                rows = db.attach_stored(corpus, (segment.file for segment in index), INDEX)
                labels = db.column(f"SELECT DISTINCT label FROM {rows} WHERE fate = 'kept' AND label IS NOT NULL")
        return {plain_class_name(names[label]) if by_name else str(label) for label in labels}

    if not latest.traits.has_labels or not (selection.index or len(selection.summary["labels"]) < MOST_LABELS):
        return
    by_name = bool(latest.traits.classes and run.traits.classes)
    before = classes(latest.summary, latest.index, latest.traits.classes)
    lost = sorted(before - classes(selection.summary, selection.index, run.traits.classes))
    if len(lost) > run.gates.max_class_loss * len(before):
        yield (
            f"max_class_loss: {len(lost):,} of latest's {len(before):,} classes would have no row, such as "
            f"{lost[0][:80]!r}; that is over {run.gates.max_class_loss:.1%}"
        )


def _renumbered_classes(before: list[str], now: list[str]) -> list[str]:
    """A model that was trained on `latest` knows each class by its number."""
    before, numbers = list(map(plain_class_name, before)), {name: number for number, name in enumerate(now)}
    moved = (at for at, name in enumerate(before) if now[at : at + 1] != [name] and name in numbers)
    if (at := next(moved, None)) is None:
        return []
    listed = json.dumps(before, ensure_ascii=False) if len(before) <= 20 else "[...]  # latest's `Release.classes`"
    return [
        f"class_numbers: {before[at][:80]!r} would be class {numbers[before[at]]} where latest has it as {at}. "
        f"To keep the numbers, and put new classes after them, add to the spec: classes: {listed}"
    ]


def _stricter_rules(selection: Selection, latest: Manifest) -> str:
    """A mistyped threshold looks just like a meant one, so rules' drops count; but the message can point at them."""

    def dropped(summary: dict[str, Any], rows: RowCounts) -> Counter[str]:
        by_rule = {f"the rule {name}": counts["dropped"] for name, counts in summary["rules"].items()}
        return Counter(
            by_rule | {"dedupe": rows.dropped.get("duplicate", 0), "exclude": rows.dropped.get("excluded", 0)}
        )

    more = dropped(selection.summary, selection.rows) - dropped(latest.summary, latest.rows)
    return "".join(f", and {name} drops {count:,} more" for name, count in more.most_common(3))


class ParentChange(NamedTuple):
    name: str
    rows_before: int
    rows_now: int
    waived_checks: list[str]  # Of all its releases since.


def parent_changes(corpus: Repository, run: Run, latest: Manifest) -> list[ParentChange]:
    """Since the releases that `latest` was made from."""
    before, changes = dict(ref.split("@") for ref in latest.lineage.parents), []
    for name, release in (ref.split("@") for ref in run.lineage.parents if ref not in latest.lineage.parents):
        parent = corpus.sibling(name)
        if name in before and (old := load_manifest(parent, before[name])) and (new := load_manifest(parent, release)):
            between = (load_manifest(parent, each) for each in parent.names("releases") if old.id < each <= new.id)
            waived = [check for each in between if each and not each.is_trial for check in each.waived_checks]
            changes.append(ParentChange(name, old.rows.kept, new.rows.kept, waived))
    return changes
