"""Computing the values that a run's tables ask for, and storing them."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import cache, partial

from prep_ops.columns.chunks import ChunkWriter
from prep_ops.columns.decoding import Wanted, read_wanted
from prep_ops.columns.kinds import released_columns
from prep_ops.columns.signals import kinds
from prep_ops.columns.signals.blame import CheckedRunner
from prep_ops.columns.signals.clusters import Clusters
from prep_ops.columns.signals.devices import Machine, free_device
from prep_ops.columns.signals.edits import Edits, blur_step
from prep_ops.columns.signals.feeding import InputReader, Row, batches, prepared_ahead
from prep_ops.columns.signals.language import Language
from prep_ops.columns.signals.meaning import Encoder, Similarity
from prep_ops.columns.signals.own_process import OwnProcess, Setup
from prep_ops.columns.signals.quality import Quality
from prep_ops.columns.signals.runner import Runner
from prep_ops.columns.stored import StoredValues
from prep_ops.concurrency import in_background
from prep_ops.corpus.columns import Signal, key_in_the_spec
from prep_ops.corpus.damage import checked_or_refused
from prep_ops.corpus.records import ChunkFacts, chunk_key
from prep_ops.corpus.run import Run
from prep_ops.corpus.shapes import Shape, common_shape, shape_of
from prep_ops.errors import InputError
from prep_ops.fetch.access import using
from prep_ops.formats.tables import read_table, to_lines
from prep_ops.imaging.settings import Value
from prep_ops.progress import progress
from prep_ops.sources.own_code import importable_from, users_code
from prep_ops.spec.levels import runs_models
from prep_ops.spec.signals import (
    CALL_SECONDS,
    Blur,
    ClusterSignal,
    ModelSignal,
    OwnEdit,
    PythonSignal,
    SimilaritySignal,
)
from prep_ops.store.documents import Blob, digest, new_id
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_SECONDS_BETWEEN_SAVES = 300  # What a kill can cost.
_BYTES_BETWEEN_SAVES = 2**29


def _runner(run: Run, signal: Signal, stored: StoredValues, folder: str, machine: Machine) -> Runner:
    data = run.signal_settings[signal.name if signal.kind == "edit" else signal.name.partition(" ")[0]]
    setup = Setup(signal.but(shape=stored.shape(signal)), data, run.outputs.decoding, folder, list(sys.path))
    if signal.kind == "edit":
        edits = kinds.edits_in(data)
        if seconds := sum(each.timeout for each in edits if isinstance(each, OwnEdit)):
            return OwnProcess(setup, seconds, machine)
        return Edits([blur_step(each) for each in edits if isinstance(each, Blur)], run.outputs.decoding)
    settings, runner = kinds.signal_in(data), Runner()
    kinds.require_libraries(signal.name, settings)
    if kinds.is_own_code(settings):
        runner = OwnProcess(setup, settings.timeout if isinstance(settings, PythonSignal) else CALL_SECONDS, machine)
        settings = kinds.loaded(signal.name, settings, folder)  # For its own default of `batch_size`.
    elif isinstance(settings, ModelSignal):
        with users_code(key_in_the_spec(signal)):
            runner = kinds.model_runner(signal, settings, folder, stored.model_commit(signal), machine)
    elif isinstance(settings, SimilaritySignal):
        embedding = next(each for each in run.curation.signals if each.name == signal.inputs[0].key)
        with users_code(key_in_the_spec(signal)):
            runner = Similarity(
                settings, Encoder(embedding, stored.model_commit(embedding), run.outputs.decoding, machine)
            )
    elif isinstance(settings, ClusterSignal):
        runner = Clusters(stored.corpus, signal)
    else:
        runner = Quality() if settings.kind == "quality" else Language()
    runner.batch_size = settings.batch_size or runner.batch_size
    return runner


class _Results:
    """One column's new values. They are stored from time to time while the work goes on, and when the task fails."""

    def __init__(self, stored: StoredValues, checked: CheckedRunner, table: str) -> None:
        self._corpus, self._checked, self._table = stored.corpus, checked, table
        self._shape = stored.shape(checked.signal)
        self._writer: ChunkWriter | None = None
        self._saving: Future[None] | None = None

    def add(self, row: Row, value: Value) -> None:
        signal = self._checked.signal
        if signal.kind == "signal" and self._shape != "vector":
            try:
                self._shape = common_shape(self._shape, "array" if value.data else shape_of(value.value))
            except ValueError as error:
                raise InputError(f"{key_in_the_spec(signal)}: {error}") from None
        if not self._writer:
            self._files, self._since = ExitStack(), time.monotonic()
            self._writer = self._files.enter_context(ChunkWriter(self._files.enter_context(scratch_folder())))
        self._writer.add(row.line.item, row.line.sha256, row.line.crop, value)
        if time.monotonic() - self._since > _SECONDS_BETWEEN_SAVES or self._writer.size > _BYTES_BETWEEN_SAVES:
            self._save()

    def _save(self) -> None:
        """It waits for the save before this one."""
        earlier, writer, self._writer = self._saving, self._writer, None
        self._saving = in_background(partial(self._store, writer, self._files, self._shape)) if writer else None
        if earlier:
            earlier.result()

    def _store(self, writer: ChunkWriter, files: ExitStack, shape: Shape) -> None:
        signal, commit = self._checked.signal, self._checked.runner.model_commit
        facts = ChunkFacts(kind=signal.kind, identity=signal.identity, shape=shape, model_commit=commit)
        with files:
            key = chunk_key(signal.identity, self._table) + digest(new_id())
            self._corpus.commit(writer.store(self._corpus, key, facts))
        self._corpus.count(measured=len(writer.lines))

    def close(self) -> None:
        try:
            self._save()
        finally:
            if self._saving:
                self._saving.result()


def _not_yet_stored(stored: StoredValues, table: str, lines: list[Wanted]) -> list[Wanted]:
    """An earlier try may have stored some."""
    done = set()
    for name, chunks in stored.chunks.items():
        starts = tuple(chunk_key(identity, table) for identity in stored.columns[name].identities)
        for chunk in chunks.with_keys(key for key in chunks.keys if key.startswith(starts)):
            items = to_lines(read_table(stored.corpus.checked(chunk.files["values"]), ["item"]))
            done |= {(chunk.facts.identity, each["item"]) for each in items}
    left = (
        line._replace(identities=[each for each in line.identities if (each, line.item) not in done]) for line in lines
    )
    return [line for line in left if line.identities]


def measure(
    corpus: Repository,
    run: Run,
    tables: dict[str, Blob],
    controls: Blob | None,
    folder: str,
    threads: int,
    on_share: Callable[[str, float], None],
) -> None:
    """`controls` has a row for each column that already has values, by which a broken function is known."""
    stored = StoredValues(corpus, released_columns(run))
    signals = {each.identity: each for each in reversed(run.curation.functions)}
    reader = InputReader(stored, run.outputs.decoding, threads)

    def control(identity: str) -> Row | None:
        with scratch_folder() as scratch:
            lines = read_wanted(checked_or_refused(corpus, controls, scratch)) if controls else []
            ours = [line._replace(identities=[identity]) for line in lines if identity in line.identities]
            return next(iter(list(reader.rows(ours, scratch))), None)

    with ExitStack() as task, importable_from(folder), using(run.access(corpus)):

        @cache
        def machine(level: str) -> Machine:
            return task.enter_context(free_device()) if runs_models(level) else Machine()

        @cache
        def checked_runner(identity: str) -> CheckedRunner:
            runner = _runner(run, signal := signals[identity], stored, folder, machine(signal.runs_on))
            task.callback(runner.close)
            return CheckedRunner(signal, runner, cache(partial(control, identity)))

        for key, table in tables.items():
            with scratch_folder() as scratch:
                lines = _not_yet_stored(stored, key, read_wanted(checked_or_refused(corpus, table, scratch)))
                by_identity = {each: checked_runner(each) for line in lines for each in line.identities}
                total = sum(len(line.identities) for line in lines)
                with progress("measure", total) as advance:
                    for done in _measured(stored, key, by_identity, reader.rows(lines, scratch), threads):
                        advance(done)
                        on_share(key, done / total)


def _measured(
    stored: StoredValues, table: str, by_identity: dict[str, CheckedRunner], rows: Iterator[Row], threads: int
) -> Iterator[int]:
    """Gives the length of each batch when it is done."""
    runners = {identity: checked.runner for identity, checked in by_identity.items()}
    results = {identity: _Results(stored, checked, table) for identity, checked in by_identity.items()}
    with ExitStack() as stack:
        for each in results.values():
            stack.callback(each.close)
        for batch, prepared in stack.enter_context(closing(prepared_ahead(batches(rows, runners), runners, threads))):
            for row, value in by_identity[batch.identity].values(batch.rows, prepared.result):
                results[batch.identity].add(row, value)
            yield len(batch.rows)
        for checked in by_identity.values():
            checked.require_no_suspects()
