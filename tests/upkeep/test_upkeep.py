import hashlib
import random
import shutil
import threading

import pytest

from prep_ops import InputError
from prep_ops.corpus.leases import building, deleting
from prep_ops.steps import publish as publish_module
from tests.support.pictures import jpeg
from tests.support.project import files_in


def three_releases(project, site):
    """They hold pictures 0 to 3, 0 to 4 and 0 to 5."""
    ids = []
    for count in (4, 5, 6):
        project.serve(site, range(count))
        ids.append(project.build()["release"])
    return ids


def listed(project):
    return {entry["release"]: entry["tags"] for entry in project.json("releases", "cats")["releases"]}


@pytest.mark.scenario
def test_releases_and_diff(project, site):
    ids = three_releases(project, site)
    project.write_list([(f"{site.url}/0.jpg", "edited"), *project.serve(site, range(2, 8))])
    ids.append(project.build()["release"])

    difference = project.json("diff", f"cats@{ids[0]}", "cats")

    assert list(listed(project).items()) == [(ids[3], ["latest"]), (ids[2], []), (ids[1], []), (ids[0], [])]
    assert (difference["added"], difference["changed"], difference["removed"]) == (4, 1, 1)
    assert [row["text"] for row in difference["only_in_old"]] == ["picture 0", "picture 1"]
    assert "did you mean 'cats'" in project.run("releases", "cat", status=2).stderr


@pytest.mark.scenario
def test_a_rollback_holds_until_resume(any_store, site):
    project = any_store
    ids = three_releases(project, site)
    project.run("rollback", f"cats@{ids[0]}")
    project.serve(site, range(7))

    held, again = project.build(), project.build()

    assert (held["published"], held["moved_latest"], again["published"]) == (True, False, False)
    assert (project.release().id, listed(project)[ids[0]]) == (ids[0], ["latest", "held"])
    project.run("resume", "cats")
    assert (project.build()["moved_latest"], project.release().rows["kept"]) == (True, 7)


@pytest.mark.scenario
@pytest.mark.parametrize("by", ["ref", "id", "sha256"])
def test_a_takedown_stays_out_through_refresh_backfill_and_rollback(project, site, by):
    project.configure(source={"kind": "urls", "path": "{date}.tsv"})
    rows = project.serve(site, range(20), "2026-05-02.tsv")
    first = project.build("--date", "2026-05-02")["release"]
    (project.folder / "2026-05-02.tsv").unlink()  # It needs no source.

    project.run("takedown", "cats", project.index()[1][by])

    assert project.fates()[:3] == ["kept", "taken_down", "kept"]
    assert project.release("2026-05-02").id == project.release().id
    assert "picture 1" not in project.release().to_datasets()["train"]["text"]
    for day in (3, 1):
        project.write_list([*rows, (site.add("/mirror.jpg", jpeg(1)), "the same bytes")], f"2026-05-0{day}.tsv")
        assert project.build("--date", f"2026-05-0{day}", "--refetch")["rows"]["dropped"] == {"taken_down": 2}
    project.run("rollback", f"cats@{first}")
    assert (project.release().rows["kept"], jpeg(1) in project.images()) == (19, False)
    project.run("verify", "cats")


@pytest.mark.scenario
def test_a_takedown_of_an_unknown_row_is_refused(project, site):
    three_releases(project, site)

    assert "no row, URL or file" in project.run("takedown", "cats", "f" * 32, status=2).stderr
    assert project.json("takedown", "cats", f"{site.url}/6.jpg")["not_seen"] == [f"{site.url}/6.jpg"]
    project.serve(site, range(7))
    assert project.build()["work"]["fetched"] == 0


@pytest.mark.scenario
def test_a_purge_erases_the_bytes_and_retires_the_releases_that_held_them(any_store, site):
    project = any_store
    ids = three_releases(project, site)
    secrets = [jpeg(4), project.images(16)[4]]
    project.run("pin", f"cats@{ids[1]}")
    site.take_requests()

    result = project.json("takedown", "cats", hashlib.sha256(jpeg(4)).hexdigest(), "--purge")

    corpus = project.corpus
    stored = [corpus.store.read(entry.key)[0] for entry in corpus.store.entries("cats")] + list(
        files_in(project.folder / "cache").values()
    )
    assert not any(secret in data for secret in secrets for data in stored)
    assert set(listed(project)) == {ids[0], result["release"]}
    with pytest.raises(InputError, match="retired"):
        project.release(ids[2])
    assert (project.build()["published"], site.take_requests()) == (False, [])
    project.run("verify", "cats")
    project.run("verify", f"cats@{ids[0]}")


@pytest.mark.scenario
def test_a_takedown_during_a_build_is_obeyed_by_it(project, site, monkeypatch):
    rows = project.serve(site, range(20))
    project.build()
    project.serve(site, range(21))
    publish = publish_module.publish

    def take_down_first(*arguments):
        from prep_ops.upkeep.takedown.takedown import take_down

        take_down(project.corpus, [rows[0][0]], purge=False)
        return publish(*arguments)

    monkeypatch.setattr(publish_module, "publish", take_down_first)

    assert project.build()["rows"] == project.release().rows == {"source": 21, "kept": 20, "dropped": {"taken_down": 1}}


@pytest.mark.scenario
def test_gc_keeps_what_retention_pins_and_the_source_need(any_store, site):
    project = any_store.configure(part_size=2, gates={"max_shrink": 1})
    ids = []
    for numbers in ([0, 1], [2, 3], [4, 5]):
        project.serve(site, numbers)
        ids.append(project.build()["release"])
    project.run("pin", f"cats@{ids[0]}")
    project.write_list(project.serve(site, [6]) + [(f"{site.url}/dead{number}", "x") for number in range(2)])
    project.build(status=1)
    assert project.json("gc", "cats")["retired"] == []
    before = project.corpus.blob_sizes()

    planned = project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0, "--dry-run")
    assert project.corpus.blob_sizes() == before
    done = project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)

    assert planned | {"dry_run": False} == done
    assert (done["retired"], done["bytes"]) == (
        [ids[1]],
        sum(before.values()) - sum(project.corpus.blob_sizes().values()),
    )
    for release in (ids[0], ids[2]):
        project.run("verify", f"cats@{release}")
    site.take_requests()
    project.serve(site, range(7))
    project.build()
    assert site.take_requests() == ["/2.jpg", "/3.jpg"]


@pytest.mark.scenario
def test_gc_merges_small_parts_without_changing_the_digest(project, site):
    three_releases(project, site)
    before, pixels = project.release(), project.images(16)

    assert project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["merged_parts"] == 3

    assert (project.release().content_digest, project.images(16)) == (before.content_digest, pixels)
    quiet = project.build()
    assert (quiet["published"], quiet["work"]["fetched"], quiet["work"]["resized"]) == (False, 0, 0)
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    assert [len(project.corpus.paths(folder)) for folder in ("packs", "columns", "records/column")] == [1, 1, 2]
    project.run("verify", "cats")


@pytest.mark.scenario
def test_gc_and_purge_yield_to_a_build_and_a_build_waits_for_gc(project, site):
    three_releases(project, site)
    with building(project.corpus):
        assert "is in use" in project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["yielded"]
        assert len(listed(project)) == 3
        assert (
            "taken down, but not yet erased"
            in project.run("takedown", "cats", f"{site.url}/0.jpg", "--purge", status=3).stderr
        )

    project.serve(site, range(7))
    site.take_requests()
    with deleting(project.corpus):
        process = project.start_build()
        assert any("Waiting for a clean-up" in line for line in process.stderr)
        assert site.log == []
    process.communicate()
    assert (process.returncode, site.take_requests()) == (0, ["/6.jpg"])


@pytest.mark.slow
def test_gc_beside_running_builds_breaks_nothing(project, site):
    three_releases(project, site)
    from prep_ops.upkeep.gc.gc import collect_garbage

    done, reports = threading.Event(), []

    def collect_again_and_again():
        while not done.wait(0.02) and len(reports) < 2000:
            reports.append(collect_garbage(project.corpus, keep_last=1, keep_days=0))

    collector = threading.Thread(target=collect_again_and_again)
    collector.start()
    try:
        for count in (7, 8, 9):
            project.serve(site, range(count))
            assert project.start_build().wait() == 0
        assert collector.is_alive()
    finally:
        done.set()
        collector.join()

    assert {bool(report["yielded"]) for report in reports} == {True, False}
    assert project.release().content_digest == project.clean_digest()
    project.run("verify", "cats")


@pytest.mark.faults
@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_the_digest_of_a_clean_build(project, site, seed):
    chance = random.Random(seed)
    project.configure(
        part_size=12,
        splits={"train": 0.7, "test": 0.3},
        dedupe=chance.choice([None, "exact"]),
        download={"retry_after_hours": 0},
    )
    urls = [site.add(f"/{number}.jpg", jpeg(number % 45) if number % 11 else 404) for number in range(60)]
    rows, states, barred = [(url, "first") for url in urls[:10]], [], []
    steps = ["append", "append", "remove", "edit", "reorder", "outage", "return", "takedown", "purge", "gc", "gc"]
    for step in ["append", *chance.sample(steps, len(steps))]:
        states.append(list(rows))
        if step in ("append", "outage"):
            rows += [(url, "later") for url in chance.choices(urls, k=chance.choice([2, 9]))]
        if step == "remove":
            rows = chance.sample(rows, len(rows) - 3)
        elif step == "edit":
            rows[at] = rows[at := chance.randrange(len(rows))][0], "edited"
        elif step == "reorder":
            chance.shuffle(rows)
        elif step == "return":
            rows = list(chance.choice(states))
        elif step == "gc":
            project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
        elif step in ("takedown", "purge"):
            barred.append(line := chance.choice([line for line in project.index() if line["fate"] == "kept"]))
            project.run(
                "takedown", "cats", line[chance.choice(["id", "ref", "sha256"])], *["--purge"] * (step == "purge")
            )
        project.write_list(rows)
        if step == "outage":
            routes, site.routes = site.routes, dict.fromkeys(site.routes, 503)
            project.build("--force")
            site.routes = routes

        project.build("--force")

        # The clean build knows nothing of takedowns: it is told to exclude the same images.
        project.write("barred.txt", "".join(f"{line['sha256']}\n" for line in barred))
        assert project.release().content_digest == project.configure(exclude=["barred.txt"]).clean_digest(), step
        project.configure(exclude=[]).run("verify", "cats")


@pytest.mark.scenario
def test_pull_moves_only_what_is_missing(project, site, bucket):
    ids = three_releases(project, site)
    project.run("takedown", "cats", f"{site.url}/never.jpg")

    first = project.json("pull", f"cats@{ids[1]}", "--to", bucket)
    second = project.json("pull", "cats", "--to", bucket)
    third = project.json("pull", f"cats@{ids[1]}", "--to", bucket)

    assert (first["files_present"], first["latest"], second["latest"]) == (0, ids[1], ids[2])
    assert 0 < second["files_copied"] < second["files_present"]
    assert (third["files_copied"], third["latest"]) == (0, ids[2])
    shutil.rmtree(project.store)
    project.run("pull", "cats", "--to", project.store, store=bucket)
    project.run("verify", "cats")
    project.write_list([*project.serve(site, range(6)), (site.add("/never.jpg", jpeg(9)), "barred")])
    assert project.build()["work"]["fetched"] == 0
