"""No command replaces or deletes what it did not write, and no build reads what it wrote."""

import pytest

from tests.support.pictures import jpeg
from tests.support.project import Project, files_in
from tests.support.shared import shared


@shared
def built(project):
    for number in range(4):
        project.write(f"photos/{('train', 'test')[number % 2]}/{number}.jpg", jpeg(number))
    project.configure(source={"kind": "folder", "path": "photos"}).build()
    return project


def export(project, format, *more, name="cats", **options):
    return project.run("export", name, "--format", format, "--out", project.folder / "out", *more, **options)


def test_an_export_carries_over_what_was_added_and_an_edited_card(built):
    export(built, "parquet")
    mine = {"README.md": b"my card", "data/notes.txt": b"mine", ".git/HEAD": b"main"}
    for name, data in mine.items():
        built.write(f"out/{name}", data)

    export(built, "parquet", "--size", 16)

    assert mine.items() <= files_in(built.folder / "out").items()


@pytest.mark.parametrize(("format", "pattern"), [("imagefolder", "*/metadata.jsonl"), ("webdataset", "*.tar")])
def test_an_edited_file_of_rows_stops_the_export(built, format, pattern):
    export(built, format)
    (edited := next((built.folder / "out").glob(pattern))).write_bytes(b"mended")

    assert f"{edited} was added or edited" in export(built, format, status=2).stderr
    assert edited.read_bytes() == b"mended"


def test_an_export_replaces_no_other_split_or_corpus(built):
    export(built, "webdataset", "--split", "train")
    before = files_in(built.folder / "out")
    Project(built.folder, "dogs").configure(source={"kind": "folder", "path": "photos"}).build()

    assert "holds an export of the split train" in export(built, "webdataset", "--split", "test", status=2).stderr
    assert "holds an export of cats" in export(built, "webdataset", name="dogs", status=2).stderr
    assert files_in(built.folder / "out") == before


def test_a_command_s_file_replaces_only_its_own(built):
    commands = {"a.csv": ["rows", "cats"], "a.html": ["report", "cats"], "a.jpg": ["show", "cats", 1]}
    for name, command in commands.items():
        theirs = built.write(f"theirs/{name}", b"mine")
        assert "was not written by prep-ops" in built.run(*command, "--out", theirs, status=2).stderr
        for _ in range(2):
            built.run(*command, "--out", built.folder / name)
        assert "was added or edited" in built.run(*command, "--out", built.write(name, b"mine"), status=2).stderr

    assert files_in(built.folder / "theirs") == dict.fromkeys(commands, b"mine")


def test_the_lmdb_command_leaves_another_database(built):
    theirs = built.write("faces/data.mdb", b"mine")

    built.run("lmdb", "--out", theirs.parent, "--size", 16, built.folder / "photos", status=2)

    assert files_in(theirs.parent) == {"data.mdb": b"mine"}


def test_upkeep_leaves_other_files_in_a_corpus_s_folder(built):
    mine = {"notes.txt": b"a", "tables/mine.parquet": b"b"}
    for name, data in mine.items():
        built.write(f"store/cats/{name}", data)

    built.run("gc", "cats", "--keep-days", 0)
    built.run("delete", "cats", "--yes")

    assert files_in(built.folder / "store/cats") == mine


def test_a_corpus_is_not_built_into_the_folder_that_it_is_named_after(project):
    project.write("cats/a.jpg", jpeg(1))
    project.configure(source={"kind": "folder", "path": "cats"})

    assert "is no file of a corpus" in project.run("build", project.spec, store=str(project.folder), status=2).stderr
    assert list(files_in(project.folder / "cats")) == ["a.jpg"]


def test_another_source_under_the_same_name_replaces_nothing(built):
    other = Project(built.folder / "elsewhere")
    for number in range(4):
        other.write(f"dogs/{('train', 'test')[number % 2]}/{number}.jpg", jpeg(10 + number))
    other.configure(source={"kind": "folder", "path": "dogs"}).build()
    before = built.release().id

    assert "same_source" in other.run("build", other.spec, store=built.store, status=1).output
    assert "has another corpus called cats" in other.run("pull", "cats", "--to", built.store, status=2).stderr
    assert built.release().id == before

    (built.folder / "photos").rename(built.folder / "moved")
    built.write("moved/train/4.jpg", jpeg(4))
    assert built.configure(source={"kind": "folder", "path": "moved"}).build()["rows"]["kept"] == 5


def test_a_build_reads_neither_its_store_nor_its_exports(project):
    for number in range(3):
        project.write(f"{number}.jpg", jpeg(number))
    project.configure(source={"kind": "folder", "path": "."}, exports=[{"format": "imagefolder", "out": "out"}]).build()
    project.run("show", "cats", 1, "--out", project.folder / "shown.jpg")
    project.write("3.jpg", jpeg(3))

    project.build()

    assert [line["ref"] for line in project.index()] == [f"{number}.jpg" for number in range(4)]


@pytest.mark.parametrize(
    ("outs", "message"), [(["tars", "tars/"], "would replace each other"), (["."], "would read its own export")]
)
def test_a_spec_whose_exports_clash_is_refused(project, outs, message):
    project.configure(exports=[{"format": "webdataset", "out": out} for out in outs])

    assert message in project.run("build", project.spec, status=2).stderr
