"""Whose fault a failure is, and what is tried again."""

import errno
import resource
import ssl
import sys
import threading
import time
from contextlib import ExitStack

import pytest
import trustme

from prep_ops.imaging import pool
from prep_ops.redaction import without_secrets
from tests.support.damage import all_text
from tests.support.pictures import jpeg
from tests.support.web import Site


@pytest.mark.scenario
def test_few_open_files_slow_a_build_and_drop_no_row(project):
    def slow(request):
        time.sleep(0.2)
        request.reply(200, jpeg(1))

    with ExitStack() as stack:
        sites = [stack.enter_context(Site()) for _ in range(12)]
        project.write_list([(site.add(f"/{n}", slow), "x") for site in sites for n in range(10)])
        process = project.start_build(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (110, 110)))
        errors = process.communicate()[1]

    assert (process.returncode, project.release().rows["dropped"]) == (0, {}), errors


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENOMEM])
@pytest.mark.parametrize("call", ["socket.getaddrinfo", "aiohappyeyeballs.start_connection"])
def test_our_own_shortage_fails_the_build_and_blames_no_host(project, site, monkeypatch, call, number):
    def short(*_, **__):
        raise OSError(number, "none left")

    project.serve(site, range(3))
    with monkeypatch.context() as patch:
        patch.setattr(call, short)
        assert "this machine ran short" in project.build(status=3)["error"]

    assert project.build()["rows"]["kept"] == 3


def with_worker(monkeypatch, change):
    program = (
        f"import os\nfrom prep_ops.imaging import decode, worker\nprocess = worker.process\n{change}\nworker.main()"
    )
    monkeypatch.setattr(pool, "WORKER_COMMAND", [sys.executable, "-c", program])


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    "change",
    [
        "worker.process = lambda *_: os.kill(os.getpid(), 9)",
        "worker.process = lambda *_: bytes(2**60)",
        "def fail(*_, **__): raise ValueError('Insufficient memory (case 4)')\ndecode.simplejpeg.decode_jpeg = fail",
    ],
)
def test_a_worker_that_lacks_memory_blames_no_image(project, site, monkeypatch, change):
    project.serve(site, range(2))
    with monkeypatch.context() as patch:
        with_worker(patch, change)
        assert "out of memory" in project.build(status=3)["error"]

    assert project.build()["rows"]["kept"] == 2


@pytest.mark.slow_cases
@pytest.mark.parametrize("flags", [["--retry-failed"], ["--retry-reason", "undecodable"]])
def test_an_image_that_crashed_its_decoder_is_decoded_again_from_the_store(project, site, monkeypatch, flags):
    project.serve(site, range(3))
    site.add("/1.jpg", jpeg(1) + b"poison")
    with monkeypatch.context() as patch:
        with_worker(
            patch, "worker.process = lambda d, *r: os.kill(os.getpid(), 11) if b'poison' in d else process(d, *r)"
        )
        assert project.build()["rows"]["dropped"] == {"undecodable": 1}
    site.routes.clear()

    again = project.build(*flags)

    assert (again["rows"]["kept"], again["work"]["resized"], project.build()["published"]) == (3, 1, False)


@pytest.mark.slow_cases
@pytest.mark.parametrize("status", [403, 407])
def test_a_run_of_refusals_is_tried_again_and_a_lone_403_only_by_name(project, site, status):
    with Site() as blocking:
        rows = project.serve(site, range(9)) + project.serve(blocking, range(9, 15))
        project.write_list(rows)
        routes = dict(site.routes), dict(blocking.routes)
        site.routes |= {"/0.jpg": 403, "/1.jpg": 404}
        blocking.routes = dict.fromkeys(blocking.routes, status)
        project.build("--force")
        site.routes, blocking.routes = routes

        assert project.build("--retry-failed")["rows"]["dropped"] == {"forbidden": 1, "not_found": 1}
        site.take_requests()
        assert (
            project.json("plan", project.spec, "--retry-reason", "forbidden", "--retry-reason", "tls")[
                "images_to_fetch"
            ]
            == 1
        )
        assert project.build("--retry-reason", "forbidden,tls")["rows"]["dropped"] == {"not_found": 1}
        assert site.take_requests() == ["/0.jpg"]
    assert "did you mean 'forbidden'" in project.build("--retry-reason", "forbiden", status=2)["error"]


def test_a_host_that_keeps_refusing_is_asked_one_at_a_time_and_then_left(project, site):
    lock, active, seen = threading.Lock(), set(), []

    def refuse(request):
        with lock:
            active.add(request)
            seen.append(len(active))
        time.sleep(0.01)
        active.discard(request)
        request.reply(403)

    project.write_list([(site.add(f"/{n}", refuse), "x") for n in range(200)])

    assert project.build(status=1)["rows"]["dropped"] == {"forbidden": 200}
    assert (len(seen) < 80, max(seen[30:])) == (True, 1)


def test_tls_failures_on_most_hosts_are_tried_again(project, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ExitStack() as stack:
        project.write_list([(stack.enter_context(Site(tls=context)).add("/a", jpeg(n)), "x") for n in range(6)])
        assert project.build(status=1)["rows"]["dropped"] == {"tls": 6}
        monkeypatch.setenv("SSL_CERT_FILE", str(project.write("ca.pem", authority.cert_pem.bytes())))

        assert project.build()["rows"]["kept"] == 6


def test_a_refetch_that_meets_a_ban_drops_the_image_as_a_clean_build_does(project, site):
    project.configure(gates={"max_shrink": 1, "min_yield": 0}).serve(site, range(5))
    project.build()
    site.add("/robots.txt", b"User-agent: *\nDisallow: /0.jpg\n")
    site.add("/1.jpg", lambda request: request.reply(200, jpeg(1), X_Robots_Tag="noai"))
    site.routes |= {"/2.jpg": 451, "/3.jpg": 403}

    project.build("--refetch")
    assert project.fates() == ["robots", "opt_out", "forbidden", "kept", "kept"]

    site.routes |= {"/robots.txt": 404, "/0.jpg": 404, "/1.jpg": jpeg(1)}
    project.build("--refetch")
    assert project.fates() == ["not_found", "kept", "forbidden", "kept", "kept"]


def test_a_password_reaches_the_host_and_no_index_export_log_or_page(project, site):
    def guarded(request):
        request.reply(200, jpeg(1)) if request.headers["Authorization"] == "Basic bWU6aHVudGVyMg==" else request.reply(
            401
        )

    site.add("/a.jpg", guarded)
    secret = site.url.replace("//", "//me:hunter2@")
    urls = [f"{secret}/a.jpg", f"{secret}/dead", "ftp://me:hunter2@host/a", site.url.replace("//", "//me:hunter2/x@")]
    project.write("list.tsv", "url\tcaption\tpage\n" + "".join(f"{url}\tsee {url}\t{url}\n" for url in urls))

    shown = project.run("build", project.spec, "--force").output

    assert (project.fates(), project.index()[0]["ref"]) == (
        ["kept", "not_found", "bad_row", "http_error"],
        f"{site.url}/a.jpg",
    )
    for format in ("webdataset", "parquet", "pmd"):
        project.run("export", "cats", "--format", format, "--out", project.folder / "out" / format)
    project.run("report", "cats", "--out", project.folder / "out/page.html")
    shown += project.run("takedown", "cats", urls[0]).output
    assert "hunter2" not in shown + str(project.index()) + all_text(
        project.folder / "out", f"{project.store}/cats/shards"
    )
    assert project.fates()[0] == "taken_down"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me@corp.example:p@ss@host:8080/a", "https://host:8080/a"),
        ("postgresql://:secret@db/shop", "postgresql://db/shop"),
        ("https://token@host:8080/@a", "https://host:8080/@a"),
        *((text, text) for text in ("https://host:8080/@a", "http://[::1]:80/a@2x.png", "mail me: a@b.example")),
    ],
)
def test_what_counts_as_a_password(text, shown):
    assert without_secrets(text) == shown
