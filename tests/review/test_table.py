"""`prep-ops review --file`, with tables as people save them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.pictures import jpeg
from tests.support.project import Project

CLEAN = [("cat/0.jpg", "drop", "", ""), ("cat/1.jpg", "", "café, at night", ""), ("dog/2.jpg", "keep", "", "cat")]
HEADER = ("ref", "verdict", "caption", "label")


@pytest.fixture(scope="module")
def cats(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("marks"))
    for number, (name, *_) in enumerate(CLEAN):
        project.write(f"pictures/{name}", jpeg(number))
    project.configure(source={"kind": "folder", "path": "pictures"}, shards=None).build()
    return project


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(f'"{cell}"' if separator in cell else cell for cell in row) + end for row in rows)


def parquet(rows):
    pq.write_table(
        pa.table([[cell or None for cell in each] for each in zip(*rows, strict=True)], HEADER),
        sink := pa.BufferOutputStream(),
    )
    return sink.getvalue().to_pybytes()


SAVED = {
    "clean.csv": text([HEADER, *CLEAN]),
    "semicolons.csv": text([HEADER, *CLEAN], ";", "\r\n").encode("utf-8-sig"),
    "unicode.txt": text([HEADER, *CLEAN], "\t", "\r\n").encode("utf-16"),
    "titled.csv": "Marks of May,,,\n,,,\n" + text([HEADER, CLEAN[0], ("",) * 4, *CLEAN[1:]]) + "\n\n",
    "capitals.csv": text(
        [
            ("File Name", " Verdict", "CAPTION", "Label"),
            ("./cat/0.jpg", " DROP ", "", ""),
            CLEAN[1],
            ("dog/2.jpg", "Keep", "", "0.0"),
        ]
    ),
    "twice.csv": text([(*HEADER, "notes"), *((*row, "seen") for row in CLEAN * 2)]),
    "lines.jsonl": "".join(json.dumps({k: v for k, v in zip(HEADER, row, strict=True) if v}) + "\n" for row in CLEAN),
    "table.parquet": parquet(CLEAN),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_gives_the_same_decision_however_it_was_saved(cats, name):
    (made,) = cats.json("review", "cats", "--file", cats.write(name, SAVED[name]))["decisions"]

    (listed,) = (each for each in cats.json("review", "cats")["decisions"] if each["id"] == made["id"])
    assert [tuple(line.get(key, "") for key in HEADER) for line in listed["lines"]] == CLEAN
    assert made["summary"] == "drop 1, caption 1, keep 1, label 1"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("ref,verdict\ncat/0.jpg,drop\ncat/1.jpg,maybe", "line 3: the verdict 'maybe' is not"),
        ("ref,label\ncat/0.jpg,dgo", "no class 'dgo'; did you mean 'dog'"),
        ("ref,verdict\ncat/0.jpg,drop\ncat/1.jpg,\ncat/0.jpg,keep", "lines 2 and 4 give one picture two verdicts"),
        ("ref,decision\ncat/0.jpg,drop", "no line has a verdict, a caption or a label"),
        ("ref,verdict\nother/0.jpg,drop", "no line names a row of cats@"),
        ("picture_no,verdict\n1,drop", "no column is called ref, id or sha256"),
        ("ref,verdict\n,drop", "line 2: it has no ref"),
    ],
)
def test_a_wrong_table_is_refused_whole(cats, table, message):
    before = cats.corpus.names("decisions")

    assert message in cats.run("review", "cats", "--file", cats.write("wrong.csv", table), status=2).stderr
    assert cats.corpus.names("decisions") == before


def test_a_verdict_added_to_the_rows_or_to_the_list_decides_nothing_else(tmp_path):
    project = Project(tmp_path)
    listed = [(f"{number}.jpg", f"picture {number}", name) for number, name in enumerate(["1", "2", "3"])]
    for number, (name, caption, label) in enumerate(listed):
        project.write(f"pictures/{label}/{name}", jpeg(number))
        project.write(f"pictures/{label}/{number}.txt", caption)
    project.configure(source={"kind": "folder", "path": "pictures", "layout": "{label}"}, shards=None).build()
    written = project.run("rows", "cats", "--format", "csv").stdout.splitlines()
    verdicts = ["verdict", "", "drop", ""]
    own = [("file", "caption", "label"), *((f"{label}/{name}", caption, label) for name, caption, label in listed)]

    assert project.json("review", "cats", "--file", project.write("same.csv", text(own)))["decisions"] == []
    for lines in written, text(own).splitlines():
        table = project.write("marks.csv", "\n".join(map(",".join, zip(lines, verdicts, strict=True))))
        (made,) = project.json("review", "cats", "--file", table)["decisions"]
        assert made["summary"] == "drop 1"
