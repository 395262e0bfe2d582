"""`sample`: keeping only some of the rows that the rules leave.

Each image draws a lot from its hash, so that its rows stay together and their chances never change.
"""

from typing import Any

from prep_ops.corpus.manifest import BuildInputs
from prep_ops.curation.conditions import texts_of
from prep_ops.curation.decisions import has_verdict
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Database, Relation, literal
from prep_ops.spec.curation import Sample

_BY_LOT = "lot, content, position"


def sample_identity(build: BuildInputs) -> Any:
    sample = build.outputs.choices.sample
    return sample and [sample, [each.model_dump() for each in build.curation.groupings], _weights(build)]


def is_by_lot_alone(build: BuildInputs) -> bool:
    """Whether no row competes with another."""
    sample = Sample.model_validate(build.outputs.choices.sample)
    return not (sample.count or sample.groupings or sample.weights)


def _weights(build: BuildInputs) -> dict[str, float]:
    """Of the parents that it has."""
    given, names = (
        (build.outputs.choices.sample or {}).get("weights"),
        (ref.partition("@")[0] for ref in build.lineage.parents),
    )
    return {name: given[name] for name in names} if given else {}


def not_sampled(judged: Relation, judging: Judging) -> str:
    """A query for the `position` and `detail` of each row that goes."""
    db, groupings = judging.db, judging.build.curation.groupings
    sample = Sample.model_validate(judging.build.outputs.choices.sample)
    drawn = f"md5_number_lower('{sample.seed} ' || hex(sha256)) / 2 ** 64"
    lot = f"if({has_verdict(judging, 'keep')}, -1, {drawn})"
    rows = db.table(f"SELECT position, content, {lot} AS lot FROM {judged} WHERE fate = 'kept'")
    if groupings:
        groups = texts_of(judging, "sample", groupings, db.view(f"SELECT position FROM {rows}"), judged)
        rows = db.table(f"FROM {rows} JOIN {groups} USING (position)")
    values = {each.name: f"text_{at}" for at, each in enumerate(groupings)}
    gone = db.table("SELECT 0::BIGINT AS position, '' AS detail LIMIT 0")
    left = db.view(f"FROM {rows} ANTI JOIN {gone} USING (position)")
    for name, most in sample.cap.items():
        detail = literal(f"sample: over the cap of {most:,} for {name} ")
        db.run(
            f"""INSERT INTO {gone} SELECT position, {detail} || {values[name]}[:100]
                FROM {left} WHERE {values[name]} IS NOT NULL
                QUALIFY row_number() OVER (PARTITION BY {values[name]} ORDER BY {_BY_LOT}) > {most}"""
        )
    if sample.balance:
        surplus = _surplus(
            db, sample, f"SELECT *, {values[sample.balance]} AS name, 1 AS weight FROM {left}", sample.balance
        )
    elif weights := _weights(judging.build):
        cases = " ".join(f"WHEN {literal(name)} THEN {weight!r}::DOUBLE" for name, weight in weights.items())
        parents = f"SELECT position, version AS name, CASE version {cases} END AS weight FROM {judging.listing}"
        surplus = _surplus(db, sample, f"FROM {left} JOIN ({parents}) USING (position)", "the parent", len(weights))
    elif sample.count:
        surplus = (
            f"SELECT position, 'sample' FROM {left} QUALIFY row_number() OVER (ORDER BY {_BY_LOT}) > {sample.count}"
        )
    else:
        surplus = f"SELECT position, 'sample' FROM {left} WHERE lot > {float(sample.share or 1)}"
    return f"FROM {gone} UNION ALL {surplus}"


def _surplus(db: Database, sample: Sample, rows: str, grouping: str, parents: int = 0) -> str:
    """The groups take turns, each as often as its weight says. The rows have their group's `name` and `weight`."""
    turns = db.table(
        f"""SELECT position, content, lot, name,
                   row_number() OVER (PARTITION BY name ORDER BY {_BY_LOT}) / weight AS turn
            FROM ({rows})"""
    )
    ((last_turn, groups),) = db.rows(
        f"SELECT min(last), count(*) FROM (SELECT max(turn) AS last FROM {turns} WHERE name NOTNULL GROUP BY name)"
    )
    count = sample.count or (sample.share and round(sample.share * db.value(f"SELECT count(*) FROM {turns}")))
    is_surplus = ["false" if count is None else f"row_number() OVER (ORDER BY turn, {_BY_LOT}) > {count}"]
    # A union keeps its proportions at the cost of its count. A balance with a count goes on with the larger groups.
    if groups < parents:
        is_surplus.append("true")
    elif groups and (parents or count is None):
        is_surplus.append(f"turn > {last_turn!r}::DOUBLE * (1 + 1e-12)")
    detail = f"{literal(f'sample: enough rows have {grouping} ')} || coalesce(name[:100], 'null')"
    return f"SELECT position, {detail} FROM (SELECT *, {' OR '.join(is_surplus)} AS goes FROM {turns}) WHERE goes"
