"""What is left of a row that was taken down."""

from collections.abc import Iterable

import pyarrow as pa

from prep_ops.compat import null_where
from prep_ops.formats.tables import Rows

_ERASED = ("text", "label", "attributes", "meta", "signals", "captions", "is_corrected", "source_text", "split",
           "former_split", "copy_of", "lost_because", "part", "slot", "is_joined", "item", "edited")  # fmt: skip


def blanks(names: Iterable[str]) -> dict[str, str | bool | None]:
    """What a taken-down row has in each of these columns that a takedown changes, in a listing or an index."""
    verdict: dict[str, str | bool | None] = {"fate": "taken_down", "reason": "taken_down", "rule": "takedown"}
    verdict |= {"detail": "takedown", "first": False}
    return {name: verdict.get(name) for name in names if name in (*verdict, *_ERASED) or name.startswith("place")}


def blanked_rows(rows: Rows, is_barred: pa.Array | pa.ChunkedArray) -> Rows:
    import pyarrow.compute as pc

    for name, value in blanks(rows.column_names).items() if pc.any(is_barred).as_py() else ():
        column = rows[name]
        plain = column.cast(getattr(column.type, "storage_type", column.type))
        cells = null_where(is_barred, plain) if value is None else pc.if_else(is_barred, value, plain)
        rows = rows.set_column(rows.column_names.index(name), name, cells.cast(column.type))
    return rows
