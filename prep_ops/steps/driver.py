"""Running the steps of a planned run. The command line and the operators both go through here."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from prep_ops.concurrency import usable_cores
from prep_ops.corpus.faults import note_faults
from prep_ops.corpus.progress_notes import ProgressNotes, note_the_end
from prep_ops.corpus.records import ChosenRecord, ListingRecord, PackRecord, Selection, SelectRecord, WantedValuesRecord
from prep_ops.corpus.run import Run, RunPart, pack_keys, unfinished_parts
from prep_ops.corpus.tombstones import load_tombstones
from prep_ops.corpus.turn import end_turn
from prep_ops.errors import CheckError, RefusedError
from prep_ops.spec.levels import Stage
from prep_ops.steps.order import OUTPUT_STEPS, all_steps, steps_of_level
from prep_ops.steps.parts import convert, fetch_and_convert, is_remade
from prep_ops.steps.report import BuildReport
from prep_ops.steps.session import Session, TaskFacts
from prep_ops.store.pieces import DamagedPiece
from prep_ops.store.repository import Repository

if TYPE_CHECKING:
    from prep_ops.corpus.record_table import Records

log = logging.getLogger(__name__)

Batch = Callable[[list[str]], list[str]]


class Driver:
    """Each step imports its own code, so that a task with nothing to do ends quickly."""

    def __init__(self, corpus: Repository, run: Run, task: TaskFacts | None = None) -> None:
        self.corpus = corpus
        self.run = run
        self.report: BuildReport | None = None
        self._task = task or TaskFacts()
        self._progress = ProgressNotes(corpus, run)
        self._selected: tuple[Selection, list[str]] | None = None
        self._repeated: SelectRecord | None = None
        self._levels_done: list[str] = []

    @property
    def steps(self) -> list[str]:
        return all_steps(self.run.levels(Stage.BEFORE), self.run.levels(Stage.RULES, Stage.KEPT))

    def run_steps(self, steps: list[str], batch: Batch = list) -> None:
        """`batch` picks this task's share of the parts that a step has to do."""
        try:
            self._run_steps(steps, batch)
        except RefusedError:
            note_the_end(self.corpus, self.run)
            raise
        except CheckError as error:
            note_faults(self.corpus, self.run.planned, [str(error)])
            raise
        if "publish" in steps:
            note_the_end(self.corpus, self.run)

    def _begin(self, phase: str, **totals: int) -> None:
        if not self.run.repeats:
            self._progress.begin(phase, **totals)

    def _run_levels(self, levels: list[str], steps: list[str], batch: Batch) -> None:
        for level in levels:
            finding, computing = steps_of_level(level)
            if computing in steps:
                self._compute(level, batch)
                self._levels_done.append(level)
            elif finding in steps:
                self.wanted_values(level)

    def _run_steps(self, steps: list[str], batch: Batch) -> None:
        self._run_levels(self.run.levels(Stage.BEFORE), steps, batch)
        if "plan_downloads" in steps and self.run.unfinished:
            from prep_ops.steps.plan.downloads import without_dropped_rows

            self.run = without_dropped_rows(self.corpus, self.run)
        if "download" in steps or "convert" in steps:
            self._fetch_and_convert(steps, batch)
        elif "plan" in steps:
            self._begin("download" if self.run.unfinished else "select")
        self._run_levels(self.run.levels(Stage.RULES, Stage.KEPT), steps, batch)
        if "select" in steps:
            if self.run.needs_its_turn:
                end_turn(self.corpus, self.run.owner)
            self._begin("select")
            self._select()
        for name, step in OUTPUT_STEPS.items():
            if step in steps:
                self._write_outputs(name, batch)
        if "validate" in steps:
            from prep_ops.steps.validate.validate import validate

            self._begin("validate")
            if not self.run.repeats:
                from prep_ops.steps.catalog import update_catalog

                update_catalog(self.corpus)
            validate(self.corpus, self.run, self.selected[0])
        if "publish" in steps:
            self.report = self._publish()

    def packs(self) -> "Records[PackRecord]":
        """Oldest first. A refetch that brought nothing new leaves a part with no line, which is left out."""
        from prep_ops.corpus.catalog import required_records

        found = required_records(self.corpus, PackRecord, pack_keys(self.corpus, self.run))
        return found.take(at for at, lines in enumerate(found.counts("pictures")) if lines).sorted_by("created")

    def _fetch_and_convert(self, steps: list[str], batch: Batch) -> None:
        unfinished = {part.key: part for part in unfinished_parts(self.corpus, self.run)}
        if not (ours := [unfinished[key] for key in batch(list(unfinished))]):
            return
        totals = {"downloaded": sum(part.pictures for part in unfinished.values() if part.task == "download")}
        totals["converted"] = sum(part.pictures for part in unfinished.values())
        self._begin("download", **{what: total for what, total in totals.items() if what.removesuffix("ed") in steps})
        fetch_and_convert(self.corpus, self.run, ours, steps, self._task, self._progress)

    def wanted_values(self, level: str) -> WantedValuesRecord:
        if level not in self.run.levels(*Stage) or self.repeated:
            return WantedValuesRecord(key="")
        from prep_ops.steps.wanted_values import find_wanted_values

        return find_wanted_values(self.corpus, self.run, self.packs, level)

    def _compute(self, level: str, batch: Batch) -> None:
        if not (tables := (wanted := self.wanted_values(level)).tables):
            return
        self._begin("measure", measured=len(tables))
        ours = {key: tables[key] for key in batch(list(tables))}
        task = self._task
        count = partial(self._progress.add, "measured")
        if level == "sizes":
            with Session(self.corpus, self.run, {}, task) as session:
                for key, table in ours.items():
                    convert(session, RunPart(key=key, task="convert", wanted=table))
                    count(key, 1)
        else:
            from prep_ops.columns.signals.measure import measure

            folder = task.spec_folder or self.run.spec_folder
            measure(self.corpus, self.run, ours, wanted.controls, folder, task.workers or usable_cores(), count)

    @property
    def repeated(self) -> Selection | None:
        """A quiet run's selection, unless upkeep has deleted it since the plan."""
        if self.run.repeats and not self._repeated:
            self._repeated = self.corpus.record(SelectRecord, self.run.repeats.selection)
        return self._repeated.facts if self.run.repeats and self._repeated else None

    def choose_rows(self) -> Selection:
        from prep_ops.steps.select.select import select

        return select(self.corpus, self.run, self.corpus.required_record(ListingRecord, self.run.listing), self.packs)

    def _select(self) -> None:
        corpus, run, files = self.corpus, self.run, {}
        if not (selection := self.repeated):
            from prep_ops.corpus.lists import as_files, save_list
            from prep_ops.steps.listing.erase import erase_taken_down_rows
            from prep_ops.steps.outputs import missing_outputs, outputs_of

            selection = self.choose_rows()
            if "taken_down" in selection.rows.dropped:
                listing = corpus.required_record(ListingRecord, run.listing)
                erase_taken_down_rows(corpus, listing, [segment.file for segment in selection.index])
            if keys := dict.fromkeys(each.part for each in missing_outputs(corpus, outputs_of(corpus, run, selection))):
                files = as_files("parts", save_list(corpus, RunPart, (RunPart(key=key) for key in keys)))
        # The first list stands, since tasks may already be mapped over it.
        chosen = corpus.commit(ChosenRecord(key=run.id, files=files, facts=selection.key))
        self._selected = selection, self._listed_in(chosen)

    def _listed_in(self, chosen: ChosenRecord) -> list[str]:
        if not chosen.files:
            return []
        from prep_ops.corpus.lists import load_list

        return [part.key for part in load_list(self.corpus, RunPart, list(chosen.files.values()))]

    def _write_outputs(self, name: str, batch: Batch) -> None:
        corpus, (selection, parts) = self.corpus, self.selected
        if not (ours := set(batch(parts))):
            return
        from prep_ops.reading.contents import Contents
        from prep_ops.steps.outputs import missing_outputs, outputs_of, write_outputs
        from prep_ops.steps.validate.manifest import bare_manifest

        wanted = [each for each in outputs_of(corpus, self.run, selection) if each.name == name and each.part in ours]
        contents = Contents(corpus, bare_manifest(self.run, selection))
        what = "sharded" if name == "shards" else "written as LMDBs"
        if wanted:
            self._begin("outputs", **{what: len(parts)})
        try:
            missing = missing_outputs(corpus, wanted)
            write_outputs(contents, missing, self._task.workers, lambda each: self._progress.add(what, each.part, 1))
        except DamagedPiece as damage:
            packs = list(self.packs().with_keys(sorted(ours)))
            if not damage.file or not is_remade(corpus, self.run, damage.file, packs, self._task):
                raise
            self._write_outputs(name, batch)

    @property
    def selected(self) -> tuple[Selection, list[str]]:
        """The run's selection, and the parts that had outputs to write when it was made."""
        if not self._selected:
            if not (chosen := self.corpus.record(ChosenRecord, self.run.id)):
                raise CheckError(f"run {self.run.id} has no selection: the select step has not finished")
            self._selected = self.corpus.required_record(SelectRecord, chosen.facts).facts, self._listed_in(chosen)
        return self._selected

    def end_if_quiet(self) -> bool:
        """Does the rest of a run that has only to note that a release still stands. False if it has more to do."""
        from prep_ops.steps.validate.decision import decide_publish

        if not (selection := self.repeated):
            return False
        decision = decide_publish(self.corpus, self.run, selection)
        if decision.failed_checks or not decision.identical_release:
            return False
        self.run_steps(["select", "publish"])
        return self.report is not None and not self.report.published  # A takedown may have come between.

    def _publish(self) -> BuildReport:
        from prep_ops.steps.publish import TakedownCame, publish
        from prep_ops.steps.wanted_values import compute_what_select_needs

        while True:
            try:
                return publish(self.corpus, self.run, self.selected[0])
            except TakedownCame as takedown:
                log.info("A takedown came during this build; selecting its rows again")
                self.run = self.run.after_takedown(takedown.names, load_tombstones(self.corpus, takedown.names))
            listing = self.corpus.required_record(ListingRecord, self.run.listing)
            compute_what_select_needs(self.corpus, self.run, list(listing.files.values()), self.packs())
            # A row that takes the place of one that has gone may lack signals, which a task of its own would compute.
            again = [steps_of_level(level)[1] for level in self._levels_done]
            self.run_steps([*again, "select", *OUTPUT_STEPS.values()])
