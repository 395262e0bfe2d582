"""Grouping an embedding's vectors.

Plain k-means gives most of its clusters to the commonest subjects. So it first finds many small clusters, and then
groups their centres, among which a common subject counts for much less (Vo and others, arXiv 2405.15613).
"""

import numpy as np
import pyarrow as pa

from prep_ops.columns.chunks import packs_by_number, piece_at
from prep_ops.columns.signals.runner import Inputs, Runner
from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.columns import Signal
from prep_ops.corpus.damage import checked_or_refused
from prep_ops.corpus.lists import put_table
from prep_ops.corpus.records import CentresRecord
from prep_ops.formats.npy import read_vector, vector_bytes
from prep_ops.formats.sql import Database, Relation
from prep_ops.formats.tables import read_table
from prep_ops.imaging.settings import Value
from prep_ops.store.documents import digest, new_id
from prep_ops.store.pieces import stream_pieces
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_SMALL_FOR_EACH = 10
_MOST_VECTORS = 100_000
_CENTRES = pa.schema({"cluster": pa.int32(), "vector": pa.binary()})


def with_its_centres(corpus: Repository, signal: Signal, fitted_for: str) -> Signal:
    """Centres that are yet to be fitted get a new identity, so that no value of other centres is taken for theirs."""
    stored = [each.key for each in corpus.records(CentresRecord) if each.facts == fitted_for]
    identity = stored[0] if stored else digest(new_id())
    return signal.but(identity=identity, definition=identity, fitted_for=fitted_for)


def _kmeans(vectors: np.ndarray, count: int, tries: int) -> np.ndarray:
    """Each vector's group. They are numbered from 0, and none is empty."""
    import faiss

    if count >= len(vectors):
        return np.arange(len(vectors))
    start = faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS  # A random start would miss the rare subjects.
    means = faiss.Kmeans(
        vectors.shape[1], count, nredo=tries, spherical=True, seed=1, min_points_per_centroid=1, init_method=start
    )
    means.train(vectors)
    return np.unique(means.assign(vectors)[1], return_inverse=True)[1]


def _sums(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, groups, vectors)
    return sums


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def small_centres(vectors: np.ndarray, clusters: int) -> np.ndarray:
    """None is one picture's own embedding, which a purge must not leave: a lone picture is mixed with its nearest."""
    if len(vectors) == 1:
        return _unit(np.ones_like(vectors))
    groups = _kmeans(vectors, min(_SMALL_FOR_EACH * clusters, max(clusters, len(vectors) // 2)), tries=1)
    sums = _sums(vectors, groups)
    for lone in np.flatnonzero(np.bincount(groups)[groups] == 1):
        nearness = vectors @ vectors[lone]
        nearness[lone] = -np.inf
        sums[groups[lone]] += vectors[nearness.argmax()]
    return _unit(sums)


def fit_centres(stored: StoredValues, db: Database, signal: Signal, clusters: int, embeddings: Relation) -> None:
    """Unless it has some. `embeddings` has the `key` and `place` of the vector of each row that is in play."""
    if (corpus := stored.corpus).record(CentresRecord, signal.identity):
        return
    packs = packs_by_number(stored.chunks[signal.inputs[0].key])
    some = f"SELECT DISTINCT key, place FROM {embeddings} WHERE place IS NOT NULL ORDER BY key LIMIT {_MOST_VECTORS}"
    places = db.column(f"SELECT place FROM ({some}) ORDER BY place")
    pieces = ((None, [piece_at(packs, at)]) for at in places)
    if not (vectors := [read_vector(data) for _, (data,) in stream_pieces(corpus, pieces)]):
        return
    small = small_centres(np.stack(vectors), clusters)
    numbers = _kmeans(small, clusters, tries=10)
    table = put_table(corpus, [pa.table([numbers, list(map(vector_bytes, small))], names=_CENTRES.names)], _CENTRES)
    corpus.commit(CentresRecord(key=signal.identity, files={"centres": table}, facts=signal.fitted_for))


class Clusters(Runner):
    batch_size = 1_024

    def __init__(self, corpus: Repository, signal: Signal) -> None:
        with scratch_folder() as scratch:
            table = read_table(
                checked_or_refused(
                    corpus, corpus.required_record(CentresRecord, signal.identity).files["centres"], scratch
                )
            )
        self._numbers = np.array(table["cluster"].to_pylist())
        self._small = np.stack(list(map(read_vector, table["vector"].to_pylist())))
        self._centres = _unit(_sums(self._small, self._numbers))

    def prepare(self, inputs: Inputs) -> list[Value]:
        (vectors,) = map(np.stack, inputs.values())
        numbers = self._numbers[(vectors @ self._small.T).argmax(1)]
        nearness = (vectors * self._centres[numbers]).sum(1).tolist()
        return [
            Value({"number": float(number), "typicality": round(each, 6)})
            for number, each in zip(numbers, nearness, strict=True)
        ]
