import html
import re

import pytest
from fastapi import FastAPI, HTTPException, Request
from fastapi.testclient import TestClient

from prep_ops.browser import gallery
from prep_ops.browser.app import create_app
from prep_ops.store.opening import open_store
from tests.support.pictures import jpeg, pixels
from tests.support.s3 import S3Proxy, use_endpoint

HOSTILE = "<script>alert(1)</script> & <img src=x onerror=alert(2)>"


def client_of(project, user="admin", name="cats"):
    def current_user(request: Request):
        if not request.headers.get("User"):
            raise HTTPException(401)
        return request.headers["User"]

    corpora = {name: lambda: open_store(project.store), "lost": lambda: open_store("ftp://nowhere")}
    app = FastAPI()
    app.mount(
        "/prep-ops", create_app(lambda: corpora, current_user, lambda _, user, name: user == "admin" or name != "cats")
    )
    return TestClient(app, base_url="http://testserver/prep-ops", headers={"User": user})


def text_of(reply):
    assert reply.status_code == 200, reply.text
    return " ".join(html.unescape(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", reply.text, flags=re.S)).split())


def shown(reply):
    return [int(position) for position in re.findall(r'src="pictures/(\d+)', reply.text)]


@pytest.fixture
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
        rf"cats {second} just now 60 [\d.]+ kB last build refused lost ftp://nowhere: a store is",
        text_of(client.get("/")),
    )
    corpus = client.get("/corpora/cats")
    assert re.findall(r"<title>[\d-]+: (.*?)</title>", corpus.text) == ["55 rows", "60 rows", "98.2%", "98.4%"]
    assert "max_shrink: kept 5 rows where latest has 60" in text_of(corpus)
    assert "max_shrink" in text_of(client.get(f"/corpora/cats/builds/{refused}"))
    release = text_of(client.get(f"/corpora/cats/builds/{second}"))
    for fact in (
        f"5 rows added, 0 changed and 0 removed since {first}",
        "In the source 61 not_found final −1 1.6% Row 51:",
        "Kept 60 98.4%",
        f"{site.url.removeprefix('http://')} 61 1 1 not_found",
        "Shorter side, in pixels 60 0 64",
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
    assert re.search(rf"cats {first} .* held", text_of(client.get("/")))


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
    assert walk("?q=%25")[0] == [[]]
    assert [at for page in walk("?split=test")[0] for at in page] == [
        at for at, line in enumerate(project.index()) if line["split"] == "test"
    ]


def test_a_long_search_stops_and_says_where_to_go_on(project, site, monkeypatch):
    ((url, _),) = project.serve(site, [1])
    project.write_list([(url, f"caption {number}.") for number in range(2_500)])
    release = project.build()["release"]
    monkeypatch.setattr(gallery, "_SEARCH_SECONDS", -1)
    path = f"/corpora/cats/builds/{release}/gallery?q=2400."

    assert "Searched as far as row 2,000 of 2,500. Keep searching" in text_of(client_of(project).get(path))
    assert shown(client_of(project).get(f"{path}&start=2000")) == [2400]


def test_every_route_needs_a_login_and_the_right_to_read_and_none_writes(project, history):
    build = f"/corpora/cats/builds/{history[1]}"
    paths = ["/corpora/cats", build, f"{build}/gallery", f"{build}/pictures/0"]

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
        "/corpora/cats/builds/a.b",
    ]
    assert {client_of(project).get(path).status_code for path in wrong} == {404}


def test_strangers_text_stays_text_and_nothing_comes_from_other_hosts(project, history):
    build = f"/corpora/cats/builds/{history[1]}"
    project.run("report", "cats", "--out", project.folder / "report.html")
    report = (project.folder / "report.html").read_text()
    pages = [client_of(project).get(path) for path in (build, f"{build}/gallery", f'{build}/gallery?q="><b>')]

    for page in (report, *(reply.text for reply in pages)):
        assert not re.search(r'<script>alert|<img src=x|[?>]<b>[^\d]|(src|href)="(https?:)?//', page)
        assert "default-src &#39;none&#39;" in page
    assert HOSTILE in text_of(pages[1])
    assert {link.partition(",")[0] for link in re.findall(r'(?:src|href)="([^"]*)"', report)} == {
        "data:",
        "data:image/jpeg;base64",
    }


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
