"""`to_datasets()` with `shards: null`."""

import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from datasets.table import embed_table_storage

from prep_ops import CheckError
from tests.support.damage import flip, stored_files
from tests.support.pictures import jpeg, pixels, png, turned
from tests.support.project import Project, files_in


def built(project, shards=None):
    for number, data in enumerate([jpeg(0), png(1), turned(2), jpeg(3), jpeg(4), jpeg(5)]):
        name = f"in/{'val' if number == 5 else 'train'}/{'cat' if number < 3 else 'dog'}/{number}"
        project.write(f"{name}.jpg", data)
        project.write(f"{name}.txt", f"picture {number}")
    source, signals = {"kind": "folder", "path": "in"}, {"looks": {"kind": "quality"}}
    project.configure(source=source, signals=signals, shards=shards, part_size=2).build()
    return project.release().to_datasets()


def encoded_images(rows):
    return [row["image"]["bytes"] for row in rows.cast_column("image", datasets.Image(decode=False))]


def test_it_gives_what_shards_give(any_store, tmp_path):
    ours, theirs = built(any_store), built(Project(tmp_path / "sharded"), shards={})

    assert (list(ours), any_store.corpus.paths("shards")) == (list(theirs), {})
    for split in theirs:
        streamed = any_store.release().to_datasets(streaming=True)[split]
        assert encoded_images(
            datasets.Dataset.from_list(list(streamed.decode(False)), streamed.features)
        ) == encoded_images(theirs[split])
        assert ours[split].features == theirs[split].features
        for one, other in zip(ours[split], theirs[split], strict=True):
            assert (pixels(one.pop("image")) == pixels(other.pop("image"))).all()
            assert one == other
    embedded = ours["train"].with_format("arrow").map(embed_table_storage, batched=True).with_format(None)
    assert encoded_images(embedded) == encoded_images(theirs["train"])


@pytest.mark.scenario
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [None, 2])
def test_what_is_mapped_filtered_and_saved_stands_without_the_store(tmp_path, workers):
    rows = built(project := Project(tmp_path / "an odd [folder]*, 100%"))["train"]
    images, before = project.images(), files_in(project.store)

    wide = rows.map(lambda image: {"width": image.width}, input_columns="image", num_proc=workers)
    wide = wide.filter(lambda row: row["image"].width == 40, num_proc=workers)
    datasets.concatenate_datasets([wide, wide.select([0])]).save_to_disk(tmp_path / "saved", num_proc=workers)

    assert files_in(project.store) == before
    shutil.rmtree(project.store)
    saved = datasets.load_from_disk(tmp_path / "saved")
    assert (encoded_images(saved), list(saved["width"])) == ([images[at] for at in (0, 1, 3, 4, 0)], [40] * 5)


def test_a_process_that_has_not_imported_prep_ops_reads_it(project):
    path = built(project)["train"].cache_files[0]["filename"]

    code = f"import datasets; print(datasets.Dataset.from_file({path!r})[2]['image'].size)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(30, 40)\n"


def test_a_damaged_table_is_made_again_and_a_damaged_picture_is_refused(project):
    flip(Path(built(project)["train"].cache_files[0]["filename"]))
    rows = project.release().to_datasets()["train"]
    assert [row["text"] for row in rows] == [f"picture {number}" for number in range(5)]

    for pack in stored_files(project.store)["packs"]:
        flip(pack)
    with pytest.raises(CheckError, match="does not match its checksum"):
        list(project.release().to_datasets(streaming=True)["train"])


def test_it_leaves_the_library_as_it_was(project):
    before = dict(vars(datasets.Image)), dict(vars(datasets.Dataset))

    built(project)

    assert (dict(vars(datasets.Image)), dict(vars(datasets.Dataset))) == before
    assert datasets.Image.embed_storage.__module__.startswith("datasets.")
