"""Looking up the rows' values level by level, and dropping rows between the levels. See `spec/levels.py`."""

from collections import defaultdict
from typing import Any

from prep_ops.columns.kinds import all_columns, captions_identity, definitions
from prep_ops.corpus.columns import Column
from prep_ops.corpus.curation_settings import Condition
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.curation.conditions import conditions_after, failures_of, mixed_captions, signals_in
from prep_ops.curation.decisions import has_verdict
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Relation, literal
from prep_ops.spec.levels import CAPTIONS, Stage

_FIRST_AFTER_THE_DOWNLOAD = Stage.RULES, 0

_Levels = dict[tuple[Stage, int], tuple[list[Column], list[Condition]]]


def levels_in(build: BuildInputs, stage: Stage) -> _Levels:
    """In order, each with its columns and the conditions that can then be decided."""
    columns = {each.name: each for each in all_columns(build) if each.kind in ("signal", "edit", "size")}
    levels: _Levels = defaultdict(lambda: ([], []))
    for column in columns.values():
        levels[column.level][0].append(column)
    for condition in conditions_after(build):
        needs = [columns[name].level for name in signals_in([condition])]
        levels[max(needs + [_FIRST_AFTER_THE_DOWNLOAD] * condition.uses("picture"))][1].append(condition)
    return {level: levels[level] for level in sorted(levels) if level[0] == stage}


def stage_identity(build: BuildInputs, stage: Stage) -> list[Any]:
    """Empty if the stage has nothing to do."""
    levels = [
        (definitions(build, (each.name for each in columns)), [each.model_dump() for each in conditions])
        for columns, conditions in levels_in(build, stage).values()
    ]
    return levels + (captions_identity(build) if stage == Stage.KEPT else [])


def dropped_in(judging: Judging, stage: Stage, rows: str, judged: Relation | None = None) -> Relation:
    """The `position`, `reason`, `rule`, `detail` and `was_null` of those that a stage drops, of a query's rows."""
    db, values = judging.db, judging.row_values
    dropped = db.table(
        "SELECT 0::BIGINT AS position, '' AS reason, '' AS rule, '' AS detail, false AS was_null LIMIT 0"
    )

    def still_in_play() -> Relation:
        return db.table(f"SELECT position, segment, item FROM ({rows}) ANTI JOIN {dropped} USING (position)")

    def drop(query: str) -> None:
        db.run(f"INSERT INTO {dropped} FROM ({query}) ANTI JOIN {dropped} USING (position)")

    for columns, conditions in levels_in(judging.build, stage).values():
        in_play = still_in_play()
        # Inherited columns share a level, and some of them read others.
        for column in sorted(columns, key=lambda each: len(values.sources_of(each))):
            if CAPTIONS in (sources := values.sources_of(column)) and CAPTIONS not in values.found:
                values.found[CAPTIONS] = mixed_captions(judging, in_play)
            listed = f" JOIN {judging.listing} USING (position)" * bool(column.reads_text or column.inputs)
            found = values.look_up(column, values.joined(f"FROM {in_play}{listed}", sources))
            rule = {"size": "resized", "edit": "edits"}.get(column.kind, column.name.partition(" ")[0])
            drop(f"SELECT position, reason, {literal(rule)}, detail, false FROM {found} WHERE reason IS NOT NULL")
        if conditions:
            failures = failures_of(judging, conditions, still_in_play() if columns else in_play, judged)
            drop(
                f"""SELECT position, 'filtered', failed_rule AS rule, failed_rule, was_null FROM {failures}
                    WHERE NOT {has_verdict(judging, "keep")}"""
            )
    if stage == Stage.KEPT and judging.build.curation.captions and CAPTIONS not in values.found:
        values.found[CAPTIONS] = mixed_captions(judging, still_in_play())
    return dropped
