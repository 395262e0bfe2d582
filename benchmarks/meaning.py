"""A search by meaning among a million vectors, beside faiss's exact index."""

import statistics
import sys
import time

import faiss
import numpy as np

from benchmarks.bench import Bench, Figures
from benchmarks.scale import write_list
from benchmarks.timing import require, timed
from prep_ops.columns.chunks import ChunkWriter, load_chunks
from prep_ops.corpus.records import ChunkFacts, chunk_key
from prep_ops.corpus.run import load_run
from prep_ops.formats.npy import read_vector, vector_bytes
from prep_ops.formats.tables import read_table
from prep_ops.imaging.settings import Value
from prep_ops.lookup.nearest import search
from prep_ops.reading.release import open_release
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder

_WIDTH, _QUERIES = 768, 20


def _invent_vectors(corpus: Repository) -> tuple[faiss.Index, list[str]]:
    """Stores one for each picture, around 1,000 subjects. Gives the peer's index of them, and their images' hashes."""
    run, chance = load_run(corpus, corpus.names("runs")[-1]), np.random.default_rng(1)
    (signal,), subjects = run.curation.signals, chance.standard_normal((1_000, _WIDTH), np.float32)
    peer, hashes = faiss.IndexFlatIP(_WIDTH), []
    for chunk in load_chunks(corpus, [run.columns[0].identity]):
        lines = read_table(corpus.checked(chunk.files["values"]), ["item", "sha256"]).to_pylist()
        vectors = chance.choice(subjects, len(lines)) + chance.standard_normal((len(lines), _WIDTH), np.float32)
        stored = list(map(vector_bytes, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)))
        with scratch_folder() as scratch, ChunkWriter(scratch) as writer:
            for line, data in zip(lines, stored, strict=True):
                writer.add(line["item"], line["sha256"], None, Value(dict.fromkeys("abcd", 0), data))
            facts = ChunkFacts(kind=signal.kind, identity=signal.identity, shape=signal.shape)
            corpus.commit(writer.store(corpus, chunk_key(signal.identity, chunk.key), facts))
        peer.add(np.stack(list(map(read_vector, stored))))
        hashes += [line["sha256"].hex() for line in lines]
    return peer, hashes


def million_vectors(bench: Bench) -> Figures:
    write_list(bench.folder / "list.tsv", range(bench.count(1_000_000)))
    signals = {"meaning": {"kind": "embedding", "model": "google/siglip-base-patch16-224"}}
    spec = bench.spec(source={"kind": "urls", "path": "list.tsv"}, signals=signals, resized=None)
    for step in ("plan", "invent"):
        timed([sys.executable, "-m", "benchmarks.ledgers", spec, step, "0"])
    peer, hashes = _invent_vectors(Repository(open_store(bench.folder / "store"), "bench"))
    timed([sys.executable, "-m", "benchmarks.ledgers", spec, "publish"])
    release, ours, theirs, found = open_release("bench", bench.folder / "store"), [], [], 0
    require("kept rows", release.rows["kept"], len(hashes))
    for at in np.random.default_rng(2).integers(len(hashes), size=1 + _QUERIES).tolist():
        start = time.perf_counter()
        rows = search(release, like=hashes[at], count=10)
        ours.append((middle := time.perf_counter()) - start)
        true = peer.search(peer.reconstruct(at)[None], 10)[1][0]
        theirs.append(time.perf_counter() - middle)
        found += len({row["sha256"] for row in rows} & {hashes[each] for each in true})
    return {
        "the first search": f"{ours[0]:.1f} s",
        "a later one": f"{statistics.median(ours[1:]):.2f} s, and faiss {statistics.median(theirs[1:]):.2f} s",
        "recall of the ten nearest": f"{found / (10 * len(ours)):.3f}",
    }
