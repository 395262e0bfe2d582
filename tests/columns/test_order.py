"""Which rows each signal is computed for."""

import pytest

from prep_ops.airflow import operators
from prep_ops.corpus.run import newest_run
from prep_ops.steps.validate import validate
from tests.support.functions import Functions, own, wide
from tests.support.operators import execute
from tests.support.project import Project

CODE = """
def length(texts):
    note("length", texts)
    return [len(text) for text in texts]

def cheap(images):
    note("cheap", images)
    return [image.width for image in images]

def costly(images):
    note("costly", images)
    return [image.width % 10 for image in images]

def last(images, costly):
    note("last", images)
    return [each + 0.5 for each in costly]
"""
SIGNALS = {
    "last": own("last"),
    "costly": own("costly", runs_on="model"),
    "cheap": own("cheap"),
    "length": own("length"),
}
WHERE = {"even": "costly != 3", "wide": "cheap > 41", "said": "length > 2"}
CAPTIONS = ["no", "one", "two", "three", "four", "five"]


@pytest.fixture
def functions(project, listed):
    listed([*map(wide, range(40, 45)), wide(44)], caption=CAPTIONS)
    project.configure(signals=SIGNALS, filters={"where": WHERE}, dedupe="exact", gates={"max_shrink": 1}, part_size=2)
    return Functions(project, CODE)


def signals(project):
    return [(line["rule"], *(line[name] for name in reversed(SIGNALS))) for line in project.index()]


@pytest.mark.scenario
def test_cheap_work_comes_first_and_a_looser_rule_computes_just_the_rows_that_return(any_store, site, functions):
    project = any_store
    assert project.json("plan", project.spec)["values_to_compute"] == {"last": 6, "costly": 6, "cheap": 6, "length": 6}

    project.build()

    assert functions.calls() == {
        "length": sorted(CAPTIONS),
        "cheap": [41, 42, 43, 44],
        "costly": [42, 43, 44],
        "last": [42, 44],
    }
    assert "/0.jpg" not in site.take_requests()
    assert (first := signals(project)) == [
        ("said", 2, None, None, None),
        ("wide", 3, 41, None, None),
        (None, 3, 42, 2, 2.5),
        ("even", 5, 43, 3, None),
        (None, 4, 44, 4, 4.5),
        ("dedupe", 4, 44, 4, None),
    ]

    project.configure(filters={"where": WHERE | {"wide": "cheap > 0"}})
    assert "at most: cheap 0, costly 1, last 1, length 0" in project.run("plan", project.spec).stdout
    project.build()
    assert (functions.calls(), site.take_requests()) == ({"costly": [41], "last": [41]}, [])

    project.configure(filters={"where": WHERE | {"said": "length > 0"}}).build()
    assert (functions.calls(), site.take_requests()) == ({"cheap": [40]}, ["/0.jpg"])

    # What the store happens to hold makes no difference to a release.
    project.configure(filters={"where": WHERE}, shards=None).build()
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    project.build()
    assert (signals(project), functions.calls()) == (first, {})
    project.run("verify", "cats", "--all")


@pytest.mark.scenario
def test_the_tasks_of_a_dag_fetch_only_what_the_text_s_rules_leave(project, site, functions):
    batches, pushed = execute(operators.PlanCorpusOperator, spec=str(project.spec), store=project.store)
    run = pushed["run"]
    for batch in execute(operators.FindMissingValuesOperator, run=run, level="texts")[0]:
        execute(operators.ComputeValuesOperator, run=run, level="texts", batch=batch)

    fewer = [execute(operators.PlanDownloadsOperator, run=run)[0] for _ in range(2)]
    for batch in fewer[0]:
        execute(operators.DownloadSubsetOperator, run=run, batch=batch)

    assert (fewer[0] == fewer[1] == batches, site.take_requests()) == (True, [f"/{at}.jpg" for at in range(1, 6)])


def test_parts_that_a_rule_has_thinned_are_merged_and_the_next_night_is_quiet(project, site, listed):
    listed([wide(40 + at) for at in range(8)], caption=["an English caption", "une légende en français"] * 4)
    project.configure(
        signals={"lang": {"kind": "language"}}, filters={"where": {"english": "lang = 'en'"}}, part_size=2
    )

    report = project.build()

    assert (report["rows"]["kept"], len(site.take_requests()), len(project.corpus.names("records/pack"))) == (4, 4, 2)
    assert [line["lang"] for line in project.index()] == ["en", "fr"] * 4
    project.build()
    assert newest_run(project.corpus).repeats


@pytest.mark.scenario
def test_a_corpus_under_a_new_name_copies_values_and_keeps_them_without_their_owner(project, functions):
    project.build()
    functions.calls()
    other = Project(project.folder, "dogs").configure(**project.settings | {"name": "dogs"})
    other.configure(filters={"where": WHERE | {"even": "costly > 0"}})
    assert other.json("plan", other.spec)["values_to_compute"]["length"] == 0

    other.build()
    project.run("delete", "cats", "--yes")

    assert (functions.calls(), [line["last"] for line in other.index()]) == (
        {"last": [43]},
        [None, None, 2.5, 3.5, 4.5, None],
    )
    other.run("verify", "dogs", "--all")


def test_a_picture_that_a_filter_on_its_sides_drops_is_resized_only_when_it_returns(project, listed):
    listed([wide(20), wide(40), wide(100)])
    project.configure(filters={"min_side": 25, "max_aspect_ratio": 3})

    assert project.build()["work"]["resized"] == 1
    assert project.configure(filters={"min_side": 25}).build()["work"]["resized"] == 1
    assert project.configure(filters={}).build()["work"]["resized"] == 1
    assert len(project.images(16)) == 3


@pytest.mark.scenario
def test_a_row_that_returns_through_a_takedown_during_the_build_gets_its_values(project, listed, monkeypatch):
    Functions(project, CODE)
    urls = listed([wide(40), wide(41), wide(42)])
    project.build()
    child = Project(project.folder, "few")
    child.configure(source={"kind": "corpora", "from": ["cats"]}, sample={"count": 2}, signals={"n": own("cheap")})
    child.build()
    gone = next(line["ref"] for line in child.index() if line["fate"] == "kept")
    child.configure(description="again", shards=None)
    real = validate.validate

    def validate_after_a_takedown(*arguments):
        monkeypatch.setattr(validate, "validate", real)
        child.run("takedown", "few", gone)
        real(*arguments)

    monkeypatch.setattr(validate, "validate", validate_after_a_takedown)
    child.build()

    assert [line["n"] for line in child.index()] == [None if url == gone else 40 + at for at, url in enumerate(urls)]
