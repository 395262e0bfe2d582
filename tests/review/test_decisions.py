"""What people's decisions do to a build."""

import random

import pytest

from tests.support.damage import all_text, flip
from tests.support.functions import Functions, own, wide
from tests.support.pictures import encoded, jpeg, scene
from tests.support.project import Project
from tests.support.reviewing import mark


def cells(project, *names):
    return [tuple(line[name] for name in names) for line in project.index()]


@pytest.mark.scenario
def test_decisions_count_from_the_next_build_follow_the_picture_and_can_be_undone(any_store, site):
    project, pictures = any_store, [jpeg(0), jpeg(1), jpeg(2), jpeg(3, (20, 20))]

    def publish(folder, order):
        urls = {at: site.add(f"/{folder}/{at}.jpg", pictures[at]) for at in order}
        rows = (f"{url},text {at},{'cat' if at else 'dog'}\n" for at, url in urls.items())
        project.write("list.csv", "url,caption,kind\n" + "".join(rows))
        return urls

    source = {"kind": "urls", "path": "list.csv", "label_column": "kind"}
    project.configure(source=source, filters={"min_side": 25}, gates={"max_shrink": 1, "max_class_loss": 1})
    urls, first = publish("old", range(4)), project.build()
    before, ids = cells(project, "fate", "text", "label"), cells(project, "id")
    marks = [{"verdict": "drop"}, {"caption": "mended"}, {"label": "dog"}, {"verdict": "keep"}]
    (made,) = mark(project, *({"ref": urls[at]} | each for at, each in enumerate(marks)))["decisions"]
    assert (made["author"], made["pending"], cells(project, "fate", "text", "label")) == ("a reviewer", True, before)

    report = project.build()

    after = [("filtered", "text 0", 1), ("kept", "mended", 0), ("kept", "text 2", 1), ("kept", "text 3", 0)]
    assert (cells(project, "fate", "text", "label"), cells(project, "id")) == (after, ids)
    assert (report["changes"], project.index()[0]["rule"]) == ({"added": 1, "changed": 2, "removed": 1}, "review")
    assert project.release().to_datasets()["train"]["text"] == ["mended", "text 2", "text 3"]
    assert len(project.images(16)) == 3 and not project.json("review", "cats")["decisions"][0]["pending"]

    publish("new", (3, 2, 1, 0))
    project.build()
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    assert cells(project, "fate", "text", "label") == after[::-1] and not project.build()["published"]

    publish("old", range(4))
    (undone,) = project.json("review", "cats", "--undo", made["id"], "--author", "another")["decisions"]
    assert (undone["undone_by"], undone["pending"]) == ("another", True)
    assert project.build()["content_digest"] == first["content_digest"]
    assert "no decision" in project.run("review", "cats", "--undo", "nothing", status=2).stderr


def test_the_newest_decision_counts_and_one_that_changes_nothing_stops_being_pending(project, listed):
    urls = listed(caption=["a", "b"])
    project.build()
    mark(project, {"ref": urls[0], "verdict": "drop"})
    mark(project, {"ref": urls[0], "verdict": "keep"})

    assert not project.build()["published"]
    assert [each["pending"] for each in project.json("review", "cats")["decisions"]] == [False, False]


def test_a_keep_overrides_rules_copies_and_the_sample(project, listed):
    images = [
        encoded(scene(1)),
        encoded(scene(1).resize((160, 120))),
        wide(40),
        *(encoded(scene(seed)) for seed in range(3, 12)),
    ]
    urls = listed(images, caption=["a", "b", "c", "", "e", *"fghijkl"], safe=[1, 1, 1, 1, 0, *[1] * 7])
    filters = {"min_text_length": 1, "where": {"is_safe": "safe = 1", "wide": "width != 40"}}
    project.configure(filters=filters, dedupe="near", sample={"count": 6}).build()
    assert [line["rule"] for line in project.index()[1:5]] == ["near", "wide", "min_text_length", "is_safe"]
    dropped = [*range(1, 5), [line["rule"] for line in project.index()].index("sample")]

    mark(project, *({"ref": urls[at], "verdict": "keep"} for at in dropped))

    assert project.json("plan", project.spec)["rows"]["kept"] >= 6
    assert project.build()["rows"]["kept"] == len(project.images(16)) == 6
    assert {project.fates()[at] for at in dropped} == {"kept"}


@pytest.mark.scenario
def test_no_decision_overrides_a_takedown_or_an_exclusion_and_a_purge_erases_it(project, listed):
    urls = listed(caption=["a", "b", "c", "d"])
    project.build()
    ids = [line["id"] for line in project.index()]
    mark(project, *({"ref": url, "verdict": "keep", "caption": f"secret {at}"} for at, url in enumerate(urls)))
    project.write("barred.txt", f"{urls[1]}\n{ids[2]}\n")
    project.configure(exclude=["barred.txt"]).build()
    project.run("takedown", "cats", urls[0])
    assert "secret 0" not in project.run("review", "cats", "--json").stdout

    project.run("takedown", "cats", urls[0], "--purge")
    project.build()

    assert project.fates() == ["taken_down", "excluded", "excluded", "kept"]
    assert "secret 0" not in all_text(project.store) and "secret 3" in all_text(project.store)
    result = mark(project, {"ref": urls[0], "caption": "again"}, {"ref": urls[1], "verdict": "keep"})
    assert (result["decisions"], result["passed_over"]) == ([], 2)
    assert result["examples"] == ["line 2: it was taken down", "line 3: a list in `exclude` bars it"]


@pytest.mark.scenario
def test_rules_and_signals_read_the_corrected_caption_also_under_a_new_url(project, site):
    Functions(project, "def size(texts):\n    return [len(each or '') for each in texts]")
    project.configure(signals={"size": own("size")}, filters={"where": {"long": "size > 2"}})
    project.write_list(rows := [(site.add("/0", jpeg(0)), "no"), (site.add("/1", jpeg(1)), "wrong")])
    project.build()
    mark(project, {"ref": rows[0][0], "caption": "long now"}, {"ref": rows[1][0], "caption": "right one"})
    project.write_list([rows[0], (site.add("/moved", jpeg(1)), "reworded")])

    project.build()
    assert cells(project, "fate", "text") == [("kept", "long now"), ("kept", "right one")]

    project.build()
    mark(project, {"ref": rows[0][0], "caption": "longer again"})
    project.build()
    assert cells(project, "size") == [(12,), (9,)]


def test_a_mark_on_a_picture_that_has_not_come_waits_for_it_and_then_follows_it(project, site):
    rows = project.serve(site, range(2))
    project.build()
    later = site.add("/later", jpeg(5))

    result = mark(project, {"ref": rows[0][0], "verdict": "keep"}, {"ref": later, "verdict": "drop"})

    assert result["not_in_corpus"] == 1
    for url in (later, site.add("/moved", jpeg(5))):
        project.write_list([rows[0], (rows[1][0], url), (url, "new")])
        project.build("--force")
        assert project.json("rows", "cats", "--dropped")["rows"][0]["ref"] == url


def test_one_of_a_picture_s_captions_is_corrected(project, site):
    url = site.add("/0", jpeg(0))
    project.write_list((url, text) for text in ("one", "tow", "three"))
    project.build()
    assert "3 captions" in mark(project, {"ref": url, "caption": "two"}, status=2)

    for caption in ("twu", "two"):
        mark(project, {"id": project.index()[1]["id"], "caption": caption})
        project.build()

    assert cells(project, "text") == [("one",), ("two",), ("three",)]


@pytest.mark.scenario
def test_a_person_s_caption_takes_the_place_of_a_model_s_also_in_a_child(project, listed):
    Functions(project, "def recap(images):\n    return ['by the model'] * len(images)")
    urls = listed(caption=["a", "b"])
    project.configure(signals={"recap": own("recap")}, captions={"from": "recap"}).build()
    child = Project(project.folder, "child").configure(source={"kind": "corpora", "from": ["cats"]})
    child.build()

    mark(project, {"ref": urls[0], "caption": "by hand"})

    for each in (project, child):
        assert each.build()["published"]
        assert each.release().to_datasets()["train"]["text"] == ["by hand", "by the model"]
    mark(child, {"ref": urls[1], "verdict": "drop"})
    child.build("--force")
    assert (child.fates(), project.fates()) == (["kept", "filtered"], ["kept", "kept"])


def test_a_chosen_class_outlasts_the_source_s(project):
    for name, number in (("cat/0", 0), ("cat/1", 1), ("bird/2", 2), ("dog/3", 3)):
        project.write(f"pictures/{name}.jpg", jpeg(number))
    project.configure(source={"kind": "folder", "path": "pictures"}).build()
    mark(project, {"ref": "cat/0.jpg", "label": "Bird"})
    (project.folder / "pictures/bird").rename(project.folder / "gone")

    project.build("--force")

    assert [project.release().classes[label] for (label,) in cells(project, "label")] == ["bird", "cat", "dog"]


def test_decisions_survive_damage_a_rename_and_a_pull(project, listed, tmp_path):
    urls = listed(caption=["a", "b"])
    project.build()
    (made,) = mark(project, {"ref": urls[0], "caption": "mended"})["decisions"]
    digest = project.build()["content_digest"]
    flip(stored := tmp_path / f"store/cats/decisions/{made['id']}.json")
    assert "--repair" in project.run("review", "cats", status=1).stderr
    project.run("verify", "cats", "--repair", status=(0, 1))

    project.run("pull", "cats", "--to", copy := str(tmp_path / "copy"))
    project.run("rename", "cats", "dogs", store=copy)

    project.run("verify", "dogs", store=copy)
    assert project.configure(name="dogs").build(store=copy)["content_digest"] == digest
    stored.unlink(), (tmp_path / "store/cats/spares/decisions" / stored.name).unlink()
    assert "is missing" in project.configure(name="cats", shards=None).run("build", project.spec, status=1).stderr
    assert "decide that again" in project.run("verify", "cats", "--repair", status=1).output
    project.build()
    assert cells(project, "text") == [("a",), ("b",)]


@pytest.mark.scenario
@pytest.mark.parametrize("seed", range(2))
def test_any_history_of_decisions_and_new_urls_gives_what_a_plain_model_gives(project, site, seed):
    chance, made = random.Random(seed), {}
    project.configure(filters={"where": {"wide": "width % 2 = 0"}}, shards=None, part_size=3)

    for night in range(5):
        shown = chance.sample(range(8), 6)
        project.write_list((site.add(f"/{chance.randrange(2)}/{at}", wide(40 + at)), f"text {at}") for at in shown)
        project.build("--force")
        expected = {at: {"verdict": "drop" if at % 2 else "keep", "caption": f"text {at}"} for at in range(8)}
        for at, wish in made.values():
            expected[at] |= wish
        rows = project.json("rows", "cats")["rows"]
        kept = [expected[at]["caption"] for at in shown if expected[at]["verdict"] == "keep"]
        assert [row["text"] for row in rows if row["fate"] == "kept"] == kept
        if made and chance.random() < 0.4:
            project.run("review", "cats", "--undo", name := chance.choice(sorted(made)))
            del made[name]
        for row in chance.sample(range(6), 2):
            wish = chance.choice([{"verdict": "keep"}, {"verdict": "drop"}, {"caption": f"night {night}"}])
            (decision,) = mark(project, {"sha256": project.index()[row]["sha256"]} | wish)["decisions"]
            made[decision["id"]] = shown[row], wish
