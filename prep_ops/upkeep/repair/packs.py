"""Salvaging a damaged pack, image by image. An image is known by its hash, so any copy of it will do."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from prep_ops.checksums import file_has
from prep_ops.corpus.ledger import LedgerLine, attach_packs, commit_pack, read_ledger
from prep_ops.corpus.records import PackFacts, PackRecord
from prep_ops.formats.pack import PackWriter, Place
from prep_ops.formats.shard import DATA_FILE, readable_images
from prep_ops.formats.sql import among, database
from prep_ops.progress import counted
from prep_ops.store.aside import ASIDE
from prep_ops.store.documents import digest, lender_of, own_path
from prep_ops.store.repository import SPARES, Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.upkeep.repair.report import RepairReport
from prep_ops.upkeep.repair.survey import DamageSurvey


def mend_packs(corpus: Repository, survey: DamageSurvey, report: RepairReport) -> dict[str, str | None]:
    """Gives the part that replaces each one that could not be put back byte for byte, or None where none does."""
    packs = corpus.records(PackRecord)
    ledgers = {pack.key for pack in packs if _has_its_ledger(corpus, survey, pack, report)}
    replaced: dict[str, str | None] = {}
    for pack in packs:
        if pack.key not in ledgers:  # A pack has no framing.
            report.copy_aside(corpus, path := pack.files["pack"].path)
            report.lost.append(
                f"{counted(pack.counts['fetched'], 'image')} in {corpus.describe(path)}, with their ledger"
            )
            replaced[pack.key] = None
            continue
        if pack.files["pack"].path in survey.files:
            with scratch_folder(needs=2 * pack.files["pack"].size) as scratch:
                others = [other for other in packs if other.key in ledgers and other is not pack]
                key = _Salvage(corpus, survey, pack, others, scratch).run(report)
            if key != pack.key:
                replaced[pack.key] = key
                continue
        if (wanted := pack.files.get("wanted")) and wanted.path in survey.files:  # The download is over.
            files = {role: blob for role, blob in pack.files.items() if blob != wanted}
            corpus.replace(pack.path, pack.but(files=files))
    return replaced


def _has_its_ledger(corpus: Repository, survey: DamageSurvey, pack: PackRecord, report: RepairReport) -> bool:
    ledger = pack.files["ledger"]
    if ledger.path not in survey.files:
        return True
    if (spare := f"{SPARES}/{ledger.path}") not in survey.sound:
        return False
    report.copy_aside(corpus, ledger.path)
    with scratch_folder() as scratch:
        corpus.download(ledger.but(path=spare), scratch / "ledger")
        corpus.put_at(ledger.path, scratch / "ledger", ledger.checksum, over_damage=True)
    report.saved.append(corpus.describe(ledger.path))
    return True


class _Salvage:
    """Sound images stay in a copy of the pack, and those that are found elsewhere wait beside it."""

    def __init__(
        self, corpus: Repository, survey: DamageSurvey, pack: PackRecord, others: list[PackRecord], scratch: Path
    ) -> None:
        self._corpus, self._survey, self._pack, self._others, self._scratch = corpus, survey, pack, others, scratch
        self._images = self._fetched(pack.files["pack"].path, "damaged.pack")
        (scratch / "found").mkdir()

    def _fetched(self, path: str, name: str) -> Path:
        """Unchecked, and empty if there is no such file."""
        (target := self._scratch / name).write_bytes(b"")
        if self._corpus.store.stat(self._corpus.key(path)):
            self._corpus.store.download(self._corpus.key(path), target)
        return target

    def run(self, report: RepairReport) -> str:
        corpus, pack, blob = self._corpus, self._pack, self._pack.files["pack"]
        lines = read_ledger(corpus, pack.files["ledger"], self._scratch)
        places = {line.place for line in lines if line.place}
        damaged = {
            place.sha256: place for place in places if hashlib.sha256(place.read(self._images)).digest() != place.sha256
        }
        lost = self._search(damaged)
        report.copy_aside(corpus, blob.path)
        report.saved.append(
            f"{len(places) - len(lost):,} of {counted(len(places), 'image')} in {corpus.describe(blob.path)} "
            f"({len(damaged) - len(lost):,} from other copies)"
        )
        report.lost += dict.fromkeys(
            f"the image {line.ref}" for line in lines if line.place and line.place.sha256 in lost
        )
        if not lost and self._put_back(damaged):
            return pack.key
        return self._new_part(lines, damaged, lost)

    def _search(self, damaged: dict[bytes, Place]) -> set[bytes]:
        """Gives the hashes that no copy has."""
        missing = set(damaged)
        for data in self._copies(damaged) if missing else ():
            if (sha256 := hashlib.sha256(data).digest()) in missing:
                (self._scratch / "found" / sha256.hex()).write_bytes(data)
                missing.remove(sha256)
                if not missing:
                    break
        return missing

    def _copies(self, damaged: dict[bytes, Place]) -> Iterator[bytes]:
        corpus, own = self._corpus, self._pack.files["pack"].path
        if corpus.is_remote and (cached := corpus.cache.find(own)):
            yield from (place.read(cached) for place in damaged.values())
        with database(self._scratch) as db:
            stored = "lower(hex(coalesce(kept_sha256, sha256)))"
            twins = db.rows(
                f"""SELECT DISTINCT file_number, "offset", length
                    FROM {attach_packs(corpus, db, self._others)}
                    WHERE length IS NOT NULL AND {among(stored, map(bytes.hex, damaged))}"""
            )
        for number, offset, length in twins:
            entry = corpus.store.stat(corpus.key(self._others[number].files["pack"].path))
            if entry and entry.size >= offset + length:
                yield corpus.store.read_range(entry.key, offset, length)
        parts = {self._pack.key, *(self._others[number].key for number, *_ in twins)}
        paths = [blob.path for each in self._survey.records if each.part in parts for blob in each.files.values()]
        paths += [*(line.file.path for line in self._survey.lines if line.part in parts), *corpus.paths(ASIDE)]
        if lender := lender_of(own):  # Its own repair has set the pack aside.
            paths += [f"@{lender}/{path}" for path in corpus.sibling(lender).paths(ASIDE)]
        for path in dict.fromkeys(paths):
            if path.endswith(DATA_FILE):
                yield from readable_images(self._fetched(path, "shard"))
            elif own_path(path).startswith(ASIDE) and path.endswith(own_path(own).replace("/", "-")):
                earlier = self._fetched(path, "earlier.pack")
                yield from (place.read(earlier) for place in damaged.values())

    def _found(self, sha256: bytes) -> bytes:
        return (self._scratch / "found" / sha256.hex()).read_bytes()

    def _put_back(self, damaged: dict[bytes, Place]) -> bool:
        blob = self._pack.files["pack"]
        os.truncate(self._images, blob.size)
        with self._images.open("r+b") as file:
            for sha256, place in damaged.items():
                file.seek(place.offset)
                file.write(self._found(sha256))
        if is_whole := file_has(self._images, blob.checksum):  # Else the damage is in bytes that no line names.
            self._corpus.put_at(blob.path, self._images, blob.checksum, over_damage=True)
        return is_whole

    def _new_part(self, lines: list[LedgerLine], damaged: dict[bytes, Place], lost: set[bytes]) -> str:
        pack, copied = self._pack, []
        with PackWriter(self._scratch / "images.pack") as writer:
            for line in lines:
                if not (place := line.place):
                    copied.append(line)
                elif place.sha256 in lost:
                    copied.append(line.without_bytes("lost", "damaged in the store"))
                else:
                    data = self._found(place.sha256) if place.sha256 in damaged else place.read(self._images)
                    copied.append(line.stored_at(writer.add(data, place.sha256)))
        key = digest(pack.key, pack.files["ledger"].checksum, "salvaged", writer.checksum)
        facts = PackFacts(policy=pack.facts.policy, stands_for=[pack.key])
        return commit_pack(self._corpus, key, writer, copied, facts).key
