import gzip
import hashlib
import socket
import ssl
import struct
import threading
import time
from collections import Counter

import pytest
import trustme

from prep_ops.errors import Drop
from prep_ops.fetch.validators import Validators
from prep_ops.fetch.verdicts import retry_after
from prep_ops.fetch.web.addresses import is_public
from prep_ops.fetch.web.downloader import Downloader
from prep_ops.fetch.web.replies import opt_out_in
from prep_ops.spec.sections import Download
from tests.support.pictures import jpeg, png
from tests.support.web import Site, redirect

IMAGE = jpeg(1)


@pytest.fixture
def fetch(tmp_path):
    def fetch(urls, order=None, **settings):
        outcomes = {}

        def sink(number, outcome):
            outcomes[number] = outcome.reason if isinstance(outcome, Drop) else "ok"

        with Downloader(Download(**{"allow_private_hosts": True, "retries": 0, **settings}), tmp_path) as downloader:
            downloader.fetch([(url, Validators()) for url in urls], sink)
        if order is not None:
            order += [urls[number] for number in outcomes]
        return [outcomes[number] for number in range(len(urls))]

    return fetch


def stream(chunk, pause, **headers):
    def route(request):
        request.reply(200, **{"Content_Length": None, **headers})
        for _ in range(2000):
            request.wfile.write(chunk)
            if request.server.closing.wait(pause):
                break
        request.close_connection = True

    return route


def silent(request):
    request.server.closing.wait(60)


def reset(request):
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.connection.shutdown(socket.SHUT_RDWR)
    request.close_connection = True


def cut_off(request):
    request.reply(200, IMAGE[:200], Content_Length=len(IMAGE))
    request.close_connection = True


def not_http(request):
    request.wfile.write(b"ICY 200 OK\r\n\r\n")
    request.close_connection = True


def slow_redirect(target):
    return lambda request: request.server.closing.wait(1.3) or request.reply(302, Location=target)


def test_a_hostile_server_gives_each_row_its_reason(project, site):
    site.add("/robots.txt", b"User-agent: *\nDisallow: /private/\n")
    site.add("/photo_unavailable.png", png(1))
    site.add("/private/behind.jpg", IMAGE)
    site.add("/slow-hop", slow_redirect("/fine"))
    cases = {
        "/fine": (IMAGE, "kept"),
        "/moved": (redirect("fine"), "kept"),
        "/gzipped": (lambda r: r.reply(200, gzip.compress(IMAGE), Content_Encoding="gzip"), "kept"),
        "/drip": (stream(b"x", 0.1, Content_Length=5000), "timeout"),
        "/silent": (silent, "timeout"),
        "/slow-chain": (slow_redirect("/slow-hop"), "timeout"),
        "/endless": (stream(b"x" * 65_536, 0), "too_large"),
        "/to-endless": (redirect("/endless"), "too_large"),
        "/claims-huge": (stream(b"x", 0.1, Content_Length=10**12), "too_large"),
        "/bomb": (lambda r: r.reply(200, gzip.compress(bytes(10**7)), Content_Encoding="gzip"), "too_large"),
        "/loop": (redirect("/loop"), "http_error"),
        "/to-file": (redirect("file:///etc/hostname"), "http_error"),
        "/to-nowhere": (302, "http_error"),
        "/not-http": (not_http, "http_error"),
        "/unasked-304": (304, "http_error"),
        "/reset": (reset, "connection"),
        "/cut-off": (cut_off, "connection"),
        "/throttle": (lambda r: r.reply(429, Retry_After=86_400), "rate_limited"),
        "/broken": (503, "server_error"),
        "/gone": (410, "not_found"),
        "/secret": (403, "forbidden"),
        "/page.jpg": (b"\n<html>Not found</html>", "undecodable"),
        "/empty": (b"", "undecodable"),
        "/deleted": (redirect("/photo_unavailable.png"), "placeholder"),
        "/private/a.jpg": (IMAGE, "robots"),
        "/to-private": (redirect("/private/behind.jpg"), "robots"),
        "/no-ai": (lambda r: r.reply(200, IMAGE, X_Robots_Tag="noarchive, noai"), "opt_out"),
    }
    project.write_list([(site.add(path, route), path) for path, (route, _) in cases.items()])
    project.configure(download={"timeout": 2, "max_bytes": 10**6}, gates={"min_yield": 0})

    project.build()

    assert {line["text"]: line["fate"] for line in project.index()} == {
        path: reason for path, (_, reason) in cases.items()
    }
    assert [path for path, *_ in site.log].count("/robots.txt") == 1
    assert {headers["User-Agent"].partition("/")[0] for _, headers, _ in site.log} == {"prep-ops"}
    assert not [path for path in site.take_requests() if path.startswith("/private")]


def test_a_low_yield_is_explained_by_reason_and_host(project, site):
    with Site() as bad:
        project.write_list(project.serve(site, [1]) + [(bad.add(f"/{n}", 403 if n else 404), "x") for n in range(4)])

        output = project.run("build", project.spec, status=1).stdout

    assert "min_yield: kept 1 of 5 rows (20.0%), below 50.0%" in output
    assert f"forbidden: 3, such as {bad.url}/1 (HTTP 403)" in output
    assert f"127.0.0.1:{bad.server_port}: 3 forbidden, 1 not_found of 4 rows" in output


def test_connections_are_kept_and_limited_for_each_host(fetch, site):
    urls = [site.add(f"/{number}", IMAGE) for number in range(100)]

    assert fetch(urls, per_host=3) == ["ok"] * 100
    assert len({port for *_, port in site.log}) <= 3


def test_the_next_list_uses_the_connections_that_are_open(site, tmp_path):
    with Downloader(Download(allow_private_hosts=True, per_host=2), tmp_path) as downloader:
        for part in range(5):
            requests = [(site.add(f"/{part}-{number}", IMAGE), Validators()) for number in range(6)]
            downloader.fetch(requests, lambda *_: None)

    assert len({port for *_, port in site.log}) <= 2
    assert len(site.take_requests()) == 30


def test_only_transient_failures_are_retried(fetch, site):
    tries = Counter()

    def flaky(request):
        tries[request.path] += 1
        request.reply(*((200, IMAGE) if tries[request.path] == 3 else (500,)))

    urls = [site.add(f"/{number}", flaky) for number in range(70)]

    assert fetch([*urls, site.add("/dead", 404)], retries=2) == ["ok"] * 70 + ["not_found"]
    assert site.take_requests().count("/dead") == 1


def test_a_throttling_host_is_slowed_down_and_waited_for(fetch, site):
    slots, refused_at, asked_at = threading.Semaphore(2), {}, {}

    def route(request):
        asked_at[request.path] = time.monotonic()
        if not slots.acquire(blocking=False):
            refused_at.setdefault(request.path, time.monotonic())
            return request.reply(429, Retry_After=1)
        time.sleep(0.03)
        slots.release()
        return request.reply(200, IMAGE)

    assert fetch([site.add(f"/{number}", route) for number in range(40)]) == ["ok"] * 40
    assert 0 < len(refused_at) < 20
    assert all(asked_at[path] - moment >= 1 for path, moment in refused_at.items())


def test_a_host_that_keeps_failing_is_paused_and_then_left(fetch, site):
    assert fetch([site.add(f"/{number}", 503) for number in range(500)]) == ["server_error"] * 500
    assert len(site.take_requests()) < 100


def test_slow_hosts_do_not_starve_the_rest(fetch, site):
    with Site() as first, Site() as second:
        slow = [host.add(f"/{number}", silent) for host in (first, second) for number in range(16)]
        quick = [site.add(f"/{number}", IMAGE) for number in range(12)]
        order = []

        fetch(slow + quick, order, connections=20, timeout=2)

    assert set(order[:12]) == set(quick)


@pytest.mark.parametrize(
    ("robots", "expected"),
    [
        (404, "ok"),
        (403, "ok"),
        (503, "server_error"),
        (redirect("/robots.txt"), "ok"),
        (b"User-agent: *\nDisallow: /\n\nUser-agent: Prep-Ops\nAllow: /\n", "ok"),
        (b"\xef\xbb\xbfUser-agent: prep-ops\nAllow: /\nDisallow: /*.jpg$\n", "robots"),
        (b"User-agent: *\nDisallow: /\n" + b"#" * 10**6, "robots"),
    ],
    ids=["absent", "forbidden", "unreachable", "loop", "own-group", "wildcard", "huge"],
)
def test_robots_txt(fetch, site, robots, expected):
    site.add("/robots.txt", robots)

    assert fetch([site.add("/a.jpg", IMAGE)]) == [expected]
    assert fetch([site.add("/a.jpg", IMAGE)], robots=False) == ["ok"]


def test_header_parsing():
    assert opt_out_in(["googlebot: noindex, noai"], ["noai"]) is None
    assert opt_out_in(["googlebot: nofollow", "NoAI"], ["noai"]) == "noai"
    assert opt_out_in(["otherbot: x, prep-ops: noindex"], ["noindex"]) == "noindex"
    assert opt_out_in(["unavailable_after: 25 Jun 2010 15:00:00 PST, noai"], ["noai"]) == "noai"
    assert opt_out_in(["max-image-preview: none"], ["none"]) is None
    assert [retry_after(value) for value in ("7", "Sun, 06 Nov 1994 08:49:37 GMT", "soon", None)] == [7, 0, None, None]


def test_the_address_rule():
    refused = """127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1
        255.255.255.255 :: ::1 fe80::1%eth0 fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1
        2002:7f00:1:: ::10.0.0.1"""

    assert [address for address in refused.split() if is_public(address)] == []
    assert all(map(is_public, ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"]))


def test_private_hosts_are_refused_however_they_are_spelled(fetch, site):
    site.add("/a.jpg", IMAGE)
    urls = [
        f"http://{host}:{site.server_port}/a.jpg"
        for host in ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]")
    ]

    assert fetch(urls, allow_private_hosts=False) == ["private_host"] * 5
    assert site.log == []


def test_the_address_is_checked_again_after_a_redirect(fetch, site, monkeypatch):
    verdicts = iter([True])  # Only the first host that is looked up counts as public.
    monkeypatch.setattr("prep_ops.fetch.web.client.is_public", lambda address: next(verdicts, False))
    with Site() as inner:
        url = site.add("/a.jpg", redirect(inner.add("/b.jpg", IMAGE).replace("127.0.0.1", "localhost")))

        assert fetch([url], allow_private_hosts=False, robots=False) == ["private_host"]
        assert (len(site.log), inner.log) == (1, [])


def test_allowing_private_hosts_later_fetches_what_was_refused(project, site):
    project.configure(download={"allow_private_hosts": False}).serve(site, range(2))
    assert project.build(status=1)["rows"]["dropped"] == {"private_host": 2}

    assert project.configure(download={"allow_private_hosts": True}).build()["rows"]["kept"] == 2


def test_dns_answers_are_cached_and_failures_are_transient(fetch, site, monkeypatch):
    looked_up, real = Counter(), socket.getaddrinfo

    def resolver(host, *arguments, **options):
        looked_up[host] += 1
        if host == "dead.test" or (host == "flaky.test" and looked_up[host] == 1):
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure")
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    urls = [site.add(f"/{number}", IMAGE).replace("127.0.0.1", "flaky.test") for number in range(20)]

    assert fetch([*urls, "http://dead.test/a.jpg"], retries=1) == ["ok"] * 20 + ["dns"]
    assert looked_up["flaky.test"] == 2


def test_certificates_are_checked(fetch, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Site(tls=context) as site:
        url = site.add("/a.jpg", IMAGE)
        assert fetch([url]) == ["tls"]
        with Site() as plain:
            plain.add("/robots.txt", redirect(f"{site.url}/robots.txt"))
            assert fetch([plain.add("/a.jpg", IMAGE)]) == ["connection"]

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert fetch([url, url.replace("127.0.0.1", "localhost")]) == ["ok", "tls"]


def test_proxy_settings_are_honoured(fetch, site, monkeypatch):
    with Site() as proxy:
        proxy.add("/a.jpg", IMAGE)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert (fetch([f"{site.url}/a.jpg"]), proxy.take_requests(), site.log) == (["ok"], [f"{site.url}/a.jpg"], [])
        assert fetch([f"{site.url}/a.jpg"], allow_private_hosts=False) == ["private_host"]

        for exempt in ("127.0.0.1", "example.com,127.0.0.0/8"):
            monkeypatch.setenv("no_proxy", exempt)
            assert (fetch([f"{site.url}/a.jpg"]), proxy.take_requests()) == (["not_found"], [])


def test_urls_reach_the_server_as_they_were_written(fetch, site):
    paths = ["/a%2Fb%7E.jpg?sig=a%2Bb%3D&x=1+2", "/a%20b/caf%C3%A9.jpg", "?only=query"]

    fetch([site.url + paths[0], f"{site.url}/a b/café.jpg#top", site.url + paths[2]])

    assert site.take_requests() == sorted([paths[0], paths[1], "/?only=query"])


def test_dot_segments_are_resolved_as_browsers_do(fetch, site):
    fetch([site.url + path for path in ("/a/../b/./1.jpg?next=/../x", "/../2//.hidden", "/c/d/..")])

    assert site.take_requests() == ["/2//.hidden", "/b/1.jpg?next=/../x", "/c/"]


def test_a_hash_column_is_enforced(project, site):
    digests = [hashlib.sha256(jpeg(0)).hexdigest(), hashlib.md5(jpeg(1)).hexdigest().upper(), "0" * 64, "", "xyz"]
    project.write(
        "list.csv",
        "url,sum\n" + "".join(f"{site.add(f'/{n}', jpeg(n))},{digest}\n" for n, digest in enumerate(digests)),
    )

    project.configure(source={"kind": "urls", "path": "list.csv", "hash_column": "sum"}).build()

    assert project.fates() == ["kept", "kept", "hash_mismatch", "kept", "bad_row"]


def test_hosts_share_the_connections_and_a_slow_one_gets_those_left_idle(fetch, site):
    four_at_once = threading.Barrier(4)

    def crowded(request):
        four_at_once.wait(20)
        request.reply(200, IMAGE)

    with Site() as quick:
        urls = [quick.add(f"/{number}", IMAGE) for number in range(60)]
        urls += [site.add(f"/{number}", crowded) for number in range(4)]  # Its share is one connection.

        assert fetch(urls, connections=4) == ["ok"] * 64


def test_a_host_that_only_ever_says_to_wait_is_left_for_a_later_build(fetch, site, monkeypatch):
    monkeypatch.setattr("prep_ops.fetch.web.host._SECONDS_FOR_AN_ANSWER", 2)
    urls = [site.add(f"/{at}.jpg", lambda request: request.reply(429, Retry_After=1)) for at in range(40)]

    assert fetch(urls, retries=2) == ["rate_limited"] * 40
    assert len(site.take_requests()) < 25


@pytest.mark.slow_cases
@pytest.mark.parametrize("is_the_list_remote", [False, True])
def test_a_socks_proxy_is_refused_and_costs_no_row(project, site, monkeypatch, is_the_list_remote):
    project.serve(site, range(2))
    if is_the_list_remote:
        project.configure(
            source={"kind": "urls", "path": site.add("/list.tsv", (project.folder / "list.tsv").read_bytes())}
        )
    monkeypatch.setenv("ALL_PROXY", site.url.replace("http", "socks5"))

    assert "is no HTTP proxy" in project.build(status=2)["error"]

    monkeypatch.delenv("ALL_PROXY")
    assert project.build()["rows"]["kept"] == 2
