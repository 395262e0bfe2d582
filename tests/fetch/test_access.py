"""Headers and limits for named hosts, and buckets that need more than the store's keys."""

import json
import ssl
import threading
import time

import pytest
import trustme

from prep_ops.airflow import operators
from prep_ops.airflow.compat import AirflowFailException
from tests.support.damage import all_text
from tests.support.operators import execute
from tests.support.pictures import jpeg
from tests.support.s3 import S3Proxy, new_bucket, put
from tests.support.web import Site, redirect

pytestmark = pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")
SECRET = "very-secret-token"


def host_of(site):
    return site.url.partition("//")[2]


def guarded(body):
    return lambda request: request.serve(body) if request.headers["X-Key"] == f"Key {SECRET}" else request.reply(401)


def secrets_sent(site):
    return sum(SECRET in str(headers) for _, headers, _ in site.log)


def test_headers_go_to_their_host_alone_and_into_no_file_or_log(project, site, monkeypatch):
    monkeypatch.setenv("IMAGE_KEY", f"{SECRET}\n")
    with Site() as other:
        urls = [
            site.add("/0", guarded(jpeg(0))),
            site.add("/away", redirect(other.add("/1", jpeg(1)))),
            other.add("/back", redirect(site.add("/2", guarded(jpeg(2))))),
        ]
        there = other.add("/list", redirect(site.add("/list.txt", guarded("\n".join(urls).encode()))))
        project.configure(
            source={"kind": "urls", "path": site.add("/start.txt", redirect(there))},
            download={"headers": {host_of(site): {"X-Key": {"env": "IMAGE_KEY", "prefix": "Key "}}}},
        )

        result = project.run("build", project.spec)

        assert (project.fates(), secrets_sent(site), secrets_sent(other)) == (["kept"] * 3, len(site.log), 0)
    assert SECRET not in result.output + all_text(project.store)


def test_a_redirect_from_https_gets_no_header_sent_in_the_clear(project, site, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setenv("SSL_CERT_FILE", str(project.write("ca.pem", authority.cert_pem.bytes())))
    monkeypatch.setenv("IMAGE_KEY", SECRET)
    with Site(tls=context) as secure:

        def downgraded(path, body):
            return secure.add(path, redirect(site.add(f"/hop{path}", redirect(site.add(path, body)))))

        project.configure(
            source={"kind": "urls", "path": downgraded("/list.txt", downgraded("/0", jpeg(0)).encode())},
            download={"headers": {"127.0.0.1": {"X-Key": {"env": "IMAGE_KEY"}}}, "robots": False},
        )

        assert project.build()["rows"]["kept"] == 1
        assert (secrets_sent(secure), secrets_sent(site)) == (2, 0)


@pytest.mark.scenario
def test_a_header_from_a_connection_mends_earlier_refusals(project, site, monkeypatch, capfd):
    monkeypatch.setenv("AIRFLOW_CONN_IMAGES", json.dumps({"conn_type": "http", "password": SECRET}))
    project.write_list([(site.add("/0", guarded(jpeg(0))), "x")])
    assert project.build(status=1)["rows"]["dropped"] == {"forbidden": 1}
    project.configure(download={"headers": {"127.0.0.1": {"X-Key": {"connection": "images", "prefix": "Key "}}}})
    assert "only an Airflow task can read the connection 'images'" in project.build(status=2)["error"]

    result = execute(operators.PublishReleaseOperator, spec=project.spec, store=project.store)

    assert project.fates() == ["kept"]
    assert SECRET not in str((result, capfd.readouterr())) + all_text(project.store)


@pytest.mark.parametrize(
    ("headers", "value", "message"),
    [
        ({"a.com": {"X-Key": SECRET}}, "", "give {env: NAME} or {connection: ID}"),
        ({"https://a.com/": {"X-Key": {"env": "KEY"}}}, "", "give a host's name"),
        ({"a.com": {"X-Key": {"env": "KEY"}}}, "", "download.headers.a.com.X-Key: $KEY is not set"),
        ({"a.com": {"X-Key": {"env": "KEY"}}}, f"{SECRET}\r\nHost: b", "holds a line break"),
    ],
)
def test_a_wrong_header_is_refused_without_being_shown(project, site, monkeypatch, headers, value, message):
    monkeypatch.setenv("KEY", value)
    project.configure(download={"headers": headers}).serve(site, [0])

    error = project.build(status=2)["error"]

    assert (message in error, SECRET in error, site.take_requests()) == (True, False, [])


@pytest.mark.scenario
def test_a_run_s_tasks_together_keep_to_a_host_s_limit(project, site):
    from airflow.sdk import DAG

    lock, active, seen = threading.Lock(), [], []

    def slow(request):
        with lock:
            seen.append(len(active) + 1)
            active.append(request)
        time.sleep(0.1)
        active.remove(request)
        request.reply(200, jpeg(int(request.path[1:])))

    with Site() as other:
        urls = [site.add(f"/{number}", slow) for number in range(32)]
        urls[::4] = [other.add(f"/{at}", redirect(url)) for at, url in enumerate(urls[::4])]
        project.configure(part_size=16, download={"host_limits": {host_of(site): 4}})
        project.write_list((url, "x") for url in urls)
        batches, pushed = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store)
        task = {"run": pushed["run"], "dag": DAG("own"), "max_active_tis_per_dag": 2}
        threads = [
            threading.Thread(target=execute, args=[operators.DownloadSubsetOperator], kwargs={**task, **own})
            for own in ({"batch": batch, "task_id": f"download_{at}"} for at, batch in enumerate(batches))
        ]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))

    assert (len(seen), 2 <= max(seen) <= 4, len({port for *_, port in site.log})) == (32, True, 4)


def test_a_host_s_bandwidth_is_limited(project, site):
    asked_at, size = [], 25_000  # A tenth of a second at 2 Mbit/s.

    def padded(request):
        asked_at.append(time.monotonic())
        request.reply(200, jpeg(int(request.path[1:])).ljust(size, b"\0"))

    project.configure(download={"host_limits": {host_of(site): 1}, "host_megabits": {host_of(site): 2}})
    project.write_list((site.add(f"/{number}", padded), "x") for number in range(11))

    assert project.build()["rows"]["kept"] == 11
    assert asked_at[-1] - asked_at[0] > 0.8


@pytest.mark.scenario
def test_more_download_tasks_than_a_host_s_connections_are_refused(project, site):
    from airflow.sdk import DAG

    project.configure(part_size=1, download={"host_limits": {"127.0.0.1": 2}}).serve(site, range(3))
    batches, pushed = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store)

    with pytest.raises(AirflowFailException, match="give the download tasks max_active_tis_per_dag=2"):
        execute(operators.DownloadSubsetOperator, run=pushed["run"], batch=batches[0], dag=DAG("own"))


@pytest.fixture
def partner(moto_url, bucket):
    """Another way to the same server, which notes who asks."""
    with S3Proxy(moto_url) as proxy:
        yield proxy


def test_rows_may_be_s3_addresses_in_the_buckets_that_the_spec_names(project, bucket):
    rows = [f"{bucket}/in/a cat%20.jpg", f"{bucket}/in/large", f"{bucket}/in/gone"]
    rows += [f"{bucket}/inside.jpg", f"{bucket}/in/../inside.jpg"]
    for url, data in ((rows[0], jpeg(0)), (rows[1], jpeg(1) + bytes(10**5)), (rows[3], jpeg(3))):
        put(url, data)
    project.configure(
        source={"kind": "urls", "path": "list.txt"}, download={"max_bytes": 10**5}, gates={"min_yield": 0}
    )
    project.write("list.txt", "\n".join(rows))
    assert "is in none of the spec's `buckets` with `allow_rows`" in project.build(status=2)["error"]
    project.configure(buckets={f"{bucket}/in/": {"allow_rows": True}})

    project.build()

    assert project.fates() == ["kept", "too_large", "not_found", "bad_row", "bad_row"]
    assert project.build("--refetch")["work"]["bytes_fetched"] == 0
    put(rows[0], jpeg(5))
    assert (project.build()["work"]["fetched"], project.images()) == (0, [jpeg(0)])
    assert (project.build("--refetch")["published"], project.images()) == (True, [jpeg(5)])
    project.configure(buckets={f"{bucket}/other": {"allow_rows": True}})
    assert "is in none of" in project.build(status=2)["error"]


@pytest.mark.scenario
@pytest.mark.parametrize("way", ["anonymous", "requester_pays"])
def test_a_source_may_be_anonymous_or_requester_pays_while_the_store_is_not(project, bucket, partner, way):
    def only_that_way(request):
        is_signed, pays = "Authorization" in request.headers, request.headers["x-amz-request-payer"] == "requester"
        if is_signed if way == "anonymous" else not pays:
            request.reply(403)
            return True
        return False

    partner.meddle = only_that_way
    put(f"{bucket}/in/a.jpg", jpeg(0), ACL="public-read")
    put(f"{bucket}/in/list.txt", f"{bucket}/in/a.jpg".encode(), ACL="public-read")
    project.store = f"{bucket}/corpora"
    project.configure(buckets={bucket: {way: True, "endpoint_url": partner.url, "allow_rows": True}})

    for source in ({"kind": "folder", "path": f"{bucket}/in"}, {"kind": "urls", "path": f"{bucket}/in/list.txt"}):
        assert project.configure(source=source).build("--force")["rows"]["kept"] == 1
    assert partner.log and not [path for path, *_ in partner.log if "corpora" in path]


@pytest.mark.scenario
def test_a_source_and_an_export_have_connections_of_their_own(project, bucket, partner, moto_url, monkeypatch):
    def keys_used(word):
        return {
            headers["Authorization"].split("=")[1].split("/")[0] for path, headers, _ in partner.log if word in path
        }

    theirs = new_bucket(moto_url, monkeypatch)
    put(f"{theirs}/in/a.jpg", jpeg(0))
    put(f"{theirs}/in/b.jpg", jpeg(1))
    for name in ("store", "reader", "writer"):
        extra = {"endpoint_url": partner.url, "config_kwargs": {"user_agent_extra": name}}
        connection = {"conn_type": "aws", "login": name, "password": "x", "extra": extra}
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", json.dumps(connection))
    profiles = project.write("keys", "[own]\naws_access_key_id = profile\naws_secret_access_key = x\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profiles))
    writer = {"aws_conn_id": "writer", "profile": "own", "endpoint_url": partner.url}
    project.store = f"{bucket}/corpora"
    project.configure(
        source={"kind": "folder", "path": f"{theirs}/in"},
        exports=[{"format": "parquet", "out": f"{theirs}/out"}],
        buckets={theirs: {"aws_conn_id": "reader"}, f"{theirs}/out": writer},
    )

    for operator in (operators.PublishReleaseOperator, operators.ExportReleaseOperator):
        execute(operator, spec=project.spec, store=project.store, aws_conn_id="store")

    assert list(map(keys_used, ("/corpora/", "/in/", "/out/"))) == [{"store"}, {"reader"}, {"writer"}]
    assert all(headers["User-Agent"].endswith("reader") for path, headers, _ in partner.log if "/in/" in path)
    partner.log.clear()
    project.run("takedown", "cats", "a.jpg")
    assert keys_used("/out/") == {"profile"}
    assert "give the bucket a `profile` too" in project.build(status=2)["error"]


def test_an_unsigned_connection_sends_no_keys(project, bucket, partner, monkeypatch):
    extra = {"endpoint_url": partner.url, "config_kwargs": {"signature_version": "unsigned"}}
    monkeypatch.setenv("AIRFLOW_CONN_PUBLIC", json.dumps({"conn_type": "aws", "extra": extra}))
    put(f"{bucket}/list.txt", b"http://127.0.0.1:1/a", ACL="public-read")
    project.configure(source={"kind": "urls", "path": f"{bucket}/list.txt"})

    batches, _ = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store, aws_conn_id="public")

    assert (batches, {headers["Authorization"] for _, headers, _ in partner.log}) == (["part 1 of 1"], {None})
