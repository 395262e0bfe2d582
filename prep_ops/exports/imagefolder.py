"""A folder of pictures for each split, with the `metadata.jsonl` that `datasets` and diffusers read."""

import copy
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep_ops.concurrency import batched
from prep_ops.corpus.shapes import as_json
from prep_ops.exports.card import write_card
from prep_ops.exports.job import ExportJob
from prep_ops.exports.json_shapes import widened
from prep_ops.exports.picture_files import add_caption, for_kohya, write_picture

_ROWS_AT_ONCE = 2_000
_BYTES_THAT_SET_THE_TYPES = 5 * 2**20  # `datasets` reads twice that.
_DRAFT = "draft"


def write_imagefolder(job: ExportJob, target: Path) -> None:
    folders = {split: target / _folder_name(split, job.splits) for split in job.splits}
    patterns = {}
    shapes: list[Any] = []
    for split, folder in folders.items():
        folder.mkdir(parents=True)
        extensions, shape, at_first = set(), None, None
        with (folder / _DRAFT).open("wb") as lines:
            for fields in _with_own_columns(job, _written(job, split, folder)):
                if not at_first and lines.tell() > _BYTES_THAT_SET_THE_TYPES:
                    at_first = copy.deepcopy(shape)
                extensions.add(Path(fields["file_name"]).suffix)
                shape = widened(shape, fields)
                lines.write(json.dumps(fields).encode() + b"\n")
        shapes += filter(None, [shape, at_first])
        # `datasets` chooses its reader by the commonest extension, so the captions' files are not named.
        names = *sorted(f"*{each}" for each in extensions), "metadata.jsonl"
        patterns[split] = [f"{folder.name}/{name}" for name in names]
    filled, left_out = _to_agree(shapes)
    for folder in folders.values():
        with (folder / _DRAFT).open() as lines, (folder / "metadata.jsonl").open("w", encoding="utf-8") as file:
            for fields in map(json.loads, lines):
                fields |= {name: fields[name] or "" for name in filled}
                cells = {name: cell for name, cell in fields.items() if name not in left_out}
                file.write(json.dumps(cells, ensure_ascii=False) + "\n")
        (folder / _DRAFT).unlink()
    write_card(job, target, patterns)


def _written(job: ExportJob, split: str, folder: Path) -> Iterator[tuple[dict[str, Any], str]]:
    """Each row's fields, and the source's own metadata."""
    traits = job.contents.manifest.traits
    for _, example in job.rows(split):
        path = write_picture(folder, for_kohya(example.image) if job.settings.captions else example.image)
        add_caption(path, example.text if job.settings.captions else None)
        fields: dict[str, Any] = {"file_name": path.name}
        if traits.has_text:
            fields["text"] = example.text or ""
        if traits.has_labels:
            fields["label"] = -1 if example.label is None else example.label
        if traits.has_labels and traits.classes:
            fields["class"] = traits.class_name(example.label) or ""
        signals = as_json(example.signals)
        meta = json.dumps(json.loads(example.meta) | signals, ensure_ascii=False)
        yield (
            fields | {"id": example.id, "meta": meta} | {_field(name, fields): cell for name, cell in signals.items()},
            example.meta,
        )


def _field(name: str, taken: Iterable[str] = ()) -> str:
    """`datasets` would open the files that a field of such a name seems to give."""
    return f"{name}_" if name.endswith(("file_name", "file_names")) or name in taken else name


def _with_own_columns(job: ExportJob, rows: Iterable[tuple[dict[str, Any], str]]) -> Iterator[dict[str, Any]]:
    for some in batched(rows, _ROWS_AT_ONCE):
        own = job.own_cells(pa.array([meta for _, meta in some], pa.string())).to_pylist() or [{}] * len(some)
        for (fields, _), cells in zip(some, json.loads(json.dumps(own, default=str)), strict=True):
            yield fields | {_field(name): cell for name, cell in cells.items()}


def _to_agree(shapes: list[dict[str, Any]]) -> tuple[set[str], set[str]]:
    """`datasets` tells a field's type from the start of each split, and fails where that has only nulls.

    Gives the fields whose nulls must so become empty text, and those that can only stay in `meta`.
    """
    filled, left_out = set[str](), set[str]()
    for name in shapes[0] if shapes else ():
        if any(each[name] != shapes[0][name] for each in shapes):
            (filled if all(each[name] in (None, str) for each in shapes) else left_out).add(name)
    return filled, left_out


def _folder_name(split: str, splits: list[str]) -> str:
    """diffusers trains on all that `datasets` finds below a folder, which passes over names that start with `__`."""
    return f"__{split}" if split != "train" and "train" in splits else split
