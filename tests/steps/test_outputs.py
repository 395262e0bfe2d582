"""One copy of each picture by default; and shards and LMDBs of the kept rows, where a spec asks for them."""

import itertools
from collections import Counter
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

from prep_ops.columns.chunks import load_chunks
from prep_ops.errors import InputError
from prep_ops.reading.contents import Contents
from tests.steps.test_unions import child_of
from tests.support.pictures import encoded, jpeg
from tests.support.project import Project, files_in


def pictures_in(path, size):
    """As StyleGAN2's data set reads them."""
    with lmdb.open(path, readonly=True, lock=False, readahead=False) as database, database.begin() as reading:
        length = int(reading.get(b"length").decode())
        assert reading.get(f"{size}-{length:05}".encode()) is None
        return [reading.get(f"{size}-{index:05}".encode()) for index in range(length)]


def stored_bytes(project, folder=""):
    return sum(map(len, files_in(Path(project.store, project.name, folder)).values()))


def test_a_default_store_holds_the_originals_and_their_sizes_and_little_else(project):
    del project.settings["resized"], project.settings["shards"]
    noise = np.random.default_rng(0).integers(0, 256, (200, 320, 400, 3), np.uint8)
    paths = [
        project.write(f"in/{at:03}.jpg", encoded(Image.fromarray(each), quality=85)) for at, each in enumerate(noise)
    ]
    project.configure(source={"kind": "folder", "path": "in"}, part_size=100).build()
    pictures = sum(map(len, (*project.images(), *project.images(128), *project.images(256))))

    assert pictures < stored_bytes(project) < 1.03 * pictures

    for path in paths[::100]:
        path.unlink()
    assert project.build()["work"]["bytes_written"] < 0.01 * stored_bytes(project)


def test_each_lmdb_holds_the_kept_pictures_of_one_split(any_store, site):
    project = any_store.configure(resized={"sizes": [8, 12]}, lmdb={"sizes": [16, 8]}, part_size=8)
    rows = project.serve(site, range(20))
    project.write_list(
        [
            *rows,
            (rows[0][0], "a second caption"),
            (site.add("/small", jpeg(99, (9, 9))), "x"),
            (f"{site.url}/dead", "x"),
        ]
    )
    project.configure(splits={"train": 0.6, "test": 0.4}, filters={"min_side": 10}).build()
    release = project.release()

    for split, size in itertools.product(("train", "test"), (8, 16)):
        found = [data for path in release.lmdb_paths(split) for data in pictures_in(path, size)]
        assert found == list(dict.fromkeys(project.images(size, split))) != []
    assert set(pictures_in(release.lmdb_paths()[0], 12)) == {None}


def test_a_refresh_rewrites_only_the_outputs_whose_rows_changed(project, site):
    def outputs():
        project.build()
        return set(project.release().lmdb_paths()), {
            each["filename"] for each in project.release().to_datasets()["train"].cache_files
        }

    rows = project.configure(lmdb=True, part_size=4).serve(site, range(12))
    first = outputs()

    project.write_list([(rows[0][0], "edited"), *rows[1:]])
    assert [len(now - before) for now, before in zip(outputs(), first, strict=True)] == [0, 1]
    project.write_list(rows[:-1])
    assert [len(now - before) for now, before in zip(outputs(), first, strict=True)] == [1, 1]


def test_no_lmdb_with_a_taken_down_picture_is_handed_out(project, site):
    rows = project.configure(lmdb=True).serve(site, range(3))
    old, kept = project.build()["release"], project.images(16)[1:]

    project.run("takedown", "cats", rows[0][0])

    assert [pictures_in(path, 16) for path in project.release().lmdb_paths()] == [kept]
    with pytest.raises(InputError, match="taken down since"):
        project.release(old).lmdb_paths()


def test_a_release_without_lmdbs_says_so(project, site):
    project.serve(site, [1])
    project.build()

    with pytest.raises(InputError, match="built without `lmdb`"):
        project.release().lmdb_paths()


@pytest.mark.parametrize("output", ["shards", "lmdb"])
def test_an_output_that_lacks_a_row_is_never_published(project, site, monkeypatch, output):
    lines = Contents.kept_lines
    monkeypatch.setattr(Contents, "kept_lines", lambda *arguments: itertools.islice(lines(*arguments), 1, None))
    project.configure(**{"shards": None, output: True}).serve(site, range(3))

    assert f"the counts do not add up: the {output} of part" in project.build("--force", status=1)["error"]


@pytest.mark.scenario
def test_a_subset_resizes_and_pulls_only_the_pictures_that_it_keeps(project, site):
    project.configure(part_size=10, signals={"looks": {"kind": "quality"}}).serve(site, range(30))
    project.build()
    subset = child_of(project, "cats", sample={"count": 3}, lmdb={"sizes": [24]}, shards=True)

    assert subset.build()["work"]["resized"] == 3
    (copy := Project(project.folder / "laptop", subset.name)).run(
        "pull", subset.name, "--store", project.store, "--to", copy.store
    )

    held = b"".join(files_in(Path(copy.store, subset.name, "packs")).values())
    assert (
        sorted(jpeg(number) for number in range(30) if jpeg(number) in held)
        == sorted(subset.images())
        == sorted(copy.images())
    )
    assert (copy.index(), copy.images(24)) == (subset.index(), subset.images(24))
    assert sorted(data for path in copy.release().lmdb_paths() for data in pictures_in(path, 24)) == sorted(
        subset.images(24)
    )
    assert copy.json("pull", subset.name, "--store", project.store, "--to", copy.store)["files_copied"] == 0
    copy.run("verify", subset.name, "--all")


@pytest.mark.scenario
def test_gc_merges_the_small_chunks_of_every_column_and_computes_nothing(project, site):
    def chunks():
        return Counter(each.facts.kind for each in load_chunks(project.corpus))

    project.configure(dedupe="near", signals={"looks": {"kind": "quality"}}, exclude=["hashes.txt"]).write(
        "hashes.txt", "0" * 40
    )
    for count in (2, 4, 6):
        project.serve(site, range(count))
        project.build()
    before = [(project.index(at), project.images(16, at=at)) for at in project.corpus.names("releases")]
    assert chunks() == dict.fromkeys(("image", "size", "views", "digests", "signal"), 3)

    assert project.json("gc", "cats", "--keep-days", 0)["merged_chunks"] == 15

    assert set(chunks().values()) == {1} and len(project.corpus.paths("columns")) == 2
    assert [(project.index(at), project.images(16, at=at)) for at in project.corpus.names("releases")] == before
    work = project.build()["work"]
    assert (work["fetched"], work["resized"], work["measured"]) == (0, 0, 0)
