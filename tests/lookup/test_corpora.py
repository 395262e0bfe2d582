"""`list`, `rename`, `delete`, `gc --all`, `--json` and completion."""

import os
import subprocess
from pathlib import Path

import pytest
import typer

from prep_ops.cli.app import app
from prep_ops.corpus.leases import building
from prep_ops.errors import StoreError
from prep_ops.store.folder import FolderStore
from tests.steps.test_unions import child_of
from tests.support.damage import flip, stored_files
from tests.support.pictures import jpeg
from tests.support.project import COMMAND, files_in

DATED = {"kind": "urls", "path": "{date}.tsv"}


def listed(project, *flags):
    return {each["name"]: each for each in project.json("list", *flags)["corpora"]}


def test_list_gives_rows_state_bytes_and_what_gc_frees(project, site):
    project.configure(retention={"keep_last": 1, "keep_days": 0}, exports=[{"format": "lmdb", "out": "store/out"}])
    assert "no such folder" in project.run("list", status=2).stderr
    for numbers in (range(3), range(3, 7)):
        project.serve(site, numbers)
        release = project.build()["release"]
    project.write("store/logs/runs/first.json", "{}")
    stored = files_in(Path(project.store, "cats"))

    (cats,) = listed(project).values()

    assert (cats["state"], cats["release"], cats["rows"], cats["releases"]) == ("ok", release, 4, 2)
    assert cats["bytes"] == sum(cats["bytes_by_kind"].values()) == sum(map(len, stored.values()))
    assert cats["bytes_by_kind"]["pictures"] == sum(len(jpeg(number)) for number in range(7))
    assert files_in(Path(project.store, "cats")) == stored
    assert "no corpus named 'logs'" in project.run("delete", "logs", "--yes", status=2).stderr
    assert project.run("list").stdout.splitlines()[1].split()[:5] == ["cats", "ok", "4", "just", "now"]
    with building(project.corpus):
        assert listed(project)["cats"]["gc_would_free"] is None
    assert cats["gc_would_free"] == project.json("gc", "cats")["bytes"] > 0
    assert project.run("gc", "cats").stdout == "Nothing to clean up\n"

    flip(stored_files(project.store)["shards/data-00000-of-00001.arrow"][-1])
    project.run("verify", "cats", status=1)
    assert listed(project, "--quick")["cats"]["state"] == "damaged"
    project.run("verify", "cats", "--repair", status=1)
    assert listed(project, "--quick")["cats"]["state"] == "ok"


@pytest.mark.scenario
def test_gc_all_cleans_children_first_and_goes_on_past_a_damaged_corpus(project, site):
    brief = {"retention": {"keep_last": 1, "keep_days": 0}}
    child = child_of(project.configure(**brief), "cats", name="zebras", **brief)
    for numbers in (range(3), range(3, 7)):
        project.serve(site, numbers)
        project.build()
        child.build()
    project.write("store/broken/latest.json", "{")
    before = files_in(project.store)

    dry = project.json("gc", "--all", "--dry-run", status=1)
    assert (files_in(project.store), dry["bytes"] > 0) == (before, True)
    done = project.json("gc", "--all", status=1)["corpora"]

    assert [(each["name"], "error" in each) for each in done] == [("broken", True), ("zebras", False), ("cats", False)]
    assert listed(project)["cats"]["bytes_by_kind"]["pictures"] == sum(len(jpeg(number)) for number in range(3, 7))
    assert listed(project)["broken"]["state"] == "damaged"
    for arguments in ((), ("cats", "--all")):
        assert "either" in project.run("gc", *arguments, status=2).stderr


def test_a_renamed_corpus_keeps_everything_and_fetches_nothing_again(any_store, site):
    project = any_store.configure(source=DATED)
    rows = project.serve(site, range(12), "2026-05-01.tsv")
    first = project.build("--date", "2026-05-01")["release"]
    project.run("pin", "cats")
    project.run("takedown", "cats", rows[0][0])
    releases, images = project.json("releases", "cats")["releases"], project.images(16)
    site.take_requests()
    assert project.json("rename", "cats", "felines", "--dry-run")["releases"] == 2
    assert list(listed(project, "--quick")) == ["cats"]

    project.run("rename", "cats", "felines")

    project.name = "felines"
    assert (list(listed(project, "--quick")), list(project.corpus.store.entries("cats"))) == (["felines"], [])
    assert (project.json("releases", "felines")["releases"], project.images(16)) == (releases, images)
    assert (project.release(first).rows["kept"], project.release("2026-05-01").rows["kept"]) == (11, 11)
    project.spec.write_text(project.run("spec", "felines").stdout)
    built = project.build("--date", "2026-05-01")
    assert (built["rows"]["kept"], built["work"]["resized"], site.take_requests()) == (11, 0, [])
    assert set(project.release().to_datasets()["train"]["source"]) == {"felines"}
    assert project.json("verify", "felines", "--all")["failed_checks"] == []


def test_rename_refuses_what_would_break_and_a_child_stays_a_child(project, site):
    rows = project.serve(site, range(3))
    project.build()
    (child := child_of(project, "cats", name="some")).build()
    before = files_in(project.store)

    for names, cause in {
        ("cats", "felines"): "cats is a parent of some",
        ("some", "cats"): "exists already",
        ("some", "some"): "exists already",
        ("some", "../out"): "cannot be a corpus's name",
        ("somme", "more"): "did you mean 'some'",
    }.items():
        assert cause in project.run("rename", *names, status=2).stderr
    with building(child.corpus):
        assert "in use" in project.run("rename", "some", "more", status=3).stderr
    assert files_in(project.store) == before

    project.run("rename", "some", "more")
    assert project.json("takedown", "cats", rows[0][0])["children"] == ["more"]


@pytest.mark.parametrize(("action", "every"), [("copy", 6), ("delete", 1)])
@pytest.mark.slow
def test_a_rename_that_fails_anywhere_loses_nothing_and_the_same_command_finishes_it(
    project, site, monkeypatch, action, every
):
    rows = project.serve(site, range(12))
    project.build()
    project.run("takedown", "cats", rows[0][0])
    names, whole, real = ["cats", "felines"], files_in(Path(project.store, "cats")), getattr(FolderStore, action)
    for allowed in range(0, len(whole), every):
        calls = iter(range(allowed))

        def failing(store, *arguments, calls=calls):
            if "/leases/" not in str(arguments) and next(calls, None) is None:
                raise StoreError("the disk is gone")
            real(store, *arguments)

        with monkeypatch.context() as broken:
            broken.setattr(FolderStore, action, failing)
            if project.run("rename", *names, status=(0, 3)).exit_code == 0:
                assert allowed > 5
                break
        assert any(whole.items() <= files_in(Path(project.store, name)).items() for name in names)

        project.run("rename", *names)

        assert [files_in(Path(project.store, name)) for name in names] == [{}, whole]
        names.reverse()


def test_every_command_takes_json_and_prints_one_object(project, site):
    project.serve(site, range(2))
    project.build()
    project.write("photos/a.jpg", jpeg(1))
    folder = project.folder
    answers = {
        "init": ([folder / "photos", "--out", folder / "photos.yaml"], "source"),
        "lmdb": ([folder / "photos", "--out", folder / "a.lmdb", "--size", 8, "--n_worker", 1], "pictures"),
        "export": (["cats", "--format", "parquet", "--out", folder / "out"], "out"),
        "report": (["cats", "--out", folder / "a.html"], "out"),
        "schema": ([], "properties"),
        **{name: (["cats"], "release") for name in ("rollback", "resume", "pin", "unpin")},
    }

    for name, (arguments, key) in answers.items():
        assert project.json(name, *arguments)[key]
    for name, command in typer.main.get_command(app).commands.items():
        assert any("--json" in each.opts for each in command.params), name
    assert "no corpus named" in project.json("rows", "dogs", status=2)["error"]
    assert "a folder, where a file is needed" in project.run("takedown", "cats", "--file", folder, status=2).stderr
    assert "give the corpus's name alone" in project.run("releases", "cats@2026-05-01", status=2).stderr


def test_bash_completes_commands_corpora_and_releases(project, site):
    project.configure(source=DATED).serve(site, range(2), "2026-05-01.tsv")
    project.build("--date", "2026-05-01")
    (program := project.write("bin/prep-ops", f'#!/bin/sh\nexec {" ".join(COMMAND)} "$@"')).chmod(0o755)
    environment = os.environ | {"PATH": f"{program.parent}:{os.environ['PATH']}", "PREP_OPS_STORE": project.store}
    script = """
        eval "$(prep-ops --show-completion)"
        for line in "ren" "rows ca" "show cats@2026-05"; do
            COMP_WORDS=(prep-ops $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _prep_ops_completion prep-ops; echo "${COMPREPLY[@]}"
        done; true"""

    offered = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True, timeout=120)

    assert offered.stdout.splitlines() == ["rename", "cats", "cats@2026-05-01"], offered.stderr
