"""Data as people have it. `init` writes the spec, from a folder and from a zip and a tar of that folder."""

import json
import os
import random
import re
import unicodedata

import pytest

from prep_ops import InputError
from tests.sources.test_lists import as_parquet
from tests.support.mirror import json_lines, tarred, zipped
from tests.support.pictures import jpeg
from tests.support.s3 import upload_folder

BOX = "0 0.5 0.5 0.2 0.3\n"
TURNS = [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": "a cup"}]


def coco(*captions, **image):
    notes = [{"id": at, "image_id": 7, "caption": text} for at, text in enumerate(captions)]
    return {"info": {}, "licenses": [{"id": 1}], "images": [{"id": 7, **image}], "annotations": notes}


def karpathy(name, folder, split):
    return {"filepath": folder, "filename": name, "split": split, "sentences": [{"raw": split, "tokens": [split]}]}


# Each picture, with the "split class caption" of each of its rows; and then the other files.
LAYOUTS = {
    "a stray beside the splits": (
        {
            "train/cat/1.jpg": "train cat -",
            "train/dog/2.jpg": "train dog -",
            "valid/cat/3.jpg": "validation cat -",
            "preview.jpg": "filtered",
        },
        {},
    ),
    "wrappers, and a stray folder": (
        {
            "a/pets/train/cat/1.jpg": "train cat -",
            "a/pets/train/dog/2.jpg": "train dog -",
            "a/pets/test/dog/3.jpg": "test dog -",
            "docs/x/y/z/4.png": "filtered",
        },
        {},
    ),
    "years on the splits": ({"images/train2017/1.jpg": "train - -", "images/val2017/2.jpg": "validation - -"}, {}),
    "doubled split folders": (
        {
            "seg_train/seg_train/sea/1.jpg": "train sea -",
            "seg_train/seg_train/street/2.jpg": "train street -",
            "seg_test/seg_test/sea/3.jpg": "test sea -",
            "seg_pred/seg_pred/4.jpg": "seg_pred - -",
        },
        {},
    ),
    "classes above the splits": (
        {
            "cat/train/1.jpg": "train cat -",
            "cat/val/2.jpg": "validation cat -",
            "dog/train/3.jpg": "train dog -",
            "dog/val/4.jpg": "validation dog -",
        },
        {},
    ),
    "classes that are named like splits": (
        {"toy_train/1.jpg": "train toy_train -", "test_tube/2.jpg": "train test_tube -"},
        {},
    ),
    "tiny imagenet": (
        {
            "train/n1/images/1.JPEG": "train n1 -",
            "train/n2/images/2.JPEG": "train n2 -",
            "val/images/3.JPEG": "validation - -",
        },
        {"val/val_annotations.txt": "3.JPEG\tn2\t0\t0\t9\t9\n"},
    ),
    "numbered classes": ({"00000/00000_00001.ppm": "train 00000 -", "00001/00000_00001.ppm": "train 00001 -"}, {}),
    "numbered shards": (
        {"00000/000000000.jpg": "train - one", "00001/000010000.jpg": "train - two"},
        {"00000/000000000.json": {"caption": "one"}, "00001/000010000.txt": "two", "00000_stats.json": {"count": 1}},
    ),
    "hashed folders": ({"ab/abcdef01.jpg": "train - -", "f0/f0123456.jpg": "train - -"}, {}),
    "a camera's card": ({"DCIM/100APPLE/IMG_1.JPG": "train - -", "DCIM/101APPLE/IMG_2.JPG": "train - -"}, {}),
    "kohya": (
        {"img/10_red vase/1.png": "train red vase one", "img/5_cup/2.png": "train cup two"},
        {"img/10_red vase/1.caption": "one\n", "img/5_cup/2.TXT": "two", "img/5_cup/2.npz": b"PK\0\0"},
    ),
    "masks beside the pictures": ({"1.jpg": "train - one", "1-masklabel.png": None}, {"1.txt": "one"}),
    "masks in a folder": (
        {
            "JPEGImages/1.jpg": "train - -",
            "JPEGImages/2.jpg": "train - -",
            "SegmentationClass/1.png": None,
            "annotations/trimaps/2.png": None,
        },
        {},
    ),
    "faces with and without masks": ({"mask/1.jpg": "train mask -", "no_mask/1.jpg": "train no_mask -"}, {}),
    "yolo": (
        {"train/images/1.jpg": "train - -", "valid/images/2.jpg": "validation - -"},
        {"train/labels/1.txt": BOX, "valid/labels/2.txt": BOX * 2, "data.yaml": "nc: 1"},
    ),
    "yolo's boxes beside the pictures": ({"1.jpg": "train - -"}, {"1.txt": BOX}),
    "captions in a folder": (
        {"images/a/1.jpg": "train a one", "images/b/1.jpg": "train b two"},
        {"text/a/1.txt": "one", "text/b/1.txt": "two"},
    ),
    "pictures without extensions": (
        {"1": "train - one", "2.bin": "train - -"},
        {"1.txt": "one", "BMW.txt": "BMW at a show"},
    ),
    "a caption table": (
        {"Images/1.jpg": ["train - one", "train - two"], "Images/2.jpg": None},
        {"captions.txt": "image,caption\n1.jpg,one\n1.jpg,two\n"},
    ),
    "flickr's tokens": (
        {"Flicker8k/1.jpg": ["train - a b", "train - c d"]},
        {"text/token.txt": "1.jpg#0\ta b\n1.jpg#1\tc d\n"},
    ),
    "flickr30k's results": (
        {"flickr30k_images/1.jpg": "train - Two men ."},
        {"results.csv": "image_name| comment_number| comment\n1.jpg| 0| Two men .\n"},
    ),
    "kaggle's ids": (
        {"train/001.jpg": "train pug -", "train/002.jpg": "train pug -", "test/001.jpg": "test - -"},
        {"train.csv": "id,breed\n1,pug\n2,pug\n", "test.csv": "id\n1\n", "sample_submission.csv": "id,breed\n1,x\n"},
    ),
    "paths and numbers": (
        {"x/1.jpg": "train 3 -", "x/2.jpg": "validation 0 -"},
        {"train.txt": "x/1.jpg 3\n", "val.txt": "x/2.jpg 0\n"},
    ),
    "an imagefolder": (
        {"train/1.jpg": "train 1 one", "test/1.jpg": "test 0 two"},
        {
            "train/metadata.csv": "file_name,text,label\n1.jpg,one,1\n",
            "test/metadata.csv": "file_name,text,label\n1.jpg,two,0\n",
        },
    ),
    "a photo of a train": (
        {"photo of a train.jpg": "train - a", "test tubes.jpg": "train - b"},
        {"photo of a train.txt": "a", "test tubes.txt": "b"},
    ),
    "coco": (
        {"train2017/1.jpg": ["train - one", "train - two"], "val2017/2.jpg": "validation - three"},
        {
            "annotations/captions_train2017.json": coco(
                "one", "two", file_name="1.jpg", coco_url="http://a.test/1.jpg"
            ),
            "annotations/captions_val2017.json": coco("three", file_name="2.jpg"),
            "annotations/instances_val2017.json": coco(file_name="2.jpg")
            | {"annotations": [{"image_id": 7, "bbox": []}]},
        },
    ),
    "karpathy": (
        {"train2014/1.jpg": "train - train", "val2014/1.jpg": "train - restval", "val2014/2.jpg": "test - test"},
        {
            "dataset.json": {
                "images": [
                    karpathy("1.jpg", "train2014", "train"),
                    karpathy("1.jpg", "val2014", "restval"),
                    karpathy("2.jpg", "val2014", "test"),
                ]
            }
        },
    ),
    "json keyed by file": (
        {"part-01/a.png": "train - a red cup", "part-02/b.png": "train - a blue cup"},
        {
            "part-01/part-01.json": {"a.png": {"p": "a red cup", "se": 1}},
            "part-02/part-02.json": {"b.png": {"p": "a blue cup", "se": 2}},
        },
    ),
    "llava": ({"00/1.jpg": "train - a cup"}, {"chat.json": [{"id": "1", "image": "00/1.jpg", "conversations": TURNS}]}),
    "paths from another machine": (
        {"pics/1.jpg": "train - one", unicodedata.normalize("NFD", "pics/é.jpg"): "train - two"},
        {
            "rows.jsonl": json_lines(
                [{"path": "C:\\data\\pics\\1.jpg", "text": "one"}, {"path": "/nowhere/pics/é.jpg", "text": "two"}]
            )
        },
    ),
    "lists in a csv's cells": (
        {"1.jpg": ["train - it's", "train - b"]},
        {"rows.csv": 'filename,captions\n1.jpg,"[""it\'s"", \'b\']"\n'},
    ),
    "urls that were downloaded": (
        {"got/1.jpg": "train - one"},
        {"rows.parquet": as_parquet([{"url": "http://a.test/1.jpg", "text": "one"}])},
    ),
}


def files_of(name):
    pictures, others = LAYOUTS[name]
    encoded = {name: json.dumps(data) if isinstance(data, dict | list) else data for name, data in others.items()}
    return {name: jpeg(name) for name in pictures} | encoded


def as_words(row, classes):
    label = "-" if row.label is None else classes[row.label] if classes else row.label
    return row.reason or f"{row.split or 'train'} {label} {row.text or '-'}"


@pytest.mark.parametrize("form", ["folder", "zip", "tar"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout(project, name, form):
    files, (pictures, _) = files_of(name), LAYOUTS[name]
    shuffled = dict(random.Random(name).sample(sorted(files.items()), len(files)))
    if form == "folder":
        for path, data in files.items():
            project.write(f"in/{path}", data)
    else:
        project.write(f"in.{form}", (zipped if form == "zip" else tarred)({f"top/{n}": d for n, d in shuffled.items()}))

    project.init("in" if form == "folder" else f"in.{form}")
    rows = project.rows()

    expected = [each for rows in pictures.values() if rows for each in ([rows] if isinstance(rows, str) else rows)]
    assert sorted(as_words(row, project.source.classes) for row in rows) == sorted(expected)
    for picture in (picture for picture, rows in pictures.items() if not rows):
        assert os.path.splitext(picture)[1] in " ".join(project.source.warnings)


@pytest.mark.parametrize("target", ["in", "in.zip", "in.tgz", "in.zip/img", "misnamed.zip", "s3"])
def test_every_form_gives_the_same_pictures(project, request, target):
    files = files_of("kohya")
    for path, data in files.items():
        project.write(f"in/{path}", data)
    for name, data in {"in.zip": zipped(files), "in.tgz": tarred(files), "misnamed.zip": tarred(files, "w:xz")}.items():
        project.write(name, data)
    if target == "s3":
        upload_folder(project.folder / "in", target := f"{request.getfixturevalue('bucket')}/in")

    project.init(target)
    result = project.build()

    assert project.images() == [files["img/10_red vase/1.png"], files["img/5_cup/2.png"]]
    assert [json.loads(line["meta"])["repeats"] for line in project.index()] == [10, 5]
    assert [warning for warning in result["warnings"] if "2.npz" not in warning] == [] != result["warnings"]


def test_several_zips_and_a_table_inside_an_archive_build(project):
    for split in ("train", "val"):
        project.write(f"parts/{split}.zip", zipped({f"{name}/1.jpg": jpeg(split + name) for name in ("cat", "dog")}))
    project.write("one.tgz", tarred(files_of("a caption table")))

    project.init("parts")
    project.build()
    assert (project.release().splits, project.release().classes) == ({"train": 2, "validation": 2}, ["cat", "dog"])

    project.init("one.tgz")
    said = project.run("build", project.spec, "--force").stdout
    assert project.images() == [jpeg("Images/1.jpg")] * 2
    assert "the pictures that no row names (1): Images/2.jpg" in said


def test_a_stray_that_comes_later_changes_no_other_row(project):
    for name in ("train/cat/1.jpg", "train/dog/2.jpg"):
        project.write(f"in/pets/{name}", jpeg(name))
    project.init("in")
    before = project.rows()

    for name in ("a.jpg", "b.jpg", "old/c.jpg", "old/x/y/d.jpg", "pets/e.jpg"):
        project.write(f"in/{name}", jpeg(name))

    assert [row for row in project.rows() if not row.reason] == before
    assert [row.detail for row in project.rows() if row.reason] == ["it is in no split's folder of `source.layout`"] * 5


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("kohya", '`layout: "img/{repeats}_{label}"`'),
        ("numbered shards", "`json_files: true`"),
        ("masks beside the pictures", '`ignore: ["*-masklabel.png"]`'),
        ("years on the splits", '`layout: "images/{split}"`'),
    ],
)
def test_a_folder_of_no_plain_shape_is_refused_with_the_keys_to_add(project, name, advice):
    for path, data in files_of(name).items():
        project.write(f"in/{path}", data)

    with pytest.raises(InputError, match=re.escape(advice)):
        project.rows(kind="folder", path="in")


def test_every_file_of_a_random_folder_is_a_row_or_is_counted(project):
    chance = random.Random(3)
    stems, kinds = ["a", "b", "a.b", ".c", "a_mask"], [".jpg", ".PNG", ".dat", "", ".txt", ".json", ".md"]
    for number in range(25):
        names = {
            chance.choice(["", "x/", "train/", ".h/"]) + chance.choice(stems) + chance.choice(kinds) for _ in range(12)
        }
        pictures = {name for name in names if not name.endswith((".txt", ".json", ".md"))} | {"sure.jpg"}
        for name in names | pictures:
            project.write(f"in{number}/{name}", jpeg(1) if name in pictures else "{}")
        project.init(f"in{number}")

        rows = project.rows()

        counted = [
            each for each in project.source.warnings if each.startswith("passed over") and "pictures" in each[:40]
        ]
        named_so = {name for name in pictures if name.endswith((".jpg", ".PNG")) or "/." not in f"/{name}"}
        assert len(rows) + sum(int(each.split("(")[1].split(")")[0]) for each in counted) == len(named_so)


def test_the_summary_counts_other_files_and_rows_without_a_caption(project):
    for name, data in {"1.jpg": jpeg(1), "1.txt": "one", "2.jpg": jpeg(2), "a.md": "", "b.md": "", "c.zip": ""}.items():
        project.write(f"in/{name}", data)

    said = project.run("build", project.configure(source={"kind": "folder", "path": "in"}).spec).stdout

    assert "Kept rows with no caption: 1 of 2" in said
    assert "passed over other files (3): a.md and 1 more .md, c.zip; to read the pictures in archives" in said


@pytest.mark.slow_cases
@pytest.mark.parametrize("target", ["in", "in.tar", "in.zip"])
def test_names_and_captions_that_are_not_utf_8(project, target):
    name = os.fsdecode("кот".encode("cp1251"))
    files = {
        f"{name}/1.jpg": jpeg(1),
        f"{name}/1.txt": "серый кот".encode("cp1251"),
        "b/2.jpg": jpeg(2),
        "b/2.txt": "пёс".encode("utf-8-sig"),
    }
    for path, data in files.items():
        project.write(f"in/{path}", data)
    project.write("in.tar", tarred(files, "w"))
    project.write(
        "in.zip", zipped({n.replace(name, "QQQ"): d for n, d in files.items()}).replace(b"QQQ", os.fsencode(name))
    )

    project.configure(source={"kind": "folder", "path": target}).build()
    assert [(line["ref"], line["text"]) for line in project.index()] == [
        ("b/2.jpg", "пёс"),
        ("\\xea\\xee\\xf2/1.jpg", None),
    ]
    assert "set `source.encoding`" in project.index()[1]["detail"]

    project.configure(source={"kind": "folder", "path": target, "encoding": "cp1251"}).build()
    assert [line["text"] for line in project.index()] == ["пёс", "серый кот"]
    assert (project.release().classes, project.images()) == (["b", "кот"], [jpeg(2), jpeg(1)])


def test_init_names_the_keys_for_a_table_whose_pictures_are_elsewhere(project):
    path = project.write("lists/rows.csv", "image,caption\n1.jpg,one\n")

    assert "`source.images`" in project.run("init", path, "--out", project.folder / "new.yaml", status=2).stderr
