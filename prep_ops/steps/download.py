"""The download step: fetch each of a part's images once, into a pack."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prep_ops.concurrency import thread_map
from prep_ops.errors import TRANSIENT_REASONS, Drop, StoreError
from prep_ops.fetch.validators import Validators
from prep_ops.formats.pack import PackWriter
from prep_ops.formats.tables import read_table, to_lines
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import Job, Recipe
from prep_ops.imaging.signatures import extension_of
from prep_ops.progress import progress
from prep_ops.releases.history import load_tombstones
from prep_ops.steps.cut import fetch_policy
from prep_ops.steps.packing import LedgerLine, commit_pack, copy_lines
from prep_ops.steps.run import NewPart, Run
from prep_ops.store.documents import Record
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import require_free_disk, scratch_folder, scratch_root

if TYPE_CHECKING:
    from prep_ops.fetch.web.downloader import Downloader, Fetched

log = logging.getLogger(__name__)

Wanted = dict[str, Any]

_PARTS_AT_ONCE = 2
_FEWEST_FAILURES_IN_AN_OUTAGE = 5
_HASHES_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
# Imgur's "removed" picture, by size and MD5, for when it comes without the telltale redirect.
_PLACEHOLDERS = {503: "d835884373f4d6c8f24742ceabe74946"}


class OutageError(StoreError):
    """Most of a part's URLs failed for now. Its successes are stored, and a retry asks for the rest."""


def download(
    corpus: Repository, run: Run, keys: list[str], pool: ImagePool, is_last_try: bool = True
) -> Generator[str, None, None]:
    """Gives each key once its pack exists. An outage in one part is raised after the others have had their turn."""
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
                    _download_part(corpus, run, missing[key], downloader, pool, advance, is_last_try)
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
            images = {_image_key(picture): picture for picture in wanted if picture["picture"] not in saved}
            advance(part.images - len(images))
            collector = _Collector(corpus, run, writer, pool, advance, scratch)
            collector.fetch(list(images.values()), downloader)
        lines = [
            saved.get(picture["picture"]) or {name: picture[name] for name in ("picture", "ref", "crop")} | outcome
            for picture in wanted
            if (outcome := collector.outcomes.get(_image_key(picture), {})) or picture["picture"] in saved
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


def _image_key(picture: Wanted) -> bytes:
    key: bytes = picture["image"] or picture["picture"]
    return key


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


class _Collector:
    """Checks each image as it arrives, and notes its outcome. A refetch that brings nothing new leaves none."""

    def __init__(
        self,
        corpus: Repository,
        run: Run,
        writer: PackWriter,
        pool: ImagePool,
        advance: Callable[[int], None],
        scratch: Path,
    ) -> None:
        self.outcomes: dict[bytes, dict[str, Any]] = {}
        self._corpus = corpus
        self._run = run
        self._writer = writer
        self._pool = pool
        self._advance = advance
        self._scratch = scratch
        self._taken_down = set(map(bytes.fromhex, load_tombstones(corpus, corpus.names("tombstones")).hashes))
        self._received = 0

    def fetch(self, images: list[Wanted], downloader: "Downloader | None") -> None:
        by_container: dict[str | None, list[Wanted]] = defaultdict(list)
        for image in images:
            by_container[image["container"]].append(image)
        for name, some in by_container.items():
            if name is not None:
                self._read_container(name, some)
            elif downloader:
                self._ask_hosts(downloader, some)
        self._keep_only_decodable_replacements(images)
        self._corpus.count(fetched=len(images), bytes_fetched=self._received)

    def _read_container(self, name: str, images: list[Wanted]) -> None:
        from prep_ops.fetch.members import read_members

        by_member: dict[str, list[Wanted]] = defaultdict(list)
        for image in images:
            by_member[image["member"] or image["ref"]].append(image)
        container, cap = self._run.containers[name], self._run.spec.download.max_bytes
        for member, outcome in read_members(container, list(by_member), self._corpus.store, cap, self._scratch):
            for image in by_member[member]:
                self._note(image, outcome, Validators())

    def _ask_hosts(self, downloader: "Downloader", images: list[Wanted]) -> None:
        def sink(number: int, outcome: "Fetched | Drop") -> None:
            if isinstance(outcome, Drop):
                self._note(images[number], outcome, Validators())
            else:
                self._note(images[number], *outcome)

        downloader.fetch([(i["member"] or i["ref"], Validators(i["etag"], i["last_modified"])) for i in images], sink)

    def _note(self, image: Wanted, body: bytes | Drop | None, validators: Validators) -> None:
        self._advance(1)
        outcome: dict[str, Any] = {"reason": None, "attempts": (image["attempts"] or 0) + 1, "checked_at": time.time()}
        try:
            if isinstance(body, Drop):
                raise body
            self._received += len(body or b"")
            if body is None or (sha256 := hashlib.sha256(body).digest()) == image["sha256"]:
                return
            _screen(body, image["expected_hash"])
            if sha256 in self._taken_down:
                outcome |= {"reason": "taken_down", "sha256": sha256}
            else:
                outcome |= self._writer.add(body, sha256)._asdict() | validators._asdict()
        except Drop as drop:
            if image["sha256"]:
                return
            outcome |= {"reason": drop.reason, "detail": drop.detail}
        self.outcomes[_image_key(image)] = outcome

    def _keep_only_decodable_replacements(self, images: list[Wanted]) -> None:
        """A newer success wins over the old bytes, so it has to be a picture."""
        outcomes = ((image, self.outcomes.get(_image_key(image), {})) for image in images if image["sha256"])
        if not (replaced := [(image, outcome) for image, outcome in outcomes if "offset" in outcome]):
            return
        self._writer.flush()
        jobs = (
            Job(image["ref"], str(self._writer.path), outcome["offset"], outcome["length"])
            for image, outcome in replaced
        )
        results = self._pool.map(jobs, Recipe(self._run.decoding, None, convert=False))
        for (image, _), (picture,) in zip(replaced, results, strict=True):
            if picture.reason:
                del self.outcomes[_image_key(image)]


def _screen(body: bytes, expected_hash: str | None) -> None:
    if len(body) in _PLACEHOLDERS and hashlib.md5(body, usedforsecurity=False).hexdigest() == _PLACEHOLDERS[len(body)]:
        raise Drop("placeholder", "Imgur's picture for a removed image")
    extension_of(body)
    if expected_hash:
        actual = hashlib.new(_HASHES_BY_LENGTH[len(expected_hash)], body, usedforsecurity=False).hexdigest()
        if actual != expected_hash:
            raise Drop("hash_mismatch", f"the bytes hash to {actual}")
