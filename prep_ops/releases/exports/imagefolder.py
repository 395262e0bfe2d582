"""A folder of pictures for each split, with the `metadata.jsonl` that `datasets` and diffusers read."""

import hashlib
import json
from pathlib import Path

from prep_ops.imaging.signatures import extension_of
from prep_ops.releases.exports.card import data_card
from prep_ops.releases.exports.job import ExportJob
from prep_ops.releases.signals import as_json


def write_imagefolder(job: ExportJob, target: Path) -> None:
    """Every line has every field, of one type: `datasets` refuses splits whose fields differ."""
    traits = job.contents.manifest.traits
    for split in job.splits:
        (folder := target / split).mkdir(parents=True)
        with (folder / "metadata.jsonl").open("w", encoding="utf-8") as metadata:
            for _, example in job.rows(split):
                # Named by its bytes, so that all the rows of a picture name one file.
                path = folder / f"{hashlib.sha256(example.image).hexdigest()[:32]}.{extension_of(example.image)}"
                if not path.exists():
                    path.write_bytes(example.image)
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
    (target / "README.md").write_text(data_card(job.contents, job.splits, "{}/**"), encoding="utf-8")
