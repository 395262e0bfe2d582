"""A release's table of files: the packs, chunks and outputs that it is made of."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from prep_ops.corpus.lists import load_list
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.record_table import Records
from prep_ops.formats.tables import conform, schema_of, text_scalar
from prep_ops.store.documents import Blob, Data, Record, record_path
from prep_ops.store.repository import Repository


class FileLine(Data):
    step: str  # With `key`, the record that made the file.
    key: str
    role: str
    file: Blob
    name: str | None = None  # Of its column or its output.
    first_use: int | None = None  # The first segment of the index that relies on it, where that is known.
    # Only of an output.
    part: str | None = None
    split: str | None = None
    rows: int | None = None

    @property
    def record(self) -> str:
        return record_path(self.step, self.key)


def lines_of(record: Record, **more: Any) -> list[FileLine]:
    return [
        FileLine(step=record.step, key=record.key, role=role, file=file, **more)
        for role, file in record.results.items()
    ]


FILES = schema_of(FileLine)


def file_table(records: Records[Any], **of_each: Sequence[Any]) -> pa.Table:
    """What `lines_of` gives for each record. `of_each` are more cells, with a value for each record."""
    import pyarrow.compute as pc

    files = records.files.filter(pc.not_equal(records.files["role"], "wanted"))
    by_record = {name: pa.array(values, FILES.field(name).type) for name, values in of_each.items()}
    by_record["key"] = records.column("key")
    cells = {name: values.take(files["record"]) for name, values in by_record.items()}
    cells |= {"step": pa.repeat(records.kind.step_name(), len(files)), "role": files["role"], "file": files["file"]}
    return conform(pa.table({name: cells.get(name, pa.nulls(len(files))) for name in FILES.names}), FILES)


def files_of(corpus: Repository, manifest: Manifest) -> list[FileLine]:
    return load_list(corpus, FileLine, manifest.files)


def part_keys(files: Iterable[FileLine]) -> list[str]:
    return list(dict.fromkeys(line.key for line in files if line.step == "pack"))


def part_keys_in(files: pa.Table) -> list[str]:
    """As `part_keys`, of a table."""
    import pyarrow.compute as pc

    return list(files["key"].filter(pc.equal(files["step"], text_scalar("pack"))).unique().to_pylist())


def blobs_of(manifest: Manifest, files: Iterable[FileLine]) -> list[Blob]:
    """Every file of a release."""
    return list({blob.path: blob for blob in (*manifest.own_blobs(), *(line.file for line in files))}.values())
