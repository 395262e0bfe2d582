"""WebDataset tars. Every sample has the same members, since readers take their columns from the first few."""

import io
import itertools
import json
import tarfile
from collections import Counter
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from prep_ops.corpus.shapes import as_json, plain_shapes
from prep_ops.exports.job import ExportJob
from prep_ops.exports.json_shapes import Shape, conformed, widened
from prep_ops.formats.shard import Example
from prep_ops.imaging.signatures import extension_of
from prep_ops.reading.contents import IndexLine

TAR_ROWS = 10_000
_SAMPLES_THAT_SET_TYPES = 5
_EXTENSIONS_THAT_READERS_DECODE = ("png", "webp", "gif", "bmp", "tif", "ppm")
_EXTENSIONS_THAT_OPEN_CLIP_TAKES = ("png", "webp")  # It passes over other samples without a word.
_OF_THE_SAMPLE = ("key", "caption", "width", "height")


def _one_extension(job: ExportJob) -> str:
    """The pictures' own where they share one, else `jpg`: readers decode a picture by its bytes."""
    seen, has_text = set(), job.contents.manifest.traits.has_text
    lines = (line for split in job.splits for line in job.contents.kept_lines(split))
    for _, (image,), _ in job.contents.with_bytes(lines, [job.settings.size]):
        seen.add(extension := extension_of(image))
        usable = _EXTENSIONS_THAT_OPEN_CLIP_TAKES if has_text else _EXTENSIONS_THAT_READERS_DECODE
        if len(seen) > 1 or extension not in usable:
            return "jpg"
        if job.settings.size:  # Resized pictures all have one format.
            break
    return seen.pop() if seen else "jpg"


def _meta_shape(job: ExportJob) -> Shape:
    shape, names = None, plain_shapes(job.contents.manifest.signals)
    for batch in job.contents.index_batches(["split", "meta", *["signals"] * bool(names)]):
        for line in batch.to_pylist():
            if line["split"] in job.splits:
                shape = widened(shape, json.loads(line["meta"]) | job.contents.signals([line], names)[0])
    for name in (name for name, each in job.contents.manifest.signals.items() if each == "vector"):
        shape = {**(shape or {}), name: [float]}
    return shape


def _with_img2dataset_s_fields(
    own: dict[str, Any], names: Container[str], line: IndexLine, example: Example, size: tuple[int, int]
) -> dict[str, Any]:
    """`names` are the fields that any row has. Those stay, but for the four that must describe this very sample."""
    width, height = size
    ours = {
        "url": line["ref"],
        "key": example.id,
        "caption": example.text or "",
        "status": "success",
        "error_message": None,
        "width": width,
        "height": height,
        "original_width": line["width"],
        "original_height": line["height"],
        "exif": "{}",
        "sha256": line["sha256"],
    }

    def moved(name: str) -> str:
        return name if name not in _OF_THE_SAMPLE else next(new for new in _prefixed(name) if new not in names)

    fields = {moved(name): value for name, value in own.items()}
    return fields | {name: value for name, value in ours.items() if name in _OF_THE_SAMPLE or name not in names}


def _prefixed(name: str) -> Iterator[str]:
    return ("source_" * times + name for times in itertools.count(1))


def write_webdataset(job: ExportJob, target: Path) -> None:
    target.mkdir()
    traits, extension, shape = job.contents.manifest.traits, _one_extension(job), _meta_shape(job)
    names, sizes = shape if isinstance(shape, dict) else (), Counter[str]()
    for split in job.splits:
        for number, rows in enumerate(job.files(split, TAR_ROWS)):
            tar = f"{split}-{number:05}.tar"
            with tarfile.open(target / tar, "w", format=tarfile.USTAR_FORMAT) as archive:
                for line, example in rows:
                    fields = json.loads(example.meta) | as_json(example.signals)
                    own = conformed(fields, shape, shows_types=sizes[tar] < _SAMPLES_THAT_SET_TYPES)
                    own = own if isinstance(own, dict) else {"meta": own}
                    size = job.contents.shape(line, job.settings.size)
                    meta = _with_img2dataset_s_fields(own, names, line, example, size)
                    members = {extension: example.image}
                    if traits.has_text:
                        members["txt"] = (example.text or "").encode()
                    members["json"] = json.dumps(meta, ensure_ascii=False, separators=(",", ":")).encode()
                    members |= {
                        f"{name}.npy": data for name, data in example.signals.items() if isinstance(data, bytes)
                    }
                    if traits.has_labels:
                        members["cls"] = b"%d" % (-1 if example.label is None else example.label)
                    for name, data in members.items():
                        entry = tarfile.TarInfo(f"{example.id}.{name}")
                        entry.size = len(data)
                        archive.addfile(entry, io.BytesIO(data))
                    archive.members.clear()  # type: ignore[attr-defined]  # Otherwise every header stays in memory.
                    sizes[tar] += 1
    (target / "sizes.json").write_text(json.dumps(sizes, indent=2) + "\n")
