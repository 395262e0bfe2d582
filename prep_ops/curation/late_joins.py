"""Joining side tables by row id or by picture hash, once the pictures are there."""

from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Relation
from prep_ops.formats.tables import ROW_ID, SIDE_LINES


def joined_metadata(judging: Judging, listing: Relation, current: Relation | None) -> str:
    """A query for the `position` and `new_meta` of the rows that a line names."""
    db, blob = judging.db, judging.build.curation.side_lines
    if not (blob and current):
        return f"SELECT position, meta AS new_meta FROM {listing} LIMIT 0"
    lines = db.attach(judging.files([blob]), SIDE_LINES)
    keys = f"""SELECT position, unnest([{ROW_ID}, lower(hex(sha256))]) AS key
               FROM {listing} LEFT JOIN (SELECT position, occurrence FROM {judging.occurrences()}) USING (position)
               LEFT JOIN (SELECT picture, sha256 FROM {current}) USING (picture)"""
    matches = db.table(f"SELECT position, line FROM ({keys}) JOIN {lines} USING (key)")
    ((count, example),) = db.rows(f"SELECT count(*), min(key) FROM {lines} ANTI JOIN {matches} USING (line)")
    if count:
        judging.warnings.add(f"join: {count:,} of the row ids and hashes are unmatched, such as {example!r}")
    fields = f"""SELECT position, string_agg(fields[2:-2], ',' ORDER BY number) AS fields
                 FROM {matches} JOIN {lines} USING (line) WHERE fields != '{{}}' GROUP BY position"""
    return f"""SELECT position, meta[:-2] || if(meta = '{{}}', '', ',') || fields || '}}' AS new_meta
               FROM {listing} JOIN ({fields}) USING (position) WHERE reason IS NULL"""
