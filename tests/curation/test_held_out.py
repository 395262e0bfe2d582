"""Nothing that is held out is trained on."""

import random
from collections import defaultdict

import pytest
import yaml

from tests.support.layouts import idx_files
from tests.support.pictures import encoded, jpeg, scene
from tests.support.project import Project

HALVES = {"train": 0.5, "validation": 0.5}


def photo(seed, width=160):
    return encoded(scene(seed, (width, width * 3 // 4)), quality=90)


def sides(project):
    return {line["ref"]: line["split"] or line["fate"] for line in project.index()}


def with_folder(project, pictures, **settings):
    for name, data in pictures.items():
        project.write(f"photos/{name}", data)
    return project.configure(source={"kind": "folder", "path": "photos"}, resized=None, shards=None, **settings)


def with_table(project, header, lines, **settings):
    for number in range(len(lines)):
        project.write(f"photos/{number}.jpg", photo(number))
    project.write("photos/list.csv", header + "".join(f"\n{at}.jpg,{line}" for at, line in enumerate(lines)))
    return project.configure(
        source={"kind": "manifest", "path": "photos/list.csv"}, resized=None, shards=None, **settings
    )


def test_ratios_divide_only_the_training_rows(project):
    names = [f"{split}/{number}.jpg" for split in ("train", "val", "test") for number in range(8)]
    with_folder(project, {name: photo(at) for at, name in enumerate(names)}, splits={"train": 0.5, "tune": 0.5}).build()

    found = sides(project)

    assert [{found[name] for name in names[at : at + 8]} for at in (0, 8, 16)] == [
        {"train", "tune"},
        {"validation"},
        {"test"},
    ]


def test_of_copies_in_several_splits_the_most_held_out_stays(project):
    pictures = {"test/a.jpg": photo(1, 120), "train/a.jpg": photo(1, 240), "val/a.jpg": photo(1, 200)}
    pictures |= {"train/b.jpg": photo(2), "val/b.jpg": photo(2), "train/c.jpg": photo(3), "train/d.jpg": photo(3, 120)}
    with_folder(project, pictures).build()

    index = {line["ref"]: line for line in project.index()}

    assert list(sides(project).values()) == ["test", *["duplicate"] * 2, "train", "train", "duplicate", "validation"]
    assert index["train/a.jpg"]["detail"] == f"a near copy of row {index['test/a.jpg']['id']}"
    assert index["train/b.jpg"]["detail"] == f"a copy of row {index['val/b.jpg']['id']}"


@pytest.mark.slow_cases
@pytest.mark.parametrize("seed", range(3))
def test_no_photograph_lies_on_two_sides(project, seed):
    chance = random.Random(seed)
    drawn = [(chance.choice(["train"] * 4 + ["val", "test"]), chance.randrange(10)) for _ in range(30)]
    pictures = {f"{split}/{of}-{at}.jpg": photo(of, chance.choice([120, 160])) for at, (split, of) in enumerate(drawn)}
    with_folder(project, pictures, splits=HALVES, dedupe=[None, "exact", "near"][seed], part_size=7).build()

    found = defaultdict(set)
    for ref, split in sides(project).items():
        found[int(ref.split("/")[1].split("-")[0])] |= {split} - {"duplicate"}

    assert {of: len(splits) for of, splits in found.items()} == {of: 1 for _, of in drawn}
    assert all(found[of] == {"test"} for split, of in drawn if split == "test")
    assert all("train" not in found[of] for split, of in drawn if split == "val")


def test_a_union_trains_on_no_copy_of_what_a_parent_holds_out(project):
    for name, pictures in {
        "web": {"a.jpg": photo(1, 240), "b.jpg": photo(2)},
        "exam": {"test/c.jpg": photo(1), "train/d.jpg": photo(3)},
    }.items():
        parent = with_folder(Project(project.folder / name, name), pictures)
        parent.build(store=project.store)

    project.configure(source={"kind": "corpora", "from": ["web", "exam"]}, resized=None).build()

    assert list(sides(project).values()) == ["duplicate", "train", "test", "train"]


def test_a_benchmark_keeps_its_publisher_s_rows(project):
    files = idx_files()
    for name in files:
        project.write(f"mirror/{name}", files[name.replace("t10k", "train")])

    report = project.configure(source={"kind": "mnist", "mirror": "mirror"}, resized=None).build()

    assert project.release().splits == {"train": 5, "test": 5}
    assert "the source puts 5 images in more than one split" in report["warnings"]


def test_a_group_stays_on_one_side_however_its_number_is_spelled(project):
    lines = [spelling.format(patient) for patient in range(8) for spelling in ("{}", "00{}", " {}.0")]
    with_table(project, "file_name,Patient ID", [*lines, ""], splits=HALVES, split_by="Patient ID").build()

    found = list(sides(project).values())

    assert [len(set(found[at : at + 3])) for at in range(0, 24, 3)] == [1] * 8
    assert (set(found[:24]), found[24]) == (set(HALVES), "filtered")


def test_a_group_that_the_source_holds_out_in_part_is_not_trained_on(project):
    with_table(project, "file_name,video,split", ["a,train", "a,test", "b,train"], split_by="video")
    project.configure(source=project.settings["source"] | {"split_column": "split"}).build()

    assert [line["split"] or line["detail"] for line in project.index()] == [
        "split_by: its group is in test",
        "test",
        "train",
    ]


def test_init_proposes_the_group(project):
    with_table(project, "file_name,patient_id,caption", ["p1,a scan", "p1,a scan", "p2,a scan"]).init("photos")

    assert yaml.safe_load((project.folder / "written.yaml").read_text())["split_by"] == "patient_id"


@pytest.mark.parametrize("column", ["split", "Subset", "anything"])
def test_a_column_of_splits_is_used_or_turned_off(project, column):
    source = with_table(project, f"file_name,{column}", ["train", "Test", "train"]).settings["source"]

    assert f'`source.split_column: "{column.lower()}"`' in project.run("build", project.spec, status=2).stderr
    assert [row.split for row in project.rows(**source, split_column=column)] == ["train", "test", "train"]
    assert [row.split for row in project.rows(**source, split_column=False)] == [None] * 3


def test_pictures_in_split_folders_are_not_all_trained_on_for_want_of_a_layout(project):
    for number, name in enumerate(["train/a.jpg", "test/b.jpg"]):
        project.write(f"photos/{name}", jpeg(number))
    project.write("list.csv", "file_name,caption\ntrain/a.jpg,a\ntest/b.jpg,b\n")
    project.configure(source=(source := {"kind": "manifest", "path": "list.csv", "images": "photos"}))

    assert "`source.layout`" in project.run("build", project.spec, status=2).stderr
    assert [row.split for row in project.rows(**source, layout="{split}")] == ["train", "test"]
    assert [row.split for row in project.rows(**source, layout="")] == [None, None]
