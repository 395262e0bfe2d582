"""The guide "Choosing by meaning", on cuts from the photographs that come with scikit-image, with its real model."""

import random
import re
from collections import Counter

import numpy as np
import pytest
import yaml
from PIL import Image
from skimage import data as photographs

import prep_ops
from prep_ops.columns.signals.clusters import small_centres
from prep_ops.corpus.records import CentresRecord
from tests.models.conftest import DINO
from tests.support.browsing import client_of, link_to, shown, text_of
from tests.support.pictures import encoded
from tests.support.project import ROOT, Project

pytestmark = pytest.mark.models
SPEC, BALANCE, *_ = map(yaml.safe_load, re.findall("```yaml\n(.*?)```", (ROOT / "docs/choosing.md").read_text(), re.S))
SUBJECTS = {"chelsea": 20, "coffee": 2, "rocket": 2}


def write_cuts(project, counts):
    for subject, count in counts.items():
        image, chance = Image.fromarray(getattr(photographs, subject)()), random.Random(subject)
        for at in range(count):
            left, top, right, bottom = (chance.randrange(40) for _ in range(4))
            cut = image.crop((left, top, image.width - right, image.height - bottom))
            project.write(f"photos/{subject}-{at}.jpg", encoded(cut))


def subject_of(row):
    return row["ref"].partition("-")[0]


def kept(project):
    return Counter(subject_of(line) for line in project.index() if line["fate"] == "kept")


def photos(project, **keys):
    signals = SPEC["signals"] | {"subject": {"kind": "cluster", "embedding": "meaning", "clusters": 3}}
    settings = {"source": SPEC["source"], "signals": signals, "shards": None, "gates": {"max_shrink": 1}}
    return project.configure(**settings | keys)


@pytest.mark.timeout(600)
def test_the_guide_searches_balances_and_keeps_its_centres(project):
    write_cuts(project, SUBJECTS)
    photos(project).build()

    rows = project.json("search", "cats", "--text", "a cup of coffee", "--count", 3)["rows"]
    assert [subject_of(row) == "coffee" for row in rows] == [True, True, False]
    assert rows[0]["similarity"] >= rows[1]["similarity"] > rows[2]["similarity"]
    by_file, by_row = (
        prep_ops.search("cats", like=like, count=99, store=project.store)
        for like in (project.folder / "photos/rocket-1.jpg", "rocket-1.jpg")
    )
    assert [row["ref"] for row in by_file[:2]] == [row["ref"] for row in by_row[:2]] == ["rocket-1.jpg", "rocket-0.jpg"]
    contents = project.release()._contents
    lines = list(contents.kept_lines("train"))
    vectors = {line["ref"]: contents.signals([line], ["meaning"])[0]["meaning"] for line in lines}
    exact = {ref: float(np.dot(vector, vectors["rocket-1.jpg"])) for ref, vector in vectors.items()}
    assert {row["ref"]: row["similarity"] for row in by_row} == pytest.approx(exact, abs=1e-5)

    client, home = client_of(project), f"/corpora/cats/builds/{project.release().id}"
    assert set(shown(found := client.get(f"{home}/gallery?about=a+rocket+on+its+pad"))[:2]) == {22, 23}
    assert shown(client.get(link_to(found, "more like this")))[:2] == shown(found)[:2]
    assert re.findall(r": (\d+) kept", text_of(client.get(f"{home}/clusters"))) == ["20", "2", "2"]

    assert project.configure(**BALANCE).build()["work"].get("measured", 0) == 0
    assert kept(project) == dict.fromkeys(SUBJECTS, 2)
    page = client.get(f"/corpora/cats/builds/{project.release().id}/clusters")
    assert "2 kept of 20 rows" in text_of(page) and len(shown(client.get(link_to(page, "20 rows")))) == 20

    numbers = {line["ref"]: line["subject"]["number"] for line in project.index()}
    write_cuts(project, SUBJECTS | {"coffee": 3, "rocket": 3})
    assert project.build()["work"]["measured"] == 4
    project.run("gc", "cats")
    assert numbers.items() < {line["ref"]: line["subject"]["number"] for line in project.index()}.items()
    assert (kept(project), len(list(project.corpus.records(CentresRecord)))) == (dict.fromkeys(SUBJECTS, 3), 1)

    project.settings["signals"]["subject"]["version"] = "2"
    assert project.configure().build()["work"]["measured"] == 26
    assert (kept(project), len(list(project.corpus.records(CentresRecord)))) == (dict.fromkeys(SUBJECTS, 3), 2)

    labels = {"chelsea": "a cat", "coffee": "a cup of coffee", "rocket": "a rocket"}
    project.settings["signals"]["subject"] = SPEC["signals"]["subject"] | {"labels": list(labels.values())}
    assert (project.configure().build()["work"]["measured"], kept(project)) == (26, dict.fromkeys(SUBJECTS, 3))
    assert {(subject_of(line), line["subject"]["label"]) for line in project.index()} == set(labels.items())


def test_a_rule_keeps_by_a_phrase_or_an_example_on_s3_and_a_takedown_leaves_every_search(project, bucket):
    write_cuts(project, {"chelsea": 2, "coffee": 2, "rocket": 2})
    project.store, meaning = bucket, SPEC["signals"]["meaning"]
    project.write("example.jpg", encoded(Image.fromarray(photographs.coffee())))
    photos(project, signals={"meaning": meaning}).build()
    older = project.release()
    signals = {
        "meaning": meaning,
        "catlike": {"kind": "similarity", "embedding": "meaning", "text": ["a photo of a cat", "a photo of a dog"]},
        "cup": {"kind": "similarity", "embedding": "meaning", "like": "example.jpg"},
    }

    built = project.configure(signals=signals, filters={"where": {"wanted": "catlike > 0.05 OR cup > 0.9"}}).build()

    assert (kept(project), built["work"]["measured"]) == ({"chelsea": 2, "coffee": 2}, 12)
    scores = {line["ref"]: line["cup"] for line in project.index()}
    found = prep_ops.search(older, like=project.folder / "example.jpg")
    assert {row["ref"]: row["similarity"] for row in found} == pytest.approx(scores, abs=1e-4)
    project.run("takedown", "cats", "coffee-0.jpg")
    assert "coffee-0.jpg" not in {row["ref"] for row in prep_ops.search(older, like="chelsea-0.jpg")}


def test_what_cannot_be_searched_says_why(project):
    write_cuts(project, {"coffee": 1})
    photos(project, signals={}).build()
    assert "add a signal of the kind `embedding`" in project.run("search", "cats", "--text", "a", status=2).stderr

    photos(project, signals={"meaning": {"kind": "embedding", "model": DINO}}).build()
    project.write("notes.jpg", "no picture")
    for arguments, message in (
        (["--text", "a cup"], "reads no text"),
        (["--text", " "], "either a phrase or a picture"),
        (["--like", project.folder / "notes.jpg"], "no picture that can be read"),
        (["--like", "coffee-0.jpg", "--embedding", "other"], "the corpus has meaning"),
    ):
        assert message in project.run("search", "cats", *arguments, status=2).stderr
    signals = {"looks": {"kind": "quality"}, "subject": {"kind": "cluster", "embedding": "looks"}}
    other = photos(Project(project.folder, "other"), signals=signals)
    assert "not a signal of the kind `embedding`" in other.run("plan", other.spec, status=2).stderr


@pytest.mark.parametrize(("count", "clusters"), [(1, 2), (2, 2), (5, 100), (40, 3), (300, 20)])
def test_no_stored_centre_is_a_picture_s_own_embedding(count, clusters):
    vectors = np.random.default_rng(count).standard_normal((count, 64), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    centres = small_centres(vectors, clusters)

    assert np.allclose(np.linalg.norm(centres, axis=1), 1) and (centres @ vectors.T).max() < 0.9
