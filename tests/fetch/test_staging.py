import gzip
import hashlib
import json
import os
import random
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import tenacity
import trustme

from prep_ops import StoreError
from prep_ops.fetch import http_files
from prep_ops.sources.kinds.pmd import conceptual
from prep_ops.sources.kinds.upstream import Published
from tests.support.hub import publish
from tests.support.mirror import coco_files, zipped
from tests.support.pictures import jpeg
from tests.support.project import Project
from tests.support.web import Site, redirect


def serve_files(site, files):
    for name, data in files.items():
        site.add(f"/{name}", data)
    return site.url


def test_a_download_resumes_where_it_broke_off(project, site):
    content = b"url\tcaption\n" + f"{site.add('/a.jpg', jpeg(1))}\t{'x' * 400_000}\n".encode()

    def breaks_once(request):
        site.routes["/list.tsv"] = content
        request.reply(
            200, content[:300_000], Content_Length=len(content), ETag=f'"{hashlib.sha256(content).hexdigest()[:16]}"'
        )
        request.close_connection = True

    project.configure(source={"kind": "urls", "path": site.add("/list.tsv", breaks_once)}).build()

    assert len(project.index()[0]["text"]) == 400_000
    assert site.sent["/list.tsv"] < len(content) + 70_000


def test_an_encoded_download_that_broke_off_starts_again(project, site):
    caption = random.Random(0).randbytes(200_000).hex()
    body = gzip.compress(f"url\tcaption\n{site.add('/a.jpg', jpeg(1))}\t{caption}\n".encode())
    ranges = []

    def encoded(request):
        ranges.append(request.headers["Range"])
        sent = body[:150_000] if len(ranges) == 1 else body
        request.reply(200, sent, Content_Length=len(body), ETag='"a"', Content_Encoding="gzip")
        request.close_connection = True

    project.configure(source={"kind": "urls", "path": site.add("/list.tsv", encoded)}).build()

    assert (project.index()[0]["text"], ranges) == (caption, [None, None])


def test_a_list_s_host_is_given_the_time_that_it_asks_for(site, monkeypatch):
    answers = iter([(503, 290), (429, None), (429, None), (200, None), (429, 86_400)])
    url = site.add("/list", lambda request: request.reply((answer := next(answers))[0], Retry_After=answer[1]))
    monkeypatch.setattr(tenacity.nap, "time", SimpleNamespace(sleep=(waits := []).append))

    assert (http_files.with_retries(url, lambda: http_files.get(url)).status_code, waits) == (200, [290, 90, 180])
    with pytest.raises(StoreError, match="HTTP 429"):
        http_files.with_retries(url, lambda: http_files.get(url))


def test_ssl_cert_file_adds_to_the_usual_certificates_for_lists_and_images(project, monkeypatch):
    with ExitStack() as stack:
        sites = {}
        for name in ("usual", "own"):
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            project.write(f"{name}.pem", authority.cert_pem.bytes())
            sites[name] = stack.enter_context(Site(tls=context))
        monkeypatch.setattr("certifi.where", lambda: str(project.folder / "usual.pem"))
        monkeypatch.setenv("SSL_CERT_FILE", str(project.folder / "own.pem"))
        listed = project.write_list([(site.add("/a.jpg", jpeg(1)), "x") for site in sites.values()]).read_bytes()

        for site in sites.values():
            project.configure(source={"kind": "urls", "path": site.add("/list.tsv", listed)})
            assert project.build()["rows"]["kept"] == 2


def test_a_remote_list_is_revalidated_and_not_sent_again(project, site):
    rows = project.serve(site, range(2))
    project.configure(
        source={"kind": "urls", "path": site.add("/list.tsv", (project.folder / "list.tsv").read_bytes())}
    ).build()
    site.sent.clear()
    assert (project.build()["published"], site.sent["/list.tsv"]) == (False, 0)

    site.add("/list.tsv", project.write_list(rows + project.serve(site, [2])).read_bytes())
    assert project.build()["rows"]["kept"] == 3


def test_a_bad_remote_list_leaves_no_store(project, site):
    project.configure(source={"kind": "urls", "path": site.add("/list.csv", b"a,b\n1,2\n")}).build(status=2)
    project.configure(source={"kind": "urls", "path": f"{site.url}/gone.csv"}).build(status=2)

    assert not os.path.exists(project.store)


def test_published_checksums_and_counts_are_enforced_without_a_mirror(project, site, monkeypatch):
    content = f"{site.add('/a.jpg', jpeg(1))}\tone\n".encode()
    url = site.add("/cc12m.tsv", content)
    project.configure(source={"kind": "pmd", "subset": "conceptual_12m"})
    (real,) = conceptual._LISTS["conceptual_12m"]

    def publish(checksum):
        monkeypatch.setitem(conceptual._LISTS, "conceptual_12m", [real._replace(published=Published(url, checksum))])

    publish("0" * 64)
    assert "but the published one is" in project.build(status=3)["error"]
    publish(hashlib.sha256(content).hexdigest())
    assert "1 were read, but 12,423,374 are published" in project.build(status=1)["error"]


def test_archives_are_staged_once_shared_and_enough_for_offline_use(any_store, site):
    project = any_store.configure(source={"kind": "pmd", "subset": "coco", "mirror": serve_files(site, coco_files())})
    digest = project.build()["content_digest"]
    site.sent.clear()
    other = Project(project.folder / "other", "other").configure(source=project.settings["source"])
    other.store = project.store

    assert (other.build()["content_digest"], sum(site.sent.values())) == (digest, 0)
    site.log.clear()
    assert (other.configure(name="third", offline=True).build()["content_digest"], site.log) == (digest, [])
    assert "`offline`" in other.build(status=2, store=str(project.folder / "empty"))["error"]


def test_offline_counts_unfetched_urls_and_does_not_remember_them(project, site):
    rows = project.serve(site, range(3))
    project.build()
    project.write_list(rows + project.serve(site, [3]))
    site.log.clear()

    assert (project.configure(offline=True).build()["rows"]["dropped"], site.log) == ({"missing_file": 1}, [])
    assert project.configure(offline=False).build()["rows"]["kept"] == 4


@pytest.mark.slow_cases
@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_trial_reads_an_archive_by_range_where_it_can(project, site, has_ranges):
    files = coco_files()
    files["train2014.zip"] = zipped(
        {"train2014/1.jpg": jpeg(1), "train2014/filler": random.Random(0).randbytes(12 * 2**20)}
    )
    site.has_ranges = has_ranges

    result = project.configure(
        source={"kind": "pmd", "subset": "coco", "mirror": serve_files(site, files)}, limit=2
    ).build()

    assert result["rows"] == {"source": 2, "kept": 2, "dropped": {}}
    assert (site.sent["/train2014.zip"] < 2**20) == has_ranges


def test_a_gated_file_says_what_to_do_and_the_token_goes_only_to_the_hub(project, site, monkeypatch):
    with Site() as hub, Site() as cdn:
        line = json.dumps({"image_url": site.add("/a.jpg", jpeg(1)), "texts": ["one"], "source": "y", "meta": "{}"})
        stored = redirect(cdn.add("/blob", line.encode()))
        hub.add(
            "/datasets/facebook/pmd/resolve/main/data/yfcc100m_subset.jsonl",
            lambda r: (
                stored(r)
                if r.headers["Authorization"] == "Bearer hf_secret"
                else r.reply(401, X_Error_Code="GatedRepo")
            ),
        )
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        project.configure(source={"kind": "pmd", "subset": "yfcc100m"})
        error = project.build(status=2)["error"]
        assert f"accept its terms at {hub.url}/datasets/facebook/pmd, then set $HF_TOKEN" in error

        monkeypatch.setenv("HF_TOKEN", "hf_secret")
        assert project.build()["rows"]["kept"] == 1

    assert {headers["Authorization"] for _, headers, _ in cdn.log + site.log} == {None}


def test_a_hugging_face_data_set_by_name(project, site, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    files = {
        f"data/{split}-0.csv": f"url,text\n{site.add(f'/{n}.jpg', jpeg(n))},{split}\n"
        for n, split in enumerate(["train", "val"])
    }
    others = dict.fromkeys(("README.md", "notes.txt", "dataset_infos.json"), b"")
    publish(site, "org/set", others | {name: text.encode() for name, text in files.items()})

    project.configure(source={"kind": "urls", "dataset": "org/set"}).build()

    assert [(line["text"], line["split"]) for line in project.index()] == [("train", "train"), ("val", "validation")]
