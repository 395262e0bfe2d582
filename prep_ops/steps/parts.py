"""The steps `download` and `convert`, for some of a run's parts. Later parts download while earlier ones decode."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from prep_ops.concurrency import thread_map
from prep_ops.corpus.damage import checked_or_refused, refuse_damaged
from prep_ops.corpus.progress_notes import ProgressNotes
from prep_ops.corpus.records import PackRecord
from prep_ops.corpus.run import Run, RunPart
from prep_ops.errors import CheckError, OutageError
from prep_ops.fetch.access import Access, using
from prep_ops.steps.session import Session, TaskFacts
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_PARTS_FETCHED_AT_ONCE = 2


def fetch_and_convert(
    corpus: Repository, run: Run, parts: list[RunPart], steps: Collection[str], task: TaskFacts, notes: ProgressNotes
) -> None:
    """An outage lets the other parts finish."""
    new = [part for part in parts if part.task == "download" and "download" in steps]
    stored = thread_map(lambda part: corpus.record(PackRecord, part.key), new, threads=16)
    unfetched = {part.key: part for part, record in zip(new, stored, strict=True) if not record}
    work = {"download": list(unfetched.values()), "convert": parts if "convert" in steps else []}
    todo = {step: sum(part.pictures for part in some) for step, some in work.items() if some}
    pictures = {part.key: part.pictures for part in parts}

    def count(step: str, key: str, amount: int) -> None:
        notes.add(f"{step}ed", key, amount, pictures[key])

    outages, threads = [], ThreadPoolExecutor(_PARTS_FETCHED_AT_ONCE)
    try:
        with (
            using(run.access(corpus, with_headers=True) if unfetched else Access()),
            Session(corpus, run, todo, task, count) as session,
        ):
            fetches = {key: threads.submit(_download, session, part) for key, part in unfetched.items()}
            if unfetched and "convert" in todo:
                session.pool.warm_up()
            for part in parts:
                try:
                    if part.key in fetches:
                        fetches[part.key].result()
                    if "convert" in todo:
                        convert(session, part)
                except OutageError as outage:
                    outages.append(outage)
    finally:
        threads.shutdown(cancel_futures=True)
    if outages:
        raise outages[0]


def _download(session: Session, part: RunPart) -> None:
    from prep_ops.steps.download.part import download_part

    download_part(session, part)


def convert(session: Session, part: RunPart) -> None:
    from prep_ops.columns.computing import compute, lines_of_part
    from prep_ops.columns.decoding import read_wanted

    corpus, run, advance = session.corpus, session.run, partial(session.advance, "convert", part.key)
    if part.task == "convert" and part.wanted:
        with scratch_folder() as scratch:
            lines, source = read_wanted(checked_or_refused(corpus, part.wanted, scratch)), part.key
    else:
        pack = corpus.required_record(PackRecord, part.key)
        lines, source = lines_of_part(corpus, run, pack), pack.files["ledger"].checksum
    advance(max(0, part.pictures - len(lines)))
    compute(corpus, run, lines, source, lambda: session.pool, advance)


def is_remade(corpus: Repository, run: Run, damaged: Blob, packs: list[PackRecord], task: TaskFacts) -> bool:
    """Sets a damaged chunk aside, and converts the parts again. The same pictures give the same file."""
    if not (fault := corpus.fault(damaged, rehash=True)):
        return False
    with suppress(CheckError):
        refuse_damaged(corpus, {damaged.path: fault})
    with Session(corpus, run, {}, task) as session:
        for pack in packs if not run.lineage.parents else ():
            convert(session, RunPart(key=pack.key))
    return not corpus.fault(damaged, rehash=True)
