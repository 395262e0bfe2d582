"""Applying the rules. Only narrow columns pass through the joins; text is put back when the index is written."""

from pathlib import Path

import pyarrow as pa

from prep_ops.formats.sql import Database, Relation, literal
from prep_ops.formats.tables import DIGESTS, PICTURES
from prep_ops.releases.model import BuildInputs, Tombstone
from prep_ops.steps.items import excluded_items, tombstone_items
from prep_ops.steps.records import LmdbRecord
from prep_ops.steps.select.attempts import current_attempts
from prep_ops.steps.select.rules import Phase, Tables, active_rules
from prep_ops.steps.stage import Results
from prep_ops.store.repository import Repository

_RESIZE_FAILURES = pa.schema({"file_number": pa.int32(), "slot": pa.int32(), "why": pa.string(), "how": pa.string()})


def rule_tables(db: Database, tombstone: Tombstone, exclusions: Path | None) -> Tables:
    return Tables(tombstone_items(db, tombstone), excluded_items(db, exclusions))


def _with_verdicts(rows: str, build: BuildInputs, phase: Phase, tables: Tables, name: str) -> str:
    """The rows, with `<name>_reason` and `<name>_detail` from the first rule of the phase that drops each."""
    rules = list(enumerate(active_rules(build, phase)))
    first = " ".join(f"WHEN {rule.drops(rule.setting(build), tables)} THEN {at}" for at, rule in rules)
    reasons = " ".join(f"WHEN {at} THEN {rule.fate}" for at, rule in rules)
    details = " ".join(f"WHEN {at} THEN {rule.detail or literal(rule.name)}" for at, rule in rules)
    return f"""SELECT * EXCLUDE (rule), CASE rule {reasons} END AS {name}_reason,
                      CASE rule {details} END AS {name}_detail
               FROM (SELECT *, CASE {first} END AS rule FROM {rows})"""


def screen_rows(db: Database, build: BuildInputs, listing: Relation, tables: Tables) -> Relation:
    """The listing, where `row_drop_reason` says why a row is dropped without a look at its image."""
    return db.view(_with_verdicts(listing, build, Phase.BEFORE, tables, "row_drop"))


def attach_pictures(corpus: Repository, db: Database, parts: list[Results], scratch: Path) -> Relation:
    """The parts' tables of pictures, where a failure to resize counts as the picture's reason too."""
    paths = corpus.tables((results["convert"].files["pictures"] for results in parts), scratch)
    lmdbs = ((number, results.get("lmdb")) for number, results in enumerate(parts))
    failures = ((at, *each) for at, lmdb in lmdbs if isinstance(lmdb, LmdbRecord) for each in lmdb.facts.failures)
    return db.view(
        f"""SELECT * EXCLUDE (why, how) REPLACE (coalesce(reason, why) AS reason, coalesce(detail, how) AS detail)
            FROM {db.attach(paths, PICTURES)} LEFT JOIN {db.attach_rows(failures, _RESIZE_FAILURES)} AS failures
            USING (file_number, slot)"""
    )


def decide_fates(
    corpus: Repository,
    db: Database,
    build: BuildInputs,
    listing: Relation,
    parts: list[Results],
    tables: Tables,
    scratch: Path,
) -> Relation:
    """A table with each row's fate. Its `part` is a number in `parts`."""
    if digests := [results["digests"].files["digests"] for results in parts if "digests" in results]:
        tables = tables._replace(digests=db.attach(corpus.tables(digests, scratch), DIGESTS))
    pictures = db.view(
        f"""SELECT picture, reason AS picture_reason, detail AS picture_detail, sha256, width, height,
                   file_number AS part, slot, "offset", length, converted_sha256
            FROM {current_attempts(db, attach_pictures(corpus, db, parts, scratch))}"""
    )
    rows = db.view(
        f"""FROM (SELECT * REPLACE (CASE WHEN row_drop_reason IS NULL THEN picture END AS picture)
                  FROM {screen_rows(db, build, listing, tables)}) LEFT JOIN {pictures} USING (picture)"""
    )
    across = active_rules(build, Phase.ACROSS)
    judged = db.table(
        f"""SELECT position, content, picture, coalesce(row_drop_reason, drop_reason, 'kept') AS fate,
                   CASE WHEN row_drop_reason IS NULL THEN drop_detail ELSE row_drop_detail END AS detail,
                   NULL::BIGINT AS copy_of, {_split(build.outputs.choices.splits)} AS split,
                   {"hash(crop)" if across else "0"} AS region, {"hash(text, label)" if across else "0"} AS caption,
                   sha256, width, height, part, slot, "offset", length, converted_sha256
            FROM ({_with_verdicts(rows, build, Phase.AFTER, tables, "drop")})"""
    )
    for rule in across:
        kept = db.view(f"FROM {judged} WHERE fate = 'kept'")
        dropped = db.table(rule.drops(rule.setting(build), tables._replace(kept=kept)))
        db.run(
            f"""UPDATE {judged} SET fate = {rule.fate}, detail = {literal(rule.name)}, copy_of = dropped.copy_of
                FROM {dropped} AS dropped WHERE dropped.position = {judged}.position"""
        )
    return judged


def _split(ratios: dict[str, float] | None) -> str:
    """A ratio split follows from the original's hash, so no refresh moves a row and no image is on two sides."""
    if not ratios:
        return "coalesce(split, 'train')"
    *first, last = sorted(name for name, ratio in ratios.items() if ratio)
    bound, cases = 0.0, ""
    for name in first:
        bound += ratios[name]
        cases += f" WHEN hex(sha256)[:13] < '{min(round(bound * 16**13), 16**13 - 1):013X}' THEN {literal(name)}"
    return f"CASE{cases} ELSE {literal(last)} END" if cases else literal(last)
