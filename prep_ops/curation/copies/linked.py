"""Which images a chain of copies links. No rule on copies looks beyond those, so they can be judged apart."""

import numpy as np
import pyarrow as pa

from prep_ops.curation.copies.matching import Matcher
from prep_ops.curation.copies.pairs import pairs_of_copies
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import as_numpy

_GROUPS = pa.schema({"node": pa.uint64(), "its_group": pa.uint64()})


def linked_groups(db: Database, views: Relation, pairs: Relation) -> Relation:
    """A `node` is the `hash` of a look or of an image's `sha256`. Those that have a link are here, with `its_group`."""
    looks = db.table(f"SELECT hash(look) AS one, hash(sha256) AS other FROM {views}")
    paired = f"SELECT hash(one) AS one, hash(other) AS other FROM {pairs}"
    links = db.arrow(
        f"""{paired} UNION FROM {looks} WHERE one IN (
                SELECT unnest([one, other]) FROM ({paired})
                UNION ALL SELECT one FROM {looks} GROUP BY one HAVING min(other) != max(other))"""
    )
    db.drop(looks)
    nodes, ends = np.unique(np.concatenate(list(map(as_numpy, links.columns))), return_inverse=True)
    groups = nodes[_roots(len(nodes), ends.reshape(2, -1))]
    return db.view(
        f"SELECT node, its_group FROM {db.attach_stream([pa.table([nodes, groups], schema=_GROUPS)], _GROUPS)}"
    )


def with_their_copies(judging: Judging, images: Relation, earlier: Relation) -> Relation:
    """The `sha256` of those images, of all whose pairs differ from the `earlier` ones, and of all linked to these."""
    db, views = judging.db, Matcher.of(judging).views
    now, before = (f"SELECT one, other, is_exemplar FROM {each}" for each in (pairs_of_copies(judging), earlier))
    groups = linked_groups(db, views, db.view(f"{now} UNION {before}"))
    changed = f"""SELECT hash(sha256) FROM {images}
                  UNION ALL SELECT hash(one) FROM (({now} EXCEPT {before}) UNION ALL ({before} EXCEPT {now}))"""
    nodes = f"SELECT node FROM {groups} WHERE its_group IN (SELECT its_group FROM {groups} WHERE node IN ({changed}))"
    return db.table(f"FROM {images} UNION SELECT sha256 FROM {judging.ledgers} WHERE hash(sha256) IN ({nodes})")


def _roots(count: int, ends: np.ndarray) -> np.ndarray:
    """For each node, the lowest that it is linked to."""
    roots = np.arange(count)
    while (ends := ends[:, roots[ends[0]] != roots[ends[1]]]).size:
        low, high = np.sort(roots[ends], axis=0)
        np.minimum.at(roots, high, low)
        while (roots != (further := roots[roots])).any():
            roots = further
    return roots
