"""Reading images out of any kind of container."""

from collections.abc import Sequence
from pathlib import Path

from prep_ops.errors import Drop
from prep_ops.fetch.containers import archives, embedded, files
from prep_ops.fetch.containers.container import Container, Members, Reading
from prep_ops.fetch.locations import ranged
from prep_ops.store.base import Store

TAR_KINDS = ("tar", "archive", "batch")  # Those that may be a compressed tar.


def _location(container: Container, store: Store) -> str:
    return store.describe(container.stored_at) if container.stored_at else container.location


def is_read_from_its_start(container: Container, store: Store) -> bool:
    return container.kind == "tar" or archives.is_compressed(ranged(_location(container, store), container.size))


def read_members(container: Container, members: Sequence[str], store: Store, max_bytes: int, scratch: Path) -> Members:
    """Each member once, in whatever order is quickest."""
    reader = {
        "folder": files.read_files,
        "archive": archives.read_archive,
        "zip": archives.read_zip,
        "tar": archives.read_tar,
        "tar-offsets": archives.read_spans,
        "idx": embedded.read_idx_rows,
        "batch": embedded.read_batch_rows,
        "table": embedded.read_table_cells,
        "lmdb": embedded.read_lmdb_values,
        "spool": files.read_spool,
    }[container.kind]
    reading = Reading(container, _location(container, store), members, max_bytes, scratch)
    unseen = set(members)
    for member, body in reader(reading):
        if member in unseen:
            unseen.remove(member)
            yield member, body if isinstance(body, Drop) else reading.over_cap(len(body)) or body
    for member in unseen:
        yield member, Drop("missing_file", f"not in {container.location.rpartition('/')[2]}")
