"""The data card of an export: what it holds, where that came from, and what was done to it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from prep_ops.corpus.history import load_manifest
from prep_ops.corpus.manifest import Manifest
from prep_ops.exports.job import ExportJob
from prep_ops.exports.licences import ATTRIBUTION, Licences
from prep_ops.exports.provenance import counts_by_rule, edits, models, sources
from prep_ops.progress import counted

_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B")
_MOST_LICENCES = 50


def write_card(job: ExportJob, target: Path, patterns: Mapping[str, str | list[str]]) -> None:
    """`patterns` tells `load_dataset` where each split's files are."""
    contents, licences = job.contents, Licences(job)
    name, manifest = contents.corpus.name, contents.manifest
    splits = [(split, manifest.splits[split].rows, manifest.splits[split].pictures) for split in job.splits]
    header = _header(name, manifest, sum(rows for _, rows, _ in splits)) | licences.header()
    if patterns:
        files = [{"split": split, "path": paths} for split, paths in patterns.items()]
        header["configs"] = [{"config_name": "default", "data_files": files}]
    paragraphs = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {name}",
        manifest.outputs.description,
        f"Release `{manifest.id}`, as of {manifest.date}. Content digest `{manifest.content_digest}`.",
        _table(("Split", "Rows", "Pictures"), splits),
        *_making(job),
        *_licence(licences),
    ]
    (target / "README.md").write_text("\n\n".join(filter(None, paragraphs)) + "\n", encoding="utf-8")
    if licences.has_credits:
        licences.write_attribution(target)


def _header(name: str, manifest: Manifest, rows: int) -> dict[str, Any]:
    tasks = ["text-to-image", "image-to-text"] * manifest.traits.has_text
    tasks += ["image-classification"] * manifest.traits.has_labels
    above = min(len(str(rows)) - 3, len(_SIZES) - 1)
    size = f"{_SIZES[above - 1]}<n<{_SIZES[above]}" if above > 0 else "n<1K"
    return {"pretty_name": name, "size_categories": [size], "tags": ["image"]} | (
        {"task_categories": tasks} if tasks else {}
    )


def _making(job: ExportJob) -> Iterator[str]:
    """Of the corpus, and then of each that it was made from."""
    corpus, waiting, seen = job.contents.corpus, [(job.contents.corpus.name, job.contents.manifest)], set()
    for name, manifest in waiting:
        is_own = manifest is job.contents.manifest
        yield "## How it was made" if is_own else f"## How its parent {name} was made"
        yield _table(("Source", "Where"), sources(manifest))
        yield f"The source has {counted(manifest.rows.source, 'row')}, of which {manifest.rows.kept:,} were kept."
        yield _table(("Rule", "Setting", "Rows dropped"), counts_by_rule(job, corpus.sibling(name), manifest))
        yield _table(("Signal or caption", "Made by", "Settings"), models(manifest))
        if is_own and (count := job.db.value(f"SELECT count(*) FROM {job.kept} WHERE is_corrected")):
            yield f"People corrected the caption or the label of {counted(count, 'row')}."
        yield _table(("Edit", "Settings"), edits(manifest))
        for ref in (each for each in manifest.lineage.parents if each not in seen):
            seen.add(ref)
            if parent := load_manifest(corpus.sibling(theirs := ref.partition("@")[0]), ref.partition("@")[2]):
                waiting.append((theirs, parent))


def _licence(licences: Licences) -> Iterator[str]:
    yield "## Licence"
    if licences.stated or not licences.counts:
        yield licences.stated or "Not stated. Set `license` in the corpus's spec."
    if licences.counts:
        yield "Each row has its own licence, which is the one that counts for its picture."
        counts = [(name or "not stated", rows) for name, rows in licences.counts.items()]
        rest = [("others", sum(rows for _, rows in counts[_MOST_LICENCES:]))] * (len(counts) > _MOST_LICENCES)
        yield _table(("Licence", "Rows"), counts[:_MOST_LICENCES] + rest)
    if licences.has_credits:
        yield f"`{ATTRIBUTION}` credits each picture."


def _table(header: tuple[str, ...], rows: Iterable[tuple[Any, ...]]) -> str:
    lines = [" | ".join(map(_cell, row)) for row in rows]
    return (
        "\n".join(f"| {line} |" for line in (" | ".join(header), " | ".join(["---"] * len(header)), *lines))
        if lines
        else ""
    )


def _cell(value: Any) -> str:
    """Anything but plain words becomes code, so that a stranger's text can be no link or HTML."""
    if isinstance(value, int):
        return f"{value:,}"
    if re.fullmatch(r"([^\W_]|[ ,-]|(?<=\w)_(?=\w)|\.(?![^\W\d]))*", text := " ".join(value.split())):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}".replace("|", r"\|")
