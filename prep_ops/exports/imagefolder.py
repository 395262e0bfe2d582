"""A folder of pictures for each split, with the `metadata.jsonl` that `datasets` and diffusers read."""

import hashlib
import io
import json
import os
from pathlib import Path

from PIL import Image

from prep_ops.corpus.shapes import as_json
from prep_ops.exports.card import data_card
from prep_ops.exports.job import ExportJob
from prep_ops.imaging.signatures import extension_of

_KOHYA = """\
# For kohya's --dataset_config. By default it looks for .caption files, and reads only their first line.
[general]
caption_extension = ".txt"
enable_wildcard = true

[[datasets]]
[[datasets.subsets]]
image_dir = {}
"""


def write_imagefolder(job: ExportJob, target: Path) -> None:
    """Every line has every field, of one type: `datasets` refuses splits whose fields differ."""
    traits, patterns = job.contents.manifest.traits, {}
    for split in job.splits:
        (folder := target / _folder_name(split, job.splits)).mkdir(parents=True)
        extensions = set()
        with (folder / "metadata.jsonl").open("w", encoding="utf-8") as metadata:
            for _, example in job.rows(split):
                # Named by its bytes, so that all the rows of a picture name one file.
                image = _for_kohya(example.image) if job.settings.captions else example.image
                path = folder / f"{hashlib.sha256(image).hexdigest()[:32]}.{extension_of(image)}"
                if not path.exists():
                    path.write_bytes(image)
                    extensions.add(path.suffix)
                if job.settings.captions and (caption := " ".join((example.text or "").split())):
                    with path.with_suffix(".txt").open("a", encoding="utf-8") as captions:
                        captions.write("\n" * bool(captions.tell()) + caption)
                fields: dict[str, object] = {"file_name": path.name}
                if traits.has_text:
                    fields["text"] = example.text or ""
                if traits.has_labels:
                    fields["label"] = -1 if example.label is None else example.label
                if traits.has_labels and traits.classes:
                    fields["class"] = "" if example.label is None else traits.classes[example.label]
                meta = json.dumps(json.loads(example.meta) | as_json(example.signals), ensure_ascii=False)
                metadata.write(json.dumps(fields | {"id": example.id, "meta": meta}, ensure_ascii=False) + "\n")
        # `datasets` chooses its reader by the commonest extension, so the captions' files are not named.
        patterns[split] = [
            f"{folder.name}/{name}" for name in (*sorted(f"*{each}" for each in extensions), "metadata.jsonl")
        ]
    (target / "README.md").write_text(data_card(job.contents, patterns), encoding="utf-8")
    if job.settings.captions and "train" in job.splits:
        train = "train" if "://" in job.settings.out else os.path.abspath(f"{job.settings.out}/train")
        (target / "kohya.toml").write_text(_KOHYA.format(json.dumps(train, ensure_ascii=False)), encoding="utf-8")


def _folder_name(split: str, splits: list[str]) -> str:
    """diffusers trains on all that `datasets` finds below a folder, which passes over names that start with `__`."""
    return f"__{split}" if split != "train" and "train" in splits else split


def _for_kohya(image: bytes) -> bytes:
    """It passes over other formats without a word."""
    if extension_of(image) in ("jpg", "png", "webp", "bmp"):
        return image
    Image.open(io.BytesIO(image)).convert("RGB").save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()
