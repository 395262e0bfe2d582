"""Bands: fixed choices of a hash's bits. Two hashes are compared if they agree on all the bits of one."""

import hashlib
from typing import NamedTuple

from prep_ops.formats.sql import Database, Relation

_WORDS = "abcd"
_ROWS_IN_ONE_JOIN = 1_500_000


class Bands(NamedTuple):
    """More bands find more; wider ones compare fewer strangers."""

    number: int
    width: int
    most_differing_bits: int  # Of all 256.

    def masks(self) -> list[list[int]]:
        """Each band's bits in the four words. No two have the same place in their words, so they fit in one."""
        bands = []
        for band in range(self.number):
            chances, masks = hashlib.shake_256(b"band %d" % band).digest(128), [0] * 4
            for place in sorted(range(64), key=chances.__getitem__)[: self.width]:
                masks[chances[64 + place] % 4] |= 1 << place
            bands.append(masks)
        return bands


PICTURE_BANDS = Bands(52, 24, 36)
VECTOR_BANDS = Bands(120, 21, 48)  # A crop's embedding differs in more bits than a copy's view does.


def every_match(db: Database, hashed: Relation, bands: Bands) -> Relation:
    """Each close pair of a new look, `one`, and an old one, `other`. A takedown or a benchmark may miss none.

    `hashed` has a `look`, its hash in `a` to `d`, and whether it `is_old`. The new ones must be the few.
    """
    new = db.table(f"SELECT DISTINCT look, a, b, c, d FROM {hashed} WHERE NOT is_old")
    old = db.table(f"SELECT look, a, b, c, d FROM {hashed} WHERE is_old AND EXISTS (FROM {new})")
    keys = [" | ".join(map("({} & {}::UBIGINT)".format, _WORDS, masks)) for masks in bands.masks()]
    if db.value(f"SELECT count(*) FROM (FROM {new} UNION ALL FROM {old})") * bands.number <= _ROWS_IN_ONE_JOIN:
        keys = [f"unnest([{', '.join(f'hash({band}, {key})' for band, key in enumerate(keys))}])"]
    distance = " + ".join(f"bit_count(xor(new.{word}, old.{word}))::INTEGER" for word in _WORDS)
    found = db.table(f"SELECT look AS one, look AS other FROM {new} LIMIT 0")
    for key in keys:
        db.run(
            f"""INSERT INTO {found} FROM (
                    SELECT DISTINCT new.look AS one, old.look AS other
                    FROM (SELECT *, {key} AS key FROM {old}) AS old
                    JOIN (SELECT *, {key} AS key FROM {new}) AS new USING (key)
                    WHERE {distance} <= {bands.most_differing_bits})
                ANTI JOIN {found} USING (one, other)"""
        )
    db.drop(new)
    db.drop(old)
    return found
