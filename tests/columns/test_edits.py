"""Edits: every reader gets the edited picture, and none the original."""

import hashlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from prep_ops.columns.chunks import load_chunks
from prep_ops.columns.signals.edits import boxes_in
from prep_ops.torch import ImageDataset, dataloaders
from tests.support.damage import all_text, flip
from tests.support.functions import Functions, own
from tests.support.pictures import encoded
from tests.support.project import Project, files_in

LEFT_HALF = "[[0, 0, 0.5, 1]]"


def noise(seed, size=(64, 48)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def sharp_halves(picture):
    """Whether its left and its right edge still have their noise."""
    array = np.asarray(Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else picture, float)
    third = array.shape[1] // 3
    return bool(array[:, :third].std((0, 1)).mean() > 15), bool(array[:, -third:].std((0, 1)).mean() > 15)


@pytest.fixture
def urls(project, listed):
    project.configure(edits=[{"blur": "faces"}], resized={"sizes": [32], "format": "png"}, lmdb=True, part_size=2)
    images = [encoded(noise(at), "png") for at in range(4)]
    return listed(images, caption=list("abcd"), faces=[LEFT_HALF, "[]", "[0.5, 0, 1, 1]", LEFT_HALF])


EXPECTED = [(False, True), (True, True), (True, False), (False, True)]


def everywhere(project):
    release = project.release()
    found = [project.images(), project.images(32), [row["image"] for row in release.to_datasets()["train"]]]
    found += [[item["image"] for item in ImageDataset(release, size=size, decode="pil")] for size in (None, 32)]
    first, *others = ([sharp_halves(each) for each in some] for some in found)
    assert all(sorted(each) == sorted(first) for each in others)
    return first


@pytest.mark.scenario
def test_sizes_shards_exports_loaders_and_children_have_the_edited_picture(any_store, urls):
    project = any_store
    Functions(project, "def seen(images):\n    return [np.asarray(image) for image in images]")
    exports = [{"format": "imagefolder", "out": "out"}]

    report = project.configure(signals={"seen": own("seen", size=32)}, exports=exports).build()

    assert (everywhere(project), report["work"]["resized"]) == (EXPECTED, 4)
    assert sorted(sharp_halves(each.read_bytes()) for each in (project.folder / "out/train").glob("*.png")) == sorted(
        EXPECTED
    )
    items = ImageDataset(project.release(), size=32, signals=["seen"])
    assert all(np.array_equal(item["seen"], item["image"].permute(1, 2, 0)) for item in items)
    lmdbs = b"".join(Path(each, "data.mdb").read_bytes() for each in project.release().lmdb_paths())
    assert all(each in lmdbs for each in project.images(32))
    for sizes in ({}, {"resized": {"sizes": [32], "format": "webp", "quality": 100}}):
        child = Project(project.folder, "child")
        child.store = project.store
        del child.settings["resized"]
        child.configure(source={"kind": "corpora", "from": ["cats"]}, **sizes).build()
        assert everywhere(child) == EXPECTED
    assert "a parent has edits too" in child.configure(edits=[{"blur": "faces"}]).build(status=2)["error"]


@pytest.mark.scenario
def test_an_edit_changes_no_split_and_new_boxes_edit_only_their_row(project, listed, urls):
    project.configure(edits=[], splits={"train": 0.5, "test": 0.5}).build()
    before = [(line["id"], line["sha256"], line["split"]) for line in project.index()]

    report = project.configure(edits=[{"blur": "faces"}]).build()
    assert [(line["id"], line["sha256"], line["split"]) for line in project.index()] == before
    assert (report["published"], report["work"]["resized"], report["work"]["fetched"]) == (True, 3, 0)

    listed([encoded(noise(at), "png") for at in range(4)], caption=list("abcd"), faces=[LEFT_HALF] * 4)
    work = project.configure(splits=None).build("--force")["work"]
    assert (work["measured"], work["resized"], everywhere(project)) == (2, 2, [(False, True)] * 4)


def test_a_failed_edit_drops_its_row_and_no_dropped_row_shows_its_original(project, listed):
    faces = [LEFT_HALF, "[[10, 10, 30, 30]]", "two faces", LEFT_HALF, ""]
    urls = listed([encoded(noise(at), "png") for at in range(5)], caption=["a", "b", "c", "drop", "e"], faces=faces)
    project.configure(edits=[{"blur": "faces"}], filters={"where": {"wanted": "text != 'drop' OR width < 0"}})

    project.build()

    assert project.fates() == ["kept", "edit_failed", "edit_failed", "filtered", "kept"]
    assert "in fractions of the picture" in project.index()[1]["detail"]
    for url in urls[1:4]:
        result = project.run("show", "cats", url, "--out", project.folder / "shown.png", status=2)
        assert "no picture to show" in result.stderr
    project.run("report", "cats", "--out", project.folder / "report.html")
    project.run("show", "cats", urls[0], "--out", project.folder / "shown.png")
    assert sharp_halves((project.folder / "shown.png").read_bytes()) == (False, True)


@pytest.mark.scenario
def test_own_edits_and_a_signal_s_boxes_apply_in_order_to_the_upright_picture(project, listed):
    Functions(
        project,
        """
        def left(images):
            return [[{"label": "face", "box": [0, 0, 0.5, 1]}] for _ in images]

        def turned(images, texts):
            return [each.rotate(180).crop((0, 0, 64, 16)) if text == "turn" else each
                    for each, text in zip(images, texts)]
        """,
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    listed([encoded(noise(0, (48, 64)), quality=100, exif=exif), encoded(noise(1), "png")], caption=["stay", "turn"])
    project.configure(signals={"left": own("left")}, edits=[{"blur": "left"}, {"call": "own:turned"}])

    project.configure(resized={"sizes": [32], "shape": "bucket", "step": 8}).build()

    assert everywhere(project) == [(False, True), (True, False)]
    batches = dataloaders(project.release(), batch_size=2, size=32, buckets=True)[0]
    assert sorted(tuple(batch["image"].shape) for batch in batches) == [(1, 3, 16, 64), (1, 3, 24, 40)]


@pytest.mark.scenario
def test_upkeep_never_brings_an_original_back(project, urls):
    project.build()
    gone = [project.images()[0], project.images(32)[0]]

    project.run("takedown", "cats", hashlib.sha256(gone[0]).hexdigest(), "--purge")
    assert everywhere(project) == EXPECTED[1:]
    assert not any(each in data for data in files_in(project.store).values() for each in gone)

    project.configure(part_size=100, shards={"max_rows": 9}).build()
    assert project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["merged_chunks"]
    assert everywhere(project) == EXPECTED[1:]
    project.run("pull", "cats", "--to", copy := project.folder / "copy")
    project.run("verify", "cats", "--all", store=str(copy))

    def damage(kind):
        for chunk in (each for each in load_chunks(project.corpus) if each.facts.kind == kind):
            flip(Path(project.store, "cats", chunk.files["pack"].path))
        project.run("verify", "cats", "--repair", status=1)

    damage("size")
    assert everywhere(project) == EXPECTED[1:]
    damage("edit")
    assert (everywhere(project), project.fates()[1:]) == ([(True, True)], ["kept", "lost", "lost"])
    assert (project.build()["work"]["fetched"], everywhere(project)) == (0, EXPECTED[1:])


@pytest.mark.parametrize(
    "spelling",
    [
        "[[0.1, 0.2, 0.3, 1]]",
        " [(0.1,0.2,0.3,1.0)]",
        [0.1, 0.2, 0.3, 1],
        {"boxes": np.array([[0.1, 0.2, 0.3, 1]])},
        json.dumps([{"box": [0.1, 0.2, 0.3, 1]}]),
    ],
)
def test_boxes_are_read_however_they_are_written(spelling):
    assert boxes_in(spelling) == [(0.1, 0.2, 0.3, 1)]


@pytest.mark.parametrize(
    "spelling", ["0.1 0.2 0.3 1", [[0.5, 0, 0.1, 1]], [[0, 0, 1]], [None], {"x": 0}, [[0, 0, float("nan"), 1]], 3]
)
def test_what_is_no_box_is_never_passed_over(spelling):
    with pytest.raises(ValueError, match="is no box"):
        boxes_in(spelling)


def test_a_secret_among_an_edit_s_arguments_reaches_it_and_no_release(project, listed):
    Functions(project, "def edit(images, token):\n    assert token == 'hunter2'\n    return images")
    listed([encoded(noise(0), "png")])

    project.configure(edits=[{"call": "own:edit", "arguments": {"token": "hunter2"}}]).build()

    assert "hunter2" not in all_text(Path(project.store, "cats", "releases"))
