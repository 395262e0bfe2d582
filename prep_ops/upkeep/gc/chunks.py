"""Which lines of which chunks are still needed, and which chunks are worth writing again."""

from collections import defaultdict

from prep_ops.columns.chunks import attach_chunks, by_precedence
from prep_ops.columns.erasing import keys_in_use
from prep_ops.columns.estimates import PART_BYTES, in_groups
from prep_ops.columns.kinds import all_columns
from prep_ops.columns.stored import key_sql, winning_lines
from prep_ops.corpus.ledger import attach_packs
from prep_ops.corpus.manifest import BuildInputs, Manifest
from prep_ops.corpus.record_table import Records
from prep_ops.corpus.records import ChunkRecord, ListingRecord, PackRecord
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.formats.tables import BENCHMARK, LISTING
from prep_ops.store.repository import Repository

SMALL = 0.25  # A part or a chunk is small while what is needed of it fills less than this share of both caps.


class ChunkUsage:
    """A value is needed while one of the builds has its column, it wins over any other, and its picture is stored.

    One that no picture went into is needed while a row has it, or while the build that made it awaits acceptance.
    """

    def __init__(
        self,
        corpus: Repository,
        db: Database,
        builds: list[BuildInputs],
        chunks: list[ChunkRecord],
        packs: list[PackRecord],
        accepted: str,
    ) -> None:
        self._db = db
        self._needed: dict[str, tuple[Relation, int]] = {}
        self.lines: dict[str, int] = {}  # By the key of each chunk that has any that are needed.
        self._by_identity: dict[str, list[ChunkRecord]] = defaultdict(list)
        columns = {one: column for build in builds for column in all_columns(build) for one in column.identities}
        ours = (each for each in chunks if each.facts.identity in columns)
        for chunk in by_precedence(Records.of(ChunkRecord, ours)):
            self._by_identity[chunk.facts.identity].append(chunk)
        tables = {each.files["pictures"] for build in builds for each in build.curation.benchmarks}
        # A repair may have cost a run its copy, which its next plan reads again.
        sound = (each for each in tables if not corpus.fault(each, rehash=False))
        benchmarks = db.attach_stored(corpus, sound, BENCHMARK)
        pictures = f"""SELECT item, sha256 FROM {attach_packs(corpus, db, packs)} WHERE item IS NOT NULL
                       UNION ALL SELECT hex(sha256)[:32]::UUID, sha256 FROM {benchmarks}"""
        of_rows, has_edits = _keys_of_rows(corpus, db, builds), any(each.curation.edit for each in builds)
        for identity, some in self._by_identity.items():
            column = columns[identity]
            key = "sha256" if column.reads_text or column.inputs or (column.follows_edits and has_edits) else "item"
            is_new = among("file_number", (at for at, each in enumerate(some) if each.created > accepted))
            is_needed = f"""if(sha256 IS NULL, {is_new} OR item IN (FROM {of_rows}),
                               hash({key}) IN (SELECT hash({key}) FROM ({pictures})))"""
            lines = db.view(f"SELECT item, sha256, reason, file_number, line FROM {attach_chunks(corpus, db, some)}")
            needed = db.table(f"SELECT file_number, line FROM {winning_lines(db, lines)} WHERE {is_needed}")
            for number, count in db.rows(f"SELECT file_number, count(*) FROM {needed} GROUP BY 1"):
                self.lines[some[number].key], self._needed[some[number].key] = count, (needed, number)

    def rewrites(self, part_size: int) -> list[list[ChunkRecord]]:
        """Groups of small chunks to merge, and single ones that are mostly dead. Borrowed ones are left alone."""
        groups = []
        for chunks in self._by_identity.values():
            own = [each for each in chunks if each.key in self.lines and not each.facts.loan]
            fills = (
                (self.lines[each.key] * max(1 / part_size, _bytes_for_a_line(each) / PART_BYTES), each) for each in own
            )
            merges = [group for group in in_groups(each for each in fills if each[0] < SMALL) if len(group) > 1]
            merged = {each.key for group in merges for each in group}
            alone = (each for each in own if each.key not in merged)
            groups += merges + [[each] for each in alone if 2 * self.lines[each.key] <= each.counts["lines"]]
        return groups

    def with_their_lines(self, group: list[ChunkRecord]) -> list[tuple[ChunkRecord, list[int]]]:
        numbers = [self._needed[each.key][1] for each in group]
        query = f"SELECT file_number, list(line ORDER BY line) FROM {self._needed[group[0].key][0]}"
        lines = dict(self._db.rows(f"{query} WHERE {among('file_number', numbers)} GROUP BY 1"))
        return [(chunk, lines[number]) for chunk, number in zip(group, numbers, strict=True)]


def _bytes_for_a_line(chunk: ChunkRecord) -> float:
    return sum(each.size for each in chunk.files.values()) / chunk.counts["lines"]


def _keys_of_rows(corpus: Repository, db: Database, builds: list[BuildInputs]) -> Relation:
    """A night whose new rows were all dropped makes no release, so the runs' own lists count too."""
    keys = keys_in_use(corpus, db, (each for each in builds if isinstance(each, Manifest)))
    for run in (each for each in builds if not isinstance(each, Manifest)):
        columns = [
            each
            for each in run.curation.signals
            if not each.reads_picture and all(one.origin in ("row", "meta") for one in each.inputs)
        ]
        if columns and (listing := corpus.record(ListingRecord, run.listing)):
            rows = db.attach_stored(corpus, listing.files.values(), LISTING)
            db.run(
                f"INSERT INTO {keys} SELECT unnest([{', '.join(key_sql(each, {}) for each in columns)}]) FROM {rows}"
            )
    return keys
