"""Finding, reading and damaging the files of a folder store."""

import itertools
import shutil
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet as pq

from prep_ops.columns import decoding
from prep_ops.corpus import ledger
from prep_ops.corpus.files import FileLine
from prep_ops.corpus.index_stats import TallyLine
from prep_ops.corpus.records import SearchedTable
from prep_ops.corpus.run import RunPart
from prep_ops.errors import StoreError
from prep_ops.formats import tables
from prep_ops.store.folder import FolderStore
from tests.support.sampling import STRIDE, sampled_numbers

_SCHEMAS = {
    name.lower(): schema
    for module in (tables, ledger, decoding)
    for name, schema in vars(module).items()
    if name.isupper() and hasattr(schema, "names")
}


_SCHEMAS |= {
    name: tables.schema_of(kind)
    for name, kind in {"files": FileLine, "tally": TallyLine, "parts": RunPart, "searched": SearchedTable}.items()
}


def _usual(schema):
    return [name for name in schema.names if name not in ("was_null", "signals", "value") and "place_" not in name]


def kind_of(path, root):
    folders = path.relative_to(root).parts
    if folders[0] == "spares":
        return f"spares/{folders[1]}"
    if folders[0] == "records":
        return f"records/{folders[1]}"
    if folders[0] == "shards":
        return f"shards/{path.name}"
    if folders[0] == "tables" and path.suffix == ".parquet":
        names = _usual(pq.read_schema(path))
        return "tables/" + next((kind for kind, schema in _SCHEMAS.items() if names == _usual(schema)), names[-1])
    return folders[0]


def stored_files(store, name="cats"):
    """By kind, oldest first. What a repair has set aside is left out."""
    root, by_kind = Path(store, name), defaultdict(list)
    paths = (path for path in root.rglob("*") if path.is_file() and path.stat().st_size and "damaged" not in path.parts)
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        by_kind[kind_of(path, root)].append(path)
    return dict(by_kind)


def flip(path, at=None, mask=0x10):
    """The file gets an inode of its own, as a hard link to it may stand for another machine's copy."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at % len(data)] ^= mask
    path.unlink()
    path.write_bytes(data)


def all_text(*folders):
    """Everything in the files under some folders, with tables uncompressed."""
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return "\n".join(
        str(pq.read_table(path, partitioning=None).to_pydict())
        if path.suffix == ".parquet"
        else path.read_text("latin-1")
        for path in paths
    )


def saved_copy(project, *names):
    for name in names:
        shutil.copytree(project.folder / name, project.folder / f"saved-{name}")

    def restore():
        for name in names:
            shutil.rmtree(project.folder / name)
            shutil.copytree(project.folder / f"saved-{name}", project.folder / name)

    return restore


def each_failure(monkeypatch, restore, act, stride=STRIDE):
    """Runs `act` with its first write or deletion failing, then its second, and so on. Every other one lands first."""
    for failing in sampled_numbers(stride):
        restore()
        writes = itertools.count()

        def failing_version(real, failing=failing, writes=writes):
            def write(store, key, *arguments, **options):
                if "leases/" in str(key) or next(writes) != failing:
                    return real(store, key, *arguments, **options)
                if failing % 2:
                    real(store, key, *arguments, **options)
                raise StoreError("injected")

            return write

        with monkeypatch.context() as patch:
            for method in ("write", "upload", "delete"):
                patch.setattr(FolderStore, method, failing_version(getattr(FolderStore, method)))
            result = act()
        if "injected" not in result.output:
            assert failing > 20
            return
        yield failing
