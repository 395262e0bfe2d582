"""Which images a chain of copies links. No rule on copies looks beyond those, so they can be judged apart."""

import numpy as np
import pyarrow as pa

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


def _roots(count: int, ends: np.ndarray) -> np.ndarray:
    """For each node, the lowest that it is linked to."""
    roots = np.arange(count)
    while (ends := ends[:, roots[ends[0]] != roots[ends[1]]]).size:
        low, high = np.sort(roots[ends], axis=0)
        np.minimum.at(roots, high, low)
        while (roots != (further := roots[roots])).any():
            roots = further
    return roots
