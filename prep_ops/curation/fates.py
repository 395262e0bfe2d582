"""Applying the rules. Only narrow columns pass through the joins; text is put back when the index is written."""

from prep_ops.columns.stored import place_sql
from prep_ops.corpus.attempts import current_attempts, picture_by_content
from prep_ops.corpus.columns import IMAGE_COLUMN
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.curation.conditions import conditions_before, listing_failures
from prep_ops.curation.decisions import apply_decisions, corrected, has_verdict
from prep_ops.curation.judging import Judging
from prep_ops.curation.levels import dropped_in, levels_in
from prep_ops.curation.rules import Phase, Rule, active_rules
from prep_ops.curation.splits import IS_HELD_OUT, groups, split_sql
from prep_ops.formats.sql import Relation, literal
from prep_ops.spec.levels import Stage

_NO_VERDICTS = """SELECT 0::BIGINT AS position, '' AS reason, '' AS rule, '' AS detail, 0::BIGINT AS copy_of,
                         ''::BLOB AS leaked, false AS was_null, '' AS new_split LIMIT 0"""


def _is_spared(rule: Rule, judging: Judging) -> str:
    return has_verdict(judging, "keep") if rule.yields_to_keep else "false"


def _with_verdicts(rows: str, judging: Judging, phase: Phase, name: str) -> str:
    """The rows, with `<name>_reason`, `<name>_rule` and `<name>_detail` from the first rule that drops each."""
    rules = list(enumerate(active_rules(judging.build, phase)))
    first = " ".join(
        f"WHEN ({rule.drops(rule.setting(judging.build), judging)}) AND NOT {_is_spared(rule, judging)} THEN {at}"
        for at, rule in rules
    )
    reasons = " ".join(f"WHEN {at} THEN {rule.fate}" for at, rule in rules)
    names = " ".join(f"WHEN {at} THEN {rule.named_by or literal(rule.name)}" for at, rule in rules)
    details = " ".join(f"WHEN {at} THEN {rule.detail or rule.named_by or literal(rule.name)}" for at, rule in rules)
    return f"""SELECT * EXCLUDE (rule), CASE rule {reasons} END AS {name}_reason, CASE rule {names} END AS {name}_rule,
                      CASE rule {details} END AS {name}_detail
               FROM (SELECT *, CASE {first} END AS rule FROM {rows})"""


def screen_rows(judging: Judging) -> Relation:
    """The listing, where `row_drop_reason` says why a row is dropped without a look at its image."""
    apply_decisions(judging)
    rows = f"(SELECT *, NULL::VARCHAR AS failed_rule, false AS was_null FROM {judging.listing})"
    if conditions_before(judging.build):
        failures = f"(SELECT position, failed_rule, was_null FROM {listing_failures(judging)})"
        rows = f"{judging.listing} LEFT JOIN {failures} USING (position)"
    screened = judging.db.view(_with_verdicts(rows, judging, Phase.BEFORE, "row_drop"))
    if not levels_in(judging.build, Stage.BEFORE):
        return screened
    rows = f"SELECT position, file_number AS segment, NULL::UUID AS item FROM {screened} WHERE row_drop_reason IS NULL"
    cells = {f"row_drop_{name}": name for name in ("reason", "rule", "detail")} | {
        "failed_rule": "rule",
        "was_null": "was_null",
    }
    replaced = ", ".join(f"coalesce(later.{theirs}, rows.{name}) AS {name}" for name, theirs in cells.items())
    return judging.db.view(
        f"""SELECT rows.* REPLACE ({replaced})
            FROM {screened} AS rows LEFT JOIN {dropped_in(judging, Stage.BEFORE, rows)} AS later USING (position)"""
    )


def pictures_in_play(judging: Judging) -> str:
    """A query for the pictures of the rows that no rule drops before the download."""
    return f"SELECT picture FROM {screen_rows(judging)} WHERE row_drop_reason IS NULL"


def listed_as(build: BuildInputs) -> str:
    """SQL for the `picture` of the rows that a ledger's line is for."""
    return f"{picture_by_content(sha256='lower(hex(sha256))')}::UUID" if build.lineage.parents else "picture"


def current_pictures(judging: Judging) -> Relation:
    """The ledgers' line that counts for each picture. Of borrowed copies of one, that is the least shrunk."""
    db, lines = judging.db, judging.ledgers
    if not judging.build.lineage.parents:
        return current_attempts(db, lines)
    by_content = db.table(
        f"""SELECT {listed_as(judging.build)} AS picture, ref, reason, detail, sha256,
                   item, kept_sha256, md5, sha1, "offset", length, checksum, file_number, line
            FROM {lines} WHERE sha256 IS NOT NULL"""
    )
    return db.first_of_each(by_content, "picture", "reason IS NOT NULL, length DESC, file_number, line")


def _with_pictures(rows: Relation, judging: Judging, current: Relation) -> Relation:
    """With each picture's current line, and what `convert` found. Its `part` is a number in the parts."""
    db, images = judging.db, judging.values.winners(IMAGE_COLUMN)
    in_its_pack = place_sql(judging.parts, number="part")
    lines = f"""SELECT picture, reason, detail, sha256, md5, sha1, item, kept_sha256, file_number AS part, line AS slot,
                       "offset", length, checksum FROM {current}"""
    sides = ", ".join(f"value.{name} AS {name}" for name in ("width", "height", "stored_width", "stored_height"))
    # Few pictures fail or get new bytes. Joining those apart keeps the large join narrow.
    unusual = db.table(
        f"""SELECT item, reason AS image_reason, detail AS image_detail, value.sha256 AS new_sha256, place AS new_place
            FROM {images} WHERE reason IS NOT NULL OR length IS NOT NULL"""
    )
    # The ledgers meet the column first, so that the listing's wider rows pass through only one join.
    pictures = f"""
        SELECT picture, sha256, md5, sha1, item, part, slot, image_chunk, width, height, stored_width, stored_height,
               coalesce(reason, image_reason) AS picture_reason, coalesce(detail, image_detail) AS picture_detail,
               coalesce(new_sha256, kept_sha256) AS converted_sha256,
               CASE WHEN new_place IS NULL THEN {in_its_pack} ELSE new_place END AS place
        FROM ({lines})
        LEFT JOIN (SELECT item, file_number AS image_chunk, {sides} FROM {images}) USING (item)
        LEFT JOIN {unusual} USING (item)"""
    return db.view(f"FROM {rows} LEFT JOIN ({pictures}) USING (picture)")


def judge_each_row(judging: Judging) -> Relation:
    """A table with each row's fate before the rules across rows."""
    db, build = judging.db, judging.build
    across, screened, current = active_rules(build, Phase.ACROSS), screen_rows(judging), current_pictures(judging)
    apply_decisions(judging, current)
    rows = db.view(
        f"""SELECT * REPLACE (CASE WHEN row_drop_reason IS NULL THEN picture END AS picture),
                   {"hash(crop)" if across else "0"} AS region, {"hash(text, label)" if across else "0"} AS caption
            FROM {corrected(judging, screened)}"""
    )
    rows = _with_pictures(rows, judging, current)
    if split_by := build.curation.split_by:
        judging.groups = groups(judging, split_by)
        rows = db.view(f"FROM {rows} JOIN {judging.groups} USING (position)")
    split = split_sql(build.outputs.choices.splits, "lot" if split_by else "sha256")
    return db.table(
        f"""SELECT position, file_number AS segment, content, picture,
                   coalesce(row_drop_reason, drop_reason, 'kept') AS fate,
                   CASE WHEN row_drop_reason IS NULL THEN drop_detail ELSE row_drop_detail END AS detail,
                   coalesce(row_drop_rule, drop_rule) AS rule, NULL::BIGINT AS copy_of, NULL::BLOB AS leaked,
                   {IS_HELD_OUT} AS is_held_out, {split} AS split, label,
                   region, caption, sha256, width, height, stored_width, stored_height,
                   part, slot, item, image_chunk, place, converted_sha256,
                   coalesce(was_null AND row_drop_rule = failed_rule, false) AS was_null
            FROM ({_with_verdicts(rows, judging, Phase.AFTER, "drop")})"""
    )


def decide_fates(judging: Judging, last_rule: str | None = None) -> Relation:
    """A table with each row's fate; or with what it is after one of the rules across rows."""
    db, judged = judging.db, judge_each_row(judging)
    for rule in active_rules(judging.build, Phase.ACROSS):
        verdicts = f"FROM ({rule.drops(judged, judging)}) WHERE NOT {_is_spared(rule, judging)}"
        found = db.table(f"FROM ({_NO_VERDICTS}) UNION ALL BY NAME {verdicts}")
        matching = f"FROM {found} AS found WHERE found.position = {judged}.position"
        db.run(
            f"""UPDATE {judged} SET fate = {rule.fate}, rule = coalesce(found.rule, {literal(rule.name)}),
                       detail = coalesce(found.detail, found.rule, {literal(rule.name)}),
                       copy_of = found.copy_of, leaked = found.leaked, was_null = coalesce(found.was_null, false)
                {matching} AND new_split IS NULL"""
        )
        db.run(f"UPDATE {judged} SET split = new_split {matching} AND new_split IS NOT NULL")
        db.drop(found)
        if rule.name == last_rule:
            break
    return judged
