"""Searching a release by meaning. Every kept picture's embedding is compared, so the answer is exact."""

import os
import shutil
import sys
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prep_ops.columns.stored import StoredValues
from prep_ops.corpus.columns import Signal
from prep_ops.corpus.manifest import Manifest
from prep_ops.errors import InputError
from prep_ops.formats.derived import derived_file
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.lookup.index import Index, Line, open_index
from prep_ops.lookup.row import facts_of, find_row
from prep_ops.reading.contents import Contents
from prep_ops.reading.release import Release, open_release
from prep_ops.reading.withdrawn import as_of_today
from prep_ops.store.scratch import scratch_folder

# Kept mapped, since checking a cached file takes longer than searching it.
_last_searched: dict[tuple[str, str], pa.Buffer] = {}


def embedding_of(manifest: Manifest, name: str | None) -> Signal:
    embeddings = {each.name: each for each in manifest.curation.signals if each.shape == "vector"}
    if not embeddings:
        raise InputError("to search by meaning, add a signal of the kind `embedding` to the spec, and build")
    if name and name not in embeddings:
        raise InputError(f"there is no embedding {name!r}; the corpus has {', '.join(embeddings)}")
    return embeddings[name or next(iter(embeddings))]


@lru_cache(1)
def _encoder(embedding: str, commit: str | None, decoding: DecodeSettings) -> Any:
    from prep_ops.columns.signals.devices import Machine
    from prep_ops.columns.signals.meaning import Encoder

    return Encoder(Signal.model_validate_json(embedding), commit, decoding, Machine())


def query_vector(index: Index, embedding: Signal, text: str | None, like: str | Line | None) -> np.ndarray:
    """`like` is a picture's file, or a row. A row needs no model."""
    contents = index.contents
    if isinstance(like, dict):
        if (vector := contents.signals([like], [embedding.name])[0][embedding.name]) is None:
            raise InputError(
                f"row {like['position'] + 1} has no {embedding.name}, since it was dropped before it needed one"
            )
        return np.asarray(vector)
    commit = StoredValues(contents.corpus, [embedding]).model_commit(embedding)
    encoder = _encoder(embedding.model_dump_json(), commit, index.manifest.outputs.decoding)
    return np.asarray((encoder.of_pictures([like]) if like else encoder.of_phrases([text]))[0])


def _write_vectors(contents: Contents, name: str, segment: int, target: Path) -> None:
    """Each kept picture's position, and then its vector in 32 bits, which can be multiplied where they lie."""
    batches = contents.index_batches(["position", "first", "signals"], segments=[segment])
    lines = (line for batch in batches for line in batch.filter(batch["first"]).to_pylist())
    with target.open("wb") as file:
        file.write(bytes(8))  # An empty file could not be mapped.
        for line, _, values in contents.with_bytes(lines, (), [name]):
            if values[name] is not None:
                file.write(line["position"].to_bytes(8, sys.byteorder) + values[name].tobytes())


def _vectors(contents: Contents, embedding: Signal, segment: int, source: str) -> pa.Buffer:
    """From the machine's cache. They are written beside it first, since reading them uses the cache too."""
    with scratch_folder() as scratch:
        file, cache = scratch / "vectors", contents.corpus.cache
        cached = partial(derived_file, cache, source, f"vectors-{embedding.name}", partial(shutil.move, file))
        with suppress(FileNotFoundError):
            return cached()
        _write_vectors(contents, embedding.name, segment, file)
        return cached()


def nearest(contents: Contents, embedding: Signal, query: np.ndarray, count: int) -> list[tuple[int, float]]:
    """Positions and similarities, the nearest first."""
    global _last_searched
    published = Contents(contents.corpus, contents.as_published)
    gone = {each.position for each in as_of_today(published).withdrawn}
    keys = [(each.file.checksum, embedding.name) for each in published.manifest.index]
    _last_searched = mapped = {
        key: _last_searched.get(key) or _vectors(published, embedding, at, key[0]) for at, key in enumerate(keys)
    }
    record = np.dtype([("position", np.int64), ("vector", np.float32, query.shape)])
    found: list[tuple[int, float]] = []
    for vectors in mapped.values():
        rows = np.frombuffer(vectors, record, offset=8)
        scores = rows["vector"] @ query.astype(np.float32)
        most = count + len(gone)
        best = np.argpartition(-scores, most)[:most] if most < len(scores) else slice(None)
        found += zip(rows["position"][best].tolist(), scores[best].tolist(), strict=True)
    return sorted((each for each in found if each[0] not in gone), key=lambda each: (-each[1], each[0]))[:count]


def search(
    release: Release | str,
    *,
    text: str | None = None,
    like: str | os.PathLike[str] | None = None,
    count: int = 20,
    embedding: str | None = None,
    store: str | os.PathLike[str] | None = None,
) -> list[dict[str, Any]]:
    """The kept pictures nearest to a phrase or a picture. Each comes as its first row, with its `similarity`.

    :param like: A picture's file; or a row's id, URL, file name or hash, which needs no model.
    :param embedding: The name of the signal to search. The first of the kind `embedding` when left out.
    """
    if bool(text and text.strip()) == bool(like) or count < 1:
        raise InputError("give either a phrase or a picture to search for, and a count above 0")
    contents = (open_release(release, store) if isinstance(release, str) else release)._contents
    signal = embedding_of(contents.manifest, embedding)
    with contents.loss_explained(), open_index(contents) as index:
        example = like and (os.fspath(like) if os.path.isfile(like) else find_row(index, index.rows(), os.fspath(like)))
        found = nearest(contents, signal, query_vector(index, signal, text, example or None), count)
        lines = index.at([position for position, _ in found])
    return [
        {"similarity": round(score, 6), **facts_of(contents.manifest, line)}
        for (_, score), line in zip(found, lines, strict=True)
    ]
