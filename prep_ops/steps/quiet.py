"""A quiet run is one for which nothing has changed since the last. It is recognised without opening any part's records.

`publish` leaves a summary of those records in the pointer. `plan` compares it with the catalog, or with their folders.
"""

import time
from collections.abc import Iterable
from contextlib import suppress

from prep_ops import __version__
from prep_ops.columns.kinds import columns_of
from prep_ops.concurrency import thread_map
from prep_ops.corpus.history import read_pointer
from prep_ops.corpus.manifest import RecordsSummary
from prep_ops.corpus.records import ChosenRecord, PackRecord, SelectRecord
from prep_ops.corpus.run import Repeat, Run, unfinished_parts
from prep_ops.errors import CheckError
from prep_ops.formats.shard import SHARD_REVISION
from prep_ops.store.base import StoredFile
from prep_ops.store.documents import digest, record_path
from prep_ops.store.repository import Repository


def packs_digest(keys: Iterable[str]) -> str:
    return digest(sorted(set(keys)))


def inputs_digest(run: Run, inputs: str) -> str:
    """It adds the revisions of the code that would work on the run."""
    from prep_ops.steps.select.untouched import rules_digest

    columns = [each.identity for each in columns_of(run.but(columns=[]))]
    return digest(inputs, __version__, columns, SHARD_REVISION, rules_digest(run))


def _records_digest(corpus: Repository) -> str:
    """Of the catalog, if there is one, and of the version of each record that it does not stand for."""

    def entries(step: str) -> list[StoredFile]:
        return [each for each in corpus.store.entries(corpus.key(f"records/{step}")) if each.key.endswith(".json")]

    if corpus.has_catalog():
        from prep_ops.corpus.catalog import catalog_state

        if (state := catalog_state(corpus)) and state.catalog.lists:
            noted = thread_map(lambda path: path and corpus.store.stat(corpus.key(path)), state.notes.values())
            return digest(state.catalog.model_dump(), list(state.notes), [each and each.version for each in noted])
    found = thread_map(entries, ["pack", "column", "output"])
    return digest({each.key.removeprefix(corpus.key("")): each.version for some in found for each in some})


def summarise_records(corpus: Repository, run: Run) -> RecordsSummary | None:
    """None where the next plan could come to another result than this run's did."""
    if run.repeats:
        return run.repeats.summary.but(run=run.id)
    if not run.basis:
        return None
    from prep_ops.corpus.catalog import stored_keys

    records = _records_digest(corpus)
    if packs_digest(stored_keys(corpus, PackRecord)) != run.basis.packs:  # Another build has fetched something since.
        return None
    with suppress(CheckError):  # The next plan will report it.
        retries = (each for each in (run.basis.next_retry, _next_retry_in_new_parts(corpus, run)) if each is not None)
        return RecordsSummary(run=run.id, digest=records, next_retry=min(retries, default=None))
    return None


def _next_retry_in_new_parts(corpus: Repository, run: Run) -> float | None:
    new = (part for part in unfinished_parts(corpus, run) if part.task == "download")
    packs = thread_map(lambda part: corpus.required_record(PackRecord, part.key), new, threads=16)
    if not (ledgers := [pack.files["ledger"] for pack in packs if pack.counts["fetched"] < pack.counts["pictures"]]):
        return None
    from prep_ops.corpus.attempts import next_retry_in

    return next_retry_in(corpus, ledgers, run.download)


def run_to_repeat(corpus: Repository, inputs: str) -> Run | None:
    """The last accepted run with no work left, if a plan from these inputs would come to the same."""
    with suppress(CheckError):  # The whole plan does without these documents, or reports them.
        pointer, _ = read_pointer(corpus)
        if not pointer or not (summary := pointer.summary):
            return None
        if summary.next_retry is not None and summary.next_retry <= time.time():
            return None
        run = corpus.load(Run, f"runs/{summary.run}.json")
        if not run or not run.basis or run.basis.inputs != inputs_digest(run, inputs):
            return None
        if not (chosen := corpus.record(ChosenRecord, run.id)) or _records_digest(corpus) != summary.digest:
            return None
        needed = record_path(SelectRecord.step_name(), chosen.facts), *(each.path for each in run.parts)
        if all(corpus.store.stat(corpus.key(path)) for path in needed):
            return run.but(unfinished=0, repeats=Repeat(selection=chosen.facts, summary=summary))
    return None
