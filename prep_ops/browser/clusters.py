"""The page of a signal of the kind `cluster`: each cluster, with its size and its most typical pictures."""

from typing import NamedTuple

from prep_ops.browser.gallery import page_count
from prep_ops.browser.query import Query
from prep_ops.errors import InputError
from prep_ops.formats.sql import literal
from prep_ops.lookup.index import Index, Line

_CLUSTERS_ON_A_PAGE = 12
_TYPICAL = 6


class Cluster(NamedTuple):
    number: int
    kept: int
    rows: int  # With those that a later rule, such as `sample`, dropped.
    typical: list[Line]


class ClusterPage(NamedTuple):
    signal: str
    clusters: list[Cluster]
    number: int
    pages: int
    total: int


def clusters_page(index: Index, query: Query) -> ClusterPage:
    """The largest clusters come first."""
    names = [each.name for each in index.manifest.curation.signals if each.function == "cluster"]
    if (name := query.by or next(iter(names), "")) not in names:
        raise InputError(f"this build has no signal {name or 'at all'} of the kind `cluster`")
    db, value = index.db, f"struct_extract(signals, {literal(name)})"
    rows = db.table(
        f"""SELECT position, "first", fate, {value}.number::INTEGER AS number, {value}.typicality AS typicality
            FROM {index.rows()} WHERE {value}.number IS NOT NULL"""
    )
    total = db.value(f"SELECT count(DISTINCT number) FROM {rows}")
    page = min(query.page, pages := page_count(total, _CLUSTERS_ON_A_PAGE))
    found = db.rows(
        f"""SELECT number, count(*) FILTER (fate = 'kept'), count(*),
                   coalesce(max_by(position, typicality, {_TYPICAL}) FILTER ("first"), [])
            FROM {rows} GROUP BY number ORDER BY count(*) DESC, number
            LIMIT {_CLUSTERS_ON_A_PAGE} OFFSET {(page - 1) * _CLUSTERS_ON_A_PAGE}"""
    )
    lines = {line["position"]: line for line in index.at([each for *_, some in found for each in some])}
    clusters = [Cluster(number, kept, count, [lines[each] for each in some]) for number, kept, count, some in found]
    return ClusterPage(name, clusters, page, pages, total)
