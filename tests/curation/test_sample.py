"""Samples of any corpus: caps, balance, and the weights of a union."""

import json
from collections import Counter

import pytest

from tests.support.functions import Functions, own
from tests.support.pictures import jpeg
from tests.support.project import Project

SIZES = {"cat": 60, "dog": 12, "fox": 4}


def write_classes(project, sizes=SIZES, folder="pictures"):
    for number, (name, size) in enumerate(sizes.items()):
        for at in range(size):
            project.write(f"{folder}/{name}/{at}.jpg", jpeg(1000 * number + at, (8, 8)))
    project.configure(
        source={"kind": "folder", "path": folder},
        resized=None,
        shards=None,
        gates={"max_shrink": 1, "max_class_loss": 1},
    )


def kept(project):
    return {line["ref"] for line in project.index() if line["fate"] == "kept"}


def classes(project):
    return Counter(ref.partition("/")[0] for ref in kept(project))


@pytest.mark.parametrize(
    ("sample", "counts", "detail"),
    [
        ({"cap": {"label": 10}}, (10, 10, 4), "sample: over the cap of 10 for label cat"),
        ({"balance": "label"}, (4, 4, 4), "sample: enough rows have label cat"),
        ({"balance": "label", "count": 22}, (9, 9, 4), "sample: enough rows have label cat"),
        ({"balance": "label", "share": 0.5}, (22, 12, 4), "sample: enough rows have label cat"),
        (
            {"balance": "label", "count": 70, "cap": {"label": 20}},
            (20, 12, 4),
            "sample: over the cap of 20 for label cat",
        ),
        (
            {"balance": "ref LIKE 'cat%'", "cap": {"label": 50}},
            (16, 12, 4),
            "sample: enough rows have ref LIKE 'cat%' true",
        ),
    ],
)
def test_groups_are_capped_and_balanced_and_each_row_that_goes_says_why(project, sample, counts, detail):
    write_classes(project)

    project.configure(sample=sample).build()

    assert tuple(map(classes(project).get, SIZES)) == counts
    gone = [line for line in project.index() if line["fate"] != "kept"]
    assert {(line["fate"], line["rule"]) for line in gone} == {("filtered", "sample")} and detail in {
        line["detail"] for line in gone
    }


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    "sample", [{"count": 200}, {"share": 0.5}, {"balance": "label", "count": 200}, {"cap": {"label": 100}}]
)
def test_a_small_refresh_changes_as_little_of_the_sample(project, sample):
    write_classes(project, {"cat": 300, "dog": 100})
    project.configure(sample=sample).build()
    before = kept(project)

    write_classes(project, {"cat": 303, "dog": 101})
    project.build()

    assert len(before - kept(project)) <= 4 and len(kept(project) - before) <= 4
    project.configure(sample=sample | {"seed": 1}).build()
    assert len(before - kept(project)) > 40


def test_hosts_are_a_column_unless_the_list_has_its_own(project, site):
    urls = [site.add(f"/{at}.jpg", jpeg(at)) for at in range(6)]
    urls[4:] = [url.replace("127.0.0.1", "LOCALHOST") for url in urls[4:]]
    project.write_list((url, "a") for url in urls)

    project.configure(sample={"cap": {"host": 3}}, gates={"max_shrink": 1}).build()
    assert project.fates().count("kept") == 5 and project.fates()[4:] == ["kept", "kept"]
    project.configure(sample=None, filters={"where": {"named": "host LIKE 'localhost:%'"}}).build()
    assert project.fates() == ["filtered"] * 4 + ["kept"] * 2

    project.write("list.tsv", f"url\thost\n{urls[0]}\tlocalhost:80\n{urls[5]}\tflickr\n")
    project.build("--force")
    assert project.fates() == ["kept", "filtered"]


@pytest.mark.scenario
def test_a_signal_is_balanced_and_later_ones_see_only_the_sample(project):
    write_classes(project)
    functions = Functions(
        project,
        """
        def what(ref):
            return [{"label": each[0], "score": len(each)} for each in ref]

        def late(images):
            note("late", images)
            return [1] * len(images)
        """,
    )
    project.configure(signals={"what": own("what"), "late": own("late")}, sample={"balance": "what.label"})
    assert project.json("plan", project.spec)["values_to_compute"]["what"] == 76

    project.build()

    assert (classes(project), len(functions.calls()["late"])) == (dict.fromkeys(SIZES, 4), 12)
    assert not project.configure(sample={"balance": "what"}).build()["published"]


def test_a_union_weighs_its_parents_and_keeps_the_proportions_when_one_runs_out(project):
    for name, size in (("cats", 60), ("dogs", 12)):
        write_classes(
            parent := Project(project.folder, name), {"other": 0, name: size} if name == "dogs" else {name: size}, name
        )
        parent.build()
    Project(project.folder, "pets").configure(source={"kind": "corpora", "from": ["dogs"]}, resized=None).build()
    union = Project(project.folder, "mix")
    union.configure(source={"kind": "corpora", "from": ["cats", "pets"]}, resized=None, gates={"max_shrink": 1})

    for count, expected in ((20, (15, 5)), (None, (36, 12)), (70, (36, 12))):
        union.configure(sample={"weights": {"cats": 0.75, "pets": 0.25}, "count": count}).build()
        assert (
            tuple(
                Counter(json.loads(line["meta"])["corpus"] for line in union.index() if line["fate"] == "kept").values()
            )
            == expected
        )
    assert "sample: enough rows have the parent cats" in {line["detail"] for line in union.index()}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sample": {"cap": {"hots": 1}}}, "did you mean 'host'"),
        ({"sample": {"seed": 1}}, "give `share`, `count`"),
        ({"sample": {"weights": {"cats": 1}}}, "must name each parent"),
        ({"source": {"kind": "corpora", "from": ["dogs"], "sample": {"count": 1}}}, "source.sample"),
    ],
)
def test_a_mistake_is_refused(project, keys, message):
    write_classes(project, {"cat": 1})

    assert message in project.configure(**keys).run("plan", project.spec, status=2).stderr
