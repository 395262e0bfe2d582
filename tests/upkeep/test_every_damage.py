"""One flipped byte in each kind of stored and cached file, and a failure at each write of each kind of upkeep."""

import itertools
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from prep_ops import CheckError
from prep_ops.corpus.leases import Lease
from prep_ops.torch import CaptionDataset
from tests.support.damage import all_text, each_failure, flip, saved_copy, stored_files
from tests.support.pictures import encoded, jpeg, scene, turned
from tests.support.project import files_in
from tests.support.sampling import sampled

pytestmark = [pytest.mark.faults, pytest.mark.timeout(1500)]

_TABLES = "listing wanted ledger chunk items index files tally parts changes wanted_values"
_RECORDS = "input listing pack column select chosen output validate"
KINDS = {
    *("latest.json", "releases", "refused", "dates", "pins", "tombstones", "runs", "layouts", "leases"),
    *(
        "packs",
        "columns",
        "lmdb",
        "inputs",
        "shards/state.json",
        "shards/dataset_info.json",
        "shards/data-00000-of-00001.arrow",
    ),
    *(f"tables/{name}" for name in _TABLES.split()),
    *(f"records/{name}" for name in _RECORDS.split()),
    *(f"spares/{name}" for name in ("latest.json", "releases", "runs", "tombstones", "records", "tables")),
}


def publish_list(project, site, rows):
    site.add("/list.tsv", project.write_list(rows).read_bytes())


def make_history(project, site):
    """Gives the rows of its list, and its pinned and latest releases. All images then die."""
    project.write("exclude.txt", "0" * 32 + "\n")
    source = {"kind": "urls", "path": f"{site.url}/list.tsv"}
    project.configure(source=source, exclude=["exclude.txt"], part_size=30, lmdb=True, gates={"max_shrink": 0.5})
    rows = [(site.add(f"/{n}", turned(n) if n == 1 else jpeg(n)), f"row {n}") for n in range(8)]
    for count in (4, 6):
        publish_list(project, site, rows[:count])
        project.build()
        if count == 4:
            project.run("pin", "cats")
    project.run("takedown", "cats", rows[3][0])
    project.run("gc", "cats")
    publish_list(project, site, rows[:7])
    project.build()
    publish_list(project, site, rows + [(f"{site.url}/dead{n}", "x") for n in range(9)])
    project.build(status=1)
    site.routes.clear()
    publish_list(project, site, rows)
    return rows, [project.corpus.names("pins")[0], project.release().id]


def read_everything(project, releases):
    """What each way of reading gives, unless it refuses."""

    def items(at, size):
        return [(item["text"], item["image"].tolist()) for item in CaptionDataset(project.release(at), size=size)]

    def exported(at):
        out = project.folder / "out"
        if project.run("export", f"cats@{at}", "--format", "webdataset", "--out", out, status=(0, 1)).exit_code:
            raise CheckError("refused")
        return files_in(out)

    ways = {
        "index": project.index,
        "originals": lambda at: items(at, None),
        "resized": lambda at: items(at, 16),
        "shards": lambda at: sorted(
            (r["text"], r["image"].tobytes()) for r in project.release(at).to_datasets()["train"]
        ),
        "export": exported,
        "lmdb": lambda at: [files_in(each) for each in project.release(at).lmdb_paths()] if at == releases[1] else [],
    }
    found = {}
    for at, way in itertools.product(releases, ways):
        with suppress(CheckError):
            found[at, way] = ways[way](at)
    return found


def test_a_flipped_byte_in_any_stored_file_is_never_read_and_costs_at_most_one_image(project, site):
    rows, releases = make_history(project, site)
    project.write("store/cats/leases/old.json", Lease(expires=0).to_bytes())
    whole = read_everything(project, releases)
    assert (stored_files(project.store).keys(), len(whole)) == (KINDS, 12)
    restore, chance = saved_copy(project, "store"), random.Random(2)
    for kind, paths in sampled(stored_files(project.store).items()):
        restore()
        shutil.rmtree(project.folder / "cache")
        flip(path := chance.choice(paths), chance.randrange(10**6), 1 << chance.randrange(8))
        print(kind, path)

        assert read_everything(project, releases).items() <= whole.items()
        assert str(path) in project.run("verify", "cats", "--all", status=1).stdout
        done = project.json("verify", "cats", "--repair", status=1)

        project.run("verify", "cats", "--all")
        lost = [line for line in done["lost"] if line.startswith("the image")]
        assert len(lost) <= (kind == "packs")
        assert lost or read_everything(project, releases) == whole
        assert project.build()["rows"]["kept"] == 7 - len(lost)
        assert jpeg(3) not in project.images()
        assert project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["yielded"] is None
        project.run("takedown", "cats", rows[5][0], "--purge")
        project.run("verify", "cats", "--all")


def test_a_flipped_byte_in_any_file_of_curation_changes_no_fate_and_no_value(project, site):
    images = [
        encoded(scene(seed, (side, side))) for seed, side in ((0, 90), (0, 70), (0, 80), (1, 90), (2, 90), (3, 90))
    ]
    rows = [(site.add(f"/{at}", data), "x" * at) for at, data in enumerate(images)]
    project.write("exam/1.jpg", images[3])
    project.write("apart.txt", f"{rows[0][0]}\t{rows[2][0]}")
    curation = {"dedupe": {"not_duplicates": "apart.txt"}, "exclude": [{"like": "exam"}], "gates": {"max_shrink": 1}}
    where = {"short": "coalesce(length(text), 0) < 5", "lit": "looks.brightness > 0.1"}
    project.configure(signals={"looks": {"kind": "quality"}}, filters={"where": where}, **curation).write_list(rows)
    project.build()
    site.routes.clear()
    whole, files = project.index(), stored_files(project.store)
    kinds = sorted(
        {*files.keys() - KINDS, "columns", "records/column", "tables/chunk", "tables/index", "tables/listing"}
    )
    assert ([line["fate"] for line in whole].count("kept"), len(kinds)) == (3, 13)
    restore = saved_copy(project, "store")
    for path in sampled(path for kind in kinds for path in files[kind]):
        restore()
        flip(path)
        print(path)

        assert project.json("verify", "cats", "--repair", status=1)["lost"] == []

        project.run("verify", "cats", "--all")
        assert project.index() == whole
        assert project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["yielded"] is None
        assert (project.build()["published"], project.index()) == (False, whole)
        project.run("takedown", "cats", rows[4][0], "--purge")
        assert project.build()["rows"]["dropped"] == dict.fromkeys(
            ("duplicate", "excluded", "filtered", "taken_down"), 1
        )
        project.run("verify", "cats", "--all")


def test_a_flipped_byte_in_any_cached_file_is_never_read(project, site, bucket):
    project.store = bucket
    rows, releases = make_history(project, site)
    project.build()
    releases = [releases[0], project.release().id]
    whole = read_everything(project, releases)
    cached = [path for path in (project.folder / "cache/files").rglob("*") if path.is_file()]
    assert {path.relative_to(project.folder / "cache/files").parts[0] for path in cached} == {
        *("packs", "columns", "tables", "lmdb", "shards", "inputs", "derived")
    }

    for number in range(3):
        for path in filter(Path.exists, cached):
            flip(path, random.Random(f"{number}").randrange(10**6))
        if number:
            assert read_everything(project, releases) == whole
            continue
        project.configure(splits={"train": 0.5, "test": 0.5}, resized={"sizes": [8]}, limit=8).build("--force")
        assert [line["text"] for line in project.index()] == [None if n == 3 else row[1] for n, row in enumerate(rows)]
    project.run("verify", "cats", "--all")


@pytest.fixture
def small_history(project, site):
    project.configure(gates={"max_shrink": 1}, part_size=30)
    for numbers in (range(4), range(5), (0, 4, 5)):
        project.serve(site, numbers)
        project.build()
    site.routes.clear()
    return project


def contents(project, store=None):
    """Each release's captions and pictures, newest first."""
    own, project.store = project.store, store or project.store
    try:
        releases = [each["release"] for each in project.json("releases", "cats")["releases"]]
        return {
            at: ([line["text"] for line in project.index(at)], project.images(at=at), project.images(16, at=at))
            for at in releases
        }
    finally:
        project.store = own


def test_a_failure_at_every_write_of_gc(small_history, monkeypatch):
    project, command = small_history, ["gc", "cats", "--keep-last", 1, "--keep-days", 0]
    before, latest = contents(project), project.release().id
    for _ in each_failure(monkeypatch, saved_copy(project, "store"), lambda: project.run(*command, status=(0, 3))):
        assert contents(project).items() <= before.items()
        project.run("verify", "cats", "--all")
        project.run(*command)
        assert contents(project) == {latest: before[latest]}
        assert not any(jpeg(2) in path.read_bytes() for path in stored_files(project.store)["packs"])
        assert project.build()["work"]["fetched"] == 0


def test_a_failure_at_every_write_of_a_purge(small_history, site, monkeypatch):
    project, command = small_history, ["takedown", "cats", f"{site.url}/4.jpg", "--purge"]
    before = contents(project)
    innocent = min(before)
    for _ in each_failure(monkeypatch, saved_copy(project, "store"), lambda: project.run(*command, status=(0, 3))):
        assert contents(project)[innocent] == before[innocent]
        project.run("verify", "cats", "--all")
        project.run(*command)
        assert (project.images(), contents(project)[innocent]) == ([jpeg(0), jpeg(5)], before[innocent])
        assert project.release(project.release().date).id == project.release().id
        assert "picture 4" not in all_text(project.store)
        assert not any(jpeg(4) in data for data in files_in(project.store).values())


@pytest.mark.parametrize("has_shards", [True, False])
def test_a_failure_at_every_write_of_a_repair(project, site, monkeypatch, has_shards):
    project.configure(shards={} if has_shards else None).serve(site, range(4))
    project.build()
    site.routes.clear()
    files = stored_files(project.store)
    flip(files["packs"][0], files["packs"][0].read_bytes().index(jpeg(2)) + 300)
    for kind in ("columns", "latest.json", "tables/index"):
        flip(files[kind][0])
    command = ["verify", "cats", "--repair"]
    for _ in each_failure(monkeypatch, saved_copy(project, "store"), lambda: project.run(*command, status=(1, 3))):
        project.run(*command, status=(0, 1))
        project.run("verify", "cats", "--all")
        assert project.images() == [jpeg(number) for number in range(4) if has_shards or number != 2]
        assert project.build("--force")["rows"]["kept"] == len(project.images(16)) == 3 + has_shards


def test_a_failure_at_every_write_of_a_pull(small_history, site, monkeypatch):
    project, copy = small_history, str(small_history.folder / "copy")
    project.run("pull", f"cats@{min(contents(project))}", "--to", copy)
    project.run("takedown", "cats", f"{site.url}/0.jpg", "--purge")
    source, earlier = contents(project), contents(project, copy)
    # Once the tombstone has come, readers leave the picture out of the earlier release too.
    barred = {at: ([None, *texts[1:]], images[1:], small[1:]) for at, (texts, images, small) in earlier.items()}
    command = ["pull", "cats", "--to", copy]
    for _ in each_failure(monkeypatch, saved_copy(project, "copy"), lambda: project.run(*command, status=(0, 3))):
        assert all(
            any(each in state.items() for state in (source, earlier, barred))
            for each in contents(project, copy).items()
        )
        project.run("verify", "cats", "--all", store=copy)
        project.run(*command)
        assert contents(project, copy) == source
        assert "picture 0" not in all_text(copy)
