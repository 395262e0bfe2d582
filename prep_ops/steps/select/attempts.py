"""Which of a picture's attempts counts. Planning, selection and gc all ask here, so that they agree."""

from prep_ops.formats.sql import Database, Relation


def current_attempts(db: Database, attempts: Relation, keep_copies: bool = False) -> Relation:
    """Each picture's newest line with a hash, else its newest line. The tables must be attached oldest first.

    A rewritten pack has copies of older packs' lines. The newest copy counts, or with `keep_copies` all of them.
    """
    order = "sha256 IS NULL, checked_at DESC" + ("" if keep_copies else ", file_number DESC, line DESC")
    # Few pictures have two lines, so only those are sorted.
    superseded = db.table(
        f"""SELECT file_number, line FROM {attempts}
            WHERE picture IN (SELECT picture FROM {attempts} GROUP BY picture HAVING count(*) > 1)
            QUALIFY rank() OVER (PARTITION BY picture ORDER BY {order}) > 1"""
    )
    return db.view(f"SELECT * FROM {attempts} ANTI JOIN {superseded} USING (file_number, line)")
