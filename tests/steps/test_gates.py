"""Nights that lose a split, a class or their captions, and classes that keep their numbers."""

import pytest

from tests.support.pictures import jpeg

SOURCE = {"kind": "manifest", "path": "list.csv", "images": "photos", "label_column": "kind", "split_column": "split"}


@pytest.fixture
def tonight(project):
    """Writes 24 rows, of which the last two are the only ants and the two before are the only test rows."""

    def write(rows=range(24), caption=lambda row: f"picture {row}", kinds=("cat", "dog", "ant"), **settings):
        lines = [
            f"{row}.jpg,{caption(row)},{kinds[2 if row >= 22 else row % 2]},{'test' if row in (20, 21) else 'train'}\n"
            for row in rows
        ]
        project.write("list.csv", "file_name,caption,kind,split\n" + "".join(lines))
        return project.configure(source=SOURCE, resized=None, shards=None, **settings)

    for row in range(24):
        project.write(f"photos/{row}.jpg", jpeg(row))
    return write


def refusal(project):
    return project.run("build", project.spec, "--workers", 1, status=1).output


def test_a_night_that_loses_a_split_a_class_or_its_captions_is_stopped(tonight):
    good = tonight().build()["release"]

    assert "max_split_loss: test has 0 rows where latest has 2" in refusal(tonight([*range(20), 22, 23]))
    assert "max_class_loss: 1 of latest's 3 classes would have no row, such as 'ant'" in refusal(tonight(range(22)))
    assert "max_caption_collapse: 100.0% of the captions" in refusal(project := tonight(caption=lambda _: "None"))
    assert project.release().id == good


def test_rules_that_leave_no_row_are_named_as_the_cause(tonight):
    said = refusal(tonight(range(3), filters={"min_text_length": 100}))

    assert "min_yield: no row is left, since all 3 were dropped on purpose" in said


def test_a_new_class_does_not_renumber_the_others(tonight):
    tonight(range(22)).build()

    said = refusal(tonight())
    (project := tonight(classes=["cat", "dog"])).build()

    assert "'cat' would be class 1 where latest has it as 0" in said and 'classes: ["cat", "dog"]' in said
    assert project.release().classes == ["cat", "dog", "ant"]
    assert list(project.release().to_datasets()["train"]["label"]) == [0, 1] * 10 + [2, 2]


@pytest.mark.parametrize(
    ("kinds", "classes", "warnings"),
    [
        (("caf\u00e9", "cafe\u0301", "caf\u00e9\u00a0"), ["caf\u00e9"], 0),
        (("sea  lion", "sea lion", "ant"), ["ant", "sea lion"], 0),
        (("a", "A", "b"), ["A", "a", "b"], 1),
    ],
)
def test_spellings_are_one_class_only_where_that_is_certain(tonight, kinds, classes, warnings):
    report = (project := tonight(kinds=kinds)).build()

    assert project.release().classes == classes
    assert (
        sum("spelled nearly alike, and count as different: 'A' and 'a'" in each for each in report["warnings"])
        == warnings
    )


def test_a_word_among_class_numbers_is_refused_until_the_spec_lists_the_classes(tonight):
    project = tonight(kinds=("2", "10", "unsure"))

    assert "most labels are class numbers, but 'unsure' is not" in project.run("build", project.spec, status=2).stderr
    project.configure(classes=[2, 10]).build()
    assert project.release().classes == ["2", "10", "unsure"]
