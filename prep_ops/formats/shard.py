"""Shards in the layout of `datasets.Dataset.save_to_disk`.

They are written with pyarrow alone: importing `datasets` would cost more than a small refresh does.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.concurrency import read_ahead
from prep_ops.formats.writeback import HashedFile

SHARD_REVISION = 2  # Raise it when the same rows should give another shard.
DATA_FILE = "data-00000-of-00001.arrow"
# Far below Arrow's 2 GB limit on one column of one batch.
BATCH_BYTES = 8 * 2**20
_BATCH_ROWS = 1_000
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


class Example(NamedTuple):
    id: str
    image: bytes
    text: str | None
    meta: str
    label: int | None
    signals: Mapping[str, Any] = {}


def _feature(kind: pa.DataType) -> dict[str, Any]:
    if pa.types.is_struct(kind):
        return {field.name: _feature(field.type) for field in kind}
    if pa.types.is_list(kind):
        return {"feature": _feature(kind.value_type), "_type": "List"}
    return {"dtype": {"double": "float64", "float": "float32"}.get(str(kind), str(kind)), "_type": "Value"}


class Layout(NamedTuple):
    source: str
    has_labels: bool
    classes: tuple[str, ...]
    signals: Mapping[str, pa.DataType] = {}

    def sources(self, metas: Sequence[str]) -> list[str]:
        return [self.source] * len(metas) if self.source else [json.loads(meta)["corpus"] for meta in metas]

    @property
    def features(self) -> dict[str, Any]:
        text = {"dtype": "string", "_type": "Value"}
        features: dict[str, Any] = {"image": {"_type": "Image"}, "text": text, "source": text, "meta": text}
        if self.has_labels:
            named = {"names": list(self.classes), "_type": "ClassLabel"}
            features["label"] = named if self.classes else {"dtype": "int64", "_type": "Value"}
        return features | {name: _feature(kind) for name, kind in self.signals.items()}

    @property
    def schema(self) -> pa.Schema:
        special = {"image": IMAGE, "label": pa.int64(), **self.signals}
        types = {name: special.get(name, pa.string()) for name in self.features}
        return pa.schema(types, metadata={"huggingface": json.dumps({"info": {"features": self.features}})})


def example_batches(examples: Iterable[Example], layout: Layout) -> Iterator[pa.RecordBatch]:
    schema = layout.schema

    def to_arrow(batch: list[Example]) -> pa.RecordBatch:
        _, images, texts, metas, labels, signals = zip(*batch, strict=True)
        image = pa.StructArray.from_arrays(
            [pa.array(images, pa.binary()), pa.nulls(len(batch), pa.string())], type=IMAGE
        )
        columns = [image, texts, layout.sources(metas), metas, *[labels] * layout.has_labels]
        return pa.record_batch(columns + [[each[name] for each in signals] for name in layout.signals], schema=schema)

    batch: list[Example] = []
    size = 0
    for example in examples:
        batch.append(example)
        size += len(example.image) + len(example.text or "") + len(example.meta)
        if size >= BATCH_BYTES or len(batch) == _BATCH_ROWS:
            yield to_arrow(batch)
            batch, size = [], 0
    if batch:
        yield to_arrow(batch)


def write_shard(folder: Path, examples: Iterable[Example], layout: Layout, identity: str) -> str:
    """Gives the data file's checksum. `datasets` keys its caches on `identity`, so no two shards may share one."""
    folder.mkdir(parents=True)
    with HashedFile(folder / DATA_FILE) as file, pa.ipc.new_stream(file, layout.schema) as writer:
        for batch in read_ahead(example_batches(examples, layout)):
            writer.write_batch(batch)
    state: dict[str, Any] = {
        "_data_files": [{"filename": DATA_FILE}],
        "_fingerprint": hashlib.sha256(identity.encode()).hexdigest()[:16],
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "dataset_info.json").write_text(json.dumps({"features": layout.features}))
    return file.checksum


def readable_images(data_file: Path) -> Iterator[bytes]:
    """A shard's images, unchecked, as far as it can be read."""
    with suppress(pa.ArrowException, OSError, LookupError, ValueError), pa.OSFile(str(data_file)) as file:
        for batch in pa.ipc.open_stream(file):
            batch.validate(full=True)
            yield from filter(None, batch["image"].field("bytes").to_pylist())


def count_rows(data_file: Path) -> int:
    with pa.memory_map(str(data_file)) as file:
        return sum(batch.num_rows for batch in pa.ipc.open_stream(file))
