"""Knowing the copies of a taken-down picture by a mark: its 256-bit hash, from which nothing can be seen."""

import hashlib

import pyarrow as pa

from prep_ops.corpus.manifest import Tombstone
from prep_ops.curation.copies.bands import PICTURE_BANDS, every_match
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import LOOK_HASHES
from prep_ops.imaging.likeness.hashing import hash_words
from prep_ops.imaging.likeness.sketch import COARSE_BYTES

# No sketch is left to confirm a match. Products on white and pages of text have close hashes, so they get little room.
_BITS_FOR_A_PHOTOGRAPH, _BITS_FOR_A_PLAIN_PICTURE, _BITS_FOR_A_BLUR = 28, 6, 2
_DETAIL_OF_A_BLUR = 100  # Its hash follows from a few frequencies. Photographs have over 1,000.


def marks_of(db: Database, views: Relation) -> dict[str, int]:
    """Each view's hash, with the most bits in which a copy's may differ."""
    bits = f"""CASE WHEN max(detail) OVER (PARTITION BY sha256, crop) < {_DETAIL_OF_A_BLUR} THEN {_BITS_FOR_A_BLUR}
                    WHEN length > {COARSE_BYTES} THEN {_BITS_FOR_A_PLAIN_PICTURE} ELSE {_BITS_FOR_A_PHOTOGRAPH} END"""
    return dict(db.rows(f"SELECT printf('%016x%016x%016x%016x', a, b, c, d), {bits} FROM {views}"))


def marked_images(db: Database, views: Relation, tombstone: Tombstone) -> list[str]:
    """The SHA-256s of the images among the views that bear one of the marks."""
    found = set()
    for bits in set(tombstone.marks.values()):
        hashes = (bytes.fromhex(mark) for mark, most in tombstone.marks.items() if most == bits)
        rows = [{"look": hashlib.sha256(each).digest()[:16], **hash_words(each)} for each in hashes]
        marks = db.attach_stream([pa.Table.from_pylist(rows, LOOK_HASHES)], LOOK_HASHES)
        hashed = db.view(
            f"""SELECT look, a, b, c, d, file_number, false AS is_old FROM {marks}
                UNION ALL SELECT look, a, b, c, d, file_number, true FROM {views}"""
        )
        pairs = every_match(db, hashed, PICTURE_BANDS._replace(most_differing_bits=bits))
        looks = f"SELECT other FROM {pairs}"
        found.update(db.column(f"SELECT DISTINCT lower(hex(sha256)) FROM {views} WHERE look IN ({looks})"))
    return sorted(found.difference(tombstone.lookalikes))
