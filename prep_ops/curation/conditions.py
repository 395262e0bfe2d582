"""Applying the conditions of `filters.where`, and working out the captions of a mix."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from prep_ops.corpus.curation_settings import Caption, Condition
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.operands import operand_batches, with_repeats
from prep_ops.corpus.shapes import Shape
from prep_ops.curation.expressions.binding import require_fields, require_type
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


def failures_of(judging: Judging, conditions: list[Condition], in_play: Relation, judged: Relation | None) -> Relation:
    """The rows that fail one of the other conditions. One whose signals are yet to come fails none."""
    rows = f"{in_play} JOIN {_listing(judging, conditions)} USING (position)"
    if any(each.uses("picture") for each in conditions):
        rows += f" JOIN (SELECT position, sha256, width, height, part, slot FROM {judged}) USING (position)"
    if any(each.origin == "picture" and each.key == "file_bytes" for some in conditions for each in some.operands):
        sizes = "file_number AS part, line AS slot, coalesce(file_bytes, length) AS file_bytes"
        rows += f" JOIN (SELECT {sizes} FROM {judging.ledgers}) USING (part, slot)"
    with_signals = judging.row_values.joined(f"FROM {rows}", signals_in(conditions))
    return _failures(judging, conditions, judging.db.view(f"FROM {with_signals} WHERE NOT awaits"))


def signals_in(expressions: Iterable[Condition]) -> list[str]:
    return list(dict.fromkeys(each.key for some in expressions for each in some.operands if each.origin == "signal"))


def mixed_captions(judging: Judging, in_play: Relation) -> Relation:
    """A table as in `RowValues.found`. An empty caption is null, but a row with none has empty text as its first."""
    db, captions = judging.db, judging.build.curation.captions
    listed = f"FROM {in_play} JOIN {_listing(judging, captions)} USING (position)"
    rows, shapes = judging.row_values.joined(listed, signals_in(captions)), judging.values.stored.shapes()
    schema = pa.schema({"position": pa.int64()} | {f"text_{at}": pa.string() for at in range(len(captions))})

    def texts() -> Iterator[pa.Table]:
        operands, ready = [each.operands for each in captions], db.view(f"FROM {rows} WHERE NOT awaits")
        with sandbox() as box:
            for positions, tables in operand_batches(db, ready, operands, judging.build.traits.classes):
                results = (_results(box, each, table, shapes) for each, table in zip(captions, tables, strict=True))
                yield pa.table([positions, *(each.cast(pa.string()) for each in results)], schema=schema)

    first, *others = (f"CASE WHEN trim({name}) != '' THEN {name} END" for name in schema.names[1:])
    first = f"coalesce({first}, CASE WHEN coalesce({', '.join([*others, 'NULL'])}) IS NULL THEN '' END)"
    return db.table(
        f"""SELECT position, segment, if(awaits, NULL, 0) AS file_number, awaits AS is_pending, NULL AS place,
                   CASE WHEN NOT awaits THEN [{", ".join([first, *others])}] END AS value
            FROM {rows} LEFT JOIN {db.attach_stream(texts(), schema)} USING (position)"""
    )


def _listing(judging: Judging, conditions: Sequence[Condition]) -> Relation:
    return with_repeats(judging.db, judging.listing, [each for condition in conditions for each in condition.operands])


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
                passes = _results(box, condition, table.take(left), shapes).cast(pa.bool_()).combine_chunks()
                fails = pc.invert(passes.fill_null(False))
                failed, was_null = positions.take(left.filter(fails)), passes.filter(fails).is_null()
                yield pa.table([failed, pa.repeat(condition.name, len(failed)), was_null], schema=_FAILURES)
                left = left.filter(pc.invert(fails))


def _results(box: Sandbox, expression: Condition, rows: pa.Table, shapes: dict[str, Shape]) -> pa.ChunkedArray:
    """What a user's function gives was not yet known when the plan tried the expression."""
    signals = {each.path[0].lower(): each.key for each in expression.operands if each.origin == "signal"}
    is_caption = isinstance(expression, Caption)
    with faults_named("captions" if is_caption else f"filters.where.{expression.name}", expression.sql):
        try:
            results = box.evaluate(expression.sql, rows)
            require_type(results.type, "text" if is_caption else "a condition")
        except ExpressionError:
            if any(shapes[name] is None for name in signals.values()):  # Nothing but nulls, which have no type.
                return pa.chunked_array([pa.nulls(len(rows))])
            for first, *fields in box.names_in(expression.sql):
                if name := signals.get(first.lower()):
                    require_fields(name, shapes[name], fields)
            raise
    return results
