"""A corpus with many parts is built from its catalog, and comes out as if every record had been opened."""

import random
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest

from prep_ops.columns.chunks import attach_chunks
from prep_ops.corpus.catalog import catalog_state, stored_records
from prep_ops.corpus.ledger import LEDGER, LedgerLine, attach_packs, store_ledger
from prep_ops.corpus.lists import load_table, save_table
from prep_ops.corpus.records import ChunkRecord, OutputRecord, PackFacts, PackRecord
from prep_ops.formats.sql import database
from prep_ops.steps import catalog
from prep_ops.steps.validate import manifest
from prep_ops.store.folder import FolderStore
from prep_ops.store.repository import Repository
from tests.support.damage import all_text, each_failure, flip, saved_copy, stored_files
from tests.support.s3 import S3Proxy, use_endpoint


@pytest.fixture(autouse=True)
def early_catalog(monkeypatch):
    monkeypatch.setattr(catalog, "FEWEST_RECORDS", 3)


@pytest.fixture
def catalogued(project, site):
    project.configure(part_size=1, gates={"max_shrink": 1}).serve(site, range(4))
    project.build()
    assert catalog_state(project.corpus).catalog.lists
    return project


def assert_agrees_with_the_records(corpus, chance=random):
    for kind, attach in ((PackRecord, attach_packs), (ChunkRecord, attach_chunks), (OutputRecord, None)):
        records = corpus.records(kind)
        listed = stored_records(corpus, kind)
        assert sorted(listed.keys) == sorted(each.key for each in records)
        listed = listed.with_keys(each.key for each in records)
        assert list(listed) == records
        some = chance.sample(range(len(records)), len(records) // 2)
        with database() as db:
            if attach:
                lines = [attach(corpus, db, each) for each in (listed, records)]
                lines += [db.some_files(each, some) for each in lines]
                found = [db.rows(f"SELECT file_number, line, item, sha256 FROM {each} ORDER BY 1, 2") for each in lines]
                assert found[0] == found[1] and found[2] == found[3]


@pytest.mark.slow_cases
@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_records_is_found_with_its_lines(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(catalog, "_LINES_IN_A_TABLE", 30)
    corpus, chance = Repository(FolderStore(str(tmp_path / "store")), "cats"), random.Random(seed)

    def commit(key):
        hashes = [chance.randbytes(32) for _ in range(chance.randrange(4))]
        lines = [LedgerLine(each[:16], each.hex(), None, sha256=each, offset=0, length=1) for each in hashes]
        (scratch := tmp_path / chance.randbytes(8).hex()).mkdir()
        files = {"ledger": store_ledger(corpus, lines, scratch)}
        corpus.commit(PackRecord(key=key, files=files, counts={"pictures": len(lines)}, facts=PackFacts(policy={})))

    for _ in range(12):
        keys = [str(key) for key in chance.sample(range(40), chance.randrange(8))]
        if chance.random() < 0.3:
            corpus.delete(f"records/pack/{key}.json" for key in keys)
        else:
            list(map(commit, keys))  # Some are there already, and some were once.
        if chance.random() < 0.6:
            catalog.update_catalog(corpus)
        assert_agrees_with_the_records(corpus, chance)
    catalog.update_catalog(corpus)
    corpus.delete(catalog.unused_catalog_files(corpus))
    assert_agrees_with_the_records(corpus, chance)
    assert stored_records(corpus, PackRecord).table["merged"].null_count < 3 and not catalog_state(corpus).notes


def test_records_with_the_same_lines_each_keep_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_LINES_IN_A_TABLE", 4)
    corpus = Repository(FolderStore(str(tmp_path / "store")), "cats")
    files = {"ledger": store_ledger(corpus, [LedgerLine(bytes(16), "a", None)], tmp_path)}
    for key in "abcd":
        corpus.commit(PackRecord(key=key, files=files, counts={"pictures": 1}, facts=PackFacts(policy={})))

    catalog.update_catalog(corpus)

    assert_agrees_with_the_records(corpus)


def test_a_record_that_is_written_while_the_catalog_is_begun_is_found(catalogued, monkeypatch):
    corpus, write = catalogued.corpus, FolderStore.write
    corpus.forget_catalog()

    def after_the_catalog(store, key, *arguments, **options):
        if key.endswith("cats/records/output/late.json"):
            catalog.update_catalog(corpus)
        return write(store, key, *arguments, **options)

    monkeypatch.setattr(FolderStore, "write", after_the_catalog)
    corpus.commit(OutputRecord(key="late", facts=[]))

    assert corpus.has_catalog() and "late" in stored_records(corpus, OutputRecord).keys


def test_appending_to_a_list_writes_few_lines(tmp_path):
    corpus, pieces, written = Repository(FolderStore(str(tmp_path)), "cats"), [], 0
    for count in range(100_000, 101_000, 50):
        table = pa.table({"number": range(count)})
        before, pieces = pieces, save_table(corpus, table)
        assert load_table(corpus, pieces, table.schema) == table and len(pieces) <= 10
        written += len(load_table(corpus, [each for each in pieces if each not in before], table.schema)) * bool(before)
    assert written < 10_000  # Written whole, they would be two million.
    assert load_table(corpus, save_table(corpus, LEDGER.empty_table()), LEDGER).num_rows == 0


@pytest.mark.slow
def test_nights_on_s3_take_as_many_requests_for_more_parts(project, site, bucket, moto_url, monkeypatch, tmp_path):
    counts = []
    with S3Proxy(moto_url) as proxy:
        use_endpoint(proxy.url, monkeypatch)
        for parts in (4, 12):
            project.store = f"{bucket}/{parts}"
            project.configure(part_size=1).serve(site, range(parts))
            project.build()
            for rows in (parts, parts + 1):
                project.serve(site, range(rows))
                shutil.rmtree(tmp_path / "cache", ignore_errors=True)
                proxy.log.clear()
                assert project.build()["work"]["fetched"] == rows - parts
                counts.append(len(proxy.log))
    assert counts[:2] == counts[2:]


@pytest.mark.slow
def test_upkeep_leaves_it_true(catalogued, site):
    project = catalogued
    rows = project.serve(site, range(1, 9))
    steps = [
        project.build,
        lambda: project.run("takedown", "cats", rows[0][0], "--purge"),
        project.build,
        lambda: project.configure(part_size=4).build(),
        lambda: project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0),
        lambda: project.run("rename", "cats", "dogs") and project.run("rename", "dogs", "cats"),
    ]
    for step in steps:
        step()
        assert_agrees_with_the_records(project.corpus)
    assert project.corpus.has_catalog() and not catalog.unused_catalog_files(project.corpus)
    assert "picture 1" not in all_text(project.store)
    assert (project.build()["work"]["fetched"], Counter(project.fates())) == (0, {"kept": 7, "taken_down": 1})
    project.run("delete", "cats", "--yes")
    assert not Path(project.store, "cats").exists()


def test_a_purge_erases_the_copies_of_a_picture_s_values(catalogued):
    item = next(catalogued.release()._contents.kept_lines("train"))["item"]
    folder = Path(catalogued.store, "cats/catalog")
    assert repr(item) in all_text(folder)

    catalogued.run("takedown", "cats", catalogued.index()[0]["ref"], "--purge")

    assert repr(item) not in all_text(folder)


@pytest.mark.slow
def test_damage_to_any_of_its_files_costs_only_time(catalogued, site):
    project = catalogued
    project.serve(site, range(5))
    restore, expected = saved_copy(project, "store"), project.clean_digest()
    for path in stored_files(project.store)["catalog"]:
        restore()
        flip(path)
        report = project.build()
        assert (report["content_digest"], report["work"]["fetched"], report["work"]["resized"]) == (expected, 1, 1)
        assert catalog_state(project.corpus).catalog.lists
        assert_agrees_with_the_records(project.corpus)


@pytest.mark.faults
def test_a_failure_at_every_write_of_a_build_loses_no_record(catalogued, site, monkeypatch):
    project = catalogued
    project.serve(site, range(7))
    restore, expected = saved_copy(project, "store"), project.clean_digest()

    def build():
        return project.run("build", project.spec, "--workers", 1, status=(0, 3))

    for _ in each_failure(monkeypatch, restore, build):
        assert_agrees_with_the_records(project.corpus)
        assert project.build()["content_digest"] == expected


@pytest.mark.slow_cases
@pytest.mark.parametrize("lost", ["the new shard", "the old packs"])
def test_where_listing_a_store_takes_too_long_new_files_and_a_sample_are_checked(catalogued, site, monkeypatch, lost):
    project, looked_at = catalogued, []
    monkeypatch.setattr(manifest, "FILES_IN_A_LISTING", 0)
    monkeypatch.setattr(manifest, "FILES_SAMPLED", 38)  # Of 42.
    monkeypatch.setattr(Repository, "blob_sizes", lambda *_: looked_at.append("all"))
    old = stored_files(project.store)
    project.serve(site, range(5))

    def lose_and_update(corpus, update=catalog.update_catalog):
        now = stored_files(project.store)["shards/state.json"]
        for path in (
            old["packs"] + old["columns"] if lost == "the old packs" else set(now) - set(old["shards/state.json"])
        ):
            path.unlink()
        update(corpus)

    monkeypatch.setattr(catalog, "update_catalog", lose_and_update)

    assert "is missing" in project.run("build", project.spec, status=1).output
    assert not looked_at
