"""Deciding on the pages. A real browser does it without Airflow here, and with it in `test_chromium.py`."""

import html
import re

import pytest
import yaml

from tests.support import curated as at
from tests.support.browsing import HOSTILE, browsing_alone, client_of, shown, text_of
from tests.support.chromium import chromium_page, decide_in_every_way, require_them_kept
from tests.support.listing import listed  # noqa: F401
from tests.support.pictures import encoded, jpeg, scene

OURS = {"X-Prep-Ops": "1"}


@pytest.fixture
def built(project, site):
    at.write_curated(project, site)
    return f"/corpora/cats/builds/{project.build()['release']}"


@pytest.mark.browser
def test_a_person_decides_without_airflow_and_another_site_cannot(project, site):
    _, images = at.write_curated(project, site)
    project.build()

    with browsing_alone(project, "--author", "a reviewer") as address, chromium_page() as page:
        page.goto(address.geturl())
        build = f"http://{address.netloc}/corpora/cats/builds/{project.release().id}"
        site.add("/other.html", b"<!doctype html><p>Another site, to which the same cookies go.</p>")
        page.goto(f"{site.url}/other.html")
        forge = """async url => {
            const request = {method: "POST", credentials: "include", body: '{"positions": [0], "verdict": "drop"}'};
            for (const more of [{mode: "no-cors"}, {headers: {"X-Prep-Ops": "1"}}])
                await fetch(url, {...request, ...more}).catch(() => null);
        }"""
        page.evaluate(forge, f"{build}/decisions")
        assert project.corpus.names("decisions") == []

        page.goto(build)
        decide_in_every_way(page, page)

    require_them_kept(project, site, images, project.build, "a reviewer")


@pytest.mark.scenario
def test_only_an_editor_on_our_own_page_can_decide(project, built):
    drop, reader = {"positions": [0], "verdict": "drop"}, client_of(project, "guest", barred=None)
    refused = [
        client_of(project, "").post(f"{built}/decisions", json=drop, headers=OURS),
        reader.post(f"{built}/decisions", json=drop, headers=OURS),
        client_of(project).post(f"{built}/decisions", json=drop),
        client_of(project).post(f"{built}/decisions", json=drop, headers=OURS | {"Sec-Fetch-Site": "same-site"}),
    ]
    assert ([each.status_code for each in refused], project.corpus.names("decisions")) == ([401, 403, 403, 403], [])

    posted = client_of(project).post(f"{built}/decisions", json={"positions": [0], "caption": HOSTILE}, headers=OURS)

    (name,) = project.corpus.names("decisions")
    assert (posted.status_code, reader.post(f"{built}/decisions", json={"undo": name}, headers=OURS).status_code) == (
        204,
        403,
    )
    for page in map(reader.get, (f"{built}/gallery", f"{built}/rows/0", f"{built}/decisions")):
        assert f"caption: {HOSTILE}" in text_of(page) and "Decisions (1 pending)" in text_of(page)
        assert not re.search("<(input type=.checkbox. class|button data|img src=x)", page.text)
    link = html.unescape(re.search(r'href="[^"]*(/gallery\?[^"]*picture[^"]*)"', page.text)[1])
    assert shown(reader.get(built + link)) == [0, at.SAME_BYTES]
    project.run("takedown", "cats", project.index()[0]["ref"])
    assert "alert(1)" not in "".join(reader.get(f"{built}/{page}").text for page in ("gallery?fate=all", "decisions"))


@pytest.mark.scenario
def test_a_wish_that_could_have_no_effect_is_refused_with_the_reason(project, built):
    wishes = [
        ({"positions": [0, at.BLOCKED], "verdict": "keep"}, "a list in `exclude` bars it"),
        ({"positions": [at.LEAK], "verdict": "keep"}, "say that they are not copies"),
        ({"positions": [at.SAME_BYTES], "not_copies": True}, "the very same bytes"),
        ({"positions": [0], "not_copies": True}, "or just two others"),
        ({"positions": [0], "label": "cow"}, "no class 'cow'"),
        ({"positions": [0], "caption": " "}, "give a verdict"),
        ({"positions": [99], "verdict": "drop"}, "select some"),
        ({"positions": [0], "verdict": "maybe"}, "'keep' or 'drop'"),
        ({"undo": "../latest"}, "has no decision"),
    ]
    for wish, reason in wishes:
        reply = client_of(project).post(f"{built}/decisions", json=wish, headers=OURS)
        assert (reply.status_code, reason in reply.text) == (400, True), reply.text
    assert project.corpus.names("decisions") == []


def test_the_kept_copy_says_why_and_the_dropped_ones_their_split(project, listed):  # noqa: F811
    images = [
        encoded(scene(seed).resize((width, width * 3 // 4))) for seed, width in ((1, 300), (1, 160), (2, 160), (2, 300))
    ]
    listed(images, set=["train", "test", "train", "train"])
    project.configure(source=project.settings["source"] | {"split_column": "set"}, dedupe="near")

    page = text_of(client_of(project).get(f"/corpora/cats/builds/{project.build()['release']}/copies"))

    assert re.findall("kept since (.*?) (?:test|train) ·", page) == ["it is held out for test", "it is larger"]
    assert page.count("a near copy of a kept picture train ·") == 2


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("settings", "words", "kept"),
    [
        ({"dedupe": "near"}, "drop 3 of the 6 rows now kept. 2 would return, leaving 5.", 5),
        ({"sample": {"count": 4}}, "would return, leaving 4.", 4),
        (
            {"filters": {"where": {"short": "length(text) < 2"}}},
            "drop 0 of the 3 rows now kept. Up to 2 would return",
            5,
        ),
    ],
)
def test_a_threshold_counts_the_rows_that_return(project, listed, settings, words, kept):  # noqa: F811
    large, small = ([encoded(scene(seed).resize((width, width * 3 // 4))) for seed in (1, 2)] for width in (300, 160))
    listed([*large, *small, *map(jpeg, range(4))], caption=["long", "long", "ab", "ab", "long", "a", "a", "a"])
    client, build = (
        client_of(project),
        f"/corpora/cats/builds/{project.configure(gates={}, **settings).build()['release']}",
    )

    page = client.get(f"{build}/threshold?by=caption_length&keep=lower&at=3")

    assert words in text_of(page)
    project.configure(**yaml.safe_load(html.unescape(re.search("<pre>(.*?)</pre>", page.text, re.S)[1])))
    refused = project.run("build", project.spec, status=(0, 1)).exit_code == 1
    assert (project.build("--force")["rows"]["kept"], "would refuse" in text_of(page)) == (kept, refused)
    assert "max_shrink would refuse" in text_of(client.get(f"{build}/threshold?by=caption_length&at=9"))
