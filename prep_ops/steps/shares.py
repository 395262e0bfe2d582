"""What the rounds of `plan` and of `select` have in common: the rows that they share out, and who gets which."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from prep_ops.columns.kinds import all_columns
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.ledger import LEDGER
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.operands import counts_repeats
from prep_ops.corpus.record_table import RECORDS, Records
from prep_ops.corpus.records import ChunkRecord, PackRecord
from prep_ops.curation.decisions import apply_decisions, has_decisions
from prep_ops.curation.fates import current_pictures
from prep_ops.curation.judging import Judging, judging_in
from prep_ops.formats.sql import Database, Relation, numbers_sql
from prep_ops.rounds.rounds import Rounds
from prep_ops.rounds.share import Round, Share, owners
from prep_ops.store.documents import Blob, Data
from prep_ops.store.repository import Repository


class _Saved(Data):
    listing: list[Blob]
    packs: Blob
    chunks: Blob
    count: int


@dataclass
class SharedRows:
    """Every share sees the same packs and chunks, whatever other builds store meanwhile."""

    build: BuildInputs
    listing: list[Blob]
    parts: Records[PackRecord]
    stored: StoredValues
    count: int

    @classmethod
    def save(
        cls,
        rounds: Rounds,
        build: BuildInputs,
        listing: list[Blob],
        parts: Records[PackRecord],
        stored: StoredValues,
        count: int,
    ) -> Self:
        packs, chunks = (rounds.keep_table(each.table) for each in (parts, stored.all_chunks))
        rounds.save("rows", _Saved, _Saved(listing=listing, packs=packs, chunks=chunks, count=count))
        return cls(build, listing, parts, stored, count)

    @classmethod
    def saved(cls, rounds: Rounds, corpus: Repository, build: BuildInputs) -> Self | None:
        if not (found := rounds.saved("rows", _Saved)):
            return None
        packs, chunks = (rounds.kept_table(each, RECORDS) for each in (found.packs, found.chunks))
        stored = StoredValues(corpus, all_columns(build), Records(ChunkRecord, chunks))
        return cls(build, found.listing, Records(PackRecord, packs), stored, found.count)

    @cached_property
    def _sizes(self) -> list[int]:
        return [segment.size for segment in self.listing]

    def owner_of(self, segment: str) -> str:
        """SQL for the share that has a segment."""
        return f"{numbers_sql(owners(self._sizes, self.count))}[{segment} + 1]"

    def by_hash(self, value: str) -> str:
        # DuckDB's joins are very slow if all keys agree on some bits of their own hash, so that is hashed again.
        return f"hash(hash({value})) % {self.count}"

    def judging(self, db: Database, segments: list[int] | range) -> Judging:
        some = {at: self.listing[at] for at in segments}
        return judging_in(db, self.stored.corpus, self.build, some, self.parts, self.stored)

    def judging_of(self, share: Share) -> Judging:
        """Of the share's own segments. A round with one share has them all."""
        return self.judging(share.db, share.of(self._sizes))

    def ledgers_of(self, share: Share) -> Relation:
        return self.parts.attach(share.corpus, share.db, LEDGER, share.of(self.parts.counts("pictures")))

    def overview(self, rounds: Rounds, has_pictures: bool, counts_rows_alike: bool = False) -> Round:
        """One share works out the tables of `Judging.by_row`, if the rules need any. Its result is warnings."""
        operands = self.build.curation.operands

        def look_at_all_rows(share: Share) -> list[str]:
            judging = self.judging_of(share)
            segments = f"(SELECT position, file_number AS owned_by FROM {judging.listing})"
            for current in [None, current_pictures(judging)] if has_pictures else [None]:
                apply_decisions(judging, current)
                judging.with_repeats(operands)
            if counts_rows_alike:
                judging.occurrences()
            for name, lines in judging.by_row.items():
                share.send(name, f"FROM {lines} JOIN {segments} USING (position)", to=self.owner_of("owned_by"))
            return list(judging.warnings)

        is_needed = has_decisions(self.build) or counts_repeats(operands) or counts_rows_alike
        return rounds.run("overview", 1, look_at_all_rows) if is_needed else Round(results=[[]])

    @staticmethod
    def tables_by_row(share: Share, overview: Round) -> dict[str, Relation]:
        """The lines about its own segments."""
        tables = {name: share.receive(overview, name) for name in overview.tables}
        return {name: share.db.view(f"SELECT * EXCLUDE (owned_by) FROM {each}") for name, each in tables.items()}
