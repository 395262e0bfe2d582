"""The folder and the configuration that kohya's sd-scripts train on."""

import json
import os
from pathlib import Path

from prep_ops.exports.card import write_card
from prep_ops.exports.job import ExportJob
from prep_ops.exports.picture_files import add_caption, for_kohya, write_picture

_USUAL_RESOLUTION = 1024
_CONFIGURATION = """\
# For kohya's --dataset_config.
[general]
caption_extension = ".txt"
# A picture's captions stand on a line each, and each step draws one.
enable_wildcard = true

[[datasets]]
resolution = {resolution}
enable_bucket = true
bucket_no_upscale = true

[[datasets.subsets]]
image_dir = {folder}
num_repeats = 1
"""


def write_kohya(job: ExportJob, target: Path) -> None:
    """A row without a caption gets its class's name."""
    (split,), traits, size = job.splits, job.contents.manifest.traits, job.settings.size
    (folder := target / split).mkdir(parents=True)
    for line, (image,), _ in job.contents.with_bytes(job.lines(split), [size]):
        path, texts = write_picture(folder, for_kohya(image)), list(filter(None, job.contents.captions(line).values()))
        for text in texts or filter(None, [traits.class_name(line["label"])]):
            add_caption(path, text.replace("{", "{{").replace("}", "}}"))  # It takes {a|b} for a choice.
    place = split if "://" in job.settings.out else os.path.abspath(f"{job.settings.out}/{split}")
    resolution = size if isinstance(size, int) else _USUAL_RESOLUTION
    configuration = _CONFIGURATION.format(resolution=resolution, folder=json.dumps(place, ensure_ascii=False))
    (target / "dataset.toml").write_text(configuration, encoding="utf-8")
    write_card(job, target, {})
