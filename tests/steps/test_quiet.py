"""A run for which nothing has changed opens no part's records, and any change is still seen."""

import time

import pytest

from prep_ops.columns.kinds import KINDS
from prep_ops.corpus.run import load_run
from prep_ops.spec.loading import load_spec
from prep_ops.steps.build import build, planned
from prep_ops.steps.driver import Driver
from prep_ops.steps.order import all_steps
from prep_ops.steps.plan.options import Options
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from tests.support.curated import write_curated
from tests.support.damage import stored_files
from tests.support.pictures import encoded, jpeg, scene
from tests.support.s3 import S3Proxy, use_endpoint


def was_quiet(project):
    return load_run(project.corpus, project.corpus.names("runs")[-1]).repeats is not None


@pytest.mark.scenario
def test_on_s3_it_takes_as_many_requests_for_many_parts_as_for_one(project, site, bucket, moto_url, monkeypatch):
    counts = []
    with S3Proxy(moto_url) as proxy:
        use_endpoint(proxy.url, monkeypatch)
        for parts in (1, 6):
            project.store = f"{bucket}/{parts}"
            project.configure(part_size=1).serve(site, range(parts))
            first = project.build()
            proxy.log.clear()
            again = project.build()
            counts.append(len(proxy.log))
            assert (again["release"], again["published"], again["rows"]) == (first["release"], False, first["rows"])
    assert counts[0] == counts[1] <= 66


@pytest.mark.scenario
def test_each_kind_of_change_is_seen_once_and_the_next_run_is_quiet_again(project, site, monkeypatch):
    urls, _ = write_curated(project, site)
    project.write("pairs.tsv", "")
    project.configure(dedupe={"kind": "near", "not_duplicates": "pairs.tsv"}, gates={"max_shrink": 0.9})
    listed = project.folder / "cats.csv"
    changes = {
        "the first build": lambda: None,
        "a caption": lambda: listed.write_text(listed.read_text().replace("picture 1,", "a picture,")),
        "an exclusion": lambda: project.write("blocked.txt", urls[1]),
        "a benchmark": lambda: project.write("benchmarks/more.png", encoded(scene(2), "png")),
        "a pair": lambda: project.write("pairs.tsv", f"{urls[0]}\t{urls[11]}\n"),
        "a setting": lambda: project.configure(resized={"sizes": [8]}),
        "a takedown": lambda: project.run("takedown", "cats", urls[3]),
        "a column's revision": lambda: monkeypatch.setitem(KINDS, "size", KINDS["size"]._replace(revision=99)),
        "a lost shard": lambda: stored_files(project.store)["records/output"][-1].unlink(),
        "a lost signal": lambda: stored_files(project.store)["records/column"][-1].unlink(),
        "a lost selection": lambda: [path.unlink() for path in stored_files(project.store)["records/select"]],
    }
    for name, change in changes.items():
        change()
        changed = project.build()
        assert not was_quiet(project), name
        again = project.build()
        assert was_quiet(project), name
        same = ("release", "content_digest", "rows", "splits", "warnings")
        assert [again[key] for key in same] == [changed[key] for key in same], name


@pytest.mark.slow_cases
@pytest.mark.parametrize("is_in_a_new_part", [True, False])
def test_a_failed_link_is_asked_again_when_that_is_due(project, site, monkeypatch, is_in_a_new_part):
    project.configure(download={"retry_after_hours": 1}, gates={"min_yield": 0}).serve(site, range(4))
    site.add("/2.jpg", 503)
    project.build()
    if not is_in_a_new_part:
        project.configure(description="Planned anew.").build()
    site.add("/2.jpg", jpeg(2))
    site.take_requests()
    assert (project.build()["rows"]["kept"], was_quiet(project), site.take_requests()) == (3, True, [])

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3700)
    assert (project.build()["rows"]["kept"], site.take_requests()) == (4, ["/2.jpg"])
    assert (project.build()["published"], was_quiet(project)) == (False, True)


def test_what_another_build_fetched_meanwhile_is_not_overlooked(project, site):
    project.configure(gates={"min_yield": 0}).serve(site, range(4))
    site.add("/2.jpg", 404)
    with planned(corpus := Repository(open_store(project.store), "cats"), load_spec(project.spec), Options()) as run:
        driver = Driver(corpus, run)
        driver.run_steps(all_steps([], [])[:-1])
        site.add("/2.jpg", jpeg(2))
        build(corpus, load_spec(project.spec), Options(limit=4, retry_reason="not_found"), workers=1)
        driver.run_steps(["publish"])
    assert (project.release().rows["kept"], project.build()["rows"]["kept"]) == (3, 4)


def test_a_quiet_run_whose_selection_has_gone_since_its_plan_makes_it_again(project, site):
    project.serve(site, range(4))
    first = project.build()
    with planned(project.corpus, load_spec(project.spec), Options()) as run:
        stored_files(project.store)["records/select"][0].unlink()
        (driver := Driver(project.corpus, run)).run_steps(all_steps([], []))
    assert (bool(run.repeats), driver.report.release_id, driver.report.published) == (True, first["release"], False)


def test_a_quiet_run_leaves_a_rollback_in_place_until_it_is_resumed(project, site):
    project.serve(site, range(3))
    first = project.build()["release"]
    project.serve(site, range(4))
    project.build()
    project.run("rollback", f"cats@{first}")
    assert (project.build()["rows"]["kept"], was_quiet(project), project.release().rows["kept"]) == (4, True, 3)
    project.run("resume", "cats")
    assert (project.build()["published"], was_quiet(project), project.release().rows["kept"]) == (True, True, 4)
