"""From what a person gives to the references and original images that it means."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from prep_ops.columns.chunks import chunk_schema, load_chunks, read_values
from prep_ops.corpus.barred import Items, is_hash, url_hashes
from prep_ops.corpus.barred_packs import attach_ledgers
from prep_ops.corpus.ledger import attach_packs, read_ledger
from prep_ops.corpus.manifest import Manifest, Tombstone
from prep_ops.corpus.records import ChunkRecord, PackRecord
from prep_ops.corpus.tombstones import load_tombstones, tombstone_names
from prep_ops.errors import InputError
from prep_ops.fetch.locations import is_http
from prep_ops.formats.sql import Database, Relation, among, literal
from prep_ops.formats.tables import INDEX, ITEMS
from prep_ops.imaging.metadata import other_hashes
from prep_ops.progress import progress
from prep_ops.store.documents import digest
from prep_ops.store.pieces import stream_pieces
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder


class Identified(NamedTuple):
    tombstone: Tombstone
    unseen: list[str]  # URLs and hashes that match nothing yet. They are barred all the same.
    unknown: list[str]  # Whatever else matches nothing.


def known_rows(corpus: Repository, db: Database) -> Relation:
    """Every release's rows, and the `ref` of whatever else was fetched. A child's rows have their `origin`."""
    own = [pack for pack in corpus.records(PackRecord) if not pack.facts.loan]
    manifests = list(corpus.load_all(Manifest, "releases"))
    borrowed = {blob for manifest in manifests if manifest.lineage.parents for blob in manifest.index_files}
    segments = list({blob for manifest in manifests for blob in manifest.index_files})
    indexes = db.attach_stored(corpus, segments, INDEX)
    is_borrowed = among("file_number", (at for at, blob in enumerate(segments) if blob in borrowed))
    fetched = "contains(ref, '://')" if borrowed else "true"
    return db.view(
        f"""SELECT id, ref, sha256, CASE WHEN {is_borrowed} THEN coalesce(meta ->> 'corpus', '') END AS origin
            FROM {indexes} WHERE ref != ''
            UNION ALL SELECT NULL, ref, NULL, NULL FROM {attach_ledgers(corpus, db, own)} WHERE {fetched}"""
    )


def identify(
    corpus: Repository, db: Database, given: set[str], origin: str = "", searched: set[str] | None = None
) -> Identified:
    """A reference takes its images' hashes with it, so that the same bytes cannot return under another name.

    In a corpus of corpora, two parents may have files of one name, so such a file is barred by its hashes alone.
    With `origin`, a file's name means that corpus's. `searched` has the stored files that need not be read again.
    """
    items = Items(db.attach_rows(zip(given), ITEMS), {len(item) for item in given if is_hash(item)})
    ledgers = attach_ledgers(corpus, db, corpus.records(PackRecord))
    names = ["id", "ref", *url_hashes(items.hash_lengths)]
    is_meant = f"{items.has('id')} OR contains(ref, '://') OR origin = {literal(origin)}" if origin else "true"
    named = db.table(
        f"""SELECT DISTINCT *, origin IS NOT NULL AND NOT contains(ref, '://') AS is_parents_file
            FROM {known_rows(corpus, db)} WHERE {items.has(*names)} AND ({is_meant})"""
    )
    _refuse_namesakes(corpus, db, f"SELECT * FROM {named} WHERE is_parents_file AND {items.has(*names[1:])}")
    refs = set(db.column(f"SELECT DISTINCT ref FROM {named} WHERE NOT is_parents_file"))
    seen = given.intersection(name for row in db.rows(f"SELECT {', '.join(names)} FROM {named}") for name in row)

    their_refs = Items(db.attach_rows(zip(refs), ITEMS), ())
    found = f"""SELECT sha256 FROM {ledgers} WHERE {their_refs.has("ref")} OR {items.has("sha256")}
                UNION SELECT sha256 FROM {named} WHERE is_parents_file"""
    hashes = set(filter(None, db.column(found)))
    earlier = load_tombstones(corpus, tombstone_names(corpus))
    hashes |= given.intersection(earlier.hashes)
    matched = {item: earlier.matched[item] for item in given if item in earlier.matched}
    unmatched = set(filter(is_hash, given - seen - hashes - matched.keys()))
    matched |= _stored_bytes_with(corpus, db, unmatched, set() if searched is None else searched)
    hashes |= {sha256 for originals in matched.values() for sha256 in originals}

    hashes |= {copy for sha256 in hashes for copy in earlier.matched.get(sha256, ())}
    rest = sorted(given - seen - hashes - matched.keys())
    barred_before = set(earlier.refs)
    refs |= {item for item in rest if is_http(item) or item in barred_before}
    tombstone = Tombstone(
        refs=sorted(refs), hashes=sorted(hashes), unmatched=list(filter(is_hash, rest)), matched=matched
    )
    new = [item for item in rest if item not in barred_before]
    unseen = [item for item in new if is_http(item) or is_hash(item)]
    return Identified(tombstone, unseen, sorted(set(new) - set(unseen)))


def _refuse_namesakes(corpus: Repository, db: Database, rows: str) -> None:
    for ref, choices in db.rows(
        f"""SELECT ref, list(DISTINCT id || ' from ' || origin) FROM ({rows}) WHERE origin != '' GROUP BY ref
            HAVING count(DISTINCT origin) > 1 AND count(DISTINCT sha256) > 1 ORDER BY ref LIMIT 1"""
    ):
        raise InputError(
            f"{corpus.name} has different pictures called {ref!r}; nothing was taken down. "
            f"Give the id of the row that you mean: {', '.join(sorted(choices)[:10])}"
        )


def _stored_bytes_with(corpus: Repository, db: Database, hashes: set[str], searched: set[str]) -> dict[str, list[str]]:
    """The originals behind hashes of anything that we store: an original, the bytes in its place, or a size of it."""
    if not hashes:
        return {}
    found: dict[str, set[str]] = defaultdict(set)
    packs = corpus.records(PackRecord)
    chunks = [each for each in load_chunks(corpus) if each.facts.kind in ("image", "edit", "size")]
    images = [chunk.files["values"] for chunk in chunks if chunk.facts.kind != "size"]
    converted = db.attach_stored(corpus, images, chunk_schema("image"))
    ledgers = attach_packs(corpus, db, packs)
    noted = f"""SELECT value.sha256 AS hash, sha256 FROM {converted}
                UNION ALL SELECT unnest([md5, sha1, kept_sha256]), sha256 FROM {ledgers}"""
    is_given = Items(db.attach_rows(zip(hashes), ITEMS), ()).has("lower(hex(hash))")
    for given, original in db.rows(f"SELECT lower(hex(hash)), lower(hex(sha256)) FROM ({noted}) WHERE {is_given}"):
        found[given].add(original)
    if left := hashes - found.keys():
        with progress("search stored images") as advance:
            for original, data in _everything_stored(corpus, [*packs, *chunks], searched):
                advance(1)
                for given in left.intersection([hashlib.sha256(data).hexdigest(), *other_hashes(data)]):
                    found[given].add(original.hex())
    return {given: sorted(originals) for given, originals in found.items()}


def _everything_stored(
    corpus: Repository, records: list[PackRecord | ChunkRecord], searched: set[str]
) -> Iterator[tuple[bytes, bytes]]:
    """Each image in their packs, after the hash of its original."""
    for record in (each for each in records if "pack" in each.files):
        if (identity := digest([blob.checksum for blob in record.results.values()])) in searched:
            continue
        searched.add(identity)
        with scratch_folder() as scratch:
            if isinstance(record, ChunkRecord):
                values = read_values(corpus, record, scratch)
                yield from ((line["sha256"], each.data) for line, each in values if each.data)
            else:
                lines = read_ledger(corpus, record.files["ledger"], scratch)
                distinct = {each.place: each for each in lines if each.place}.values()
                pieces = ((each.sha256, each.piece_of(record.files["pack"])) for each in distinct)
                yield from ((sha256, data) for sha256, (data,) in stream_pieces(corpus, pieces) if sha256)
