"""Corpora made of corpora."""

import hashlib
import json
import shutil
import tarfile
from pathlib import Path

import datasets
import pytest

import prep_ops
from prep_ops.airflow import corpus_dag
from prep_ops.torch import CaptionDataset, dataloaders
from tests.support.browsing import client_of, text_of
from tests.support.damage import all_text, flip, stored_files
from tests.support.pictures import drawn, encoded, jpeg, png, psnr, resized_by_pillow, scene
from tests.support.project import Project, files_in
from tests.support.shared import shared

OPEN_GATES = {"max_shrink": 1, "min_yield": 0}
NOW = ("--keep-last", 1, "--keep-days", 0)
COUNTED = """
def {name}(images):
    with open({calls!r}, "a") as file:
        file.write("{name} " * len(images))
    return [image.getpixel((0, 0))[{band}] for image in images]
"""


def beside(project, name, **settings):
    other = Project(project.folder, name).configure(gates=OPEN_GATES, **settings)
    other.store = project.store
    return other


def child_of(project, *parents, name="both", source=None, **settings):
    child = beside(project, name)
    del child.settings["resized"], child.settings["shards"]
    return child.configure(source={"kind": "corpora", "from": list(parents), **(source or {})}, **settings)


def dogs_beside(project):
    return beside(project, "dogs", source={"kind": "urls", "path": "dogs.tsv"}, part_size=4)


def build_parents(cats, site, **settings):
    """Builds `cats` of the pictures 0 to 5, and `dogs` of 6 to 9."""
    dogs = dogs_beside(cats)
    cats.serve(site, range(6))
    dogs.serve(site, range(6, 10), "dogs.tsv")
    for each in (cats, dogs):
        each.configure(part_size=4, gates=OPEN_GATES, **settings).build()
    site.take_requests()
    return cats, dogs


@shared
def cats(project, site):
    """With `dogs` beside it."""
    return build_parents(project, site)[0]


def texts(project, at=None):
    return [int(line["text"].split()[-1]) for line in project.index(at) if line["fate"] == "kept"]


def stored_bytes(folder):
    return b"".join(files_in(folder).values())


@pytest.mark.scenario
def test_a_union_borrows_all_and_follows_its_parents(any_store, site):
    cats, dogs = build_parents(any_store, site)
    both = child_of(cats, "cats", "dogs")

    assert both.json("plan", both.spec)["rows"]["source"] == 10
    first = both.build()

    assert (first["work"]["fetched"], first["work"]["resized"], site.take_requests()) == (0, 0, [])
    assert [both.corpus.paths(folder) for folder in ("packs", "columns", "lmdb", "shards")] == [{}] * 4
    assert (both.images(), both.images(16)) == (cats.images() + dogs.images(), cats.images(16) + dogs.images(16))
    assert [row["source"] for row in both.release().to_datasets()["train"]] == ["cats"] * 6 + ["dogs"] * 4
    assert both.build()["published"] is False
    both.run("verify", "both", "--all")

    cats.serve(site, [10, *range(1, 6)])
    cats.build()
    second = both.build()

    assert (texts(both), texts(both, first["release"])) == ([10, *range(1, 10)], list(range(10)))
    change = both.json("diff", f"both@{first['release']}", "both")
    assert (change["added"], change["removed"], second["work"]["resized"]) == (1, 1, 0)


def test_it_adds_little_to_the_store(project):
    for number in range(80):
        project.write(f"in/{number}.png", encoded(scene(number, (200, 150)), "png"))
    project.configure(source={"kind": "folder", "path": "in"}, shards=None).build()
    before = len(stored_bytes(project.store))

    child_of(project, "cats").build()

    assert len(stored_bytes(project.store)) < 1.02 * before


def test_a_fixed_parent_stays_and_keeps_its_release_from_gc(project, cats, site):
    fixed = cats.release()
    both = child_of(cats, f"cats@{fixed.id}", "dogs")
    dated = child_of(cats, f"cats@{fixed.date}", name="dated")
    both.build()
    dated.build()
    cats.serve(site, [20])
    cats.build("--date", "2099-01-01")

    assert cats.json("gc", "cats", *NOW)["retired"] == []
    assert (both.build()["published"], texts(both), texts(dated)) == (False, list(range(10)), list(range(6)))
    assert corpus_dag(both.spec).timetable.asset_condition.name == "corpus_dogs"


def test_a_size_that_a_parent_lacks_is_made_from_its_originals(project, site):
    cats, dogs = build_parents(project, site, resized={"sizes": [16], "format": "png"})
    dogs.configure(resized={"sizes": [16, 24], "format": "png"}).build()
    both = child_of(cats, "cats", "dogs")
    assert (both.build()["work"]["resized"], both.release().sizes) == (0, [16])

    report = both.configure(resized={"sizes": [24]}).build()

    assert (report["work"]["resized"], site.take_requests()) == (6, [])
    assert min(psnr(data, resized_by_pillow(drawn(at), 24)) for at, data in enumerate(both.images(24))) > 30


@pytest.mark.scenario
def test_rules_captions_dedupe_exclude_and_gates(project, site):
    large, small, other, exam = (
        encoded(scene(seed, (width, width * 3 // 4)), quality=90)
        for seed, width in ((1, 320), (1, 160), (2, 99), (3, 99))
    )
    lists = {"cats": [small, other, exam, jpeg(1)], "dogs": [large, other, jpeg(2), jpeg(3)]}
    for name, images in lists.items():
        parent = beside(project, name, source={"kind": "urls", "path": f"{name}.tsv"})
        rows = ((site.add(f"/{name}/{at}", data), f"<b>{name}</b> {at}") for at, data in enumerate(images))
        parent.write_list(rows, f"{name}.tsv")
        parent.build()
    project.write("exam/1.jpg", encoded(scene(3, (200, 150))))
    project.write("blocked.txt", hashlib.sha256(jpeg(1)).hexdigest())
    both = child_of(project, "cats", "dogs", dedupe="near", exclude=["blocked.txt", {"like": "exam"}])
    both.configure(captions={"from": "corpus || ': ' || text", "clean": True})
    both.configure(filters={"where": {"no_last_dog": "corpus = 'cats' OR NOT ends_with(text, '3')"}})
    site.take_requests()

    both.build()

    assert both.fates() == ["duplicate", "kept", "excluded", "excluded", "kept", "duplicate", "kept", "filtered"]
    assert (both.index()[4]["text"], site.take_requests()) == ("dogs: dogs 0", [])
    both.configure(gates={"max_shrink": 0.1}, filters={"min_side": 100})
    assert "max_shrink" in both.build(status=1)["failed_checks"][0]


def test_splits_are_kept_and_classes_merged_by_name(project):
    paths = {"cats": ["train/cat", "train/lion", "val/lion"], "dogs": ["train/dog", "test/lion"]}
    for name, folders in paths.items():
        for folder in folders:
            project.write(f"{name}/{folder}/1.png", png(name + folder))
        beside(project, name, source={"kind": "folder", "path": name}).build()
    both = child_of(project, "cats", "dogs")

    both.build()

    classes = both.release().classes
    rows = [(json.loads(line["meta"])["corpus"], line["split"], classes[line["label"]]) for line in both.index()]
    assert classes == ["cat", "lion", "dog"]
    assert sorted(rows) == [
        ("cats", "train", "cat"),
        ("cats", "train", "lion"),
        ("cats", "validation", "lion"),
        ("dogs", "test", "lion"),
        ("dogs", "train", "dog"),
    ]


@pytest.mark.scenario
def test_a_sample_is_stable_as_its_parent_grows(project, site):
    project.serve(site, range(60))
    project.build()
    share, other_seed, count = (
        child_of(project, "cats", name=name, sample=sample)
        for name, sample in {"a": {"share": 0.3}, "b": {"share": 0.3, "seed": 1}, "c": {"count": 20}}.items()
    )
    before = [(each.build(), set(texts(each)))[1] for each in (share, other_seed, count)]
    project.serve(site, reversed(range(90)))
    project.build()

    after = [(each.build(), set(texts(each)))[1] for each in (share, count)]

    assert (8 < len(before[0]) < 28, before[0] != before[1]) == (True, True)
    assert (after[0] & set(range(60)), after[0] > before[0]) == (before[0], True)
    assert (len(before[2]), len(after[1]), after[1] & set(range(60)) < before[2]) == (20, 20, True)


@pytest.mark.scenario
def test_signals_are_inherited_and_only_new_ones_measured(project, site):
    calls = project.write("calls.txt", "")
    for name, band in (("red", 0), ("green", 1)):
        project.write(f"{name}.py", COUNTED.format(name=name, calls=str(calls), band=band))
    cats, dogs = build_parents(project, site, signals={"red": {"kind": "python", "call": "red:red"}})
    reds = [line["red"] for each in (cats, dogs) for line in each.index()]
    both = child_of(cats, "cats", "dogs", filters={"where": {"warm": f"red > {sorted(reds)[4]}"}})
    calls.write_text("")

    both.build()
    assert ([line["red"] for line in both.index()], len(texts(both)), calls.read_text()) == (reds, 5, "")

    both.configure(signals={name: {"kind": "python", "call": f"{name}:{name}"} for name in ("red", "green")}).build()
    assert set(calls.read_text().split()) == {"green"}
    for name in ("cats", "both"):
        both.run("gc", name, *NOW)
    assert [line["red"] for line in both.index()] == reds


@pytest.mark.scenario
def test_a_parent_s_gc_keeps_what_a_child_needs_and_no_longer(any_store, site):
    cats, _ = build_parents(any_store, site)
    both = child_of(cats, "cats", "dogs")
    grandchild = child_of(cats, "both", name="later")
    both.build()
    grandchild.build()
    cats.serve(site, [5, 20])
    cats.build()
    both.build()

    for name in ("both", "cats"):
        assert cats.json("gc", name, *NOW)["retired"]

    assert grandchild.images() == list(map(jpeg, range(10)))
    assert json.loads(grandchild.index()[0]["meta"])["corpus"] == "cats"
    for name in ("later", "both", "cats"):
        cats.run("verify", name, "--all")
    for each in (both, grandchild):
        each.build()
    for name in ("later", "both", "cats"):
        cats.run("gc", name, *NOW)
    packs = b"".join(map(cats.corpus.read, cats.corpus.paths("packs")))
    assert (jpeg(0) in packs, jpeg(5) in packs) == (False, True)
    assert grandchild.images() == list(map(jpeg, [5, 20, *range(6, 10)]))


@pytest.mark.scenario
@pytest.mark.parametrize("by", ["url", "hash"])
def test_a_takedown_and_a_purge_reach_every_child_at_once(project, site, by):
    cats, _ = build_parents(project, site, resized={"sizes": [16], "format": "png"})
    both = child_of(cats, f"cats@{cats.release().id}", "dogs", shards={}, exports=[{"format": "pmd", "out": "out"}])
    grandchild = child_of(cats, "both", name="later", resized={"sizes": [8]})
    both.build()
    grandchild.build()
    item, small = f"{site.url}/1.jpg" if by == "url" else hashlib.md5(jpeg(1)).hexdigest(), cats.images(16)[1]
    left = [0, *range(2, 10)]

    assert cats.json("takedown", "cats", item, "--dry-run")["children"] == ["both", "later"]
    assert texts(both) == list(range(10))
    cats.run("takedown", "cats", item)
    assert (texts(both), texts(grandchild)) == (left, left)
    both.build()
    assert texts(both) == left

    cats.run("takedown", "cats", item, "--purge")

    everything = stored_bytes(project.store) + stored_bytes(project.folder / "out")
    assert (jpeg(1) in everything, small in everything, "picture 1" in all_text(project.store)) == (False,) * 3
    for each in (both, grandchild):
        each.run("verify", each.name, "--all")
        assert each.images() == list(map(jpeg, left))
    both.configure(source={"kind": "corpora", "from": ["cats", "dogs"]})
    for each in (both, grandchild):
        each.build()
        assert each.images() == list(map(jpeg, left))


def test_a_takedown_in_a_child_leaves_its_parent_and_says_so(project, cats, site):
    both = child_of(cats, "cats")
    both.build()

    done = both.json("takedown", "both", f"{site.url}/1.jpg", "--purge")
    both.build()

    assert (texts(both), cats.images()) == ([0, 2, 3, 4, 5], list(map(jpeg, range(6))))
    assert any("the parent cats" in place for place in done["still_held_by"])
    assert both.images() == list(map(jpeg, texts(both)))
    for name in ("both", "cats"):
        both.run("verify", name, "--all")


def test_a_pulled_child_needs_no_parent(project, cats):
    both = child_of(cats, "cats", "dogs")
    both.build()
    resized, copy = both.images(16), str(project.folder / "copy")

    both.run("pull", "both", "--to", copy)
    assert both.json("pull", "both", "--to", copy)["files_copied"] == 0
    shutil.rmtree(project.store)
    both.store = copy

    both.run("gc", "both", *NOW)
    both.run("verify", "both", "--all")
    assert (both.images(), both.images(16)) == (list(map(jpeg, range(10))), resized)


@pytest.mark.slow_cases
@pytest.mark.parametrize("asked", ["cats", "both"])
@pytest.mark.parametrize("kind", ["packs", "columns", "tables/chunk", "tables/ledger"])
def test_a_repair_mends_a_lent_file_for_both(project, cats, kind, asked):
    both = child_of(cats, "cats", "dogs")
    both.build()
    resized = both.images(16)
    flip(stored_files(project.store)[kind][0])
    both.run("verify", "both", status=1)

    assert both.json("verify", asked, "--repair", status=(0, 1))["lost"] == []

    for name in ("cats", "both"):
        both.run("verify", name, "--all")
    both.build()
    assert (both.images(), both.images(16)) == (list(map(jpeg, range(10))), resized)


def test_loaders_exports_and_the_browser(any_store, site):
    cats, dogs = build_parents(any_store, site)
    both = child_of(cats, "dogs", "cats", name="both")
    both.build()
    out, order = cats.folder / "out", [*range(6, 10), *range(6)]

    for size in (16, None):
        loader = dataloaders("both", store=both.store, batch_size=4, size=size, collate_fn=list)[0]
        assert sum(map(len, loader)) == 10
    assert len(CaptionDataset(both.release(), size=16)) == 10
    for format in ("pmd", "webdataset", "lmdb"):
        both.run("export", "both", "--format", format, "--out", out / format)
    (shard,) = (out / "pmd/both/train").iterdir()
    assert list(datasets.load_from_disk(shard)["source"]) == ["dogs"] * 4 + ["cats"] * 6
    with tarfile.open(next((out / "webdataset").rglob("*.tar"))) as tar:
        assert [tar.extractfile(each).read() for each in tar if each.name.endswith("jpg")] == list(map(jpeg, order))

    client, release = client_of(both, name="both"), both.release().id
    assert f"dogs@{dogs.release().id}" in text_of(client.get(f"/corpora/both/builds/{release}"))
    assert client.get(f"/corpora/both/builds/{release}/pictures/9").headers["content-type"].startswith("image/")


def test_cycles_missing_parents_and_deleting_a_parent_are_refused_by_name(project, cats):
    dogs = dogs_beside(cats)
    both = child_of(cats, "cats", "dogs")
    both.build()
    child_of(cats, "both", name="later").build()

    def refusal(*parents, name="new", **settings):
        return child_of(cats, *parents, name=name, **settings).build(status=2)["error"]

    assert "a cycle: new would be made from itself" in refusal("new")
    assert "a cycle: dogs would be made from later" in refusal("later", name="dogs")
    assert "the parent birds is missing" in refusal("cats", "birds")
    assert "the parent cats@2001-01-01 is missing" in refusal("cats@2001-01-01")
    assert "set this in the parents" in refusal("cats", images={"keep": "shrunk", "short_side": 16})
    assert not Path(project.store, "new").exists()
    lenient = child_of(cats, "birds", "dogs", name="some", source={"skip_missing": True})
    assert any("birds" in warning for warning in lenient.build()["warnings"])

    assert "cats is a parent of both, later" in cats.json("delete", "cats", "--yes", status=2)["error"]
    for name in ("later", "both", "cats"):
        assert cats.json("delete", name, "--dry-run")["releases"] == 1
        cats.run("delete", name, "--yes")
    assert sorted(path.name for path in Path(project.store).glob("[a-z]*")) == ["dogs", "some"]
    assert lenient.images() == dogs.images()


def test_delete_asks_first_and_obeys_pins(any_store, site):
    cats, dogs = build_parents(any_store, site)

    assert "nothing was deleted" in cats.run("delete", "cats", status=2).output
    cats.run("pin", "cats")
    assert "is pinned" in cats.json("delete", "cats", "--yes", status=2)["error"]
    cats.run("unpin", "cats")
    cats.run("delete", "cats", "--yes")

    assert list(dogs.corpus.store.entries("cats")) == []
    with pytest.raises(prep_ops.InputError, match="cats"):
        cats.release()


@pytest.mark.scenario
def test_a_signal_is_kept_however_the_parents_store_pictures_and_refused_if_they_define_it_apart(project, site):
    cats, dogs = build_parents(project, site, signals={"looks": {"kind": "quality"}})
    dogs.configure(images={"to_srgb": False}).build()
    (both := child_of(cats, "cats", "dogs")).build()
    assert [line["looks"] for line in both.index()] == [line["looks"] for each in (cats, dogs) for line in each.index()]

    dogs.configure(signals={"looks": {"kind": "quality", "version": 2}}).build()
    assert "measure the signal looks in different ways" in both.run("build", both.spec, status=2).stderr
