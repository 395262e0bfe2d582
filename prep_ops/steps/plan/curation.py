"""Settling a spec's rules, signals and benchmarks, so that a mistake in them is refused before anything is fetched."""

import csv
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.columns.signals.clusters import with_its_centres
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.barred import canonical_item
from prep_ops.corpus.columns import INHERITED, Operand, Signal, key_in_the_spec
from prep_ops.corpus.curation_settings import Benchmark, Caption, Condition, Curation
from prep_ops.corpus.decisions import decision_names
from prep_ops.corpus.history import latest
from prep_ops.corpus.operands import unreadable_cells
from prep_ops.corpus.records import BenchmarkRecord, ListingFacts
from prep_ops.corpus.side_lines import write_side_lines
from prep_ops.corpus.tombstones import load_tombstones, tombstone_names
from prep_ops.curation.expressions.binding import Binder
from prep_ops.curation.judging import full_name_sql, local_tables
from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile, Inputs
from prep_ops.formats.expressions import ExpressionError, faults_named, sandbox
from prep_ops.formats.sql import Database, Relation, quoted
from prep_ops.formats.tables import BENCHMARK, INDEX, ITEM_PAIRS, write_table
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.redaction import without_secrets
from prep_ops.sources.lists.text import read_lines
from prep_ops.spec.levels import Level, Stage
from prep_ops.spec.model import Spec
from prep_ops.steps.listing.parents import Parents
from prep_ops.steps.plan.decisions import Decided
from prep_ops.steps.plan.functions import declared_in, for_each_caption, settled
from prep_ops.store.documents import Blob, digest
from prep_ops.store.repository import Repository, as_blob

# A rule that has it waits for the download.
_THE_PICTURE = Operand(path=["the picture"], origin="picture", key="width")


def _pairs_in(file: InputFile) -> Iterator[dict[str, str]]:
    for number, text in read_lines(file):
        if text is None or (text.strip(' \t,;"\x1a') and not text.lstrip().startswith(("#", "sep="))):
            readings = (
                next(csv.reader([(text or "").strip()], delimiter=each, skipinitialspace=True), []) for each in "\t,; "
            )
            cells = [[cell for cell in some if cell.strip()] for some in readings]
            if not (pair := next((some[:2] for some in cells if len(some) > 1), None)):  # The rest may be notes.
                raise InputError(
                    f"dedupe.not_duplicates: {file.name} line {number} is not two items with a tab between"
                )
            yield dict(zip(ITEM_PAIRS.names, map(canonical_item, pair), strict=True))


class CurationPlanner:
    """Making one checks all that needs no rows, since reading a long list takes minutes."""

    def __init__(
        self,
        corpus: Repository,
        db: Database,
        spec: Spec,
        levels: dict[str, Level],
        inputs: Inputs,
        parents: Parents | None,
    ) -> None:
        self._inherited = [*parents.signals(spec), *parents.edits(spec)] if parents else []
        self._parents, self._levels = parents, levels
        names = [*spec.signals, *(each.name for each in self._inherited)]
        spec = self.spec = spec.model_copy(update={"captions": spec.captions and spec.captions.with_signals(names)})
        self._is_benchmark = parents.are_one_benchmark if parents else spec.source._is_benchmark
        self._corpus, self._db, self._inputs = corpus, db, inputs
        self._declared = list(declared_in(spec)) if spec.signals or spec.edits else []
        self._benchmarks: list[Benchmark] = []
        self._listed_pairs: list[dict[str, str]] = []
        self._decisions: list[str] = []
        self.tables: dict[Blob, Path] = {}  # Not yet in the store.
        self.records: list[BenchmarkRecord] = []
        self.warnings: list[str] = []
        if spec.filters.where:
            with sandbox() as box:
                for name, sql in spec.filters.where.items():
                    with faults_named(f"filters.where.{name}", sql):
                        box.names_in(sql)

    def read_inputs(self, decoding: DecodeSettings) -> list[Any]:
        """Gives all that `settle` depends on, beside the spec and the listing."""
        spec, scratch = self.spec, self._inputs.scratch
        for like in spec.likes:
            from prep_ops.steps.plan.benchmarks import read_benchmark

            benchmark, record, new = read_benchmark(self._corpus, like, spec._folder, decoding, scratch)
            self._benchmarks.append(benchmark)
            self.records.append(record)
            self.tables |= new
        if spec.near and (location := spec.near.not_duplicates):
            self._listed_pairs = list(_pairs_in(self._inputs.file(location)))
        self._decisions = decision_names(self._corpus)
        signals = (*(each.as_signal() for each in self._declared), *self._inherited)
        return [*(each.model_dump() for each in (*signals, *self._benchmarks)), self._listed_pairs, self._decisions]

    @cached_property
    def decided(self) -> Decided:
        return Decided(self._corpus, self._decisions)

    def _not_duplicates(self, listing: Relation) -> Blob | None:
        if not (pairs := self._listed_pairs + self.decided.no_copies):
            return None
        path = write_table(self._inputs.scratch / "not-duplicates.parquet", pa.Table.from_pylist(pairs, ITEM_PAIRS))
        self.tables[blob := as_blob("tables", path)] = path
        self._warn_of_unknown_items(listing, path)
        return blob

    def _side_lines(self, lines: Relation) -> Blob:
        db, corpus = self._db, self._corpus
        barred = load_tombstones(corpus, tombstone_names(corpus))
        segments = manifest.index_files if not barred.is_empty and (manifest := latest(corpus)) else []
        their_ids = f"SELECT id FROM {db.attach_stored(corpus, segments, INDEX)} WHERE fate = 'taken_down'"
        path = write_side_lines(db, lines, barred, their_ids)
        self.tables[blob := as_blob("tables", path)] = path
        return blob

    def settle(self, rows: Relation, facts: ListingFacts, late_lines: Relation | None) -> Curation:
        captions = self.spec.captions and self.spec.captions.with_signals(facts.columns.late)
        spec = self.spec = self.spec.model_copy(update={"captions": captions})
        # The types of all columns are told from this.
        listing = (
            self._db.view(f"FROM {rows} UNION ALL BY NAME SELECT fields AS meta FROM {late_lines}")
            if late_lines
            else rows
        )
        needs_names = (
            self._declared
            or self._inherited
            or spec.filters.where
            or spec.sample
            or (spec.captions and spec.captions.mix)
        )
        bound = self._bound(listing, facts) if needs_names else Curation(captions=self._inherited_captions())
        if not facts.traits.has_text and (name := next((each.name for each in bound.signals if each.reads_text), None)):
            self.warnings.append(f"signals.{name} reads captions, and no row has one")
        self.warnings += [
            f"signals.{name} hides the rows' own column of that name; rules reach that one as meta.{name}"
            for name in spec.signals
            if name in facts.columns.meta
        ]
        self._warn_of_unreadable_cells(listing, bound)
        self.warnings += [warning for record in self.records for warning in record.facts]
        has_splits, split_by = self._has_several_splits(rows), self._split_by(listing, facts)
        return bound.but(
            benchmarks=self._benchmarks,
            drops_near_copies=spec.near is not None,
            is_benchmark=self._is_benchmark,
            separates_splits=has_splits and not self._is_benchmark,
            split_by=split_by if has_splits else None,
            not_duplicates=self._not_duplicates(rows),
            side_lines=self._side_lines(late_lines) if late_lines else None,
            decisions=self._decisions,
            has_keeps=self.decided.has_keeps,
            copy_embedding=spec.copy_embedding,
        )

    def _has_several_splits(self, listing: Relation) -> bool:
        splits = set(self._db.column(f"SELECT DISTINCT coalesce(split, 'train') FROM {listing} WHERE reason IS NULL"))
        ratios = {name for name, ratio in (self.spec.splits or {}).items() if ratio}
        if ratios and splits and "train" not in splits:
            self.warnings.append("`splits` divides only the source's `train` rows, and the source has none")
        return len(splits - {"train"} | ratios if ratios and "train" in splits else splits) > 1

    def _split_by(self, listing: Relation, facts: ListingFacts) -> Condition | None:
        if not (sql := self.spec.split_by):
            return None
        with sandbox() as box, faults_named("split_by", sql):
            return Binder(self._db, box, listing, facts.columns, facts.traits.classes).bind_as_text("split_by", sql)

    def _bound(self, listing: Relation, facts: ListingFacts) -> Curation:
        """All that names columns: the functions, the captions and the conditions."""
        spec = self.spec
        with sandbox() as box:

            def binder(signals: list[Signal]) -> Binder:
                signals = [each for each in signals if each.kind == "signal"]
                return Binder(self._db, box, listing, facts.columns, facts.traits.classes, signals)

            names = binder([*(each.as_signal() for each in self._declared), *self._inherited])
            functions = [*(settled(each, spec, self._levels, names) for each in self._declared), *self._inherited]
            functions = [self._with_any_centres(each, functions) for each in functions]
            for each in (each for each in functions if each.stage == Stage.BEFORE):
                for key in {one.key for one in each.inputs if one.origin == "meta"}.intersection(facts.columns.late):
                    raise InputError(
                        f"signals.{each.name} runs before the download, and {key} is joined after it; let the function "
                        "take `images` too"
                    )
            stored = StoredValues(self._corpus, list(functions))
            shaped = binder([each.but(shape=stored.shape(each)) for each in functions])
            captions = list(self._captions(shaped)) or self._inherited_captions()
            return Curation(
                signals=list(for_each_caption([each for each in functions if each.kind == "signal"], len(captions))),
                edit=next((each for each in functions if each.kind == "edit"), None),
                captions=captions,
                conditions=list(self._conditions(shaped, facts.columns.late)),
                groupings=list(self._groupings(shaped)),
            )

    def _with_any_centres(self, signal: Signal, signals: list[Signal]) -> Signal:
        """Those of a trial, which has seen only some rows, never serve another build."""
        if signal.function != "cluster" or signal.runs_on == INHERITED:
            return signal
        embedding = next(each for each in signals if each.name == signal.inputs[0].key)
        fitted_for = digest(signal.identity, embedding.definition, self.spec.limit, self.spec.source.split)
        return with_its_centres(self._corpus, signal, fitted_for)

    def _inherited_captions(self) -> list[Caption]:
        is_own = self.spec.captions and self.spec.captions.source
        return self._parents.captions() if self._parents and not is_own else []

    def _captions(self, binder: Binder) -> Iterator[Caption]:
        mix = self.spec.captions.mix if self.spec.captions else {}
        for name, weight in sorted(mix.items(), key=lambda each: -each[1]):
            sql = quoted(name) if name in binder.parameter_names else name  # A bare name need not be valid SQL.
            with faults_named("captions", sql):
                caption = Caption(name=name, sql=sql, operands=binder.bind(sql, "text"), weight=weight)
                if caption.uses("picture"):
                    raise ExpressionError("a caption can read only the list's columns and signals")
            yield caption

    def _conditions(self, binder: Binder, late: list[str]) -> Iterator[Condition]:
        for name, sql in self.spec.filters.where.items():
            sql = without_secrets(sql) if "://" in sql else sql  # As the rows spell their URLs.
            with faults_named(f"filters.where.{name}", sql):
                operands = binder.bind(sql, "a condition")
            must_wait = any(each.origin == "meta" and each.key in late for each in operands)
            yield Condition(name=name, sql=sql, operands=operands + [_THE_PICTURE] * must_wait)

    def _groupings(self, binder: Binder) -> Iterator[Condition]:
        for sql in self.spec.sample.groupings if self.spec.sample else ():
            with faults_named("sample", sql):
                yield binder.bind_as_text(sql, sql)

    def _warn_of_unreadable_cells(self, listing: Relation, curation: Curation) -> None:
        uses = [("filters.where", each) for condition in curation.conditions for each in condition.operands]
        uses += [(key_in_the_spec(function), each) for function in curation.functions for each in function.inputs]
        typed = {each.key: (what, each) for what, each in uses if each.origin == "meta" and each.type != "text"}
        for key, (what, operand) in typed.items():
            count, example = unreadable_cells(self._db, listing, operand)
            if count:
                self.warnings.append(
                    f"{what}: {count:,} cells of {key} are unlike the rest, such as {example!r}, and count as null"
                )

    def _warn_of_unknown_items(self, listing: Relation, path: Path) -> None:
        items = self._db.view(f"SELECT unnest([one, other]) AS item, line FROM {self._db.attach([path], ITEM_PAIRS)}")
        tables = [each.files["pictures"] for each in self._benchmarks]
        pictures = self._db.attach(local_tables(self._corpus, tables, self.tables, self._db.scratch), BENCHMARK)
        ((count, example),) = self._db.rows(
            f"""SELECT count(*), min_by(item, line) FROM {items} WHERE NOT regexp_full_match(item, '[0-9a-f]{{64}}')
                AND item NOT IN (SELECT unnest([name, {full_name_sql(self._benchmarks)}]) FROM {pictures})
                AND item NOT IN (
                    SELECT item FROM (SELECT unnest([ref, lower(hex(content::BLOB))]) AS item FROM {listing})
                    SEMI JOIN {items} USING (item))"""
        )
        if count:
            self.warnings.append(f"dedupe.not_duplicates: {count:,} items name no row, such as {example[:200]!r}")
