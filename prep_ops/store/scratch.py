"""A machine's own working space: scratch folders that do not outlive their owner, and locks."""

import atexit
import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prep_ops.errors import DiskFullError, StoreError
from prep_ops.progress import human_bytes

_ENOUGH_TO_CLEAN_UP = 100 * 2**20
_owners: dict[Path, int] = {}


def local_folder(variable: str, name: str) -> Path:
    """The folder that an environment variable names, else one under ~/.cache, else under the temporary folder."""
    if chosen := os.environ.get(variable):
        candidates = [Path(chosen)]
    else:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        candidates = [home / "prep-ops" / name, Path(tempfile.gettempdir()) / f"prep-ops-{os.getuid()}-{name}"]
    for folder in candidates:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder.absolute()
    raise StoreError(f"{candidates[0]}: cannot write there; set ${variable} to a writable folder")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with open(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough once a fork shares the descriptor.


@contextmanager
def owned_folder(parent: Path) -> Iterator[Path]:
    """A new folder that is removed on exit or, if its owner is killed, by the next `remove_abandoned`."""
    folder = parent / f"owned-{uuid.uuid4().hex}"
    with locked(parent / ".lock"):
        folder.mkdir()
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    _owners[folder] = os.getpid()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        del _owners[folder]
        os.close(descriptor)


@atexit.register
def remove_own_folders() -> None:
    """For an exit that does not unwind every thread."""
    for folder, owner in list(_owners.items()):
        if owner == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path) -> list[Path]:
    """Remove the folders whose owner has died, and give the rest."""
    alive = []
    with locked(parent / ".lock"):
        for folder in parent.glob("owned-*"):
            with suppress(FileNotFoundError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
                except BlockingIOError:
                    alive.append(folder)
                finally:
                    os.close(descriptor)
    return alive


def scratch_root() -> Path:
    return local_folder("PREP_OPS_SCRATCH", "scratch")


def machine_folder() -> Path:
    """The same for all of a user's processes on one machine, whatever their scratch folders."""
    folder = Path(tempfile.gettempdir()) / f"prep-ops-{os.getuid()}-pools"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextmanager
def scratch_folder(needs: int = 0) -> Iterator[Path]:
    root = scratch_root()
    remove_abandoned(root)
    require_free_disk(root, needs)
    with owned_folder(root) as folder:
        yield folder


@contextmanager
def scratch_folder_anywhere() -> Iterator[Path]:
    """For work that frees a full disk, which the usual scratch folder may be on."""
    try:
        root = scratch_root()
        require_free_disk(root, _ENOUGH_TO_CLEAN_UP)
    except StoreError:
        others = filter(os.path.isdir, (tempfile.gettempdir(), "/dev/shm"))
        root = Path(max(others, key=lambda folder: shutil.disk_usage(folder).free), f"prep-ops-{os.getuid()}-scratch")
        root.mkdir(mode=0o700, exist_ok=True)
    remove_abandoned(root)
    with owned_folder(root) as folder:
        yield folder


def require_free_disk(folder: Path, needs: int) -> None:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < needs:
        raise DiskFullError(
            f"{folder}: not enough disk space: {human_bytes(free)} free and about {human_bytes(needs)} needed; "
            "free some, lower `part_size`, or point $PREP_OPS_SCRATCH at a larger disk"
        )
