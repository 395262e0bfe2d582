"""A person's way through a running Airflow. Screenshots go to build/screenshots."""

import datetime
import json
import re

import pytest
import requests
from playwright.sync_api import expect

from demo.local_airflow import wait_for
from demo.site import demo_source
from tests.support.browsing import HOSTILE
from tests.support.chromium import chromium_page, decide_in_every_way, log_in, require_them_kept
from tests.support.curated import write_curated
from tests.support.deployment import Deployment
from tests.support.project import ROOT, Project

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    """As `make up` runs it, but with a second user."""
    tmp_path = tmp_path_factory.mktemp("up")
    (tmp_path / "airflow").mkdir()
    (tmp_path / "airflow/passwords.json").write_text(json.dumps({"admin": "admin-password", "guest": "guest-password"}))
    settings = {
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.support.auth.PerDagAuthManager",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer",
    }
    with demo_source(tmp_path), Deployment(tmp_path, **settings) as airflow:
        assert airflow.use_postgres() is None
        airflow.start("corpus_demo")
        yield airflow


@pytest.fixture
def page():
    with chromium_page() as page:
        yield page


def photograph(page, name):
    page.wait_for_timeout(700)
    page.screenshot(path=ROOT / "build/screenshots" / f"{name}.png", full_page=True)


def loaded_widths(frame):
    expect(frame.locator("figure img").first).to_be_visible()
    return frame.locator("figure img").evaluate_all(
        "all => Promise.all(all.map(i => i.decode().then(() => i.naturalWidth)))"
    )


def open_form(airflow, page, dag_id):
    page.goto(f"{airflow.url}/dags/{dag_id}")
    page.get_by_test_id("trigger-dag-button").click()
    return page.get_by_role("dialog")


def test_from_login_to_the_gallery(airflow, page):
    demo = Project(airflow.folder / "unused", "demo")
    demo.store, demo.spec = airflow.store, airflow.folder / "corpora/demo.yaml"
    listing = demo.spec.with_suffix(".tsv")
    header, first, *rows = listing.read_text().splitlines()
    rows = [header, f"{first.split()[0]}\t{HOSTILE}", *rows]
    listing.write_text("\n".join(rows[:-20]))
    asked, dialogs = [], []
    page.on("request", lambda request: asked.append((request.frame.url, request.url)))
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))

    log_in(airflow, page)
    form = open_form(airflow, page, "corpus_demo")
    for title in ("Dry run", "Row limit", "Retry failed", "Refetch", "Force", "Sizes", "As-of date"):
        expect(form.get_by_text(title).first).to_be_visible()
    expect(form.locator("input#element_sizes")).to_be_visible()
    expect(form.get_by_role("radio", name="Backfill")).to_be_disabled()
    page.set_viewport_size({"width": 1360, "height": 1500})
    form.screenshot(path=ROOT / "build/screenshots/form.png", animations="disabled")
    page.set_viewport_size({"width": 1360, "height": 900})
    form.get_by_role("button", name="Trigger").click()
    page.wait_for_url("**/runs/**")
    page.get_by_role("link", name="Progress").click()
    expect(page.frame_locator("iframe").locator("main")).to_contain_text(
        re.compile("pictures downloaded|Choosing|sharded|Checking")
    )
    photograph(page, "progress")
    (run,) = airflow.runs("corpus_demo", 1)
    assert run["state"] == "success"

    page.goto(f"{airflow.url}/dags/corpus_demo/runs/{run['dag_run_id']}/tasks/publish/details")
    link = page.get_by_role("link", name="Corpus", exact=True)
    expect(link).to_be_visible()
    photograph(page, "task")
    page.goto(link.evaluate("link => link.href"))
    expect(page.locator("h1")).to_contain_text(f"demo@{demo.release().id}")
    page.get_by_role("link", name="Gallery").click()
    assert min(widths := loaded_widths(page)) > 100
    assert len(widths) == 24
    expect(page.locator("figcaption").first).to_contain_text(HOSTILE)

    page.get_by_role("link", name="Back to the run").click()
    expect(page.get_by_text(run["dag_run_id"]).first).to_be_visible()

    build = f"{airflow.url}/prep-ops/corpora/demo/builds/{demo.release().id}"
    private = [f"{airflow.url}/prep-ops/corpora/demo", build, f"{build}/gallery", f"{build}/pictures/0"]
    guest = {"Authorization": f"Bearer {airflow.token('guest', 'guest-password')}"}
    assert {requests.get(url, timeout=30).status_code for url in [f"{airflow.url}/prep-ops/", *private]} == {401}
    assert {requests.get(url, headers=guest, timeout=30).status_code for url in private} == {403}
    assert "no corpus that you may read" in requests.get(f"{airflow.url}/prep-ops/", headers=guest, timeout=30).text

    for count, status in ((len(rows), 0), (100, 1)):
        listing.write_text("\n".join(rows[:count]))
        demo.build(status=status)
    backgrounds = set()
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        page.goto(airflow.url)
        page.get_by_role("link", name="Corpora").click()
        frame = page.frame_locator("iframe")
        steps = {
            "corpora": None,
            "refused": "last build refused",
            "corpus": "demo",
            "release": demo.release().id,
            "added": "See what was added",
        }
        for name, label in steps.items():
            if label:
                frame.get_by_role("link", name=label, exact=True).first.click()
            expect(frame.locator("h1")).to_be_visible()
            photograph(page, f"{name}-{theme}")
        assert len(loaded_widths(frame)) == demo.json("diff", f"demo@{run_release(airflow, run)}", "demo")["added"]
        frame.get_by_label("Only added").uncheck()
        frame.get_by_label("Size").select_option("128")
        frame.get_by_label("Search").fill("hill")
        frame.get_by_role("button", name="Show").click()
        wait_for("the search", lambda frame=frame: frame.locator("figure").count() == 24, 30)
        assert set(loaded_widths(frame)) == {128}
        photograph(page, f"gallery-{theme}")
        backgrounds.add(frame.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
        page.get_by_role("link", name="Corpora").click()
        expect(frame.locator("h1")).to_have_text("Corpora")
    frame.get_by_role("link", name="demo", exact=True).click()
    frame.get_by_role("link", name=run_release(airflow, run)).click()
    frame.get_by_role("link", name="Back to the run").click()
    page.wait_for_url("**/dags/corpus_demo/runs/**")

    page.context.clear_cookies()
    page.goto(f"{build}/gallery")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(airflow.password)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("h1")).to_have_text("Gallery of demo")

    assert (len(backgrounds), dialogs) == (2, [])
    assert [url for source, url in asked if "/prep-ops/" in source and not re.match(f"{airflow.url}/|data:", url)] == []


def run_release(airflow, run):
    return airflow.xcom(run, "publish")["release"]


@pytest.mark.parametrize("field", ["dry_run", "limit", "sizes"])
def test_a_rehearsal_of_a_paused_daily_corpus_does_no_more_than_it_says(airflow, page, field):
    daily = Project(airflow.folder / "unused", "demo_daily")
    daily.store, before = airflow.store, airflow.api("GET", "dags/manual_corpus_demo_daily/dagRuns")["total_entries"]
    log_in(airflow, page)
    form = open_form(airflow, page, "manual_corpus_demo_daily")
    expect(form.get_by_role("radio", name="Backfill")).to_be_disabled()
    if field == "dry_run":
        form.locator("[id='switch:element_dry_run:control'], [id*=element_dry_run][data-part=control]").first.click()
    else:
        form.locator("input[name=element_limit]").fill("3")
        form.locator("input#element_sizes").fill("16, 24" * (field == "sizes"))

    form.get_by_role("button", name="Trigger").click()

    run = airflow.runs("manual_corpus_demo_daily", before + 1)[-1]
    assert (run["state"], bool(run["conf"][field])) == ("success", True)
    assert airflow.api("GET", "dags/corpus_demo_daily")["is_paused"]
    assert airflow.api("GET", "dags/corpus_demo_daily/dagRuns")["total_entries"] == 0
    assert not (airflow.folder / "store/demo_daily/latest.json").exists()
    if field == "dry_run":
        assert not (airflow.folder / "store/demo_daily").exists()
    else:
        trial = daily.release(airflow.xcom(run, "publish", "release")["release"])
        assert (trial.rows["source"], trial.sizes == [16, 24]) == (3, field == "sizes")


def test_a_backfill_from_the_dialog_and_then_an_approval(airflow, page):
    daily = Project(airflow.folder / "unused", "demo_daily")
    daily.store, lists = airflow.store, airflow.folder / "corpora/daily"
    today = datetime.datetime.now(datetime.UTC).date()
    days = [str(today - datetime.timedelta(days=back)) for back in (2, 1)]
    header, *rows = (lists / f"{today}.tsv").read_text().splitlines()
    (lists / f"{today}.tsv").unlink()
    log_in(airflow, page)
    form = open_form(airflow, page, "corpus_demo_daily")
    for way in ("Single Run", "Backfill"):
        form.get_by_text(way, exact=True).click()
        expect(form.get_by_text(re.compile("^(Dry run|Row limit|Sizes|Force|Refetch|Retry|As-of)"))).to_have_count(0)
    for at, day in enumerate(days):
        (field := form.get_by_test_id("datetime-input").nth(at)).click()
        page.get_by_placeholder("YYYY/MM/DD").fill(day.replace("-", "/"))
        page.get_by_placeholder("HH:mm").fill("00:00")
        field.click()
        expect(page.get_by_placeholder("HH:mm")).to_have_count(0)
    expect(form.get_by_text("2 runs will be triggered")).to_be_visible()
    photograph(page, "backfill")
    other = airflow.begin("corpus_demo", dry_run=True)
    wait_for("another task to run", lambda: airflow.states(other)["plan"] in ("running", "skipped"), pause=0.2)

    form.get_by_role("button", name="Run Backfill").click()

    runs = airflow.runs("corpus_demo_daily", 3)
    assert sorted((run["run_type"], run["state"]) for run in runs) == [
        (kind, "success") for kind in ("backfill", "backfill", "scheduled")
    ]
    assert [daily.release(day).rows["source"] for day in days] == [100, 100]

    (lists / f"{today}.tsv").write_text("\n".join([header, *rows[:30]]))
    run = airflow.begin("corpus_demo_daily")
    airflow.question(run)
    page.goto(f"{airflow.url}/dags/corpus_demo_daily/runs/{run['dag_run_id']}/tasks/approve/required_actions")
    expect(page.get_by_text("fewer), over 10.0%")).to_be_visible()
    photograph(page, "approval")
    asking, pictures = page.url, page.get_by_role("link", name="See the pictures").evaluate("link => link.href")
    page.goto(pictures)
    assert len(loaded_widths(page)) == 24
    assert daily.release().date == days[-1]
    page.goto(asking)

    page.get_by_role("button", name="Approve").click()

    assert airflow.finish(*run.values())["state"] == "success"
    assert (daily.release().rows["source"], daily.corpus.names("refused")) == (30, [])
    assert "let through max_shrink" in airflow.log(run, "publish")


def test_the_pmd_form_has_plain_words(airflow, page):
    log_in(airflow, page)

    form = open_form(airflow, page, "pmd")

    expect(form.get_by_text("All splits").first).to_be_visible()
    expect(form.get_by_text("null", exact=True)).to_have_count(0)


def test_a_person_decides_in_airflow_s_frame_and_a_viewer_cannot(airflow, page, site):
    project = airflow.project("reviewed")
    _, images = write_curated(project, site)
    build = f"{airflow.url}/prep-ops/corpora/reviewed/builds/{project.build()['release']}"
    log_in(airflow, page)
    page.get_by_role("link", name="Corpora").click()
    frame = page.frame_locator("iframe")
    wait_for("the corpus", lambda: page.request.get(build).ok, 60)
    page.reload()
    for link in ("reviewed", project.release().id):
        frame.get_by_role("link", name=link, exact=True).first.click()

    decide_in_every_way(page, frame)

    page.context.clear_cookies()
    page.evaluate("localStorage.clear()")
    log_in(airflow, page, "guest", "guest-password")
    page.goto(f"{build}/gallery")
    expect(page.get_by_text("Pending: drop")).to_have_count(3)
    expect(page.locator("input.pick, #deciding")).to_have_count(0)
    post = """url => fetch(url, {method: "POST", headers: {"X-Prep-Ops": "1"},
                                 body: '{"positions": [0], "verdict": "drop"}'})
              .then(reply => reply.text())"""
    assert page.evaluate(post, f"{build}/decisions") == "You may not edit the DAG corpus_reviewed."
    airflow.parse_again("corpus_demo")  # Its file makes the new DAG too.
    require_them_kept(project, site, images, lambda: airflow.run("corpus_reviewed"), "admin")
