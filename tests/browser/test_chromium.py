"""A person's way through a running Airflow. Screenshots go to build/screenshots."""

import json
import re
import shutil

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from demo.local_airflow import wait_for
from demo.site import demo_source
from tests.browser.test_pages import HOSTILE
from tests.support.deployment import Deployment
from tests.support.project import ROOT, Project

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]
expect.set_options(timeout=60_000)


@pytest.fixture
def airflow(tmp_path):
    (tmp_path / "airflow").mkdir()
    (tmp_path / "airflow/passwords.json").write_text(json.dumps({"admin": "admin-password", "guest": "guest-password"}))
    settings = {
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.support.auth.PerDagAuthManager",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer",
    }
    with demo_source(tmp_path), Deployment(tmp_path, **settings) as airflow:
        airflow.start("corpus_demo")
        yield airflow


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.set_default_timeout(60_000)
        yield page


def photograph(page, name):
    page.wait_for_timeout(700)
    page.screenshot(path=ROOT / "build/screenshots" / f"{name}.png", full_page=True)


def loaded_widths(frame):
    expect(frame.locator("figure img").first).to_be_visible()
    return frame.locator("figure img").evaluate_all(
        "all => Promise.all(all.map(i => i.decode().then(() => i.naturalWidth)))"
    )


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

    page.goto(f"{airflow.url}/dags/corpus_demo")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(airflow.password)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(lambda url: "/auth/" not in url)
    page.goto(f"{airflow.url}/dags/corpus_demo")
    page.get_by_test_id("trigger-dag-button").click()
    form = page.get_by_role("dialog")
    for title in ("Dry run", "Row limit", "Retry failed", "Refetch", "Force", "LMDB sizes", "As-of date"):
        expect(form.get_by_text(title).first).to_be_visible()
    page.set_viewport_size({"width": 1360, "height": 1500})
    form.screenshot(path=ROOT / "build/screenshots/form.png", animations="disabled")
    page.set_viewport_size({"width": 1360, "height": 900})
    form.get_by_role("button", name="Trigger").click()
    (run,) = airflow.runs("corpus_demo", 1)
    assert run["state"] == "success"

    page.goto(f"{airflow.url}/dags/corpus_demo/runs/{run['dag_run_id']}/tasks/publish/details")
    link = page.get_by_role("link", name="Corpus", exact=True)
    expect(link).to_be_visible()
    photograph(page, "task")
    page.goto(link.evaluate("link => link.href"))
    expect(page.locator("h1")).to_contain_text(f"demo@{demo.release().id}")
    page.get_by_role("link", name="Open the gallery").click()
    assert min(widths := loaded_widths(page)) > 100
    assert len(widths) == 24
    expect(page.locator("figcaption").first).to_contain_text(HOSTILE)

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
        frame.get_by_label("Search captions").fill("hill")
        frame.get_by_role("button", name="Show").click()
        wait_for("the search", lambda frame=frame: frame.locator("figure").count() == 24, 30)
        assert set(loaded_widths(frame)) == {128}
        photograph(page, f"gallery-{theme}")
        backgrounds.add(frame.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))

    assert (len(backgrounds), dialogs) == (2, [])
    assert [url for source, url in asked if "/prep-ops/" in source and not re.match(f"{airflow.url}/|data:", url)] == []


def run_release(airflow, run):
    return airflow.xcom(run, "publish")["release"]
