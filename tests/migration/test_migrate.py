"""`prep-ops migrate`, on the stores that earlier releases wrote."""

import hashlib
import json
import shutil
import time
from pathlib import Path

import lmdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import prep_ops
from prep_ops.cli.app import app
from prep_ops.corpus.history import resolve
from prep_ops.errors import InputError
from prep_ops.migration.documents import reseal
from prep_ops.reading.contents import Contents
from prep_ops.spec.loading import load_spec
from prep_ops.store.opening import open_store
from prep_ops.store.pieces import read_pieces
from prep_ops.store.repository import Repository
from prep_ops.tasks.handlers import handle
from tests.support.damage import all_text, each_failure, saved_copy
from tests.support.project import Project, files_in
from tests.support.s3 import upload_folder
from tests.support.sampling import STRIDE

HERE = Path(__file__).parent
FIXTURES = ["format-1.zip", "format-2.zip", "format-2-rich.zip"]


def unpacked(project, name):
    shutil.unpack_archive(HERE / name, project.folder)
    return Path(project.store)


def as_stored(store):
    """Each release's rows and bytes, read from the old files with no code of ours."""
    found = {}
    for path in store.glob("*/releases/*.json"):
        corpus, manifest = path.parents[1], json.loads(path.read_text())

        def file(blob, corpus=corpus):
            return store / blob["path"][1:] if blob["path"].startswith("@") else corpus / blob["path"]

        cells = pa.ipc.open_file(file(manifest["parts"])).read_all()["part"].to_pylist()
        parts = {part["key"]: part["files"] for part in map(json.loads, cells)}
        sizes = (
            manifest["outputs"]["resizing"]["sizes"] if "outputs" in manifest else manifest["settings"]["lmdb"]["sizes"]
        )
        rows = found[f"{corpus.name}@{manifest['id']}"] = []
        for line in (line for each in manifest["index"] for line in pq.read_table(file(each["file"])).to_pylist()):
            rows.append(row := [line[name] for name in ("id", "fate", "split", "text", "label", "sha256")])
            if line["fate"] == "kept":
                files = parts[line["part"]]
                pack = file(files["converted" if line["converted_sha256"] else "pack"]).read_bytes()
                row.append(pack[line["offset"] :][: line["length"]])
                with (
                    lmdb.open(str(file(files["lmdb"]).parent), readonly=True, lock=False) as pictures,
                    pictures.begin() as reading,
                ):
                    row += [reading.get(f"{size}-{line['slot']:05}".encode()) for size in sizes]
    return found


def as_read(store, refs):
    found = {}
    for ref in refs:
        contents = Contents(*resolve(ref, str(store)))
        rows = found[ref] = []
        for line in (line for batch in contents.index_batches() for line in batch.to_pylist()):
            rows.append([line[name] for name in ("id", "fate", "split", "text", "label", "sha256")])
            if line["fate"] == "kept":
                rows[-1] += read_pieces(
                    contents.corpus, [contents.piece(line, size) for size in (None, *contents.sizes)]
                )
    return found


@pytest.mark.scenario
@pytest.mark.parametrize("name", FIXTURES)
def test_every_release_keeps_its_id_its_rows_and_their_very_bytes(any_store, tmp_path, name):
    shutil.unpack_archive(HERE / name, tmp_path)
    before = as_stored(tmp_path / "store")
    marks = {
        str(path.relative_to(tmp_path / "store"))
        for each in ("pins", "tombstones")
        for path in tmp_path.glob(f"store/*/{each}/*")
    }
    if "://" in any_store.store:
        upload_folder(tmp_path / "store", any_store.store)

    any_store.run("migrate")

    assert as_read(any_store.store, before) == before != {}
    assert all(open_store(any_store.store).stat(path) for path in marks)
    any_store.run("gc", "--all")
    assert as_read(any_store.store, before) == before
    for corpus in {ref.partition("@")[0] for ref in before}:
        any_store.run("verify", corpus, "--all")
    assert "has format 3" in any_store.run("migrate").stdout


def test_signals_verdicts_and_a_refused_build_survive_and_secrets_do_not(project):
    store, expected = unpacked(project, "format-2-rich.zip"), json.loads((HERE / "format-2-rich.json").read_text())
    assert "hunter2" in all_text(store)

    project.run("migrate")

    for name, rows in expected.items():
        lines = Project(project.folder, name).index()
        assert [[each["id"], each["letters"], each["vector"] and sum(each["vector"])] for each in lines] == rows
    lines = {each["text"]: each for each in project.index()}
    assert [lines[text]["rule"] for text in ("small", "leak", "again", "turned")] == [
        "min_side",
        "like",
        "dedupe",
        None,
    ]
    assert lines["again"]["copy_of"] == lines["plain"]["id"]
    assert lines["leak"]["copy_of"] == hashlib.sha256((project.folder / "exam/1.png").read_bytes()).hexdigest()
    assert [each["text"] for each in project.json("rows", "cats@refused")["rows"]] == ["plain"]
    project.run("pull", "cats", "--to", project.folder / "copy")
    assert "hunter2" not in all_text(project.folder / "copy")


def test_a_dry_run_says_what_it_would_migrate_and_writes_nothing(project):
    before = files_in(store := unpacked(project, "format-2.zip"))

    report = project.json("migrate", "--dry-run")

    assert {each["name"]: each["format"] for each in report["corpora"]} == dict.fromkeys(
        ("cats", "dogs", "birds", "both"), 2
    )
    assert files_in(store) == before


def test_until_it_has_run_every_other_command_task_and_reader_names_it(project):
    before = files_in(store := unpacked(project, "format-2.zip"))
    spec, out = project.folder / "cats.yaml", project.folder / "out"
    arguments = {
        "plan": [spec],
        "build": [spec],
        "list": [],
        "browse": [],
        "search": ["cats", "--text", "a cat"],
        "show": ["cats", 1],
        "diff": ["cats", "cats"],
        "rename": ["cats", "kittens"],
    }
    arguments |= {
        "export": ["cats", "--format", "pmd", "--out", out],
        "takedown": ["cats", "0" * 64],
        "pull": ["cats", "--to", out],
    }

    for name in {each.name for each in app.registered_commands} - {"init", "lmdb", "schema", "migrate"}:
        assert (
            "`prep-ops migrate`"
            in project.run(name, *arguments.get(name, ["cats"]), status=(0, 2)[name != "list"]).output
        ), name
    with pytest.raises(InputError, match="prep-ops migrate"):
        prep_ops.open_release("cats", store)
    for step in ("plan", "gc", "verify"):
        with pytest.raises(InputError, match="prep-ops migrate"):
            handle({"step": step, "spec": load_spec(spec).storable(), "store": str(store), "options": {}})
    assert files_in(store) == before


def test_it_waits_for_a_build_of_the_old_version(project):
    unpacked(project, "format-1.zip")
    reseal(Repository(open_store(project.store), "cats"), "leases/old.json", {"expires": time.time() + 60}, version=1)

    assert "cats is in use" in project.run("migrate", status=3).stderr


@pytest.mark.faults
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("name", FIXTURES)
def test_a_failure_at_every_write(project, monkeypatch, name):
    before = as_stored(store := unpacked(project, name))

    restore = saved_copy(project, "store")

    # A migration has ten times the writes of other upkeep.
    for _ in each_failure(monkeypatch, restore, lambda: project.run("migrate", status=(0, 3)), STRIDE**2):
        for ref, rows in before.items():
            try:
                assert as_read(store, [ref]) == {ref: rows}
            except InputError as error:
                assert "prep-ops migrate" in str(error)
        project.run("migrate")
        assert as_read(store, before) == before
        assert {json.loads(path.read_text()).get("format_version", 3) for path in store.rglob("*.json")} == {3}
