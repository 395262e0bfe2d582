"""Writing a first spec from a look at the input."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prep_ops.errors import InputError, suggestion
from prep_ops.fetch.inputs import open_inputs
from prep_ops.fetch.locations import expand, find_file, is_http
from prep_ops.imaging.signatures import has_image_extension
from prep_ops.sources.base import Row
from prep_ops.sources.lists.reader import format_of
from prep_ops.sources.lists.text import COMPRESSED_SUFFIX
from prep_ops.sources.registry import open_source
from prep_ops.spec import model
from prep_ops.spec.loading import parse_spec
from prep_ops.spec.sources import SUBSETS
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_SAMPLE_ROWS = 100
_LARGE = 50_000  # Rows. Their shards would be gigabytes.
_LISTS = ("urls", "manifest", "folder")  # The kinds whose rows can be counted without reading their images.
_BY_NAME = {name: {"kind": "pmd", "subset": name} for name in SUBSETS} | {
    name: {"kind": name} for name in ("mnist", "fashion", "kmnist", "cifar10")
}
# What a file's name gives away, most telling first.
_SIGNS = (
    (r"(^|/)list_eval_partition\.(txt|csv)$", ("celeba",)),
    (r"(^|/)(train_data_batch_\d+|val_data)(\.npz)?$", ("imagenet64", "imagenet32", "imagenet16", "imagenet8")),
    (r"(^|/)metadata\.(jsonl|csv|parquet)$", ("manifest",)),
    (r"(^|/)data\.mdb$|\.lmdb$", ("lmdb", "pickled-lmdb")),
    (r"\.(tar|tgz|tar\.gz)$", ("webdataset",)),
    (r"\.arrow$", ("dataset",)),
)
_TEMPLATE = """\
# yaml-language-server: $schema={schema}
name: {name}

# {found}
source:
{source}
{proposals}
# Remove the # from what you want. The values are examples.
# limit: 1000                                 # read only the first rows
# schedule: "@daily"                          # when Airflow refreshes the corpus
# watch: true                                 # also refresh when the source changes
# splits: {{train: 0.9, validation: 0.1}}       # by image hash, so no refresh moves a row
# lmdb: {{sizes: [128, 256], quality: 95}}      # resized copies; null for none
{shards}# images: {{keep: shrunk, short_side: 256}}     # store a small picture in place of each original
# filters: {{min_side: 64, min_text_length: 3}}
# dedupe: exact
# gates: {{min_yield: 0.5, max_shrink: 0.1}}    # a build that fails one is not published
# download: {{allow_private_hosts: true}}       # only for a list that you trust
"""
_WITH_SHARDS = "# shards: {max_rows: 50000}                   # Hugging Face shards of the originals; null for none\n"
_WITHOUT_SHARDS = """
# The source is large, and shards would store every picture twice. Loaders, exports and to_datasets() need none.
shards: null
"""


def write_spec(source: str, name: str | None, out: Path | None) -> list[str]:
    stem = Path(COMPRESSED_SUFFIX.sub("", urlsplit(source).path if "://" in source else os.path.abspath(source))).stem
    name = name or re.sub(r"[^A-Za-z0-9_.-]+", "_", stem).strip("_.-")[:100] or "corpus"
    out = out or Path(f"{name}.yaml")
    if out.exists():
        raise InputError(f"{out} exists already; choose another path with --out")
    notes = []
    if source in _BY_NAME and not os.path.exists(source):
        settings, found = _BY_NAME[source], "A published data set; add `mirror:` if you have its files already."
        parse_spec({"name": name, "source": settings}, "--name")
        is_large = source in SUBSETS
    else:
        settings, rows, is_large = _recognise(source if "://" in source else os.path.abspath(source), name)
        holds = [
            what
            for what, field in (("captions", "text"), ("labels", "label"))
            if any(getattr(r, field) is not None for r in rows)
        ]
        found = (
            f"The first {len(rows)} rows were read, and have {' and '.join(holds) or 'neither captions nor labels'}."
        )
        if "://" not in source and Path(settings["path"]).is_relative_to(folder := out.absolute().parent):
            settings["path"] = os.path.relpath(settings["path"], folder)
        if any(re.match(r"https?://(localhost|127\.|10\.|192\.168\.|\[::1\])", row.ref) for row in rows):
            notes.append("The list names private hosts. If you trust it, set download.allow_private_hosts in the spec.")
    lines = "\n".join(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
    schema = Path(model.__file__).with_name("schema.json")
    out.parent.mkdir(parents=True, exist_ok=True)
    shards = {"proposals": _WITHOUT_SHARDS, "shards": ""} if is_large else {"proposals": "", "shards": _WITH_SHARDS}
    text = _TEMPLATE.format(schema=schema, name=json.dumps(name), found=found, source=lines, **shards)
    out.write_text(text, encoding="utf-8")
    if is_large:
        notes.append("The source is large, so the spec has `shards: null`, which stores each picture once.")
    return [
        f"Wrote {out}: a source of kind {settings['kind']}. {found}",
        *notes,
        f"Next: prep-ops build {out} --store corpora",
    ]


def _likely_kinds(source: str) -> tuple[str, ...]:
    if not (files := expand(source)):
        raise InputError(
            f"{source}: no such file or folder, or it is empty{suggestion(os.path.basename(source), _BY_NAME)}"
        )
    for pattern, kinds in _SIGNS:
        if any(re.search(pattern, file) for file in files):
            return kinds
    if not (is_http(source) or find_file(source)) and any(map(has_image_extension, files)):
        return ("folder",)
    return ("urls", "manifest", "dataset") if "parquet" in map(format_of, files) else ("urls", "manifest")


def _recognise(source: str, name: str) -> tuple[dict[str, Any], list[Row], bool]:
    """The first likely kind whose own reader gives a usable row; its first rows; and whether it has many."""
    faults = []
    for kind in _likely_kinds(source):
        settings = {"kind": kind, "path": source}
        spec = parse_spec({"name": name, "source": settings}, "--name")
        try:
            with scratch_folder() as scratch, open_inputs(Repository(open_store(scratch), name), scratch) as inputs:
                rows = list(itertools.islice(stream := open_source(spec.source, inputs).rows(), _SAMPLE_ROWS))
                if any(not row.reason for row in rows):
                    return settings, rows, kind in _LISTS and _has_more(stream, _LARGE - _SAMPLE_ROWS)
        except InputError as error:
            faults.append(str(error))
            continue
        faults.append(f"{source}: {rows[0].detail if rows else 'it has no rows'}")
    raise InputError(faults[0])


def _has_more(rows: Iterator[Row], count: int) -> bool:
    with suppress(InputError):  # A fault further down is the build's to report.
        return next(itertools.islice(rows, count - 1, None), None) is not None
    return False
