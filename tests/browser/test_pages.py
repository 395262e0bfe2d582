"""The pages of corpora and builds, and the gallery."""

import html
import re
import threading

import pytest

from prep_ops.airflow.discovery import discover
from prep_ops.browser import tables, waiting
from prep_ops.browser.corpus_cache import Place
from prep_ops.store.opening import open_store
from tests.support.browsing import HOSTILE, client_of, link_to, shown, text_of
from tests.support.damage import flip, stored_files
from tests.support.pictures import jpeg, pixels
from tests.support.s3 import S3Proxy, use_endpoint
from tests.support.shared import shared


@shared
def history(project, site):
    """Two releases and a refused build."""
    rows = project.configure(splits={"train": 0.7, "test": 0.3}).serve(site, range(60))
    rows[3] = rows[3][0], HOSTILE
    rows.insert(50, (f"{site.url}/dead?<b>", HOSTILE))
    ids = []
    for count in (56, 61):
        project.write_list(rows[:count])
        ids.append(project.build()["release"])
    project.write_list(rows[:5])
    project.build(status=1)
    return *ids, *project.corpus.names("refused")


def test_the_pages_tell_a_corpus_s_story(project, site, history):
    first, second, refused = history
    client = client_of(project)

    assert re.search(
        rf"cats last build refused {second} just now 60 [\d.]+ kB lost error ftp://nowhere: a store is",
        text_of(client.get("/")),
    )
    corpus = client.get("/corpora/cats")
    assert re.findall(r"<title>[\d-]+: (.*?)</title>", corpus.text) == ["55 rows", "60 rows", "98.2%", "98.4%"]
    assert "max_shrink: kept 5 rows where latest has 60" in text_of(corpus)
    assert "max_shrink" in text_of(client.get(f"/corpora/cats/builds/{refused}"))
    release = text_of(client.get(f"/corpora/cats/builds/{second}"))
    for fact in (
        f"5 added, 0 changed and 0 removed since {first}",
        "In the source 61 not_found final − 1 1.6% Row 51:",
        "Kept 60 98.4%",
        f"{site.url.removeprefix('http://')} 61 1 1 not_found",
        "Shorter side, in pixels · Choose a threshold 60 0 64",
        "Width over height",
        "Caption length",
    ):
        assert fact in release

    snippet = {}
    exec(
        html.unescape(re.search("<pre>(.*?)</pre>", client.get(f"/corpora/cats/builds/{first}").text, re.S)[1]), snippet
    )
    assert (snippet["release"].id, len(snippet["data"])) == (first, snippet["shards"]["train"].num_rows)
    project.run("rollback", f"cats@{first}")
    assert re.search(rf"cats held .*{first}", text_of(client.get("/")))


def test_the_gallery_pages_filters_and_searches(project, history, monkeypatch):
    client, path = client_of(project), f"/corpora/cats/builds/{history[1]}/gallery"

    def walk(query, direction="next"):
        pages = []
        for _ in range(10):
            pages.append(shown(reply := client.get(path + query)))
            if not (link := re.search(rf'href="([^"]*)" rel="{direction}"', reply.text)):
                return pages, query
            query = html.unescape(link[1])
        raise AssertionError("the pages do not end")

    pages, last = walk("")
    assert pages == [list(range(24)), list(range(24, 48)), [48, 49, *range(51, 61)]]
    assert walk(last, "prev")[0] == pages[::-1]
    assert walk("?added=true")[0] == [[56, 57, 58, 59, 60]]
    assert walk("?q=PICTURE+44")[0] == [[44]]
    assert (walk("?start=40")[0], walk("?start=30&back=true", "prev")[0]) == (
        [[*range(40, 50), *range(51, 61)]],
        [list(range(7, 31)), list(range(7))],
    )
    assert "60 rows." in (last_page := text_of(client.get(f"{path}?page=99"))) and "Page 3 of 3" in last_page
    jump = re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', client.get(f"{path}?q=picture&page=3").text)
    assert shown(client.get(path, params=[*jump, ("page", 2)])) == walk("?q=picture")[0][1] != pages[1]
    assert walk("?q=%25")[0] == [[]]
    assert [at for page in walk("?split=test")[0] for at in page] == [
        at for at, line in enumerate(project.index()) if line["split"] == "test"
    ]


def test_a_long_search_stops_and_says_where_to_go_on(project, site, monkeypatch):
    ((url, _),) = project.serve(site, [1])
    project.write_list([(url, f"caption {number}.") for number in range(2_500)])
    release = project.build()["release"]
    monkeypatch.setattr(tables, "STRETCH_ROWS", 100)
    path = f"/corpora/cats/builds/{release}/gallery"

    reply = client_of(project).get(f"{path}?q=2400")

    assert "only at rows 1 to 2,000 of 2,500. Keep searching . No rows match" in text_of(reply)
    assert shown(client_of(project).get(path + link_to(reply, "Keep searching").removeprefix("http://testserver"))) == [
        2400
    ]


def test_every_route_needs_a_login_and_the_right_to_read_and_none_writes(project, history):
    build = f"/corpora/cats/builds/{history[1]}"
    paths = ["/corpora/cats", build, *(f"{build}/{page}" for page in ("gallery", "copies", "leaks", "threshold"))]
    paths += [f"{build}/{page}/0" for page in ("pictures", "rows", "leaks")]

    assert {client_of(project, "").get(path).status_code for path in ["/", *paths]} == {401}
    assert {client_of(project, "guest").get(path).status_code for path in paths} == {403}
    assert "cats" not in text_of(client_of(project, "guest").get("/"))
    assert {
        client_of(project).request(method, path).status_code for path in paths for method in ("POST", "DELETE")
    } == {405}
    wrong = [
        "/corpora/dogs",
        f"{build}/pictures/50",
        f"{build}/pictures/99",
        f"{build}/pictures/0?size=9",
        f"{build}/gallery?split=x",
        f"{build}/gallery?sort=x",
        f"{build}/gallery?fate=x",
        f"{build}/rows/x",
        "/corpora/cats/builds/a.b",
        "/nothing",
    ]
    assert {client_of(project).get(path).status_code for path in wrong} == {404}

    assert "start: Input should be a valid integer" in text_of(
        client_of(project).get(f"{build}/gallery?start=abc"), 400
    )
    assert "You may not read the DAG corpus_cats" in text_of(client_of(project, "guest").get(build), 403)
    bookmark = client_of(project, "").get("/corpora/cats?a=b", headers={"Accept": "text/html"}, follow_redirects=False)
    assert bookmark.headers["Location"] == "/api/v2/auth/login?next=%2Fprep-ops%2Fcorpora%2Fcats%3Fa%3Db"


def test_strangers_text_stays_text_and_nothing_comes_from_other_hosts(project, history):
    build = f"/corpora/cats/builds/{history[1]}"
    project.run("report", "cats", "--out", project.folder / "report.html")
    report = (project.folder / "report.html").read_text()
    pages = [
        client_of(project).get(path)
        for path in (build, f"{build}/gallery?q=alert+img", f'{build}/gallery?q="><b>&host="><b>', f"{build}/rows/50")
    ]

    for page in (report, *(reply.text for reply in pages)):
        assert not re.search(r'<script>alert|<img src=x|(\?|"">)<b>|(src|href)="(https?:)?//', page)
        assert "default-src &#39;none&#39;" in page
    assert HOSTILE in text_of(pages[1])
    assert {link.partition(",")[0] for link in re.findall(r'(?:src|href)="([^"]*)"', report)} == {
        "data:",
        "data:image/jpeg;base64",
    }


@pytest.mark.scenario
def test_pages_on_s3_read_no_pack_whole(project, site, bucket, moto_url, monkeypatch):
    project.store = bucket
    project.serve(site, range(3))
    build = f"/corpora/cats/builds/{project.build()['release']}"
    resized = project.images(16)[1]
    monkeypatch.setenv("PREP_OPS_CACHE", str(project.folder / "empty"))
    client = client_of(project)
    with S3Proxy(moto_url) as proxy:
        use_endpoint(proxy.url, monkeypatch)
        text_of(client.get(build))
        assert [path for path, *_ in proxy.log if not path.endswith(".json") and "list-type" not in path] == []

        assert shown(client.get(f"{build}/gallery")) == [0, 1, 2]
        assert client.get(f"{build}/pictures/1?size=16").content == resized
        assert pixels(client.get(f"{build}/pictures/1").content).shape == pixels(jpeg(1)).shape

    whole = [path for path, headers, _ in proxy.log if path.startswith("GET") and not headers["Range"]]
    assert not [path for path in whole if path.endswith((".pack", ".mdb"))]


@pytest.mark.scenario
def test_a_taken_down_picture_is_seen_in_no_earlier_build(project, site, history):
    client, builds = client_of(project), [f"/corpora/cats/builds/{each}" for each in history]
    for build in builds:
        assert "picture 2 " in text_of(client.get(f"{build}/gallery"))
        assert client.get(f"{build}/pictures/2").headers["Cache-Control"] == "private, no-store"

    release = project.json("takedown", "cats", f"{site.url}/2.jpg")["release"]

    views = ("gallery", "gallery?fate=all", "gallery?q=picture+2", "rows/2", "threshold?by=caption_length&at=9")
    for page in (
        *(f"{b}/{view}" for b in builds for view in views),
        f"/corpora/cats/builds/{release}/gallery?change=removed",
    ):
        assert not re.search(r'picture 2 ?(<|$)|/pictures/2["?]', re.sub('value="[^"]*"', "", client.get(page).text)), (
            page
        )
    assert shown(client.get(f"/corpora/cats/builds/{release}/gallery?change=removed")) == [2]
    assert {client.get(f"{b}/pictures/2?size={size}").status_code for b in builds for size in ("", 16, "original")} == {
        404
    }


def test_added_changed_and_removed_rows_are_marked_and_a_refusal_leads_to_its_rows(project, site):
    rows = project.serve(site, range(12))
    first = project.build()["release"]
    project.write_list([(rows[0][0], "reworded"), *rows[2:], (site.add("/new.jpg", jpeg("new")), "new")])
    client, build = client_of(project), f"/corpora/cats/builds/{project.build()['release']}"

    marks = re.findall(
        r'class="tag \w+">(added|changed)<', client.get(link_to(client.get(build), "See what was added")).text
    )
    assert marks == ["changed", "added"]
    assert [shown(client.get(f"{build}/gallery?change={kind}")) for kind in ("added", "changed", "removed")] == [
        [11],
        [0],
        [1],
    ]
    assert "picture 1 " in text_of(client.get(f"{build}/gallery?change=removed"))

    project.write_list([*rows[2:4], *((f"{site.url}/dead-{number}", "gone") for number in range(7))])
    refused = client.get(f"/corpora/cats/builds/{project.build(status=1)['refused_build']}")
    assert shown(client.get(link_to(refused, "See the rows that failed"))) == list(range(2, 9))
    assert shown(client.get(link_to(refused, "See the rows that would go"))) == [0, *range(3, 12)]

    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    assert f"1 removed since {first}, which has been retired" in text_of(client.get(build))
    assert f"builds/{first}" not in client.get(build).text


def test_damage_shows_until_it_is_repaired(project, site):
    rows = project.serve(site, range(3))
    client, build = client_of(project), f"/corpora/cats/builds/{project.build()['release']}"
    (pack,) = stored_files(project.store)["packs"]
    flip(pack)
    project.write_list([(url, "reworded") for url, _ in rows])

    project.run("build", project.spec, status=1)

    failed = text_of(client.get(f"/corpora/cats/builds/{project.corpus.names('runs')[-1]}"))
    assert (pack.name in failed, "Kept 3" in failed) == (True, True)
    assert all("damaged" in text_of(client.get(path)).lower() for path in ("/", "/corpora/cats", build))
    broken = max((client.get(f"{build}/pictures/{at}") for at in range(3)), key=lambda reply: reply.status_code)
    assert (broken.status_code, broken.headers["Content-Type"], "damaged" in broken.text) == (
        502,
        "image/svg+xml",
        True,
    )
    project.run("verify", "cats", "--repair", status=1)
    assert "cats ok" in text_of(client.get("/"))
    assert pixels(client.get(f"{build}/pictures/1").content).shape == (30, 40, 3)
    flip(project.folder / "store/cats/latest.json")
    assert all("damaged" in text_of(client.get(path)) for path in ("/", "/corpora/cats"))


def test_a_refused_date_that_was_mended_is_ok_and_a_quiet_run_names_the_release_that_stands(project, site):
    project.configure(source={"kind": "urls", "path": "{date}.tsv"}).serve(site, range(3), "2026-05-02.tsv")
    release = project.build("--date", "2026-05-02")["release"]
    project.build("--date", "2026-05-02")
    client = client_of(project)
    assert f"for its date is {release}" in text_of(
        client.get(f"/corpora/cats/builds/{project.corpus.names('runs')[-1]}")
    )
    project.write_list([(f"{site.url}/dead", "gone")], "2026-05-01.tsv")
    project.build("--date", "2026-05-01", status=1)
    assert "cats last build refused" in text_of(client.get("/"))

    project.serve(site, range(2), "2026-05-01.tsv")
    project.build("--date", "2026-05-01")

    assert "cats ok" in text_of(client.get("/"))


def test_a_store_that_hangs_is_an_error_in_its_own_row_and_holds_up_nothing(
    project, history, bucket, moto_url, monkeypatch
):
    monkeypatch.setattr(waiting, "_SECONDS", 2)
    let_go = threading.Event()
    with S3Proxy(moto_url) as proxy:
        proxy.meddle = lambda _: not let_go.wait(200)
        use_endpoint(proxy.url, monkeypatch)
        client = client_of(project, slow=Place(lambda: open_store(bucket)))
        try:
            assert "slow error its store has not answered" in text_of(client.get("/"))
            for _ in range(6):
                assert "has not answered" in text_of(client.get("/corpora/slow/builds/any/gallery"), 502)
            assert len(shown(client.get(f"/corpora/cats/builds/{history[0]}/gallery"))) == 24
            assert len(proxy.log) == 2
        finally:
            let_go.set()


def test_a_broken_spec_keeps_its_corpus_and_its_own_store_in_sight(project, site):
    project.serve(site, range(2))
    release = project.build()["release"]
    for text in ("name: cats\nstore: ./store  # ours\nsorce: {}", 'store: "store"\nsource: [\n'):
        project.spec.write_text(text)
        (broken,) = discover(project.folder).broken
        client = client_of(project, **{broken.name: Place(lambda at=broken.store: open_store(at), broken.fault)})

        assert f"cats broken spec {broken.fault} {release}" in text_of(client.get("/"))


def test_a_card_is_a_picture_and_search_finds_whole_words_in_any_spelling(project, site):
    captions = ["education", "A Cat, asleep", "cafe\u0301 in İzmir", "caf\u00e9", "黒猫の写真", "cats"]
    names = [f"/{at}.jpg" for at in range(5)] + ["/my%20tabby_01.jpg"]
    urls = [site.add(name, jpeg(name)) for name in names]
    project.write_list([*zip(urls, captions, strict=True), *((urls[0], f"more {number}") for number in range(6))])
    client, build = client_of(project), f"/corpora/cats/builds/{project.build()['release']}"

    def found(words):
        reply = client.get(f"{build}/gallery", params={"q": words})
        return shown(reply), re.findall("<mark>(.*?)</mark>", reply.text)

    assert "Rows in train 12 with 6 pictures" in text_of(client.get(build))
    assert "12 rows, on 6 cards. education more 0 more 1 more 2 more 3 and 2 more rows" in text_of(
        client.get(f"{build}/gallery")
    )
    assert found("cat") == ([1], ["Cat"])
    assert found("cat*") == ([1, 5], ["Cat", "cat"])
    assert found("CAFE\u0301") == ([2, 3], ["café", "café"])
    assert found("izmir café") == ([2], ["café", "İzmir"])
    assert found("猫") == ([4], ["猫"])
    assert (found("tabby")[0], found(urls[3])[0], found("\0'\\(")[0], found("http")[0]) == ([5], [3], [], [])


def test_search_keeps_the_marks_that_are_letters_and_finds_phrases(project, site):
    captions = [
        "ガラス",
        "カラス",
        "काम",
        "कम",
        "कमी",
        "ข้าว",
        "ขาว",
        "мой",
        "мои",
        "ΟΔΌΣ",
        "a dog\u2019s red  car",
        "car, red",
    ]
    project.write_list((site.add(f"/{at}.jpg", jpeg(at)), caption) for at, caption in enumerate(captions))
    client, build = client_of(project), f"/corpora/cats/builds/{project.build()['release']}"
    cases = {word: (at, word) for at, word in enumerate(captions[:9])}
    cases |= {
        "οδος": (9, "ΟΔΌΣ"),
        "dog's": (10, "dog\u2019s"),
        '"RED car"': (10, "red car"),
        "\u201cred ca*\u201d": (10, "red ca"),
    }

    for words, (position, marked) in cases.items():
        reply = client.get(f"{build}/gallery", params={"q": words})

        assert shown(reply) == [position], words
        assert [" ".join(each.split()) for each in re.findall("<mark>(.*?)</mark>", reply.text)] == [marked]
