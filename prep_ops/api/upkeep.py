"""Exporting, taking down and cleaning up from Python."""

import os
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from prep_ops.api.display import working
from prep_ops.corpus.history import open_corpus, resolve
from prep_ops.errors import InputError
from prep_ops.reading.contents import Contents
from prep_ops.reading.release import Release
from prep_ops.steps.report import ReleaseReport, Report
from prep_ops.store.scratch import scratch_folder


class ExportReport(ReleaseReport):
    """Where an export now is."""

    format: str
    out: str


class TakedownReport(ReleaseReport):
    """What a takedown did, and what still holds the pictures."""

    dry_run: bool
    rows_taken_down: int
    images: int
    near_copies: list[str]
    not_seen: list[str]
    not_understood: list[str]
    purged: bool
    children: list[str]
    retired: list[str]
    retired_in_children: list[str]
    still_held_by: list[str]


class GcReport(Report):
    """What a clean-up did. `yielded` names any build or reader that made it stop."""

    dry_run: bool
    yielded: str | None
    merged_parts: int
    compacted_parts: int
    merged_chunks: int
    files: int
    bytes: int
    retired: list[str]
    kept_for_readers: list[str]


def export(
    release: Release | str,
    format: str,
    out: str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] | None = None,
    **options: Any,
) -> ExportReport:
    """[Copy a release](exports.md) into another tool's layout. `options` are the other keys of a spec's `exports`."""
    from prep_ops.exports.export import export as write_export
    from prep_ops.spec.loading import explain
    from prep_ops.spec.sections import Export

    try:
        settings = Export.model_validate(given := {"format": format, "out": os.fspath(out), **options})
    except ValidationError as error:
        raise InputError(explain(error, given)) from None
    with working():
        opened = Contents(*resolve(release, store)) if isinstance(release, str) else release._contents
        corpus, where = opened.corpus, write_export(Contents(opened.corpus, opened.as_published), settings)
    return ExportReport(name=corpus.name, release_id=opened.manifest.id, format=format, out=str(where)).of(corpus)


def takedown(
    name: str,
    items: str | Iterable[str] = (),
    *,
    file: str | os.PathLike[str] | None = None,
    purge: bool = False,
    dry_run: bool = False,
    store: str | os.PathLike[str] | None = None,
) -> TakedownReport:
    """[Publish a release without some pictures](privacy.md#taking-a-picture-down) and their copies, and keep them out.

    :param items: URLs, file names, row ids or hashes.
    :param file: A list of more of them.
    :param purge: Also erase their bytes and captions, and retire the releases that held them.
    """
    from prep_ops.fetch.inputs.inputs import open_inputs
    from prep_ops.upkeep.takedown.takedown import take_down

    corpus, items = open_corpus(name, store), [items] if isinstance(items, str) else list(items)
    if not (items or file):
        raise InputError("give the items to take down, or a list of them with --file")
    with working(), scratch_folder() as scratch, open_inputs(corpus, scratch) as inputs:
        result, failure = take_down(corpus, items, purge, dry_run, inputs.file(os.fspath(file)) if file else None)
    report = TakedownReport.model_validate(result).of(corpus)
    if failure:
        raise failure.after(report)
    return report


def gc(
    name: str,
    *,
    keep_last: int | None = None,
    keep_days: float | None = None,
    dry_run: bool = False,
    store: str | os.PathLike[str] | None = None,
) -> GcReport:
    """Retire old releases, free what nothing needs, and merge small parts. The defaults are the spec's."""
    from prep_ops.upkeep.gc.gc import collect_garbage

    if (keep_last is not None and keep_last < 1) or not 0 <= (keep_days or 0) <= 1e5:
        raise InputError("keep_last must be 1 or more, and keep_days from 0 to 100,000")
    with working():
        return GcReport.model_validate(collect_garbage(open_corpus(name, store), keep_last, keep_days, dry_run))
