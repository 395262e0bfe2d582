"""Downloading one part. A first share of its images can be stored ahead, as a pack named `<part>-<n>`."""

import logging
import threading
from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path

from prep_ops.columns.computing import NewChunks
from prep_ops.columns.kinds import columns_of
from prep_ops.corpus.ledger import LedgerLine, WantedLine, commit_pack, copy_images, fetch_policy, read_ledger
from prep_ops.corpus.records import PackFacts, PackRecord
from prep_ops.corpus.run import RunPart
from prep_ops.errors import OutageError
from prep_ops.formats.pack import PackWriter, ScratchPack
from prep_ops.formats.tables import read_table, to_lines
from prep_ops.steps.download.barring import without_purged_copies
from prep_ops.steps.download.collector import Collector
from prep_ops.steps.download.shrinking import shrunk_lines
from prep_ops.steps.download.trouble import describe_outage, with_streaks_marked
from prep_ops.steps.session import Session
from prep_ops.store.scratch import require_free_disk, scratch_folder

log = logging.getLogger(__name__)


class _Packing:
    def __init__(self, session: Session, part: RunPart) -> None:
        corpus = session.corpus
        if folder := corpus.store.path(""):
            require_free_disk(folder, part.output_bytes)
        self.part = part
        self._session = session
        self._policy = fetch_policy(session.run.download, session.run.outputs.decoding)
        self._stored_before: set[bytes] = set()
        self._shares: list[PackRecord] = []
        while share := corpus.record(PackRecord, self._next_share):
            self._shares.append(share)

    @property
    def _next_share(self) -> str:
        return f"{self.part.key}-{len(self._shares) + 1}"

    def wanted(self, scratch: Path) -> list[WantedLine]:
        assert self.part.wanted
        table = read_table(self._session.corpus.checked(self.part.wanted, scratch))
        return [WantedLine(**line) for line in to_lines(table)]

    def writer(self, scratch: Path) -> PackWriter:
        return (ScratchPack if self._session.run.outputs.decoding.shrinks else PackWriter)(scratch / "images.pack")

    def fill(self, writer: PackWriter, wanted: list[WantedLine]) -> list[LedgerLine]:
        corpus, scratch = self._session.corpus, writer.path.parent
        self._stored_before = {picture.picture for picture in wanted if picture.sha256}
        saved: dict[bytes, LedgerLine] = {}
        with writer:
            for share in self._shares[-1:]:
                lines = read_ledger(corpus, share.files["ledger"], scratch)
                lines = copy_images(corpus, share, lines, writer)
                saved = {line.picture: line for line in lines}
            left = [picture for picture in wanted if picture.picture not in saved]
            self._session.advance("download", self.part.key, len(wanted) - len(left))
            collector = Collector(self._session, self.part.key, writer, Counter(picture.image_key for picture in left))
            collector.fetch(list({picture.image_key: picture for picture in left}.values()))
        fresh = {
            picture.picture: line._replace(picture=picture.picture, ref=picture.ref, crop=picture.crop)
            for picture in left
            if (line := collector.lines.get(picture.image_key))
        }
        known = saved | {line.picture: line for line in with_streaks_marked(list(fresh.values()))}
        return [known[picture.picture] for picture in wanted if picture.picture in known]

    def commit(self, writer: PackWriter, lines: list[LedgerLine], is_a_share: bool = False) -> None:
        session, corpus = self._session, self._session.corpus
        key = self._next_share if is_a_share else self.part.key
        facts = PackFacts(policy=self._policy, stands_for=[self.part.key] * is_a_share)
        wanted = {"wanted": self.part.wanted} if self.part.wanted and not is_a_share else {}
        writer, lines = without_purged_copies(session, writer, lines)
        if not isinstance(writer, ScratchPack):
            commit_pack(corpus, key, writer, lines, facts, **wanted)
            return
        # Parts that shared the image workers would end together, and leave them idle while the next two download.
        turn = session.shared("the turn to shrink", lambda: nullcontext(threading.Lock()))
        with NewChunks(writer.path.parent) as chunks:
            with turn, PackWriter(writer.path.with_name("kept.pack")) as kept:
                lines = list(shrunk_lines(session, writer, lines, kept, chunks, self._stored_before))
            record = commit_pack(corpus, key, kept, lines, facts, **wanted)
            # A rival attempt may have come first, with downloads of its own.
            if not is_a_share and record.files["pack"].checksum == kept.checksum:
                chunks.commit(corpus, columns_of(session.run), record.files["ledger"].checksum)


def download_part(session: Session, part: RunPart) -> None:
    packing = _Packing(session, part)
    made = packing.part.output_bytes * session.run.outputs.decoding.shrinks
    with scratch_folder(needs=packing.part.source_bytes + made) as scratch:
        wanted, writer = packing.wanted(scratch), packing.writer(scratch)
        lines = packing.fill(writer, wanted)
        if outage := describe_outage(wanted, lines):
            if not session.task.is_last_try:
                packing.commit(writer, [line for line in lines if not line.is_transient], is_a_share=True)
                raise OutageError(f"this looks like an outage: {outage}; what was fetched is kept for the retry")
            log.warning("This looks like an outage: %s; the next build will ask for them again", outage)
            lines = [line._replace(attempts=0) if line.is_transient and line.attempts == 1 else line for line in lines]
        packing.commit(writer, lines)


def pack_ahead(session: Session, part: RunPart, containers: Collection[str]) -> None:
    """Store those of a part's images that lie in some containers. The download step fetches the rest."""
    packing = _Packing(session, part)
    with scratch_folder() as scratch:
        wanted = packing.wanted(scratch)
        if at_hand := [line for line in wanted if line.container in containers]:
            lines = packing.fill(writer := packing.writer(scratch), at_hand)
            packing.commit(writer, lines, is_a_share=len(at_hand) < len(wanted))
