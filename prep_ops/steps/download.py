"""The download step: fetch each of a part's images once, into a pack."""

import logging
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from prep_ops.concurrency import thread_map
from prep_ops.errors import TRANSIENT_REASONS, StoreError
from prep_ops.formats.pack import PackWriter
from prep_ops.formats.tables import read_table, to_lines
from prep_ops.imaging.pool import ImagePool
from prep_ops.progress import progress
from prep_ops.steps.collect import Collector, Offer, Wanted, image_key
from prep_ops.steps.cut import fetch_policy
from prep_ops.steps.packing import LedgerLine, commit_pack, copy_lines
from prep_ops.steps.run import NewPart, Run
from prep_ops.store.documents import Record
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import require_free_disk, scratch_folder, scratch_root

if TYPE_CHECKING:
    from prep_ops.fetch.web.downloader import Downloader

log = logging.getLogger(__name__)

_PARTS_AT_ONCE = 2
_FEWEST_FAILURES_IN_AN_OUTAGE = 5


class OutageError(StoreError):
    """Most of a part's URLs failed for now. Its successes are stored, and a retry asks for the rest."""


def download(
    corpus: Repository, run: Run, keys: list[str], pool: ImagePool, is_last_try: bool = True, offer: Offer | None = None
) -> Generator[str, None, None]:
    """Gives each key once its pack exists. An outage in one part is raised after the others have had their turn.

    `offer` is told of each image of the first part as it arrives.
    """
    new_parts = {part.key: part for part in run.new_parts}
    missing = {key: new_parts[key] for key in keys if key in new_parts and not corpus.record("pack", key)}
    outages = []
    with ExitStack() as stack:
        downloader = None
        if missing and not (run.spec.offline or run.containers):
            from prep_ops.fetch.web.downloader import Downloader

            downloader = Downloader(run.spec.download, scratch_root())
        advance = stack.enter_context(progress("download", sum(part.images for part in missing.values())))

        def fetch(key: str) -> str | OutageError:
            try:
                if key in missing:
                    _download_part(
                        corpus,
                        run,
                        missing[key],
                        downloader,
                        pool,
                        advance,
                        is_last_try,
                        offer if key == keys[0] else None,
                    )
                return key
            except OutageError as outage:
                return outage

        results = thread_map(fetch, keys, _PARTS_AT_ONCE if downloader else 1)
        stack.callback(results.close)
        if downloader:
            stack.enter_context(downloader)  # Entered last, so that a failure stops it before threads are awaited.
        for result in results:
            if isinstance(result, OutageError):
                outages.append(result)
            else:
                yield result
    if outages:
        raise outages[0]


def _download_part(
    corpus: Repository,
    run: Run,
    part: NewPart,
    downloader: "Downloader | None",
    pool: ImagePool,
    advance: Callable[[int], None],
    is_last_try: bool,
    offer: Offer | None,
) -> None:
    if folder := corpus.store.path(""):
        require_free_disk(folder, part.output_bytes)
    with scratch_folder(needs=part.source_bytes) as scratch:
        wanted = to_lines(read_table(corpus.table(part.wanted, scratch)))
        salvages: list[Record] = []
        while salvage := corpus.record("pack", f"{part.key}-{len(salvages) + 1}"):
            salvages.append(salvage)
        with PackWriter(scratch / "images.pack") as writer:
            saved = (
                {line["picture"]: line for line in copy_lines(corpus, salvages[-1], writer, scratch)}
                if salvages
                else {}
            )
            images = {image_key(picture): picture for picture in wanted if picture["picture"] not in saved}
            advance(part.images - len(images))
            collector = Collector(corpus, run, writer, pool, advance, offer)
            collector.fetch(list(images.values()), downloader)
        lines = [
            saved.get(picture["picture"]) or {name: picture[name] for name in ("picture", "ref", "crop")} | outcome
            for picture in wanted
            if (outcome := collector.outcomes.get(image_key(picture), {})) or picture["picture"] in saved
        ]
        facts = {"policy": fetch_policy(run.spec.download)}
        if outage := _outage(wanted, lines):
            if not is_last_try:
                settled = [line for line in lines if line["reason"] not in TRANSIENT_REASONS]
                commit_pack(
                    corpus, f"{part.key}-{len(salvages) + 1}", writer, settled, facts | {"stands_for": [part.key]}
                )
                raise OutageError(f"this looks like an outage: {outage}; what was fetched is kept for the retry")
            log.warning("This looks like an outage: %s; the next build will ask for them again", outage)
            for line in lines:
                if line["reason"] in TRANSIENT_REASONS and line["attempts"] == 1:
                    line["attempts"] = 0
        commit_pack(corpus, part.key, writer, lines, facts, wanted=part.wanted)


def _outage(wanted: list[Wanted], lines: list[LedgerLine]) -> str | None:
    first_time = {
        picture["picture"] for picture in wanted if not picture["container"] and picture["checked_at"] is None
    }
    failures = Counter(
        line["reason"] for line in lines if line["picture"] in first_time and line["reason"] in TRANSIENT_REASONS
    )
    if failures.total() < _FEWEST_FAILURES_IN_AN_OUTAGE or failures.total() <= len(first_time) / 2:
        return None
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in failures.most_common())
    return f"{failures.total():,} of a part's {len(first_time):,} new URLs failed ({reasons})"
