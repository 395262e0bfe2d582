"""Headless Chromium, Airflow's login page, and a person's decisions."""

import itertools
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import curated as at
from tests.support.browsing import HOSTILE
from tests.support.project import ROOT

expect.set_options(timeout=60_000)


@contextmanager
def chromium_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        page = browser.new_page(viewport={"width": 1360, "height": 900}, timezone_id="UTC")
        page.set_default_timeout(60_000)
        yield page


def log_in(airflow, page, user="admin", password=None):
    page.goto(airflow.url)
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(password or airflow.password)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(lambda url: "/auth/" not in url)
    expect(page.get_by_role("link", name="Corpora")).to_be_visible()


def decide_in_every_way(page, frame):
    """From the page of a release that `write_curated` made. `frame` is the page, or Airflow's frame in it."""

    def box(position):
        return frame.get_by_label(f"Select row {position + 1}", exact=True)

    def tab(name):
        frame.locator(".tabs").get_by_role("link", name=name).click()
        expect(frame.locator(".tabs [aria-current]")).to_contain_text(name)
        expect(frame.locator("#deciding")).to_be_attached()

    def expect_pending(count):
        expect(frame.get_by_role("link", name=f"Decisions ({count} pending)")).to_be_visible()
        expect(frame.locator("#deciding")).to_be_visible()

    tab("Gallery")
    expect(frame.locator("#deciding")).to_be_visible()
    box(1).click()
    box(3).click(modifiers=["Shift"])
    expect(frame.locator("output")).to_have_text("3 selected")
    frame.get_by_role("button", name="Drop").click()
    expect_pending(1)
    expect(frame.get_by_text("Pending: drop")).to_have_count(3)

    expect(box(3)).to_be_focused()
    for key in ("ArrowRight", "c"):
        page.keyboard.press(key)
    expect(frame.get_by_label("New caption")).to_have_value("picture 4")
    page.keyboard.type(HOSTILE)
    page.keyboard.press("Enter")
    expect_pending(2)
    for key in ("ArrowRight", "Space", "l", *"cow", "Enter"):
        page.keyboard.press(key)
    expect(frame.locator("output")).to_contain_text("Not saved: this corpus has no class 'cow'")
    frame.get_by_label("New label").fill("dog")
    page.screenshot(path=ROOT / "build/screenshots/deciding.png")
    frame.get_by_role("button", name="Correct label").click()
    expect_pending(3)
    box(7).focus()
    page.keyboard.press("d")
    expect_pending(4)

    counts = itertools.count(5)
    for name, key, positions in (
        ("Dropped", "k", (at.NARROW, at.UNSAFE)),
        ("Copies", "n", [at.SMALL_COPY]),
        ("Leaks", "n", [at.LEAK]),
    ):
        tab(name)
        for position in positions:
            expect(frame.locator("#deciding")).to_be_visible()
            box(position).click()
            page.keyboard.press(key)
            expect_pending(next(counts))
    tab("Decisions")
    frame.get_by_role("row").filter(has_text="/7.jpg").get_by_role("button", name="Undo").click()
    expect(frame.get_by_text("undone by")).to_be_visible()
    page.screenshot(path=ROOT / "build/screenshots/decisions.png")


def require_them_kept(project, site, images, build, author):
    """After a refresh that moves most pictures to new URLs, and turns the list round."""
    listing = project.folder / f"{project.name}.csv"
    header, *rows = listing.read_text().splitlines()
    for number in set(range(at.BLOCKED)) - {at.UNSAFE}:  # A rule would not let that one be fetched.
        rows[number] = f"{site.add(f'/moved/{number}', images[number])},{rows[number].partition(',')[2]}"
    listing.write_text("\n".join([header, *rows[::-1]]))

    build()

    index = project.index()[::-1]
    kept = [4, 5, 6, 7, at.UNSAFE, at.NARROW, at.SMALL_COPY, at.SAME_BYTES, at.LEAK]
    assert [number for number, line in enumerate(index) if line["fate"] == "kept"] == kept
    assert (index[4]["text"], project.release().classes[index[5]["label"]]) == (HOSTILE, "dog")
    decisions = project.json("review", project.name)["decisions"]
    assert [(each["author"], each["pending"]) for each in decisions] == [(author, False)] * 8
