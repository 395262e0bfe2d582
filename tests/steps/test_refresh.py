import datetime
import os
import time
from email.utils import formatdate

import pytest

from prep_ops import InputError
from prep_ops.spec.loading import load_spec
from prep_ops.steps.driver import Driver
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.plan import plan
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from tests.support.pictures import jpeg


def work(result):
    return result["work"]["fetched"], result["work"]["resized"]


@pytest.mark.scenario
def test_a_refresh_costs_only_what_changed(project, site):
    rows = project.configure(part_size=8).serve(site, range(20))
    project.build()
    site.take_requests()

    project.write_list(rows[::-1])
    reordered = project.build()
    project.write_list([(rows[0][0], "edited"), *rows[1:]])
    edited = project.build()
    project.write_list(rows[1:])
    removed = project.build()
    resplit = project.configure(splits={"train": 0.8, "test": 0.2}).build()
    assert [(work(each), each["published"]) for each in (reordered, edited, removed, resplit)] == [
        ((0, 0), False),
        *[((0, 0), True)] * 3,
    ]

    assert work(project.configure(resized={"sizes": [16, 8]}).build()) == (0, 19)
    assert work(project.configure(images={"max_side": 20}).build()) == (0, 0)
    assert site.take_requests() == []

    project.write_list(project.serve(site, [99]) + rows)
    assert (work(project.build()), site.take_requests()) == ((1, 2), ["/99.jpg"])  # The first row is back.


@pytest.mark.slow
def test_appending_a_hundredth_to_20000_asks_for_200_images_and_writes_little(project, site):
    rows = project.serve(site, range(20_200))
    project.write_list(rows[:20_000])
    first = project.json("build", project.spec)
    site.take_requests()
    project.write_list(rows)

    second = project.json("build", project.spec)

    assert site.take_requests() == sorted(f"/{number}.jpg" for number in range(20_000, 20_200))
    assert second["rows"]["kept"] == 20_200
    assert second["work"]["bytes_written"] <= 0.03 * first["work"]["bytes_written"]


def test_a_file_edited_in_place_is_noticed(project):
    project.write("in/a.jpg", jpeg(1).ljust(3000, b"\0"))
    project.write("in/b.jpg", jpeg(2))
    project.configure(source={"kind": "folder", "path": "in"}).build()

    path = project.write("in/a.jpg", jpeg(3).ljust(3000, b"\0"))
    assert work(project.build()) == (1, 1)
    assert project.images()[0] == jpeg(3)

    os.utime(path, (1, 1))
    assert project.build()["published"] is False


def test_transient_failures_wait_longer_each_time_and_then_rest(project, site, monkeypatch):
    rows = project.configure(download={"retry_after_hours": 10, "max_attempts": 3}).serve(site, range(20))
    site.routes |= {f"/{number}.jpg": 503 for number in range(5)} | {"/5.jpg": 404}
    now, hours = time.time, 0
    monkeypatch.setattr(time, "time", lambda: now() + hours * 3600)
    asked = []
    for hours in (0, 9, 11, 30, 32, 1000):  # noqa: B007
        project.build()
        asked.append(len(site.take_requests()))
    assert asked == [20, 0, 5, 0, 5, 0]

    assert project.serve(site, range(20)) == rows
    assert project.build("--retry-failed")["rows"]["dropped"] == {"not_found": 1}
    assert site.take_requests() == [f"/{number}.jpg" for number in range(5)]


def test_an_outage_is_not_recorded_as_dead_links(project, site):
    project.serve(site, range(10))
    site.routes |= {f"/{number}.jpg": 503 for number in range(7)}
    assert project.build(status=1)["release"] is None
    site.take_requests()

    project.serve(site, range(10))

    assert (project.build()["rows"]["kept"], len(site.take_requests())) == (10, 7)


def test_refetch_revalidates_and_a_failure_keeps_the_old_bytes(project, site):
    stamp = formatdate(0, usegmt=True)
    project.serve(site, range(6))
    site.add(
        "/5.jpg",
        lambda r: (
            r.reply(304) if r.headers["If-Modified-Since"] == stamp else r.reply(200, jpeg(5), Last_Modified=stamp)
        ),
    )
    project.build()
    site.sent.clear()
    assert (project.build("--refetch")["published"], sum(site.sent.values())) == (False, 0)

    site.routes |= {"/0.jpg": jpeg(50), "/1.jpg": 404, "/2.jpg": 503, "/3.jpg": jpeg(51, (200, 200))[:1500]}
    assert project.build()["published"] is False
    assert work(project.build("--refetch")) == (6, 1)
    assert project.images() == [jpeg(50), *map(jpeg, range(1, 6))]
    assert project.build()["published"] is False


def test_gates_stop_a_bad_night_and_lose_nothing(project, site):
    rows = project.serve(site, range(10))
    good = project.build()["release"]

    project.write_list(rows[:7] + project.serve(site, [10]))
    shrunken = project.build(status=1)
    project.write_list(rows + [(f"{site.url}/dead{number}", "x") for number in range(11)])
    dead = project.build(status=1)

    assert shrunken["failed_checks"] == ["max_shrink: kept 8 rows where latest has 10 (20.0% fewer), over 10.0%"]
    assert dead["failed_checks"] == ["min_yield: kept 10 of 21 rows (47.6%), below 50.0%"]
    assert (shrunken["release"], shrunken["published"], project.release().id) == (None, False, good)
    project.write_list(project.serve(site, [10]) + [(f"{site.url}/dead{number}", "x") for number in range(11)])
    assert work(project.build("--force")) == (0, 0)
    assert project.build()["published"] is False  # What was forced does not fail every night after.


def test_a_list_that_changes_while_it_is_read_is_refused(project, site, monkeypatch):
    from prep_ops.steps.listing import listing

    project.serve(site, range(3))
    snapshot_of = listing.snapshot_of
    monkeypatch.setattr(
        listing, "snapshot_of", lambda *arguments: (snapshot_of(*arguments), project.serve(site, range(4)))[0]
    )

    assert "changed while it was being read" in project.build(status=3)["error"]


def test_each_date_has_its_release_and_latest_never_goes_back(any_store, site):
    project = any_store.configure(source={"kind": "urls", "path": "{date}.tsv"})
    for day, count in {1: 2, 2: 2, 3: 6, 4: 6}.items():
        project.serve(site, range(count), f"2026-05-0{day}.tsv")

    results = {day: project.build("--date", f"2026-05-0{day}") for day in (3, 1, 2, 4)}

    assert [(each["published"], each["moved_latest"]) for each in results.values()] == [
        (True, True),
        (True, False),
        (True, False),
        (False, False),
    ]
    assert (len(site.take_requests()), project.release().id) == (6, results[3]["release"])
    project.serve(site, [0], "2026-05-01.tsv")
    assert project.build("--date", "2026-05-01")["published"]
    assert [project.release(f"2026-05-0{day}").rows["kept"] for day in (1, 2, 3, 4)] == [1, 2, 6, 6]

    project.serve(site, range(7), "2026-05-03.tsv")  # The 4th was checked, although it published nothing.
    assert project.build("--date", "2026-05-03")["moved_latest"] is False
    assert project.build("--date", "2026-05-03")["published"] is False
    with pytest.raises(InputError, match="the nearest earlier date is 2026-05-04"):
        project.release("2026-05-09")


def test_a_source_without_a_date_does_not_pretend_to_be_history(project, site):
    project.serve(site, [1])

    result = project.run("build", project.spec, "--date", "2020-01-01")

    assert "cannot be read as of 2020-01-01" in result.stderr
    assert project.release().date == datetime.datetime.now(datetime.UTC).date().isoformat()
    project.run("verify", "cats@2020-01-01", status=2)
    project.run("build", project.spec, "--date", "01/02/2020", status=2)


@pytest.mark.slow_cases
@pytest.mark.parametrize("what", ["caption", "label"])
def test_a_build_that_loses_many_captions_or_labels_is_refused(project, site, what):
    def build(blank, **options):
        cells = [
            ("" if (what, n < blank) == ("caption", True) else "x", "" if (what, n < blank) == ("label", True) else "1")
            for n in range(10)
        ]
        project.write(
            "list.tsv",
            "url\tcaption\tkind\n"
            + "".join(f"{url}\t{text}\t{label}\n" for url, (text, label) in zip(urls, cells, strict=True)),
        )
        return project.build(**options)

    urls = [url for url, _ in project.serve(site, range(10))]
    project.configure(source={"kind": "urls", "path": "list.tsv", "label_column": "kind"})
    build(0)

    assert build(3, status=1)["failed_checks"] == [
        f"max_{what}_loss: 70.0% of the rows have a {what} where latest has 100.0% (30.0% less), over 20.0%"
    ]
    assert build(2)["published"]


def test_a_build_that_is_overtaken_by_an_equal_one_makes_no_release(project, site):
    project.serve(site, range(3))
    corpus = Repository(open_store(project.store), project.name)
    slow = Driver(corpus, plan(corpus, load_spec(project.spec), Options(), "", lambda: None))
    release = project.build()["release"]
    corpus.delete(corpus.paths("dates"))  # As just after the other has moved the pointer.

    slow.run_steps(slow.steps)

    assert (slow.report.model_dump()["release"], slow.report.published) == (release, False)
