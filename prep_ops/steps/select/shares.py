"""`select` in shares. Rows are judged at their *home*, which is the share of their image and of its copies.

1. `keys`: each share sends its ledgers' lines and its values home, and its rows' keys to the shares of their hashes.
2. `homes`: those tell each row its home, and which occurrence of its content it is.
3. `deal`: each share sends its rows home.
4. `judge`: the rules are applied, and the verdicts go back to the rows' segments.
5. `index`: the segments are written and counted.
"""

from functools import partial, reduce
from operator import add
from typing import Any

import pyarrow as pa

from prep_ops.columns.stored import ValueTables
from prep_ops.corpus.attempts import current_attempts
from prep_ops.corpus.curation_summary import Extent, count_rows, summary_of
from prep_ops.corpus.index_stats import TALLY
from prep_ops.corpus.records import Selection, SelectRecord
from prep_ops.corpus.summary import as_counts, copy_counts
from prep_ops.curation.fates import decide_fates, listed_as
from prep_ops.curation.judging import OCCURRENCES, Judging, occurrences_in
from prep_ops.curation.placeholders import placeholders
from prep_ops.formats.sql import Relation, database
from prep_ops.formats.tables import conform, read_table, write_table
from prep_ops.rounds.rounds import Rounds
from prep_ops.rounds.share import Round, Share
from prep_ops.steps.select.earlier import latest_record
from prep_ops.steps.select.findings import Findings, files_in_use, first_uses
from prep_ops.steps.select.index import IndexWriter, numbered_rows
from prep_ops.steps.select.selection import CountedIndex, commit_selection, stored_segments, tallied
from prep_ops.steps.select.untouched import select_inputs
from prep_ops.steps.shares import SharedRows
from prep_ops.store.documents import Blob, Data


class _Verdicts(Data):
    findings: Findings
    extent: Extent
    placeholders: list[str]


class _Written(Data):
    segments: list[tuple[Blob, str | None]]
    tally: Blob


def select_in_shares(rounds: Rounds, rows: SharedRows, key: str) -> Selection:
    corpus, build, count, shapes = rows.stored.corpus, rows.build, rows.count, rows.stored.shapes()
    overview = rows.overview(rounds, has_pictures=True)
    pair_files, linked = _linked_images(rounds, rows) if build.curation.pairs_copies else ([], None)
    work = _Work(rows, linked)
    keys = rounds.run("keys", count, work.send_keys)
    homes = rounds.run("homes", count, partial(work.find_homes, keys), is_light=True)
    dealt = rounds.run("deal", count, partial(work.deal, overview, homes), frees=[overview, homes])
    judged = rounds.run("judge", count, partial(work.judge, keys, dealt), frees=[keys, dealt])
    verdicts = list(map(_Verdicts.model_validate, judged.results))
    findings = sum((each.findings for each in verdicts), Findings(other_warnings=overview.results[0]))
    findings.require_every_value(rows.stored)
    extent = reduce(add, (each.extent for each in verdicts))
    earlier = rounds.once("earlier", SelectRecord | None, partial(latest_record, corpus))
    indexed = rounds.run("index", count, partial(work.write_index, judged, extent, earlier))

    rounds.stop_a_helper()
    written = list(map(_Written.model_validate, indexed.results))
    found = sorted(one for each in verdicts for one in each.placeholders)
    inputs = select_inputs(build, rows.listing, rows.parts, rows.stored, lambda: found)
    with database() as db:
        share = rounds.receiving(db)
        counts = db.view(f"FROM {share.receive(indexed, 'counts')} UNION ALL FROM {share.receive(judged, 'counts')}")
        tally = pa.concat_tables(conform(read_table(share.fetch(each.tally)), TALLY) for each in written)
        files, keys_of_segments = map(list, zip(*(one for each in written for one in each.segments), strict=True))
        index = CountedIndex(files, keys_of_segments, tally, summary_of(db, counts, build, shapes, extent), shapes)
        in_use = files_in_use(db, f"FROM {share.receive(indexed, 'uses')}", rows.parts, rows.stored, {})
    return commit_selection(corpus, key, index, in_use, findings.warnings, inputs and inputs.with_pairs(pair_files))


def _linked_images(rounds: Rounds, rows: SharedRows) -> tuple[list[Any], Round]:
    """The files of pairs. The round leaves the `homes` of the images that have one, and sends the `pairs` there."""
    from prep_ops.curation.copies.linked import linked_groups
    from prep_ops.curation.copies.matching import Matcher
    from prep_ops.curation.copies.pairs import attach_pairs, search_for_pairs

    def link(files: list[Any], share: Share) -> None:
        db, pairs = share.db, attach_pairs(share, files)
        groups = linked_groups(db, Matcher.of(rows.judging(db, [])).views, pairs)
        homes = db.view(f"SELECT node, {rows.by_hash('its_group')} AS home FROM {groups}")
        share.send("homes", f"FROM {homes}")
        share.send("pairs", f"FROM {pairs} JOIN {homes} ON node = hash(one)", to="home")

    with database() as db:
        files = search_for_pairs(rounds, rows.count, rows.judging(db, []), lambda share: rows.judging(share.db, []))
    return files, rounds.run("links", 1, partial(link, files))


class _Work:
    def __init__(self, rows: SharedRows, linked: Round | None) -> None:
        self._rows, self._linked = rows, linked
        # Each share looks any other column up in the store.
        self._sent_home = [name for name in rows.stored.columns if rows.stored.is_of_one_image(name, rows.build)]

    def send_keys(self, share: Share) -> None:
        rows, db, build = self._rows, share.db, self._rows.build
        linked = self._linked and share.receive(self._linked, "homes")

        def with_homes(lines: str) -> str:
            if not linked:
                return f"(SELECT *, {rows.by_hash('sha256')} AS home FROM {lines})"
            return f"""(SELECT * EXCLUDE (node, home), coalesce(home, {rows.by_hash("sha256")}) AS home
                        FROM {lines} LEFT JOIN {linked} ON node = hash(sha256))"""

        names = "ref, crop" if build.lineage.parents else "NULL::VARCHAR AS ref, NULL::VARCHAR AS crop"
        lines = db.view(
            f"""SELECT picture, {names}, reason, detail, checked_at, sha256, "offset", length, checksum, kept_sha256,
                       file_bytes, md5, sha1, item, file_number, line, {listed_as(build)} AS listed_as,
                       if(sha256 IS NULL, {rows.by_hash("picture")}, home)::USMALLINT AS home
                FROM {with_homes(rows.ledgers_of(share))}"""
        )
        share.send("ledgers", f"SELECT * EXCLUDE (listed_as) FROM {lines}", to="home")
        attempts = f"""SELECT listed_as AS picture, nullif(sha256 NOTNULL, false) AS sha256, checked_at, file_number,
                              line, home FROM {lines} WHERE listed_as NOTNULL"""
        share.send("attempts", attempts, to=rows.by_hash("picture"))
        for name in self._sent_home:
            values = rows.stored.attach(db, name, share.of(rows.stored.chunks[name].counts("lines")))
            share.send(f"values of {name}", f"FROM {with_homes(values)}", to="home")
        listing = rows.judging_of(share).listing
        for key in "picture", "content":
            share.send(key, f"SELECT {key}, position, file_number FROM {listing}", to=rows.by_hash(key))

    def find_homes(self, keys: Round, share: Share) -> None:
        current, owner_of = current_attempts(share.db, share.receive(keys, "attempts")), self._rows.owner_of
        homes = f"""SELECT position, file_number, coalesce(home, {share.number})::USMALLINT AS home
                    FROM {share.receive(keys, "picture")}
                    LEFT JOIN (SELECT picture, home FROM {current}) USING (picture)"""
        share.send("homes", homes, to=owner_of("file_number"))
        share.send(OCCURRENCES, occurrences_in(share.receive(keys, "content")), to=owner_of("its_segment"))

    def deal(self, overview: Round, found: Round, share: Share) -> None:
        rows = self._rows
        homes = f"JOIN (SELECT position, home FROM {share.receive(found, 'homes')}) USING (position)"
        for name, lines in (
            rows.tables_by_row(share, overview) | {OCCURRENCES: share.receive(found, OCCURRENCES)}
        ).items():
            share.send(name, f"FROM {lines} {homes}", to="home")
        # The widest column stays behind, unless a rule or a signal reads it.
        reads_meta = any("meta" in (each.origin, each.key) for each in rows.build.curation.operands)
        meta = "meta" if reads_meta else "NULL::VARCHAR"
        share.send(
            "listing", f"SELECT * REPLACE ({meta} AS meta) FROM {rows.judging_of(share).listing} {homes}", to="home"
        )

    def _judging_at_home(self, keys: Round, dealt: Round, share: Share) -> Judging:
        db, stored, judging = share.db, self._rows.stored, self._rows.judging(share.db, [])

        def received(round: Round, name: str) -> Relation:
            return db.view(f"SELECT * EXCLUDE (home) FROM {share.receive(round, name)}")

        def values(name: str) -> Relation:
            return received(keys, f"values of {name}") if name in self._sent_home else stored.attach(db, name)

        judging.by_row.update({name: received(dealt, name) for name in dealt.tables})
        judging.listing, judging.ledgers = judging.by_row.pop("listing"), received(keys, "ledgers")
        judging.values = ValueTables(stored, db, values)
        if self._linked:
            judging.pairs = db.view(f"SELECT one, other, is_exemplar FROM {share.receive(self._linked, 'pairs')}")
        return judging

    def judge(self, keys: Round, dealt: Round, share: Share) -> Any:
        db, judging = share.db, self._judging_at_home(keys, dealt, share)
        judged = decide_fates(judging)
        numbered = numbered_rows(judging, judged)
        share.send("rows", f"FROM {numbered}", to=self._rows.owner_of("segment"))
        # Every share uses most files, so the next round's shares put these lines together first.
        share.send("uses", first_uses(judging, judged), to=f"number % {share.count}")
        share.send(
            "counts", f"FROM {as_counts(db, copy_counts(db, _copies_among(judging, judged, numbered), judging.build))}"
        )
        return _Verdicts(
            findings=Findings.of(judging, judged),
            extent=Extent.of(db, numbered, self._rows.stored.shapes()),
            placeholders=placeholders(judging),
        ).model_dump()

    def write_index(self, judged: Round, extent: Extent, earlier: SelectRecord | None, share: Share) -> Any:
        rows, db = self._rows, share.db
        verdicts = share.receive(judged, "rows")
        segments = stored_segments(rows.judging_of(share), verdicts, rows.listing, earlier, {})
        db.drop(verdicts)
        index, tally = tallied(db, segments)
        if segments:  # With none, the index would lack the signals' columns.
            counts = count_rows(db, index, rows.build, rows.stored.shapes(), extent)
            share.send("counts", f"FROM {counts}")
        share.send(
            "uses", f"SELECT name, number, min(segment) AS segment FROM {share.receive(judged, 'uses')} GROUP BY ALL"
        )
        kept = share.keep(write_table(db.scratch / "tally.parquet", tally))
        return _Written(segments=[(each.file, each.key) for each in segments.values()], tally=kept).model_dump()


def _copies_among(judging: Judging, judged: Relation, numbered: Relation) -> Relation:
    """The rows that share an image or have a copy, with what `copy_counts` reads of an index."""
    db = judging.db
    related = db.table(f"""SELECT unnest([position, copy_of]) FROM {judged} WHERE copy_of NOTNULL OR hash(sha256) IN (
                      SELECT hash(sha256) FROM {judged} WHERE sha256 NOTNULL GROUP BY 1 HAVING count(*) > 1)""")
    narrow = IndexWriter(judging, numbered, []).query(db.table(f"FROM {numbered} WHERE position IN (FROM {related})"))
    return db.table(f"FROM ({narrow}) JOIN (SELECT position, ref, crop, label FROM {judging.listing}) USING (position)")
