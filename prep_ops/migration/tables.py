"""Ledgers, listings and indexes. Their verdicts were prose, and their references could hold secrets."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from prep_ops.columns.stored import index_schema
from prep_ops.corpus.history import load_manifest
from prep_ops.corpus.ledger import LedgerLine, attach_packs, store_ledger
from prep_ops.corpus.lists import put_table
from prep_ops.corpus.manifest import Manifest, Segment
from prep_ops.corpus.records import Loan, PackRecord
from prep_ops.errors import TRANSIENT_REASONS
from prep_ops.formats.sql import Database, Relation, literal, quoted
from prep_ops.formats.tables import (
    BENCHMARK,
    CHANGES,
    INDEX,
    has_secret,
    read_batches,
    read_table,
    to_lines,
    without_secrets_in,
    write_segment,
)
from prep_ops.migration.documents import Old
from prep_ops.steps.validate.manifest import with_changes
from prep_ops.store.documents import FORMAT_VERSION, Blob
from prep_ops.store.repository import Repository
from prep_ops.upkeep.reindex import rewritten_segments

_MAY_HOLD_SECRETS = ("ref", "text", "meta", "detail", "member", "item")
_MAY_PASS = " (one of a run, so it may pass)"

_NOWHERE = "{'file': 0, 'offset': 0, 'length': 0, 'checksum': 0}"  # Of a vector that has yet to be given its place.
_RULE = """CASE WHEN fate = 'filtered' OR old.detail = 'max_bytes' THEN old.detail
                WHEN fate = 'duplicate' THEN if(starts_with(old.detail, 'a near '), 'near', 'dedupe')
                WHEN fate = 'excluded' THEN if(starts_with(old.detail, 'like '), 'like', 'exclude')
                WHEN fate = 'taken_down' THEN 'takedown' END"""


def was_a_lost_worker(detail: str | None) -> bool:
    return (detail or "").startswith("the image worker")


def migrated_pack(corpus: Repository, old: Old, scratch: Path) -> PackRecord:
    """The pack stays as it is. A child gets a ledger of its own, and goes on borrowing the pack."""
    table = without_secrets_in(read_table(corpus.checked(Blob(**old["files"]["ledger"]), scratch)), _MAY_HOLD_SECRETS)
    lines = []
    for line in to_lines(table):
        detail, kept = line["detail"] or "", line.pop("shrunk_sha256", None)
        status = int(found[1]) if (found := re.match(r"HTTP (\d{3})", detail)) else None
        is_transient = line["reason"] in TRANSIENT_REASONS or detail.endswith(_MAY_PASS) or was_a_lost_worker(detail)
        lines.append(LedgerLine(**line, status=status, is_transient=is_transient, kept_sha256=kept))
    loan = old["facts"].get("loan")
    facts = old["facts"] | {"loan": loan and Loan(parent=loan["parent"], key=loan["part"])}
    files = {"pack": old["files"]["pack"], "ledger": store_ledger(corpus, lines, scratch)}
    return PackRecord.model_validate(old | {"format_version": FORMAT_VERSION, "files": files, "facts": facts})


def cleaned(corpus: Repository, table: Blob, scratch: Path) -> Path:
    """The table without secrets, on this machine. Most have none, and are given as they are."""
    path = corpus.checked(table, scratch)
    columns = [name for name in _MAY_HOLD_SECRETS if name in pq.read_schema(path).names]
    if not any(has_secret(each).true_count for batch in read_batches([path], columns) for each in batch.columns):
        return path
    batches = (pa.table(without_secrets_in(batch, columns)) for batch in read_batches([path]))
    return write_segment(scratch / f"clean-{table.checksum}.parquet", batches, pq.read_schema(path))


def stored_clean(corpus: Repository, table: Blob, scratch: Path) -> Blob:
    path = cleaned(corpus, table, scratch)
    return corpus.put("tables", path) if path.name.startswith("clean-") else table


def migrated_index(corpus: Repository, db: Database, manifest: Manifest, packs: list[PackRecord]) -> list[Segment]:
    """With each row's verdict, part and item. Its places are still empty."""
    paths = [str(cleaned(corpus, each, db.scratch)) for each in manifest.index_files]
    schema, had = index_schema(manifest, manifest.signals), pq.read_schema(paths[0]).names
    keys = ", ".join(literal(pack.key) for pack in packs)
    lines = f"""SELECT ([{keys}]::VARCHAR[])[file_number + 1] AS part, ref, coalesce(crop, '') AS crop,
                       lower(hex(sha256)) AS sha256, item, checked_at
                FROM {attach_packs(corpus, db, packs)} WHERE item IS NOT NULL"""
    index = db.attach(paths, INDEX)
    homes = db.table(
        f"""SELECT position, arg_max({{'part': ledger.part, 'item': item}}, checked_at) AS home
            FROM {index} AS old JOIN ({lines}) AS ledger
                ON ledger.ref = old.ref AND ledger.sha256 = old.sha256 AND ledger.crop = coalesce(old.crop, '')
            WHERE width IS NOT NULL AND fate != 'taken_down' AND coalesce(old.part, ledger.part) = ledger.part
            GROUP BY position"""
    )
    cells = {name: f"old.{quoted(name)}" if name in had else "NULL" for name in schema.names}
    cells |= {"rule": _RULE, "part": "home.part", "item": "home.item"}
    cells["copy_of"] = (
        "if(fate = 'duplicate', nullif(regexp_extract(old.detail, 'copy of row (\\w+)$', 1), ''), leaked)"
    )
    if manifest.signals:
        values = {name: f"struct_extract(signals, {literal(name)})" for name in manifest.signals}
        fields = (
            f"{literal(name)}: "
            + (f"if({value} NOTNULL, {_NOWHERE}, NULL)" if manifest.signals[name] == "vector" else value)
            for name, value in values.items()
        )
        cells["signals"] = f"CASE WHEN signals IS NOT NULL THEN {{{', '.join(fields)}}} END"
    rows = db.view(
        f"""SELECT {", ".join(f"{sql} AS {quoted(name)}" for name, sql in cells.items())}
            FROM {index} AS old LEFT JOIN {homes} USING (position)
            LEFT JOIN {_leaked(corpus, db, manifest)} AS named ON named.detail = old.detail"""
    )
    written = rewritten_segments(db, rows, dict(enumerate(paths)), schema)
    return [each.but(file=corpus.put("tables", written[at])) for at, each in enumerate(manifest.index)]


def _leaked(corpus: Repository, db: Database, manifest: Manifest) -> Relation:
    """The hash of the benchmark's picture that each detail names."""
    benchmarks = manifest.curation.benchmarks
    pictures = db.attach_stored(corpus, (each.files["pictures"] for each in benchmarks), BENCHMARK)
    prefixes = ", ".join(literal(f"like {each.name}") for each in benchmarks)
    return db.view(
        f"""SELECT ([{prefixes}]::VARCHAR[])[file_number + 1] || name AS detail, min(lower(hex(sha256))) AS leaked
            FROM {pictures} GROUP BY 1"""
    )


def migrated_changes(corpus: Repository, manifest: Manifest, scratch: Path) -> Manifest:
    """Format 1 listed only the positions of added and changed rows."""
    if not manifest.added or "change" in (table := read_table(corpus.checked(manifest.added, scratch))).column_names:
        return manifest
    if previous := load_manifest(corpus, manifest.previous or ""):
        return with_changes(corpus, manifest, previous)
    table = pa.table([table["position"], pa.repeat("added", len(table))], schema=CHANGES)
    return manifest.but(added=put_table(corpus, [table], CHANGES))
