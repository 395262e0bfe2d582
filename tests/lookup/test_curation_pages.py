"""The browser's views of rules, signals, copies and leaks."""

import html
import re
import shutil

import pytest
import yaml

from tests.support import curated as at
from tests.support.browsing import client_of, shown, text_of
from tests.support.functions import Functions, own
from tests.support.pictures import jpeg, pixels
from tests.support.project import Project

pytestmark = pytest.mark.xdist_group("curated")


@pytest.fixture
def get(curated):
    client = client_of(curated)
    return lambda page="": client.get(f"/corpora/cats/builds/{curated.id}{page}")


@pytest.mark.scenario
def test_every_count_on_a_release_s_page_opens_that_many_rows(get):
    page = get().text
    counts = re.findall(r'<a class="rows" href="[^"]*(/gallery[^"]*)">(\d+)</a>', page)
    bars = re.findall(r'<a href="[^"]*(/gallery[^"]*)">\s*<rect[^>]*>\s*<text[^>]*>(\d+)<', page)

    assert len(counts) > 15 and len(bars) > 10
    for address, count in {*counts, *bars}:
        assert len(shown(get(html.unescape(address)))) == int(count), address
    assert "cat 5 dog 3" in text_of(get())


def test_the_gallery_shows_dropped_pictures_and_sorts_and_filters_by_signal_and_class(curated, get):
    sharpness = {row: line["looks"]["sharpness"] for row, line in enumerate(curated.index()[:8])}
    ranked = sorted(sharpness, key=sharpness.get)

    assert shown(get("/gallery?rule=safe")) == [at.UNSAFE, at.NO_SCORE]
    assert shown(get("/gallery?sort=looks.sharpness")) == shown(get("/gallery?sort=-looks.sharpness"))[::-1] == ranked
    bounds = f"low={sharpness[ranked[2]]}&high={sharpness[ranked[5]]}"
    assert shown(get(f"/gallery?by=looks.sharpness&{bounds}")) == sorted(ranked[2:5])
    assert shown(get("/gallery?label=1")) == shown(get("/gallery?q=dog")) == [0, 3, 6]
    dropped = get("/gallery?fate=dropped")
    with_picture = [int(each) for each in re.findall(r"/pictures/(\d+)", dropped.text)]
    assert with_picture == [at.NARROW, at.SMALL_COPY, at.SAME_BYTES, at.LEAK]
    for position in (0, *with_picture):
        assert get(f"/pictures/{position}?size=original").content == curated.originals[position]
        assert pixels(get(f"/pictures/{position}?size=64").content).shape == (64, 64, 3)
    assert get(f"/pictures/{at.BLOCKED}").status_code == 404


def test_copies_stand_beside_the_kept_one_and_a_leak_beside_its_benchmark_picture(curated, get):
    copies = get("/copies")

    assert shown(copies) == [0, at.SMALL_COPY, at.SAME_BYTES]
    assert re.findall(r'<figure class="chosen">\s*<a href="[^"]*/rows/(\d+)', copies.text) == ["0"]
    assert (shown(get("/leaks")), "benchmark benchmarks/exam.png" in text_of(get("/leaks"))) == ([at.LEAK], True)
    assert get(f"/leaks/{at.LEAK}?size=original").content == (curated.folder / "benchmarks/exam.png").read_bytes()
    assert get("/leaks/0").status_code == 404
    row = get(f"/rows/{at.SMALL_COPY}")
    assert shown(row) == [0, at.SAME_BYTES]
    for fact in (
        "a differently labelled near copy of a kept picture",
        f"picture {at.SMALL_COPY}",
        "160 × 120",
        "looks.sharpness",
        "punsafe 0.1",
    ):
        assert fact in text_of(row)


def test_a_threshold_s_spec_line_drops_the_rows_that_its_page_says(curated, get, tmp_path):
    sharpness = sorted((line["looks"]["sharpness"], row) for row, line in enumerate(curated.index()[:8]))
    page = get(f"/threshold?by=looks.sharpness&at={sharpness[3][0]}")
    below, above = (re.findall(r'/rows/([0-7])">row', side) for side in page.text.split("At or just above"))
    copied = yaml.safe_load(html.unescape(re.search("<pre>(.*?)</pre>", page.text, re.S)[1]))
    copy = Project(tmp_path)
    shutil.copytree(curated.folder, tmp_path, dirs_exist_ok=True)

    copy.configure(**curated.settings | copied)
    copy.build("--force")

    assert list(map(int, below[::-1] + above)) == [row for _, row in sharpness]
    assert "kept" not in copy.fates()[8:] and copy.index()[at.NARROW]["rule"] == curated.index()[at.NARROW]["rule"]
    assert "would drop 3 of the 8 rows now kept" in text_of(page)
    assert [row for row, fate in enumerate(copy.fates()[:8]) if fate == "filtered"] == sorted(map(int, below))
    assert '"least(width, height) < 100"' in text_of(get("/threshold?by=shorter_side&at=100&keep=lower"))


@pytest.mark.scenario
def test_another_corpus_s_picture_needs_the_right_to_that_corpus_and_obeys_its_takedowns(project, site):
    exam = Project(project.folder, "exam").configure(source={"kind": "folder", "path": "papers"})
    exam.write("papers/1.jpg", jpeg(1))
    exam.write("papers/9.jpg", jpeg(9))
    exam.build()
    project.configure(exclude=[{"like": "exam"}]).serve(site, range(3))
    picture = f"/corpora/cats/builds/{project.build()['release']}/leaks/1?size=original"

    assert client_of(project).get(picture).content == jpeg(1)
    assert "you may not read" in client_of(project, "guest", barred="exam").get(picture).text
    exam.run("takedown", "exam", "9.jpg", "--purge")
    assert client_of(project).get(picture).content == jpeg(1)
    exam.run("takedown", "exam", "1.jpg")
    assert "taken" in client_of(project).get(picture).text


def test_a_page_marks_its_tab_and_names_each_control_that_it_ignores(get):
    tabs = {"": "Summary", "/gallery": "Gallery", "/gallery?rule=safe": "Dropped", "/threshold": "Thresholds"}
    for page, tab in tabs.items():
        assert re.findall('aria-current="page">(.*?)<', get(page).text) == [tab]
        assert "ignored" not in text_of(get(page))
    assert "ignored until you choose something under Filter by" in text_of(get("/gallery?low=1"))
    assert "the choice under Rows is ignored" in text_of(get("/gallery?fate=kept&rule=safe"))


def test_a_union_s_cards_name_their_parent_and_a_threshold_without_values_says_so(project):
    project.write("pictures/a.jpg", jpeg(1))
    project.configure(source={"kind": "folder", "path": "pictures"}).build()
    Functions(project, "def nothing(images):\n    return [None] * len(images)")
    union = Project(project.folder, "all")
    union.configure(source={"kind": "corpora", "from": ["cats"]}, signals={"score": own("nothing")})
    client, build = client_of(union, name="all"), f"/corpora/all/builds/{union.build()['release']}"

    assert "from cats · train" in text_of(client.get(f"{build}/gallery"))
    page = text_of(client.get(f"{build}/threshold?by=score"))
    assert "No row has a value of score" in page and "aspect_ratio" in page and "caption_length" not in page
