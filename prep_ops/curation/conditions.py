"""Evaluating users' expressions on the rows: the conditions of `filters.where`, captions, and a sample's groups."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from prep_ops.corpus.curation_settings import Condition
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.operands import operand_batches
from prep_ops.corpus.shapes import Shape, arrow_type
from prep_ops.curation.expressions.binding import MOST_TRIES, possible_shapes, require_fields, require_type
from prep_ops.curation.judging import Judging
from prep_ops.formats.expressions import ExpressionError, Sandbox, faults_named, sandbox
from prep_ops.formats.sql import Relation

_FAILURES = pa.schema({"position": pa.int64(), "failed_rule": pa.string(), "was_null": pa.bool_()})


def conditions_before(build: BuildInputs) -> list[Condition]:
    return [each for each in build.curation.conditions if not each.uses("picture", "signal")]


def conditions_after(build: BuildInputs) -> list[Condition]:
    return [each for each in build.curation.conditions if each.uses("picture", "signal")]


def listing_failures(judging: Judging) -> Relation:
    """The rows that fail a condition that needs no picture."""
    conditions = conditions_before(judging.build)
    rows = judging.db.view(f"FROM {_listing(judging, conditions)} WHERE reason IS NULL")
    return _failures(judging, conditions, rows)


def _with_operands(
    judging: Judging, expressions: Sequence[Condition], in_play: Relation, judged: Relation | None
) -> Relation:
    rows = f"{in_play} JOIN {_listing(judging, expressions)} USING (position)"
    if any(each.uses("picture") for each in expressions):
        rows += f" JOIN (SELECT position, sha256, width, height, part, slot FROM {judged}) USING (position)"
    if any(each.origin == "picture" and each.key == "file_bytes" for some in expressions for each in some.operands):
        sizes = "file_number AS part, line AS slot, coalesce(file_bytes, length) AS file_bytes"
        rows += f" JOIN (SELECT {sizes} FROM {judging.ledgers}) USING (part, slot)"
    return judging.row_values.joined(f"FROM {rows}", signals_in(expressions))


def failures_of(judging: Judging, conditions: list[Condition], in_play: Relation, judged: Relation | None) -> Relation:
    """The rows that fail one of the other conditions. One whose signals are yet to come fails none."""
    rows = _with_operands(judging, conditions, in_play, judged)
    return _failures(judging, conditions, judging.db.view(f"FROM {rows} WHERE NOT awaits"))


def texts_of(
    judging: Judging, what: str, expressions: Sequence[Condition], in_play: Relation, judged: Relation | None = None
) -> Relation:
    """Each row's `position`, `text_0`, `text_1` and so on. A row whose signals are yet to come is left out."""
    db, shapes, operands = judging.db, judging.values.stored.shapes(), [each.operands for each in expressions]
    ready = db.view(f"FROM {_with_operands(judging, expressions, in_play, judged)} WHERE NOT awaits")
    schema = pa.schema({"position": pa.int64()} | {f"text_{at}": pa.string() for at in range(len(expressions))})

    def texts() -> Iterator[pa.Table]:
        with sandbox() as box:
            for positions, tables in operand_batches(db, ready, operands, judging.build.traits.classes):
                pairs = zip(expressions, tables, strict=True)
                results = (_results(box, what, each, table, shapes, "text") for each, table in pairs)
                yield pa.table([positions, *(each.cast(pa.string()) for each in results)], schema=schema)

    return db.view(f"SELECT * EXCLUDE (file_number, line) FROM {db.attach_stream(texts(), schema)}")


def signals_in(expressions: Iterable[Condition]) -> list[str]:
    return list(dict.fromkeys(each.key for some in expressions for each in some.operands if each.origin == "signal"))


def mixed_captions(judging: Judging, in_play: Relation) -> Relation:
    """A table as in `RowValues.found`. An empty caption is null, but a row with none has empty text as its first."""
    captions = judging.build.curation.captions
    first, *others = (f"CASE WHEN trim(text_{at}) != '' THEN text_{at} END" for at in range(len(captions)))
    first = f"coalesce({first}, CASE WHEN coalesce({', '.join([*others, 'NULL'])}) IS NULL THEN '' END)"
    texts = texts_of(judging, "captions", captions, in_play)
    lists = f"SELECT position, [{', '.join([first, *others])}] AS value FROM {texts}"
    if judging.decided:  # A person's caption takes the place of them all.
        alone = f"[{', '.join(['new_text', *['NULL'] * len(others)])}]"
        lists = f"""SELECT position, if(new_text IS NULL, value, {alone}) AS value
                    FROM ({lists}) LEFT JOIN {judging.decided} USING (position)"""
    return judging.db.table(
        f"""SELECT position, segment, value, NULL AS place, value IS NULL AS is_pending,
                   if(is_pending, NULL, 0) AS file_number
            FROM {in_play} LEFT JOIN ({lists}) USING (position)"""
    )


def _listing(judging: Judging, conditions: Sequence[Condition]) -> Relation:
    return judging.with_repeats([each for condition in conditions for each in condition.operands])


def _failures(judging: Judging, conditions: list[Condition], rows: Relation) -> Relation:
    return judging.db.attach_stream(_first_failures(judging, conditions, rows), _FAILURES)


def _first_failures(judging: Judging, conditions: list[Condition], rows: Relation) -> Iterator[pa.Table]:
    """A condition sees only the rows that passed those before it, so an earlier one can guard a later one."""
    import pyarrow.compute as pc

    operands, shapes = [each.operands for each in conditions], judging.values.stored.shapes()
    with sandbox() as box:
        for positions, tables in operand_batches(judging.db, rows, operands, judging.build.traits.classes):
            left = pa.array(range(len(positions)), pa.int64())
            for condition, table in zip(conditions, tables, strict=True):
                what = f"filters.where.{condition.name}"
                passes = _results(box, what, condition, table.take(left), shapes).cast(pa.bool_()).combine_chunks()
                fails = pc.invert(passes.fill_null(False))
                failed, was_null = positions.take(left.filter(fails)), passes.filter(fails).is_null()
                yield pa.table([failed, pa.repeat(condition.name, len(failed)), was_null], schema=_FAILURES)
                left = left.filter(pc.invert(fails))


def _results(
    box: Sandbox,
    what: str,
    expression: Condition,
    rows: pa.Table,
    shapes: dict[str, Shape],
    wanted: str = "a condition",
) -> pa.ChunkedArray:
    """What a user's function gives was not yet known when the plan tried the expression."""
    signals = {each.path[0].lower(): each.key for each in expression.operands if each.origin == "signal"}
    with faults_named(what, expression.sql):
        faults = []
        for typed in _with_types(box, expression, rows, shapes):
            try:
                results = box.evaluate(expression.sql, typed)
                require_type(results.type, wanted)
                return results
            except ExpressionError as fault:
                faults.append(fault)
        for first, *fields in box.names_in(expression.sql):
            if name := signals.get(first.lower()):
                require_fields(name, shapes[name], fields)
        raise faults[0]


def _with_types(box: Sandbox, expression: Condition, rows: pa.Table, shapes: dict[str, Shape]) -> Iterator[pa.Table]:
    """A signal that has given nothing but nulls has no type yet, so it takes each that it could have."""
    ways = {
        name: possible_shapes(
            name, None, [path[1:] for path in box.names_in(expression.sql) if path[0].lower() == name.lower()]
        )
        for name in (
            each.path[0] for each in expression.operands if each.origin == "signal" and shapes[each.key] is None
        )
    }
    for choice in itertools.islice(itertools.product(*ways.values()), MOST_TRIES):
        for name, shape in zip(ways, choice, strict=True):
            rows = rows.set_column(rows.column_names.index(name), name, pa.nulls(len(rows), arrow_type(shape)))
        yield rows
