"""WebDataset tars. Every sample has the same members, since readers take their columns from the first few."""

import io
import json
import tarfile
from pathlib import Path

from prep_ops.imaging.signatures import extension_of
from prep_ops.releases.exports.job import ExportJob
from prep_ops.releases.exports.json_shapes import Shape, conformed, widened
from prep_ops.releases.signals import as_json, without_vectors

TAR_ROWS = 10_000
_SAMPLES_THAT_SET_TYPES = 5
_EXTENSIONS_THAT_READERS_DECODE = ("png", "webp", "gif", "bmp", "tif", "ppm")


def _one_extension(job: ExportJob) -> str:
    """The pictures' own where they share one, else `jpg`: readers decode a picture by its bytes."""
    seen = set()
    for line in (line for split in job.splits for line in job.contents.kept_lines(split)):
        seen.add(extension := extension_of(job.contents.image(line, job.settings.size)))
        if len(seen) > 1 or extension not in _EXTENSIONS_THAT_READERS_DECODE:
            return "jpg"
        if job.settings.size:  # Resized pictures all have one format.
            break
    return seen.pop() if seen else "jpg"


def _meta_shape(job: ExportJob) -> Shape:
    shape, names = None, without_vectors(job.contents.manifest.signals)
    for batch in job.contents.index_batches(["split", "meta", *["signals"] * bool(names)]):
        for line in batch.to_pylist():
            if line["split"] in job.splits:
                shape = widened(shape, json.loads(line["meta"]) | job.contents.signals.values(line, names))
    for name in job.contents.manifest.signals.keys() - names.keys():
        shape = {**(shape or {}), name: [float]}
    return shape


def write_webdataset(job: ExportJob, target: Path) -> None:
    target.mkdir()
    traits, extension, shape = job.contents.manifest.traits, _one_extension(job), _meta_shape(job)
    for split in job.splits:
        for number, examples in enumerate(job.files(split, TAR_ROWS)):
            with tarfile.open(target / f"{split}-{number:05}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
                for at, example in enumerate(examples):
                    fields = json.loads(example.meta) | as_json(example.signals)
                    meta = conformed(fields, shape, shows_types=at < _SAMPLES_THAT_SET_TYPES)
                    members = {extension: example.image}
                    if traits.has_text:
                        members["txt"] = (example.text or "").encode()
                    members["json"] = json.dumps(meta, ensure_ascii=False, separators=(",", ":")).encode()
                    if traits.has_labels:
                        members["cls"] = b"%d" % (-1 if example.label is None else example.label)
                    for name, data in members.items():
                        entry = tarfile.TarInfo(f"{example.id}.{name}")
                        entry.size = len(data)
                        archive.addfile(entry, io.BytesIO(data))
