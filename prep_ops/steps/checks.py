"""Reading new files back from the store, and forgetting those that are damaged."""

from collections.abc import Collection

from prep_ops.concurrency import thread_map
from prep_ops.errors import CheckError
from prep_ops.releases.model import Part
from prep_ops.releases.verify import expected_entries, file_fault
from prep_ops.steps.run import Run
from prep_ops.store.documents import Blob, Record, digest
from prep_ops.store.repository import Repository

# When a step's record goes, so must those that were made from it.
_MADE_FROM = {"pack": ("convert", "lmdb", "shard"), "convert": ("lmdb", "shard")}


def check_key(blob: Blob) -> str:
    return digest(blob.path)


def unchecked(part: Part, checked: Collection[str]) -> list[Blob]:
    return [blob for blob in part.blobs() if check_key(blob) not in checked]


def check_file(corpus: Repository, blob: Blob, part: str, entries: int | None = None) -> str | None:
    """Read a file back, unless that has been done, and say what is wrong with it."""
    if corpus.record("check", check_key(blob)):
        return None
    if not (fault := file_fault(corpus, blob, entries)):
        corpus.commit(Record(step="check", key=check_key(blob), part=part, files={"file": blob}))
    return fault


def check_part(corpus: Repository, run: Run, part: Part) -> None:
    entries = expected_entries(part, len(run.resizing.sizes) if run.resizing else 0)
    blobs = list(part.blobs())
    faults = thread_map(lambda blob: check_file(corpus, blob, part.key, entries.get(blob.path)), blobs, threads=4)
    refuse_damaged(corpus, {blob.path: fault for blob, fault in zip(blobs, faults, strict=True) if fault})


def refuse_damaged(corpus: Repository, faults: dict[str, str]) -> None:
    if faults:
        forget(corpus, faults)
        raise CheckError(f"{'; '.join(list(faults.values())[:5])}. The next build will make what is damaged again")


def forget(corpus: Repository, paths: Collection[str]) -> None:
    """Drop the records that name damaged files, and the files, so that a build makes them again."""
    corpus.delete(path for path in paths if path.startswith("records/"))
    records = list(corpus.load_all(Record, "records"))
    broken = [record for record in records if any(blob.path in paths for blob in record.files.values())]
    spoilt = {(record.part, step) for record in broken for step in _MADE_FROM.get(record.step, ())}
    corpus.delete(record.path for record in records if (record.part, record.step) in spoilt)
    corpus.delete(record.path for record in broken)
    corpus.delete(path for path in paths if "/" in path)
