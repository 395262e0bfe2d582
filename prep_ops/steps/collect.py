"""Filling one pack: reading each image from its host or container, and checking it as it arrives."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from prep_ops.errors import Drop
from prep_ops.fetch.validators import Validators
from prep_ops.formats.pack import PackWriter
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import Job, Recipe
from prep_ops.imaging.signatures import extension_of
from prep_ops.releases.history import load_tombstones
from prep_ops.steps.run import Run
from prep_ops.store.repository import Repository

if TYPE_CHECKING:
    from prep_ops.fetch.web.downloader import Downloader, Fetched

Wanted = dict[str, Any]
Offer = Callable[[Job], None]

_HASHES_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
# Imgur's "removed" picture, by size and MD5, for when it comes without the telltale redirect.
_PLACEHOLDERS = {503: "d835884373f4d6c8f24742ceabe74946"}


def image_key(picture: Wanted) -> bytes:
    key: bytes = picture["image"] or picture["picture"]
    return key


class Collector:
    """Checks each image as it arrives, and notes its outcome. A refetch that brings nothing new leaves none."""

    def __init__(
        self,
        corpus: Repository,
        run: Run,
        writer: PackWriter,
        pool: ImagePool,
        advance: Callable[[int], None],
        offer: Offer | None,
    ) -> None:
        self.outcomes: dict[bytes, dict[str, Any]] = {}
        self._corpus = corpus
        self._run = run
        self._writer = writer
        self._pool = pool
        self._advance = advance
        self._offer = offer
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
        for member, outcome in read_members(
            container, list(by_member), self._corpus.store, cap, self._writer.path.parent
        ):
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
                place = self._writer.add(body, sha256)
                outcome |= place._asdict() | validators._asdict()
                if self._offer and not image["crop"]:
                    self._writer.flush()
                    self._offer(Job(image["ref"], str(self._writer.path), place.offset, place.length, sha256))
        except Drop as drop:
            if image["sha256"]:
                return
            outcome |= {"reason": drop.reason, "detail": drop.detail}
        self.outcomes[image_key(image)] = outcome

    def _keep_only_decodable_replacements(self, images: list[Wanted]) -> None:
        """A newer success wins over the old bytes, so it has to be a picture."""
        outcomes = ((image, self.outcomes.get(image_key(image), {})) for image in images if image["sha256"])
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
                del self.outcomes[image_key(image)]


def _screen(body: bytes, expected_hash: str | None) -> None:
    if len(body) in _PLACEHOLDERS and hashlib.md5(body, usedforsecurity=False).hexdigest() == _PLACEHOLDERS[len(body)]:
        raise Drop("placeholder", "Imgur's picture for a removed image")
    extension_of(body)
    if expected_hash:
        actual = hashlib.new(_HASHES_BY_LENGTH[len(expected_hash)], body, usedforsecurity=False).hexdigest()
        if actual != expected_hash:
            raise Drop("hash_mismatch", f"the bytes hash to {actual}")
