"""The listing of a corpus of corpora: its parents' kept rows, straight from their indexes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from prep_ops.corpus.attempts import picture_by_content
from prep_ops.corpus.manifest import Traits
from prep_ops.corpus.records import ListingColumns, ListingFacts
from prep_ops.errors import InputError
from prep_ops.formats.sql import Database, Relation, literal
from prep_ops.formats.tables import CORRECTIONS, INDEX, LISTING, conform, write_segments
from prep_ops.progress import progress
from prep_ops.reading.contents import Contents
from prep_ops.spec.model import Spec
from prep_ops.steps.listing.parents import Parents
from prep_ops.steps.listing.snapshot import Snapshot
from prep_ops.steps.listing.stretches import MOST_COLUMNS


def union_snapshot(db: Database, parents: Parents, spec: Spec) -> Snapshot:
    releases, split, warnings = parents.releases, spec.source.split, list[str]()
    paths = [each.corpus.tables(each.manifest.index_files, db.scratch) for each in releases]
    indexes = [db.attach(some, INDEX) for some in paths]
    classes, renumberings = _merged_classes(db, releases, indexes)
    traits = _merged_traits(releases, classes, warnings)
    counts = (each for release in releases for name, each in release.manifest.splits.items() if split in (None, name))
    if not (total := min(sum(each.rows for each in counts), spec.limit or 2**63)):
        raise InputError("source.from: the parents have no kept rows" + f" in `source.split` {split!r}" * bool(split))
    queries = (
        _rows(db.attach([path], INDEX), release, numbers, bool(traits.attributes), split)
        for release, some, numbers in zip(releases, paths, renumberings, strict=True)
        for path in some
    )

    def tables() -> Iterator[pa.Table]:
        count = 0
        with progress("list", total) as advance:
            for batch in (batch for query in queries if count < total for batch in db.batches(query)):
                batch = batch.slice(0, total - count)
                yield conform(batch.append_column("position", pa.array(np.arange(count, count + len(batch)))), LISTING)
                count += len(batch)
                advance(len(batch))

    segments = write_segments(db.scratch, "listing", tables(), LISTING)
    keys = (
        f"SELECT DISTINCT unnest(json_keys(meta)) FROM {db.attach(segments, LISTING)} ORDER BY 1 LIMIT {MOST_COLUMNS}"
    )
    columns = ListingColumns(meta=db.column(keys) if spec.names_columns else [])
    return Snapshot(segments, total, ListingFacts(traits=traits, warnings=warnings, columns=columns))


def _rows(
    index: Relation, release: Contents, numbers: list[int] | None, has_attributes: bool, split: str | None
) -> str:
    """A row's id follows from its id in its parent, so it stays the same however the parent grows."""
    name = literal(release.corpus.name)
    # The rows of a parent that is itself a child already say where they are from.
    origin = (
        "meta"
        if release.manifest.lineage.parents
        else f"""
        CASE WHEN contains(meta, '"corpus":') AND json_exists(meta, '$.corpus')
             THEN json_merge_patch(meta, json_object('source_corpus', meta -> 'corpus', 'corpus', {name}))::VARCHAR
             ELSE '{{"corpus":"' || {name} || if(meta = '{{}}', '"', '",') || meta[2:] END"""
    )
    given = {
        **{column: column for column in ("ref", "text", "split", "crop")},
        "meta": origin,
        "version": name,
        "label": "label" if numbers is None else f"({numbers}::BIGINT[])[label + 1]",
        "attributes": "attributes" if has_attributes else "NULL",
        "content": f"unhex(md5({name} || ' ' || id || {CORRECTIONS}))",
        "detail": "if(source_text IS NULL, NULL, 'corrected')",
        "picture": f"unhex({picture_by_content()})",
    }
    cells = ", ".join(f"{given.get(column, 'NULL')} AS {column}" for column in LISTING.names if column != "position")
    return f"""SELECT {cells} FROM {index}
               WHERE fate = 'kept' AND {f"split = {literal(split)}" if split else "true"} ORDER BY position"""


def _merged_classes(
    db: Database, releases: list[Contents], indexes: list[Relation]
) -> tuple[list[str], list[list[int] | None]]:
    """In order of first appearance, with each parent's new number for each label. A bare number is its own name."""
    traits = [each.manifest.traits for each in releases]
    if len(lists := {tuple(each.classes) for each in traits if each.has_labels}) <= 1:
        return list(next(iter(lists), ())), [None] * len(releases)
    numbers: dict[tuple[str, int], int] = {}
    renumberings: list[list[int] | None] = []
    for each, index in zip(traits, indexes, strict=True):
        highest = -1 if each.classes else db.value(f"SELECT coalesce(max(label), -1) FROM {index} WHERE fate = 'kept'")
        if highest >= 10**6:
            raise InputError(f"source.from: a parent's label {highest:,} is too large to merge with named classes")
        seen, renumbering = Counter[str](), []  # Two classes of one corpus may share a name.
        for name in each.classes or map(str, range(highest + 1)):
            seen[name] += 1
            renumbering.append(numbers.setdefault((name, seen[name]), len(numbers)))
        renumberings.append(renumbering)
    return [name for name, _ in numbers], renumberings


def _merged_traits(releases: list[Contents], classes: list[str], warnings: list[str]) -> Traits:
    traits = [each.manifest.traits for each in releases]
    if not (are_alike := all(each.attributes == traits[0].attributes for each in traits)):
        warnings.append("the parents' attributes differ, so this corpus has none")
    licences = {each.corpus.name: each.manifest.outputs.license or each.manifest.traits.license for each in releases}
    lists = {
        each.corpus.name for each in releases if each.manifest.lineage.parents and not each.manifest.outputs.license
    }
    named = (
        text if name in lists and ": " in (text or "") else f"{name}: {text or 'not stated'}"
        for name, text in licences.items()
    )
    listed = "; ".join(map(str, named)) if len(set(licences.values())) > 1 else next(iter(licences.values()))
    return Traits(
        classes=classes,
        attributes=traits[0].attributes if are_alike else [],
        has_text=any(each.has_text for each in traits),
        has_labels=any(each.has_labels for each in traits),
        is_grey=all(each.is_grey for each in traits),
        license=listed if any(licences.values()) else None,
    )
