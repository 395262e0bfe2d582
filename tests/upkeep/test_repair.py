"""What a repair saves, makes again and reports. `test_every_damage.py` tries every kind of file."""

import json
import shutil
from pathlib import Path

import pytest

from prep_ops import CheckError
from prep_ops.corpus.records import PackRecord
from prep_ops.store.documents import digest
from prep_ops.torch import CaptionDataset
from tests.support.damage import flip, stored_files
from tests.support.pictures import jpeg


def repair(project):
    done = project.json("verify", "cats", "--repair", status=1)
    project.run("verify", "cats", "--all")
    return done


def damage_image(project, data):
    """In the one pack that holds it."""
    (path,) = (path for path in stored_files(project.store)["packs"] if data in path.read_bytes())
    flip(path, path.read_bytes().index(data) + len(data) // 2)
    return path


def without_spares(project):
    shutil.rmtree(Path(project.store, "cats/spares"))


def test_a_damaged_image_comes_back_from_a_shard_and_the_pack_is_set_aside(any_store, site):
    project = any_store
    project.serve(site, range(6))
    release = project.build()["release"]
    store, blob = project.corpus.store, project.corpus.records(PackRecord)[0].files["pack"]
    data, version = store.read(key := project.corpus.key(blob.path))
    store.write(key, damaged := data.replace(jpeg(2), jpeg(2)[::-1]), if_version=version)
    shutil.rmtree(project.folder / "cache", ignore_errors=True)
    site.take_requests()

    done = repair(project)

    assert done["saved"] == [f"6 of 6 images in {store.describe(key)} (1 from other copies)"]
    assert (done["lost"], project.release().id, project.images()) == ([], release, list(map(jpeg, range(6))))
    assert [store.read(entry.key)[0] for entry in store.entries("cats/damaged")] == [damaged]
    assert (project.build()["published"], site.take_requests()) == (False, [])


@pytest.mark.scenario
def test_with_no_other_copy_one_image_is_lost_in_every_release_and_fetched_again(project, site):
    project.configure(shards=None, gates={"max_shrink": 1}).serve(site, range(6))
    pinned = project.build()["release"]
    project.run("pin", "cats")
    project.serve(site, range(7))
    project.build()
    damage_image(project, jpeg(2))
    site.take_requests()

    done = repair(project)

    assert done["lost"][0] == f"the image {site.url}/2.jpg"
    assert [line["fate"] for line in project.index(pinned)] == ["kept"] * 2 + ["lost"] + ["kept"] * 3
    assert project.images(at=pinned) == [jpeg(number) for number in (0, 1, 3, 4, 5)]
    assert len(CaptionDataset(project.release(), size=16)) == 6
    assert (project.build()["rows"]["kept"], site.take_requests()) == (7, ["/2.jpg"])


def test_a_lost_image_whose_link_is_dead_is_asked_for_once(project, site):
    project.configure(shards=None, gates={"max_shrink": 1}).serve(site, range(4))
    project.build()
    damage_image(project, jpeg(2))
    repair(project)
    site.add("/2.jpg", 404)
    site.take_requests()

    assert [project.build()["rows"]["dropped"] for _ in range(2)] == [{"not_found": 1}] * 2
    assert site.take_requests() == ["/2.jpg"]


def test_unreleased_work_is_checked_and_mended(project, site):
    project.serve(site, range(2))
    project.build()
    project.write_list(project.serve(site, range(3)) + [(f"{site.url}/dead{n}", "x") for n in range(9)])
    project.build(status=1)
    flip(ledger := stored_files(project.store)["tables/ledger"][-1])
    project.serve(site, range(3))
    site.routes.clear()

    project.run("verify", "cats")
    assert str(ledger) in project.run("verify", "cats", "--all", status=1).stdout
    assert "run `prep-ops verify cats --repair`" in project.build(status=1)["error"]
    assert repair(project)["saved"] == [str(ledger)]
    assert project.build()["rows"]["kept"] == 3


def test_a_damaged_file_that_nothing_names_is_found_too(project, site):
    project.serve(site, range(2))
    project.build()
    orphan = project.write(f"store/cats/tables/{'0' * 64}.parquet", "not what its name says")

    assert (len(repair(project)["set_aside"]), orphan.exists()) == (1, False)


def test_a_ledger_that_is_lost_with_its_spare_costs_a_download_and_its_pack_is_set_aside(project, site):
    project.serve(site, range(3))
    before = project.build()["content_digest"], project.images()
    files = stored_files(project.store)
    for kind in ("tables/ledger", "spares/tables"):
        files[kind][0].write_bytes(b"gone")

    done = repair(project)

    assert done["lost"][0].startswith("3 images in") and any(each.endswith(".pack") for each in done["set_aside"])
    assert (project.build()["content_digest"], project.images()) == before


@pytest.mark.scenario
@pytest.mark.slow_cases
@pytest.mark.parametrize("how", ["flip", "empty", "delete", "flip, with no spare", "empty, with no spare"])
def test_a_damaged_tombstone_never_lets_an_image_back_in(project, site, how):
    rows = project.configure(gates={"max_shrink": 1}).serve(site, range(4))
    first = project.build()["release"]
    project.run("takedown", "cats", rows[1][0])
    project.write_list([*rows, (site.add("/mirror", jpeg(1)), "the same bytes")])
    (path,) = stored_files(project.store)["tombstones"]
    if "no spare" in how:
        without_spares(project)
    if how.startswith("flip"):
        flip(path, path.read_bytes().index(b"1.jpg"), mask=0x04)
    else:
        path.unlink() if how == "delete" else path.write_bytes(b"")

    project.build(status=1)
    project.run("rollback", f"cats@{first}", status=1)
    repair(project)

    assert project.build()["rows"]["dropped"] == {"taken_down": 2}
    project.run("rollback", f"cats@{first}")
    assert jpeg(1) not in project.images()


def test_a_damaged_pointer_keeps_its_rollback(project, site):
    project.serve(site, range(2))
    first = project.build()["release"]
    project.serve(site, range(3))
    project.build()
    project.run("rollback", f"cats@{first}")
    flip(Path(project.store, "cats/latest.json"))

    repair(project)

    assert (project.build()["moved_latest"], project.release().id) == (False, first)


def test_a_pointer_and_marks_that_are_beyond_saving_are_made_again(project, site):
    project.serve(site, range(2))
    release = project.build()["release"]
    without_spares(project)
    for kind in ("latest.json", "dates"):
        stored_files(project.store)[kind][0].write_bytes(b"\0" * 50)

    assert len(repair(project)["remade"]) == 2
    assert project.release().id == project.release(project.release().date).id == release


def test_a_damaged_version_number_is_not_taken_for_a_newer_format(project, site):
    project.serve(site, range(2))
    project.build()
    (path,) = stored_files(project.store)["releases"]
    flip(path, path.read_bytes().index(b":2") + 1, mask=1)

    assert repair(project)["saved"] == [str(path)]


def test_the_listing_and_the_index_are_each_made_again_from_the_other(project, site):
    rows = project.configure(dedupe="exact", filters={"min_text_length": 2}).serve(site, range(4))
    project.write_list([*rows, rows[0], (rows[1][0], "x"), (f"{site.url}/dead", "dead"), ("nonsense", "bad")])
    before = project.build()["content_digest"], [(line["id"], line["fate"], line["text"]) for line in project.index()]
    (project.folder / "list.tsv").unlink()

    for name in ("listing_files", "index_files"):
        flip(Path(project.store, "cats", getattr(project.release()._contents.manifest, name)[0].path))
        assert repair(project)["lost"] == []
        after = [(line["id"], line["fate"], line["text"]) for line in project.index()]
        assert (project.release().content_digest, after) == before


def test_a_release_whose_tables_are_all_damaged_is_reported_and_its_images_stay(project, site):
    project.serve(site, range(3))
    release = project.build()["release"]
    for kind in ("tables/listing", "tables/index"):
        flip(stored_files(project.store)[kind][0])
    site.routes.clear()

    assert f"cats@{release}" in repair(project)["lost"][0]
    project.run("gc", "cats", "--keep-days", 0)
    assert project.build()["rows"]["kept"] == 3


@pytest.mark.slow_cases
@pytest.mark.parametrize("size", [None, 16])
def test_readers_and_exports_refuse_a_damaged_picture_and_read_the_others(project, site, size):
    project.serve(site, range(4))
    project.build()
    data, kind = project.images(size)[1], "columns" if size else "packs"
    (path,) = stored_files(project.store)[kind]
    flip(path, path.read_bytes().index(data) + 30)
    pictures = CaptionDataset(project.release(), size=size)

    with pytest.raises(CheckError, match="does not match its checksum"):
        pictures[1]
    assert [pictures[at]["text"] for at in (0, 2, 3)] == ["picture 0", "picture 2", "picture 3"]
    flags = ["--size", size] if size else []
    project.run("export", "cats", "--format", "parquet", "--out", project.folder / "out", *flags, status=1)
    assert not (project.folder / "out").exists()


def test_a_damaged_staged_list_is_fetched_again(project, site):
    rows = project.serve(site, range(3))
    project.configure(
        source={"kind": "urls", "path": site.add("/list.tsv", (project.folder / "list.tsv").read_bytes())}
    )
    project.build()
    (path,) = stored_files(project.store)["inputs"]
    flip(path, path.read_bytes().index(b"picture"), mask=1)

    project.configure(limit=2).build("--force")

    assert [line["text"] for line in project.index()] == [text for _, text in rows[:2]]
    project.run("verify", "cats", "--all")


def test_readers_and_upkeep_pass_over_keys_and_kinds_that_they_do_not_know(project, site):
    rows = project.serve(site, range(4))
    project.build()
    files = stored_files(project.store)
    for path in (path for kind in ("releases", "runs", "spares/releases", "spares/runs") for path in files[kind]):
        fields = json.loads(path.read_text())
        del fields["checksum"]
        fields["settings"] |= {
            "source": {"kind": "from-the-future"},
            "novel": 1,
            "download": {"novel": 1},
            "exports": 1,
        }
        fields["outputs"] |= {"novel": 1, "resizing": fields["outputs"]["resizing"] | {"novel": 1}}
        path.write_text(json.dumps(fields | {"checksum": digest(fields)}))

    assert (project.release().sizes, len(project.release().to_datasets()["train"])) == ([16], 4)
    project.run("report", "cats", "--out", project.folder / "page.html")
    project.run("takedown", "cats", rows[0][0], "--purge")
    project.run("gc", "cats", "--keep-days", 0)
    project.run("verify", "cats", "--all")
