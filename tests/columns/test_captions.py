"""Captions that signals make."""

import json
from collections import Counter

import pytest

from prep_ops.torch import CaptionDataset, dataloaders
from tests.support.damage import all_text
from tests.support.functions import Functions, own, wide
from tests.support.project import Project

CODE = """
def recap(images, prompt):
    note("recap", images)
    return [f"{prompt} {image.width}" if image.width != 41 else None for image in images]

def shouted(recap):
    note("shouted", [each or "" for each in recap])
    return [each and each.upper() for each in recap]

def said(texts):
    note("said", texts)
    return [f"<{text}>" for text in texts]
"""


def signals(prompt):
    return {"recap": own("recap", arguments={"prompt": prompt}), "shouted": own("shouted"), "said": own("said")}


@pytest.fixture
def functions(project, listed):
    listed([wide(40), wide(41), wide(42)], caption=["first", "second", ""])
    project.configure(signals=signals("wide"), captions={"mix": {"text": 1, "recap": 3}})
    return Functions(project, CODE)


def texts(project):
    return list(project.release().to_datasets()["train"]["text"])


@pytest.mark.scenario
def test_a_signal_can_be_the_caption_and_a_new_prompt_computes_only_what_follows_from_it(project, functions):
    exports = [{"format": "imagefolder", "out": "out"}]
    project.configure(captions={"from": "coalesce(recap, text)"}, exports=exports).build()
    assert texts(project) == ["wide 40", "second", "wide 42"]
    assert [(line["text"], line["said"]) for line in project.index()[:2]] == [
        ("first", "<first>"),
        ("second", "<second>"),
    ]
    functions.calls()

    report = project.configure(signals=signals("broad")).build()

    assert functions.calls() == {"recap": [40, 41, 42], "shouted": ["broad 40", "broad 42"]}
    assert (report["published"], report["without_caption"], texts(project)) == (
        True,
        0,
        ["broad 40", "second", "broad 42"],
    )
    assert json.loads((project.folder / "out/train/metadata.jsonl").read_text().splitlines()[0])["text"] == "broad 40"
    project.configure(captions={"from": "shouted"}, gates={"max_caption_loss": 1}).build()
    assert (functions.calls(), texts(project)) == ({}, ["BROAD 40", "", "BROAD 42"])


@pytest.mark.scenario
def test_loaders_draw_a_caption_by_weight_seed_and_epoch(any_store, functions):
    any_store.build()
    release, dataset = any_store.release(), CaptionDataset(any_store.release(), images=False, signals=[], seed=7)

    def drawn(epoch):
        dataset.set_epoch(epoch)
        return [dataset[at]["text"] for at in range(3)]

    counts = Counter(text for epoch in range(400) for text in drawn(epoch))
    assert (counts["second"], counts["wide 42"], counts["first"] + counts["wide 40"]) == (400, 400, 400)
    assert 70 < counts["first"] < 130

    def epochs(seed, **options):
        loader = dataloaders(release, batch_size=3, size=16, seed=seed, **options)[0]
        return [sorted(text for batch in loader for text in batch["text"]) for _ in range(12)]

    expected = [sorted(drawn(epoch)) for epoch in range(12)]
    assert epochs(7) == epochs(7, num_workers=1, persistent_workers=True) == expected != epochs(8)


@pytest.mark.scenario
def test_a_child_has_its_parents_captions_unless_they_differ(project, functions):
    project.build()
    child = Project(project.folder, "child").configure(source={"kind": "corpora", "from": ["cats"]})
    child.build()
    assert texts(child) == texts(project) == ["wide 40", "second", "wide 42"]

    Project(project.folder, "plain").configure(source=project.settings["source"]).build()
    child.configure(source={"kind": "corpora", "from": ["cats", "plain"]})
    assert "in different ways" in child.build(status=2)["error"]
    child.configure(captions={"from": "coalesce(shouted, text)"}).build()
    assert texts(child) == ["WIDE 40", "second", "WIDE 42"] * 2  # Values are found by content.


@pytest.mark.scenario
def test_a_purge_erases_what_was_made_of_a_caption_unless_another_row_has_it(project, listed, functions):
    urls = listed([wide(40), wide(42), wide(43), wide(44)], caption=["a private matter", "shared", "shared", "other"])
    project.build()
    child = Project(project.folder, "child").configure(source={"kind": "corpora", "from": ["cats"]})
    child.build()
    functions.calls()

    project.run("takedown", "cats", urls[0], urls[1], "--purge")

    stored = all_text(project.store)
    assert [
        each for each in ("private matter", "wide 40", "WIDE 40", "WIDE 42", "<shared>", "WIDE 43") if each in stored
    ] == [
        "<shared>",
        "WIDE 43",
    ]
    for each in (project, child):
        each.run("gc", each.name, "--keep-last", 1, "--keep-days", 0)
        assert (each.build()["rows"]["kept"], functions.calls(), each.index()[2]["said"]) == (2, {}, "<shared>")


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        ({"mix": {"recaps": 1}}, "did you mean 'recap'"),
        ({"from": "recap", "mix": {"text": 1}}, "name recap in `mix`"),
        ({"mix": {"text": 0}}, "captions.mix"),
    ],
)
def test_a_mistake_is_refused_by_the_plan(project, functions, captions, message):
    assert message in project.configure(captions=captions).run("plan", project.spec, status=2).stderr
