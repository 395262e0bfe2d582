"""A folder of pictures for each split, with the `metadata.jsonl` that `datasets` and diffusers read."""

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


def write_imagefolder(job: ExportJob, target: Path) -> None:
    patterns, drafts = {}, {split: job.db.scratch / f"metadata-{at}" for at, split in enumerate(job.splits)}
    shapes: dict[str, dict[str, Any]] = {split: {} for split in job.splits}
    for split, draft in drafts.items():
        (folder := target / _folder_name(split, job.splits)).mkdir(parents=True)
        extensions = set()
        with draft.open("w", encoding="utf-8") as lines:
            for fields in _with_own_columns(job, _written(job, split, folder)):
                extensions.add(Path(fields["file_name"]).suffix)
                shapes[split] = widened(shapes[split], fields)
                lines.write(json.dumps(fields) + "\n")
        # `datasets` chooses its reader by the commonest extension, so the captions' files are not named.
        names = *sorted(f"*{each}" for each in extensions), "metadata.jsonl"
        patterns[split] = [f"{folder.name}/{name}" for name in names]
    for split, draft in drafts.items():
        with (
            draft.open() as lines,
            (target / _folder_name(split, job.splits) / "metadata.jsonl").open("w", encoding="utf-8") as file,
        ):
            fillers, left_out = _to_agree(shapes[split], list(shapes.values()))
            for fields in map(json.loads, lines):
                cells = {name: cell for name, cell in (fields | fillers).items() if name not in left_out}
                file.write(json.dumps(cells, ensure_ascii=False) + "\n")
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
            fields["class"] = "" if example.label is None else traits.classes[example.label]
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


def _to_agree(ours: dict[str, Any], splits: list[dict[str, Any]]) -> tuple[dict[str, Any], set[str]]:
    """`datasets` refuses splits whose fields have other types, as where one has only nulls.

    Gives what this split has in place of such nulls, and the fields that cannot be mended so. Those stay in `meta`.
    """
    fillers, left_out = {}, set()
    for name, shape in ours.items():
        others = [each[name] for each in splits if each[name] is not None]
        if any(each != others[0] for each in others) or (0 < len(others) < len(splits) and others[0] is not str):
            left_out.add(name)
        elif others and shape is None:
            fillers[name] = ""
    return fillers, left_out


def _folder_name(split: str, splits: list[str]) -> str:
    """diffusers trains on all that `datasets` finds below a folder, which passes over names that start with `__`."""
    return f"__{split}" if split != "train" and "train" in splits else split
