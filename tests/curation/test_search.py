"""The search for close hashes, with no pictures."""

import random

import pyarrow as pa
import pytest

from prep_ops.curation.copies import search
from prep_ops.curation.copies.bands import PICTURE_BANDS, every_match
from prep_ops.curation.copies.families import candidates
from prep_ops.formats.sql import database
from prep_ops.imaging.likeness.hashing import hash_words


def close_looks(db, hashed):
    found = search.close_hashes(db, search.write_hashes(db, hashed), PICTURE_BANDS, range(PICTURE_BANDS.number))
    return search.close_looks(db, hashed, db.table(found))


def hashes_in(db, hashes, old):
    schema = pa.schema({"look": pa.int64(), "is_old": pa.bool_(), **dict.fromkeys("abcd", pa.uint64())})
    return db.attach_rows(
        ((at, at < old, *hash_words(each.to_bytes(32)).values()) for at, each in enumerate(hashes)), schema
    )


def flipped(chance, value, most):
    return value ^ sum(1 << bit for bit in chance.sample(range(256), chance.randrange(most)))


@pytest.mark.parametrize(("old", "pile"), [(0, 40), (170, 40), (170, 1000)])
def test_the_search_finds_what_brute_force_finds_in_piles_of_any_size(tmp_path, monkeypatch, old, pile):
    chance = random.Random(1)
    hashes = [chance.getrandbits(256) for _ in range(150)]
    hashes += [flipped(chance, each, 24) for each in hashes]
    close = [
        (i, j, bits)
        for i in range(old, 300)
        for j in range(300)
        if (bits := (hashes[i] ^ hashes[j]).bit_count()) <= 36 and i != j
    ]
    monkeypatch.setattr(search, "_FEWEST_IN_A_PILE", pile)
    monkeypatch.setattr(search, "_FEWEST_IN_A_READ", 1)

    with database(tmp_path) as db:
        found = db.rows(f"FROM {close_looks(db, hashes_in(db, hashes, old))}")

    assert (len(close), sorted(found)) == (300 - old, close)


def test_lookalikes_are_compared_with_a_few_each_but_a_takedown_with_all(tmp_path):
    chance = random.Random(2)
    model = chance.getrandbits(256)
    hashes = [flipped(chance, model, 12) for _ in range(601)]

    with database(tmp_path) as db:
        pairs = db.rows(f"FROM {candidates(db, close_looks(db, hashes_in(db, hashes, 0)))}")
        matches = db.rows(f"FROM {every_match(db, hashes_in(db, hashes, 600), PICTURE_BANDS)}")

    assert len(pairs) <= 16 * 601 and {each for pair in pairs for each in pair} == set(range(601))
    assert sorted(matches) == [(600, at) for at in range(600)]
