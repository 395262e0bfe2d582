import errno
import os
import shutil
from pathlib import Path

import pytest

from prep_ops.torch import CaptionDataset
from tests.support.damage import stored_files
from tests.support.pictures import jpeg

NOW = ("gc", "cats", "--keep-days", 0, "--keep-last")


def stored_images(project, numbers):
    packs = b"".join(path.read_bytes() for path in stored_files(project.store)["packs"])
    return [number for number in numbers if jpeg(number) in packs]


@pytest.mark.scenario
def test_a_merge_does_what_the_dry_run_said_and_takes_no_slot_and_rewrites_no_export(project, site):
    project.configure(exports=[{"format": "parquet", "out": "out"}])
    ids = []
    for count in (3, 4, 5):
        project.serve(site, range(count))
        ids.append(project.build()["release"])
    written = os.stat(project.folder / "out/README.md")

    said, done = project.json(*NOW, 2, "--dry-run"), project.json(*NOW, 2)

    assert (said | {"dry_run": False}, done["merged_parts"], done["retired"]) == (done, 3, ids[:1])
    assert [each["release"] for each in project.json("releases", "cats")["releases"]] == ids[:0:-1]
    assert (project.build()["published"], os.stat(project.folder / "out/README.md").st_ino) == (False, written.st_ino)


@pytest.mark.scenario
def test_a_reader_that_opened_a_release_before_a_merge_goes_on(project, site):
    for count in (3, 4):
        project.serve(site, range(count))
        project.build()
    data = CaptionDataset(project.release(), size=16)

    assert [project.json("gc", "cats", "--keep-last", 1)["merged_parts"] for _ in range(2)] == [2, 0]
    assert [item["text"] for item in data] == [f"picture {number}" for number in range(4)]


@pytest.mark.scenario
def test_a_mostly_dead_part_is_freed_of_all_that_no_release_or_list_needs(project, site):
    project.configure(part_size=12, gates={"max_shrink": 1})
    ids = []
    for numbers in (range(12), (0, 1, 2, 3), (0, 1, 2, 4)):
        project.serve(site, numbers)
        ids.append(project.build()["release"])
    project.run("pin", f"cats@{ids[1]}")

    assert project.json(*NOW, 1)["compacted_parts"] == 1

    assert stored_images(project, range(12)) == [0, 1, 2, 3, 4]
    assert (project.images(at=ids[1]), project.release().id) == ([jpeg(number) for number in range(4)], ids[2])
    assert project.json(*NOW, 1) | {"name": ""} == project.json(*NOW, 1, "--dry-run") | {"name": "", "dry_run": False}
    assert (project.json(*NOW, 1)["files"], project.build()["work"]["resized"]) == (0, 0)


@pytest.mark.scenario
@pytest.mark.slow_cases
@pytest.mark.parametrize("collections", [1, 2])
def test_a_superseded_result_never_comes_back(project, site, collections):
    rows = project.configure(part_size=10, gates={"max_shrink": 1}).serve(site, range(10))
    site.add("/1.jpg", 404)
    project.build()
    for number, answer in enumerate([jpeg(99), jpeg(1), 451]):
        site.add(f"/{number}.jpg", answer)
    project.build("--refetch")
    project.write_list(rows[3:])
    project.build()
    for _ in range(collections):
        project.run(*NOW, 1)
    assert stored_images(project, [99, 1, 0]) == [0]
    project.write_list(rows)

    project.build()

    assert (project.images()[:2], project.fates()[2]) == ([jpeg(99), jpeg(1)], "forbidden")


def test_what_a_refused_build_fetched_outlives_gc_even_without_its_run(project, site):
    project.serve(site, [0])
    project.build()
    project.write_list(project.serve(site, range(2)) + [(f"{site.url}/dead{n}", "x") for n in range(4)])
    project.build(status=1)
    project.corpus.delete([f"runs/{project.corpus.names('runs')[-1]}.json"])

    project.run(*NOW, 1)

    assert stored_images(project, range(2)) == [0, 1]


@pytest.mark.scenario
def test_gc_frees_a_disk_that_has_no_room_for_a_byte(project, site, monkeypatch):
    project.configure(gates={"max_shrink": 1})
    for numbers in (range(4), (4, 5), (4, 5, 6)):
        project.serve(site, numbers)
        project.build()
    write_bytes, usage = Path.write_bytes, shutil.disk_usage

    def full(path, data):
        if data and path.is_relative_to(project.folder):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        patch.setattr(
            shutil,
            "disk_usage",
            lambda path: usage(path)._replace(free=0) if Path(path).is_relative_to(project.folder) else usage(path),
        )
        result = project.run(*NOW, 1)

    assert ("still no room to merge" in result.stderr, stored_images(project, range(7))) == (True, [4, 5, 6])
    assert project.json(*NOW, 1)["merged_parts"] == 2


@pytest.mark.scenario
def test_gc_keeps_every_pack_while_the_current_list_is_lost(project, site):
    project.configure(gates={"max_shrink": 1}).serve(site, [0])
    project.build()
    project.serve(site, [1, 2])
    project.build()
    project.run("rollback", f"cats@{min(project.corpus.names('releases'))}")
    project.run("takedown", "cats", f"{site.url}/1.jpg", "--purge")  # It retires the only release of this list.
    for path in Path(project.store, "cats/records/listing").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    project.run("verify", "cats", "--repair", status=1)
    project.run("resume", "cats")

    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)

    site.routes.clear()
    project.build()
    assert project.fates() == ["taken_down", "kept"]
