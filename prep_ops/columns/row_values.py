"""Each row's values, found by its inputs. A row has a column's value only if it was in play at that column's level."""

from collections.abc import Sequence

from prep_ops.columns.stored import ValueTables
from prep_ops.corpus.columns import INHERITED, Column, failure_reason, size_column
from prep_ops.corpus.shapes import is_bytes
from prep_ops.formats.sql import Database, Relation, literal, quoted
from prep_ops.spec.levels import CAPTIONS, EDITS

_CELLS = ("file_number", "value", "place")
_NOT_LOOKED_UP = """SELECT 0::BIGINT AS position, 0 AS file_number, NULL AS value, NULL AS place, false AS is_pending
                    LIMIT 0"""


def cell(name: str, what: str) -> str:
    """The name in `RowValues.joined` of a column's `file_number`, `value` or `place`."""
    return quoted(f"{what} of {name}")


def edited_sql(value: str) -> str:
    """The item of an edited picture, from the edit's value. It is null where the edits changed nothing."""
    return f"hex({value}.sha256)[:32]::UUID"


class RowValues:
    """`found` has a table for each column that was looked up. There, a row `is_pending` if its value is yet to come."""

    def __init__(self, db: Database, tables: ValueTables) -> None:
        self._db, self.tables, self._stored = db, tables, tables.stored
        self.found: dict[str, Relation] = {}
        self.asked: dict[str, Relation] = {}  # The rows that need each column, with its inputs.

    def sources_of(self, column: Column) -> list[str]:
        """The columns that it reads, also by way of others."""
        names = [each.key for each in column.inputs if each.origin == "signal"]
        names += [EDITS] * (column.follows_edits and EDITS in self._stored.columns)
        names += [name for each in names for name in self.sources_of(self._stored.columns[each])]
        names += [CAPTIONS] * any(each.origin == "caption" for each in column.inputs)
        names += [size_column(column.size)] if column.size and column.runs_on != INHERITED else []
        return list(dict.fromkeys(names))

    def joined(self, rows: str, names: Sequence[str]) -> Relation:
        """A query's rows with those columns' cells, and with `signals`, `captions` and `edited` as an index has them.

        `awaits` says whether one of the values is yet to come, and `lacks` names one that never will.
        """
        rows, cells, awaits, lacks = f"({rows}) AS rows", [], ["false"], ["NULL::VARCHAR"]
        for at, name in enumerate(names):
            found = self.found.get(name) or f"({_NOT_LOOKED_UP})"
            rows += f" LEFT JOIN {found} AS found_{at} ON found_{at}.position = rows.position"
            cells += [f"found_{at}.{each} AS {cell(name, each)}" for each in _CELLS]
            awaits.append(f"found_{at}.is_pending IS TRUE")
            is_absent = (
                f"found_{at}.position NOTNULL AND found_{at}.file_number IS NULL" if name in self.found else "true"
            )
            lacks.append(f"CASE WHEN {is_absent} THEN {literal(name)} END")
        cells += [f"{' OR '.join(awaits)} AS awaits", f"coalesce({', '.join(lacks)}) AS lacks"]
        return self._db.view(
            f"SELECT *, {self._as_in_an_index(names)} FROM (SELECT rows.*, {', '.join(cells)} FROM {rows})"
        )

    def _as_in_an_index(self, names: Sequence[str]) -> str:
        columns = self._stored.columns
        signals = [columns[name] for name in names if name in columns and columns[name].kind == "signal"]
        fields = [
            f"{literal(each.name)}: {cell(each.name, 'place' if is_bytes(self._stored.shape(each)) else 'value')}"
            for each in signals
        ]
        cells = {"edited": edited_sql(cell(EDITS, "value")) if EDITS in names and EDITS in self.found else "NULL::UUID"}
        cells |= {"signals": f"{{{', '.join(fields)}}}"} if fields else {}
        cells |= {"captions": f"{cell(CAPTIONS, 'value')}::VARCHAR[]"} if CAPTIONS in names else {}
        return ", ".join(f"{sql} AS {name}" for name, sql in cells.items())

    def look_up(self, column: Column, rows: Relation) -> Relation:
        """The rows are as `joined` gives them, and have a `segment` and an `item`."""
        key, is_inherited = self._stored.key_sql(column), column.runs_on == INHERITED
        self.asked[column.name] = self._db.view(f"FROM {rows} WHERE NOT awaits AND lacks IS NULL")
        keyed = f"""SELECT position, segment, awaits, lacks,
                           CASE WHEN NOT awaits AND lacks IS NULL THEN {key} END AS key
                    FROM {rows} WHERE awaits OR lacks NOTNULL OR {key} NOTNULL"""
        # A parent may have no value. That is a null, unless something else must be made of it.
        is_unmade = "file_number IS NULL" if is_inherited else "lacks NOTNULL"
        is_unmade = "false" if is_inherited and column.kind == "signal" else f"NOT awaits AND {is_unmade}"
        self.found[column.name] = self._db.table(
            f"""SELECT position, segment, key, file_number, value, place,
                       if({is_unmade}, {literal(failure_reason(column))}, reason) AS reason,
                       if({is_unmade}, 'its parent has no ' || coalesce(lacks, {literal(column.name)}), detail)
                           AS detail,
                       awaits OR (file_number IS NULL AND lacks IS NULL AND NOT {is_inherited}) AS is_pending
                FROM ({keyed}) LEFT JOIN {self.tables.winners(column.name)} ON item = key"""
        )
        return self.found[column.name]

    def together(self, rows: Relation, names: Sequence[str]) -> Relation:
        """As `joined`, but with only the rows' `position`. One join at a time bounds the memory."""
        found = self._db.table(f"SELECT position FROM {rows}")
        for name in names:
            cells = ", ".join(f"found.{each} AS {cell(name, each)}" for each in _CELLS)
            query = (
                f"SELECT rows.*, {cells} FROM {found} AS rows LEFT JOIN {self.found[name]} AS found USING (position)"
            )
            earlier, found = found, self._db.table(query)
            self._db.drop(earlier)
        return self._db.view(f"SELECT *, {self._as_in_an_index(names)} FROM {found}")
