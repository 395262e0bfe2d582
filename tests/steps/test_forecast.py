"""A dry run says what the build then does."""

import random

import pytest
from PIL import Image

from tests.support.pictures import encoded, jpeg, scene
from tests.support.project import files_in


def plan(project, *flags):
    return project.json("plan", project.spec, *flags)


@pytest.mark.scenario
@pytest.mark.parametrize("seed", range(3))
def test_with_nothing_to_fetch_a_plan_is_exact(project, site, seed):
    chance = random.Random(seed)
    images = [jpeg(number % 17) for number in range(20)]
    rows = [(site.add(f"/{at}.jpg", image), "word " * chance.randint(1, 6)) for at, image in enumerate(images)]
    project.configure(part_size=7).write_list([*rows, (f"{site.url}/dead", "dead link")])
    project.build()
    for _ in range(4):
        project.write("no.txt", "\n".join(url for url, _ in chance.sample(rows, chance.choice([0, 1, 12]))))
        project.configure(
            exclude=["no.txt"],
            dedupe=chance.choice([None, "exact"]),
            filters={"min_text_length": chance.choice([None, 5, 20])},
        )
        listed = [(url, text + "!" * (chance.random() < 0.2)) for url, text in rows if chance.random() < 0.95]
        project.write_list(listed)
        before = files_in(project.store)

        said = plan(project)

        assert files_in(project.store) == before
        done = project.build(status=int(bool(said["failed_checks"])))
        assert (said["failed_checks"], said["unknown"]) == (done["failed_checks"], [])
        done = project.build("--force") if done["failed_checks"] else done
        assert {name: said["rows"][name] for name in done["rows"]} == done["rows"]
        assert {name: said["rows"][name] for name in done["changes"]} == done["changes"]
        assert (said["unchanged"], done["waived_checks"]) == (not done["published"], said["failed_checks"])
        by_rule = [line["detail"] for line in project.index() if line["fate"] in ("filtered", "excluded")]
        assert said["rows"]["dropped_by_rule"].get("exclude", 0) == by_rule.count("exclude")
        assert said["rows"]["dropped_by_rule"].get("min_text_length", 0) == by_rule.count("min_text_length")


def noise(seed, size):
    return encoded(Image.frombytes("L", (100, size // 100), random.Random(seed).randbytes(size)), "png")


def test_a_plan_counts_the_shards_that_a_removal_rewrites(project, site):
    rows = [(site.add(f"/{at}.png", noise(at, 60_000)), "x") for at in range(12)]
    project.configure(part_size=6).write_list(rows)
    project.build()
    project.write_list(rows[1:])

    said, written = plan(project)["bytes_to_write"], project.build()["work"]["bytes_written"]

    assert 5 * 60_000 < said < written < said * 1.2


def test_a_plan_says_what_it_cannot_know_and_which_gates_are_certain(project, site):
    project.configure(source={"kind": "urls", "path": "{date}.tsv"})
    for date, numbers in (("01", range(3)), ("02", range(10)), ("03", range(4, 16))):
        project.serve(site, numbers, f"2026-05-{date}.tsv")
    first, _ = (project.build("--date", f"2026-05-{date}")["release"] for date in ("01", "02"))
    site.take_requests()

    text = project.run("plan", project.spec, "--date", "2026-05-03").stdout

    assert "12 in the source = 6 kept + 0 dropped + 6 undecided" in text
    assert "as of 2026-05-02: 6 added, 0 changed, 4 removed" in text
    assert "they need at least 3 of those 6" in text
    project.serve(site, range(8, 12), "2026-05-03.tsv")
    assert "will be refused:\n  max_shrink" in project.run("plan", project.spec, "--date", "2026-05-03").stdout
    project.serve(site, range(2), "2026-05-01.tsv")
    past = plan(project, "--date", "2026-05-01")
    assert (past["compared_with"]["release"], past["rows"]["removed"], past["failed_checks"]) == (first, 1, [])
    assert past["latest_stays"] == "it is as of a later date, 2026-05-02"
    assert site.take_requests() == []


def test_a_report_says_what_changed_what_was_forced_and_why_latest_stays(project, site):
    project.serve(site, range(4))
    first = project.build()["release"]
    project.serve(site, [0, 4])

    forced = project.run("build", project.spec, "--force").stdout

    assert "let through max_shrink: kept 2 rows where latest has 4" in forced
    assert f"Since cats@{first}: 1 added, 0 changed, 3 removed" in forced
    project.run("rollback", f"cats@{first}")
    project.serve(site, range(5))
    assert "latest stays: a rollback holds it" in project.run("build", project.spec).stdout


@pytest.mark.slow_cases
@pytest.mark.parametrize("images", [{}, {"keep": "shrunk", "short_side": 128}])
def test_a_plan_estimates_each_output_s_share_of_the_store_and_what_would_shrink_it(project, images):
    for number in range(12):
        project.write(f"in/{number}.jpg", encoded(scene(number, (640, 480)), quality=98))
    project.configure(source={"kind": "folder", "path": "in"}, images=images, lmdb={"sizes": [128]}, resized={})

    first, words = plan(project), project.run("plan", project.spec).stdout
    project.build()

    for output, folder in {"images": "packs", "resized": "columns", "shards": "shards", "lmdb": "lmdb"}.items():
        true = sum(map(len, files_in(f"{project.store}/cats/{folder}").values()))
        assert first["store_bytes"][output] == pytest.approx(true, rel=0.4)
        assert plan(project)["store_bytes"][output] == pytest.approx(true, rel=0.05)
    settings = ["images: {quality: 80}" if images else "images: {keep: shrunk, short_side: 256}"]
    assert [each["setting"] for each in first["store_savings"]] == [
        *settings,
        "resized: null",
        "shards: null",
        "lmdb: null",
    ]
    assert all(f"`{each['setting']}` would save" in words for each in first["store_savings"])


@pytest.mark.slow_cases
@pytest.mark.parametrize("shards", [None, {}])
def test_removing_a_row_of_every_part_costs_what_the_plan_says(project, site, shards):
    rows = [(site.add(f"/{at}", noise(at, 30_000)), f"row {at}") for at in range(400)]
    project.configure(part_size=100, shards=shards, resized=None).write_list(rows)
    whole = project.build()["work"]["bytes_written"]
    project.write_list(row for at, row in enumerate(rows) if at % 100 != 7)

    said, written = plan(project), project.build()["work"]["bytes_written"]

    if shards is None:
        assert (said["shard_bytes_to_rewrite"], written < 0.02 * whole) == (0, True)
    else:
        assert said["shard_bytes_to_rewrite"] < said["bytes_to_write"] == pytest.approx(written, rel=0.02)
        assert said["shard_bytes_to_rewrite"] > 0.45 * whole
