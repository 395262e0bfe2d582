"""Plan and select on their own, with invented ledgers between them: `SPEC plan|invent|select|publish [DEAD_SHARE]`."""

import hashlib
import json
import sys
import time
from typing import Any

import numpy as np
import pyarrow as pa

from prep_ops.columns.chunks import chunk_schema
from prep_ops.columns.kinds import KINDS, all_columns
from prep_ops.corpus.ledger import LEDGER, fetch_policy
from prep_ops.corpus.lists import put_table
from prep_ops.corpus.records import ChunkFacts, ChunkRecord, ListingRecord, PackFacts, PackRecord, chunk_key
from prep_ops.corpus.run import Run, RunPart, load_run, parts_of
from prep_ops.formats.tables import CHUNK, conform, read_table, write_table
from prep_ops.spec.loading import load_spec
from prep_ops.startup import prepare_own_process
from prep_ops.steps.driver import Driver
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.plan import plan
from prep_ops.steps.select.select import select
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder
from prep_ops.tasks.batches import batch_labels

_SHARE_OF_COPIES, _LOOKS_OF_COPIES = 0.02, 100_000


def _invent(corpus: Repository, run: Run, part: RunPart, chance: np.random.Generator, dead_share: float) -> None:
    """The tables and records that download and convert would leave if a share of the links were dead. No pixels."""
    assert part.wanted
    wanted = read_table(corpus.checked(part.wanted), ["picture", "ref"])
    count = len(wanted)
    dead = chance.random(count) < dead_share
    numbers = {"attempts": np.ones(count, int), "checked_at": np.full(count, time.time())}
    hashes = np.frombuffer(chance.bytes(32 * count), "V32").tolist()
    of_images = {"sha256": hashes, "offset": np.arange(count) * 100_000, "length": np.full(count, 100_000)}
    columns = {name: pa.array(values, mask=dead) for name, values in of_images.items()} | numbers
    columns |= {
        "picture": wanted["picture"],
        "ref": wanted["ref"],
        "item": pa.array([each[:16] for each in hashes], pa.binary(16), mask=dead),
    }
    columns |= {
        name: pa.array([text] * count, mask=~dead) for name, text in (("reason", "not_found"), ("detail", "HTTP 404"))
    }
    sides = list(chance.integers(100, 2000, (2, count))) * 2
    kind = KINDS["image"].type
    columns["value"] = pa.StructArray.from_arrays([*map(pa.array, sides), pa.nulls(count)], kind.names)
    with scratch_folder() as scratch:
        lines, values = (
            conform(pa.table({name: columns.get(name, pa.nulls(count)) for name in schema.names}), schema)
            for schema in (LEDGER, chunk_schema("image"))
        )
        values = values.filter(~dead).set_column(6, "offset", pa.nulls(count - dead.sum(), pa.int64()))
        values = values.set_column(7, "length", values["offset"])
        ledger, image = (
            corpus.put("tables", write_table(scratch / f"{at}.parquet", each))
            for at, each in enumerate((lines, values))
        )
    files, counts = {"pack": ledger, "ledger": ledger}, {"pictures": count, "fetched": len(values)}
    facts = PackFacts(policy=fetch_policy(run.download, run.outputs.decoding))
    corpus.commit(PackRecord(key=part.key, part=part.key, files=files, counts=counts, facts=facts))
    for column in all_columns(run):
        if column.kind != "image":
            cells = _views(values, chance) if column.kind == "views" else _numbers(column.shape, len(values), chance)
            lines = values.set_column(len(CHUNK), "value", cells)
            table = put_table(corpus, [lines], chunk_schema(column.kind, column.shape))
        corpus.commit(
            ChunkRecord(
                key=chunk_key(column.identity, ledger.checksum),
                files={"values": image if column.kind == "image" else table},
                counts={"lines": len(values)},
                facts=ChunkFacts(kind=column.kind, identity=column.identity, shape=column.shape),
            )
        )


def _numbers(shape: Any, count: int, chance: np.random.Generator) -> pa.Array:
    return pa.StructArray.from_arrays([pa.array(chance.random(count)) for _ in shape], list(shape))


def _views(images: pa.Table, chance: np.random.Generator) -> pa.Array:
    """One for each picture. Some have a look that is drawn from a few, and so are copies that need no sketch."""
    count = len(images)
    looks = chance.integers(0, np.where(chance.random(count) < _SHARE_OF_COPIES, _LOOKS_OF_COPIES, 2**62))
    hashes = b"".join(hashlib.sha256(b"%d" % look).digest() for look in looks.tolist())
    words = np.frombuffer(hashes, np.uint64).reshape(count, 4).T
    fields = {"is_whole": np.ones(count, bool), "look": [hashes[at : at + 16] for at in range(0, len(hashes), 32)]}
    fields |= {"start": np.zeros(count), "length": np.ones(count), "columns": np.full(count, 32)}
    fields |= {
        "detail": np.full(count, 2_000),
        "is_sharp": np.zeros(count, bool),
        **dict(zip("abcd", words, strict=True)),
    }
    views = pa.table(fields).to_struct_array().combine_chunks().cast(KINDS["views"].type.value_type)
    return pa.ListArray.from_arrays(np.arange(count + 1), views)


def main(path: str, step: str, dead_share: str = "0.2") -> None:
    prepare_own_process()
    spec = load_spec(path)
    corpus = Repository(open_store(spec.store), spec.name)
    if step == "plan":
        parts = plan(corpus, spec, Options(), "", lambda: None).unfinished
        labels = batch_labels(parts, spec.airflow.max_tasks)
        print(json.dumps({"parts": parts, "mapped tasks": len(labels), "XCom bytes": len(json.dumps(labels))}))
        return
    run = load_run(corpus, corpus.names("runs")[-1])
    if step == "select":
        listing = corpus.required_record(ListingRecord, run.listing)
        print(select(corpus, run, listing, Driver(corpus, run).packs).rows.model_dump_json())
    elif step == "publish":
        Driver(corpus, run).run_steps(["select", "publish"])
    else:
        listed = parts_of(corpus, run)
        chance = np.random.default_rng([len(listed) - run.unfinished, *spec.name.encode()])
        for part in (part for part in listed if part.task == "download"):
            _invent(corpus, run, part, chance, float(dead_share))


if __name__ == "__main__":
    main(*sys.argv[1:])
