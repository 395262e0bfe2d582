"""Applying people's decisions to the rows.

A decision is of a picture's bytes, and those are known only after the download. So the plan notes which of the stored
pictures are meant, for the rules that come before the download. The later rules also see those that have just arrived.
"""

import pyarrow as pa

from prep_ops.corpus.decisions import DecisionLine, standing_decisions
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.curation.judging import Judging
from prep_ops.curation.late_joins import joined_metadata
from prep_ops.formats.sql import Database, Relation, literal
from prep_ops.formats.tables import DECIDED_PICTURES, regrouped
from prep_ops.store.repository import Repository

_LINES = pa.schema(dict.fromkeys(DecisionLine.model_fields, pa.string()))


def attach_decisions(corpus: Repository, db: Database, names: list[str]) -> Relation:
    """The lines of those that stand. Of two, the later has the higher `line`."""
    tables = (
        pa.Table.from_pylist([line.model_dump() for line in each.lines], _LINES)
        for each in standing_decisions(corpus, names)
    )
    return db.attach_stream(regrouped(tables), _LINES)


def _lines(judging: Judging) -> Relation:
    if not judging.decision_lines:
        judging.decision_lines = attach_decisions(judging.corpus, judging.db, judging.build.curation.decisions)
    return judging.decision_lines


def decided_pictures(judging: Judging, current: Relation) -> str:
    """A query for those that the plan has noted, and for those of the ledgers' `current` lines that are meant."""
    db, lines, noted = judging.db, _lines(judging), _noted(judging)
    fetched = db.view(f"SELECT picture, ref, lower(hex(sha256)) AS sha256 FROM {current} WHERE sha256 IS NOT NULL")
    return f"""FROM {fetched} WHERE sha256 IN (
                   SELECT sha256 FROM {lines} UNION SELECT sha256 FROM {noted}
                   UNION SELECT sha256 FROM {fetched} WHERE ref IN (SELECT ref FROM {lines} WHERE sha256 IS NULL))
               UNION ALL FROM {noted} WHERE picture NOT IN (
                   SELECT picture FROM {fetched} WHERE picture IN (SELECT picture FROM {noted}))"""


def _noted(judging: Judging) -> Relation:
    db, table = judging.db, judging.build.curation.decided_pictures
    return db.view(
        f"SELECT picture, ref, sha256 FROM {db.attach(judging.files([table] if table else []), DECIDED_PICTURES)}"
    )


def has_decisions(build: BuildInputs) -> bool:
    """A child must know which captions were corrected in a parent, since those take the place of a mix."""
    return bool(
        build.curation.decisions or build.curation.side_lines or (build.lineage.parents and build.curation.captions)
    )


def apply_decisions(judging: Judging, current: Relation | None = None) -> None:
    """Sets `decided`, and amends `listing`, also by any late joins. `current` has the ledgers' lines, once known."""
    if not has_decisions(judging.build):
        return
    listing, judging.amended = judging.source_rows or judging.listing, "after" if current else "before"
    judging.decided = judging.of_all_rows(f"decided {judging.amended}", lambda: _amendments(judging, listing, current))
    judging.source_rows, judging.listing = listing, corrected(judging, listing)


def _amendments(judging: Judging, listing: Relation, current: Relation | None) -> str:
    pictures = judging.db.table(decided_pictures(judging, current)) if current else _noted(judging)
    own = judging.db.table(_decided_rows(judging, listing, pictures))
    return f"""SELECT position, own.verdict, coalesce(own.new_text, theirs.new_text) AS new_text, own.new_label,
                      coalesce(own.source_text, theirs.source_text) AS source_text, new_meta
               FROM {own} AS own FULL JOIN (
                   SELECT position, text AS new_text, text AS source_text FROM {listing}
                   WHERE {bool(judging.build.lineage.parents)} AND detail IS NOT NULL AND reason IS NULL
               ) AS theirs USING (position)
               FULL JOIN ({joined_metadata(judging, listing, current)}) USING (position)"""


def corrected(judging: Judging, rows: Relation) -> Relation:
    if not judging.decided:
        return rows
    return judging.db.view(
        f"""SELECT rows.* REPLACE (coalesce(new_text, text) AS text, coalesce(new_label, label) AS label,
                                  coalesce(new_meta, meta) AS meta)
            FROM {rows} AS rows LEFT JOIN {judging.decided} USING (position)"""
    )


def _decided_rows(judging: Judging, listing: Relation, pictures: Relation) -> str:
    """A caption replaces the one that the person saw. If no row has that any more, it replaces the only one."""
    db, lines, classes = judging.db, _lines(judging), judging.build.traits.classes
    by_ref = f"(FROM {lines} WHERE sha256 IS NULL)"
    rows = db.table(
        f"""SELECT position, listed.ref, crop, coalesce(text, '') AS text, sha256
            FROM {listing} AS listed LEFT JOIN (SELECT DISTINCT picture, sha256 FROM {pictures}) USING (picture)
            WHERE reason IS NULL AND (sha256 IS NOT NULL OR listed.ref IN (SELECT ref FROM {by_ref}))"""
    )
    meant = f"""SELECT line, crop, sha256 FROM {lines}
                UNION SELECT line, crop, pictures.sha256 FROM {by_ref} JOIN {pictures} AS pictures USING (ref)"""
    same_crop = "WHERE rows.crop IS NOT DISTINCT FROM meant.crop"
    matches = f"""SELECT position, text, line FROM {rows} AS rows JOIN ({meant}) AS meant USING (sha256) {same_crop}
                  UNION
                  SELECT position, text, line FROM {rows} AS rows JOIN {by_ref} AS meant USING (ref) {same_crop}"""
    number = (
        f"list_position([{', '.join(map(literal, classes))}], label) - 1" if classes else "try_cast(label AS BIGINT)"
    )
    return f"""
        SELECT position, arg_max(verdict, line) AS verdict, arg_max(caption, line) FILTER (text = meant) AS new_text,
               arg_max({number}, line)::BIGINT AS new_label, if(new_text IS NULL, NULL, min(text)) AS source_text
        FROM (SELECT *, CASE WHEN bool_or(text = replaces) OVER same THEN replaces
                             WHEN replaces IS NULL OR min(text) OVER same = max(text) OVER same
                             THEN arg_min(text, position) OVER same END AS meant
              FROM ({matches}) JOIN {lines} USING (line) WINDOW same AS (PARTITION BY line))
        GROUP BY position"""


def has_verdict(judging: Judging, verdict: str) -> str:
    """SQL that is true of the rows that a person has kept, or dropped."""
    if not judging.decided:
        return "false"
    return f"position IN (SELECT position FROM {judging.decided} WHERE verdict = {literal(verdict)})"
