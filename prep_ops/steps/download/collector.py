"""Filling one pack: reading each image from its host or container, and checking it as it arrives."""

import hashlib
import time
from collections import defaultdict
from contextlib import nullcontext

from prep_ops.clouds import cloud_of
from prep_ops.corpus.history import latest
from prep_ops.corpus.ledger import LedgerLine, WantedLine
from prep_ops.corpus.tombstones import load_tombstones, tombstone_names
from prep_ops.errors import TRANSIENT_REASONS, Drop
from prep_ops.fetch.validators import Fetched, Validators
from prep_ops.fetch.verdicts import is_ban
from prep_ops.formats.pack import PackWriter
from prep_ops.imaging.settings import STORED_IMAGE, Job, Recipe
from prep_ops.imaging.signatures import extension_of
from prep_ops.steps.session import Session
from prep_ops.store.scratch import scratch_root

_HASHES_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
# Imgur's "removed" picture, by size and MD5, for when it comes without the telltale redirect.
_PLACEHOLDERS = {503: "d835884373f4d6c8f24742ceabe74946"}


class Collector:
    """Checks each image as it arrives, and notes a line for it. A refetch that brings nothing new leaves none."""

    def __init__(self, session: Session, part: str, writer: PackWriter, pictures_of: dict[bytes, int]) -> None:
        self.lines: dict[bytes, LedgerLine] = {}  # By image.
        self._session, self._part = session, part
        self._writer = writer
        self._pictures_of = pictures_of
        names = tuple(tombstone_names(session.corpus))
        tombstone = session.shared(names, lambda: nullcontext(load_tombstones(session.corpus, names)))
        self._taken_down = {*tombstone.hashes, *tombstone.unmatched}
        self._other_hash_lengths = set(map(len, tombstone.unmatched)) - {64}
        self._received = 0

    def fetch(self, images: list[WantedLine]) -> None:
        by_container: dict[str | None, list[WantedLine]] = defaultdict(list)
        for image in images:
            by_container[image.container].append(image)
        for name, some in by_container.items():
            if name is None:
                self._ask_hosts([image for image in some if not cloud_of(image.ref)])
                self._ask_buckets([image for image in some if cloud_of(image.ref)])
            else:
                self._read_container(name, some)
        self._keep_what_a_placeholder_would_replace(images)
        if not self._session.run.outputs.decoding.shrinks:  # Shrinking finds that out, with its own decode.
            self._keep_only_decodable_replacements(images)
        self._session.corpus.count(fetched=len(images), bytes_fetched=self._received)

    def _read_container(self, name: str, images: list[WantedLine]) -> None:
        from prep_ops.fetch.containers.members import read_members

        by_member: dict[str, list[WantedLine]] = defaultdict(list)
        for image in images:
            by_member[image.member or image.ref].append(image)
        run, store, scratch = self._session.run, self._session.corpus.store, self._writer.path.parent
        if (one_pass := self._session.one_pass) and name in one_pass.uses:
            members = one_pass.read(name, list(by_member))
        else:
            members = read_members(run.containers[name], list(by_member), store, run.download.max_bytes, scratch)
        for member, body in members:
            for image in by_member[member]:
                self._note(image, body, Validators())

    def _ask_hosts(self, images: list[WantedLine]) -> None:
        if not images:
            return
        from prep_ops.fetch.web.downloader import Downloader

        session = self._session
        downloader = session.shared(
            Downloader, lambda: Downloader(session.run.download, scratch_root(), session.task.downloads_at_once)
        )
        downloader.fetch(_requests(images), lambda number, answer: self._note_answer(images[number], answer))

    def _ask_buckets(self, images: list[WantedLine]) -> None:
        if not images:
            return
        from prep_ops.fetch.objects import fetch_objects

        for image, answer in zip(images, fetch_objects(_requests(images), self._session.run.download), strict=True):
            self._note_answer(image, answer)

    def _note_answer(self, image: WantedLine, answer: Fetched | Drop) -> None:
        if isinstance(answer, Drop):
            self._note(image, answer, Validators())
        else:
            self._note(image, *answer)

    def _note(self, image: WantedLine, body: bytes | Drop | None, validators: Validators) -> None:
        self._session.advance("download", self._part, self._pictures_of[image.image_key])
        line = LedgerLine(
            image.picture, image.ref, image.crop, attempts=(image.attempts or 0) + 1, checked_at=time.time()
        )
        try:
            if isinstance(body, Drop):
                raise body
            self._received += len(body or b"")
            if body is None or ((sha256 := hashlib.sha256(body).digest()) == image.sha256 and not image.falls_short):
                return
            _screen(body, image.expected_hash)
            if self._is_taken_down(body, sha256):
                line = line._replace(reason="taken_down", detail="takedown", sha256=sha256)
            else:
                line = line.stored_at(self._writer.add(body, sha256))._replace(**validators._asdict())
        except Drop as drop:
            if image.sha256 and not is_ban(drop.reason, drop.status):  # A failed refetch keeps the old bytes.
                return
            line = line._replace(reason=drop.reason, detail=drop.detail, status=drop.status)
            line = line._replace(is_transient=drop.reason in TRANSIENT_REASONS, sha256=image.sha256 or image.withdrawn)
        self.lines[image.image_key] = line

    def _is_taken_down(self, body: bytes, sha256: bytes) -> bool:
        others = (_hash(body, length) for length in self._other_hash_lengths)
        return not self._taken_down.isdisjoint((sha256.hex(), *others))

    def _keep_what_a_placeholder_would_replace(self, images: list[WantedLine]) -> None:
        """Links that gave different pictures, and now give the same one, have died."""
        fetched = [(image, line.sha256) for image in images if (line := self.lines.get(image.image_key)) and line.place]
        if not any(image.sha256 and not image.container for image, _ in fetched):
            return
        known = manifest.summary.get("placeholders", ()) if (manifest := latest(self._session.corpus)) else ()
        formerly: dict[bytes | None, set[bytes]] = defaultdict(set)
        for image, sha256 in fetched:
            formerly[sha256].update(filter(None, [image.sha256]))
        for image, sha256 in fetched:
            is_replaced = image.sha256 not in (None, sha256) and not image.container
            if is_replaced and sha256 and (len(formerly[sha256]) > 1 or sha256.hex() in known):
                del self.lines[image.image_key]

    def _keep_only_decodable_replacements(self, images: list[WantedLine]) -> None:
        """A newer success wins over the old bytes, so it has to be a picture."""
        lines = ((image, self.lines.get(image.image_key)) for image in images if image.sha256)
        if not (replaced := [(image, line.place) for image, line in lines if line and line.place]):
            return
        self._writer.flush()
        path = str(self._writer.path)
        jobs = (Job(image.ref, path, place.offset, place.length, place.checksum) for image, place in replaced)
        results = self._session.pool.map(jobs, Recipe(self._session.run.outputs.decoding, (STORED_IMAGE,)))
        for (image, _), ((picture,),) in zip(replaced, results, strict=True):
            if picture.reason:
                del self.lines[image.image_key]


def _requests(images: list[WantedLine]) -> list[tuple[str, Validators]]:
    return [(image.member or image.ref, Validators(image.etag, image.last_modified)) for image in images]


def _hash(body: bytes, length: int) -> str:
    return hashlib.new(_HASHES_BY_LENGTH[length], body, usedforsecurity=False).hexdigest()


def _screen(body: bytes, expected_hash: str | None) -> None:
    if len(body) in _PLACEHOLDERS and _hash(body, 32) == _PLACEHOLDERS[len(body)]:
        raise Drop("placeholder", "Imgur's picture for a removed image")
    extension_of(body)
    if expected_hash and (actual := _hash(body, len(expected_hash))) != expected_hash:
        raise Drop("hash_mismatch", f"the bytes hash to {actual}")
