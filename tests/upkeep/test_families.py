"""Takedowns, purges and pulls among corpora that are made of corpora, and the gates between them."""

import hashlib
from pathlib import Path

import pytest

from tests.steps.test_unions import NOW, beside, child_of, stored_bytes, texts
from tests.support.damage import all_text
from tests.support.pictures import jpeg
from tests.support.shared import shared
from tests.support.writes import watching_writes


@shared
def cats(project, site):
    project.configure(gates={"max_shrink": 1}).serve(site, range(4))
    project.build()
    return project


def folder_corpus(project, name, numbers, **settings):
    for at, number in enumerate(numbers):
        project.write(f"{name}/{at}.jpg", jpeg(number))
        project.write(f"{name}/{at}.txt", f"picture {number}")
    (corpus := beside(project, name, source={"kind": "folder", "path": name}).configure(**settings)).build()
    return corpus


@pytest.mark.scenario
def test_a_takedown_in_a_union_spares_the_namesake_of_its_file(project):
    folder_corpus(project, "cats", [0, 1]), folder_corpus(project, "dogs", [5, 6])
    (both := child_of(project, "cats", "dogs")).build()
    ids = [line["id"] for line in both.index()]

    error = both.json("takedown", "both", "1.jpg", status=2)["error"]
    assert f"{ids[1]} from cats" in error and f"{ids[3]} from dogs" in error
    both.run("takedown", "both", ids[1], "--purge")
    both.run("takedown", "cats", "0.jpg")
    both.build()

    assert texts(both) == [5, 6]


@pytest.mark.scenario
def test_a_parent_s_takedown_knows_a_picture_by_what_only_a_child_has(project):
    cats = folder_corpus(project, "cats", range(4))
    (child := child_of(cats, "cats", resized={"sizes": [24]})).build()
    project.write("cats/2.jpg", jpeg(9))  # The parent forgets what this name was.
    cats.build(), cats.run("gc", "cats", *NOW)

    cats.run(
        "takedown", "cats", child.index()[0]["id"], hashlib.sha256(child.images(24)[1]).hexdigest(), "2.jpg", "--purge"
    )

    assert (texts(cats), texts(child)) == ([3], [3])
    assert [number for number in (0, 1, 2, 9, 3) if jpeg(number) in stored_bytes(cats.store)] == [3]


def test_a_purge_names_the_children_s_releases_that_it_retires(cats, site):
    pinned = f"both@{child_of(cats, 'cats').build()['release']}"
    cats.run("pin", pinned)
    command = "takedown", "cats", f"{site.url}/3.jpg", "--purge"

    assert pinned in cats.run(*command, "--dry-run").stdout
    assert cats.json(*command)["retired_in_children"] == [pinned]


@pytest.mark.scenario
@pytest.mark.parametrize("damaged", ["a", "b"])
def test_a_takedown_goes_on_past_a_damaged_child_and_names_it(cats, site, damaged):
    children = {name: child_of(cats, "cats", name=name) for name in "ab"}
    for child in children.values():
        child.build()
    lost = {path: path.read_bytes() for path in Path(cats.store, damaged, "tables").iterdir()}
    for path in lost:
        path.unlink()
    command = "takedown", "cats", f"{site.url}/3.jpg", "--purge"

    report = cats.json(*command, status=1)

    assert f"not yet erased from {damaged}" in report["error"]
    assert texts(cats) == texts(children["b" if damaged == "a" else "a"]) == [0, 1, 2]
    for path, data in lost.items():
        path.write_bytes(data)
    cats.run(*command)
    assert (texts(children[damaged]), jpeg(3) in stored_bytes(cats.store)) == ([0, 1, 2], False)


def test_a_pulled_purge_reaches_the_copy_s_own_children(cats, site):
    cats.run("pull", "cats", "--to", laptop := str(cats.folder / "laptop"))
    child = child_of(cats, "cats")
    child.store = laptop
    child.build()

    cats.run("takedown", "cats", f"{site.url}/3.jpg", "--purge")
    cats.run("pull", "cats", "--to", laptop)

    assert (texts(child), jpeg(3) in stored_bytes(laptop)) == ([0, 1, 2], False)


@pytest.mark.scenario
def test_what_a_child_or_a_copy_has_purged_is_never_written_there_again(cats, site):
    laptop, other = (str(cats.folder / name) for name in ("laptop", "other"))
    (child := child_of(cats, "cats", resized={"sizes": [24]}, shards={})).build()
    resized = child.images(24)[3]
    cats.run("pull", "cats", "--to", laptop)
    for name, store in (("both", cats.store), ("cats", laptop)):
        cats.run("takedown", name, f"{site.url}/3.jpg", "--purge", store=store)
    cats.serve(site, range(5))
    cats.build(), cats.run("gc", "cats", *NOW)  # This merges the picture into a new part.

    with watching_writes(jpeg(3), resized) as written:
        child.build()
        cats.run("pull", "both", "--to", other)
        again = [cats.json("pull", "cats", "--to", laptop) for _ in range(2)][1]

    assert (written, texts(child), again["files_copied"]) == ([], [0, 1, 2, 4], 0)
    for name, store in (("both", other), ("cats", laptop)):
        assert cats.json("verify", name, store=store) and cats.json("list", store=store)["corpora"][0]["rows"] == 4


def test_a_pulled_child_obeys_the_purge_in_the_copy_of_its_parent(cats, site):
    (child := child_of(cats, "cats")).build()
    cats.run("pull", "cats", "--to", laptop := str(cats.folder / "laptop"))
    cats.run("takedown", "cats", f"{site.url}/3.jpg", "--purge", store=laptop)

    with watching_writes(jpeg(3)) as written:
        cats.run("pull", "both", "--to", laptop)

    child.store = laptop
    assert (written, texts(child), "picture 3" in all_text(laptop)) == ([], [0, 1, 2], False)


def test_a_child_may_not_enlarge_what_its_parent_keeps_shrunk(project, site):
    project.configure(images={"keep": "shrunk", "short_side": 16}).serve(site, range(2))
    project.build()

    error = child_of(project, "cats", resized={"sizes": [24]}).build(status=2)["error"]

    assert "24 asks for more pixels than `images.short_side: 16` keeps in cats" in error
    assert child_of(project, "cats", resized={"sizes": [8]}).build()["rows"]["kept"] == 2


@pytest.mark.scenario
def test_a_member_s_forced_shrink_passes_its_union_and_any_other_is_named(project, site):
    cats, dogs = project, folder_corpus(project, "dogs", range(20, 26))
    cats.serve(site, range(6))
    cats.build()
    (both := child_of(cats, "cats", "dogs").configure(gates={})).build()
    cats.serve(site, range(2))
    cats.build("--force")

    assert "its parent cats has gone from 6 to 2 rows" in both.build()["waived_checks"][0]

    cats.serve(site, range(1))
    cats.build("--force")
    for name in (f"{at}.{kind}" for at in range(4) for kind in ("jpg", "txt")):
        (project.folder / "dogs" / name).unlink()
    dogs.build()  # Its own gates are open.
    assert "its parent dogs has gone from 6 to 2 rows" in both.build(status=1)["failed_checks"][0]
