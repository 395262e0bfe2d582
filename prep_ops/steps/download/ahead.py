"""The images that `plan` packs itself, since download tasks cannot reach them or would each read the same archive."""

from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import closing

from prep_ops.concurrency import batched
from prep_ops.corpus.run import Run, RunPart
from prep_ops.fetch.containers.container import Members
from prep_ops.fetch.containers.members import TAR_KINDS, is_read_from_its_start, read_members
from prep_ops.fetch.containers.one_pass import OnePass
from prep_ops.formats.tables import read_table
from prep_ops.steps.download.part import pack_ahead
from prep_ops.steps.session import Session, TaskFacts
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

# A small tar may lie across the border of two parts. Their tasks read it sooner than `plan` would read all such tars.
_MOST_TASKS_FOR_A_TAR = 2
_PARTS_IN_A_PASS = 200  # The names of their members are held in memory.


def pack_in_the_plan(corpus: Repository, run: Run, parts: list[RunPart]) -> bool:
    """Whether there were any such images. A spool lies in this process's scratch folder."""
    spools = {name for name, container in run.containers.items() if container.kind == "spool"}
    tars = _shared_tars(corpus, run, parts)
    for some in batched(parts, _PARTS_IN_A_PASS) if spools or tars else ():
        _pack(corpus, run, some, spools, tars)
    return bool(spools or tars)


def _members(corpus: Repository, part: RunPart) -> dict[tuple[str, str], None]:
    """With their containers, in the part's order."""
    assert part.wanted
    lines = read_table(corpus.checked(part.wanted), ["container", "member", "ref"]).to_pylist()
    return dict.fromkeys((line["container"], line["member"] or line["ref"]) for line in lines)


def _shared_tars(corpus: Repository, run: Run, parts: list[RunPart]) -> set[str]:
    if not (possible := {name for name, container in run.containers.items() if container.kind in TAR_KINDS}):
        return set()
    tables = (read_table(corpus.checked(part.wanted), ["container"]) for part in parts if part.wanted)
    tasks = Counter(name for table in tables for name in table["container"].unique().to_pylist())
    shared = (name for name in possible if tasks[name] > _MOST_TASKS_FOR_A_TAR)
    return {name for name in shared if is_read_from_its_start(run.containers[name], corpus.store)}


def _pack(corpus: Repository, run: Run, parts: list[RunPart], spools: set[str], tars: Collection[str]) -> None:
    def read(name: str, members: list[str]) -> Members:
        return read_members(run.containers[name], members, corpus.store, run.download.max_bytes, scratch)

    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for name, member in (each for part in parts for each in (_members(corpus, part) if tars else ())):
        if name in tars:
            uses[name][member] += 1
    with (
        scratch_folder() as scratch,
        closing(OnePass(uses, read, scratch)) as one_pass,
        Session(corpus, run, {}, TaskFacts(), one_pass=one_pass) as session,
    ):
        for part in parts:
            pack_ahead(session, part, spools.union(tars))
