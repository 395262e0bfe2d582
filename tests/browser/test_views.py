"""Every view in Chromium, in both themes and in a narrow window. Screenshots go to build/screenshots."""

import threading

import pytest
import uvicorn
from playwright.sync_api import expect

from demo.local_airflow import free_port, wait_for
from tests.support import curated as at
from tests.support.browsing import client_of
from tests.support.chromium import chromium_page
from tests.support.curated import write_curated
from tests.support.project import ROOT, Project
from tests.support.web import Site

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The address of a curated corpus's second release, after which a build was refused."""
    project = Project(tmp_path_factory.mktemp("views"))
    with Site() as site:
        write_curated(project, site, kept=30)
        header, *rows = (listing := project.folder / "cats.csv").read_text().splitlines()
        listing.write_text("\n".join([header, *rows[:-3]]))
        project.build()
        rows[1:3] = [rows[1].replace("picture 1", "a reworded caption"), rows[1].replace("picture 1", "one more")]
        listing.write_text("\n".join([header, *rows]))
        release = project.build()["release"]
        listing.write_text("\n".join([header, *rows[:20]]))
        project.build(status=1)
    server = uvicorn.Server(uvicorn.Config(client_of(project).app, "127.0.0.1", port := free_port(), log_level="error"))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    wait_for("the server", lambda: server.started, 30, 0.1)
    yield f"http://127.0.0.1:{port}/prep-ops/corpora/cats/builds/{release}"
    server.should_exit = True
    thread.join(30)


@pytest.fixture(scope="module")
def page():
    with chromium_page() as page:
        page.set_extra_http_headers({"User": "admin"})
        yield page


def test_every_view_fits_its_window_and_shows_its_pictures_in_both_themes(served, page):
    root = served.partition("corpora/")[0]
    page.goto(root)
    refused = page.get_by_role("link", name="last build refused").evaluate("link => link.href")
    views = {"corpora": root, "corpus": f"{root}corpora/cats", "release": served, "refused": refused}
    views |= {
        name: f"{served}/{address}"
        for name, address in {
            "gallery": "gallery?q=picture&sort=-looks.sharpness",
            "changes": "gallery?added=true",
            "dropped": "gallery?fate=dropped",
            "copies": "copies",
            "leaks": "leaks",
            "threshold": "threshold?by=looks.sharpness",
            "row": f"rows/{at.SMALL_COPY}",
            "fault": "gallery?start=abc",
        }.items()
    }
    backgrounds, refusals = set(), []
    page.on("console", lambda message: "Content Security" in message.text and refusals.append(message.text))
    for theme, width in (("light", 1360), ("dark", 1360), ("light", 480), ("dark", 768)):
        page.emulate_media(color_scheme=theme)
        page.set_viewport_size({"width": width, "height": 700})
        for name, url in views.items():
            page.goto(url)
            page.screenshot(path=ROOT / f"build/screenshots/view-{name}-{theme}-{width}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)"), name
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (len(backgrounds), refusals) == (2, [])


def test_from_a_histogram_to_a_rule_and_from_a_count_to_a_picture(served, page):
    page.set_viewport_size({"width": 1360, "height": 900})
    page.context.grant_permissions(["clipboard-read"])
    page.goto(served)
    page.locator("h3", has_text="looks.sharpness").get_by_role("link").click()
    page.locator("svg a").nth(20).click()
    value = page.get_by_label("Threshold").input_value()
    below, above = (
        list(map(float, side.locator(".value").all_inner_texts())) for side in page.locator(".sides section").all()
    )
    assert max(below) <= float(value) <= min(above)
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()").endswith(f'"looks.sharpness >= {value}"')

    page.get_by_role("link", name="Summary").click()
    page.get_by_role("row").filter(has_text="width > 100").get_by_role("link", name="1").click()
    expect(page.locator("figure")).to_have_count(1)
    for size, width in (("64", 64), ("original", 90)):
        page.get_by_label("Size").select_option(size)
        page.get_by_role("button", name="Show").click()
        page.wait_for_url(f"**size={size}*")
        assert page.locator("figure img").bounding_box()["width"] == width
    page.goto(f"{served}/gallery")
    page.locator("figure img").nth(1).click()
    page.wait_for_url("**/rows/1")
    assert page.locator("#picture").bounding_box()["width"] == 240
    expect(page.get_by_text("one more")).to_be_visible()
