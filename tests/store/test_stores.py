import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from prep_ops import StoreError
from prep_ops.store.cache import Cache
from prep_ops.store.folder import FolderStore
from prep_ops.store.opening import open_store
from prep_ops.store.s3_client import s3_client
from tests.store.contract import StoreContract
from tests.support.damage import flip
from tests.support.pictures import jpeg
from tests.support.project import files_in
from tests.support.s3 import S3Proxy, put, use_endpoint


class TestStores(StoreContract):
    @pytest.fixture
    def store(self, any_store):
        return open_store(any_store.store)


@pytest.fixture
def proxy(project, site, bucket, moto_url, monkeypatch):
    project.store = f"{bucket}/corpora"
    project.serve(site, range(3))
    with S3Proxy(moto_url) as proxy:
        use_endpoint(proxy.url, monkeypatch)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
        monkeypatch.setenv("PREP_OPS_S3_TIMEOUT", "3")
        yield proxy


def once_for(matches, action):
    """Meddles with the first request that matches, for each path."""
    seen = set()

    def meddle(request):
        if not matches(request) or request.path in seen:
            return False
        seen.add(request.path)
        action(request)
        return True

    return meddle


@pytest.mark.slow_cases
@pytest.mark.parametrize("attempts", ["1", "2"])
def test_a_write_that_landed_but_reported_failure_counts(project, proxy, monkeypatch, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", attempts)
    documents = ("latest.json", "records/pack", "releases/")
    proxy.meddle = once_for(
        lambda r: r.command == "PUT" and any(name in r.path for name in documents),
        lambda r: (r.forward(), r.reply(500)),
    )

    result = project.build()

    assert (result["published"], result["moved_latest"], project.release().id) == (True, True, result["release"])


@pytest.mark.slow_cases
@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_a_server_that_ignores_conditions_is_refused(project, proxy, header):
    proxy.meddle = lambda request: request.headers.__delitem__(header)

    assert "ignores conditional writes" in project.build(status=3)["error"]
    assert list(open_store(project.store).entries("")) == []


@pytest.mark.scenario
def test_a_server_that_wants_etags_without_quotes_publishes_again_and_again(project, site, proxy):
    def like_ceph(request):
        if etag := request.headers["If-Match"]:
            request.headers.replace_header("If-Match", '"wrong"' if '"' in etag else f'"{etag}"')

    proxy.meddle = like_ceph
    project.build()
    project.serve(site, range(9))

    assert (project.build()["moved_latest"], project.release().rows["kept"]) == (True, 9)


def test_a_server_that_refuses_every_etag_is_refused(project, proxy):
    proxy.meddle = lambda request: request.headers["If-Match"] and request.headers.replace_header("If-Match", '"no"')

    assert "refuses If-Match with a right ETag" in project.build(status=3)["error"]


@pytest.mark.scenario
def test_a_policy_for_one_prefix_is_enough(project, proxy):
    def only_the_prefix(request):
        path, _, query = request.path.partition("?")
        if not path.strip("/").count("/"):  # The bucket itself.
            is_denied = "prefix=corpora" not in query
        else:
            is_denied = request.command in ("GET", "HEAD") and request.forward()[0] == 404
        if is_denied:
            request.reply(403, b"<Error><Code>AccessDenied</Code></Error>" * (request.command != "HEAD"))
        return is_denied

    proxy.meddle = only_the_prefix

    assert project.build()["release"] == project.release().id


@pytest.mark.scenario
def test_no_upload_uses_checksum_trailers(project, proxy):
    project.build()

    assert not [
        path
        for path, headers, _ in proxy.log
        if "aws-chunked" in headers.get("Content-Encoding", "") or headers["x-amz-trailer"]
    ]


@pytest.mark.scenario
@pytest.mark.parametrize("garble", [lambda body: body + b"0\r\n", lambda body: body[::-1]], ids=["longer", "same-size"])
def test_a_garbled_upload_is_never_published(project, proxy, garble):
    def meddle(request):
        if request.command == "PUT" and request.path.endswith(".mdb"):
            request.body = garble(request.body)

    proxy.meddle = meddle
    assert "data.mdb" in project.configure(lmdb=True).build(status=3)["error"]
    project.run("verify", "cats", status=2)

    proxy.meddle = lambda request: False
    assert project.build()["work"]["fetched"] == 0
    project.run("verify", "cats")


@pytest.mark.parametrize("folder", ["packs", "columns", "shards", "lmdb"])
def test_a_file_that_the_disk_does_not_keep_as_written_is_never_published(project, site, monkeypatch, folder):
    upload = FolderStore.upload

    def spoiling(store, key, *arguments, **options):
        is_new = upload(store, key, *arguments, **options)
        if key.startswith(f"cats/{folder}/"):
            flip(store.path(key))
        return is_new

    project.configure(lmdb=True).serve(site, range(2))
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "upload", spoiling)
        assert "is damaged" in project.build(status=3)["error"]

    assert project.build()["published"]
    project.run("verify", "cats", "--all")


@pytest.mark.scenario
def test_errors_and_stalls_are_retried_and_then_reported(project, proxy, monkeypatch):
    def stall(request):
        status, body, _ = request.forward()
        request.reply(status, body[:10], Content_Length=len(body))
        request.server.closing.wait(20)

    monkeypatch.setenv("PREP_OPS_CACHE_GB", "0")
    proxy.meddle = once_for(lambda r: r.command == "GET" and r.path.endswith(".pack"), stall)
    digest = project.build()["content_digest"]

    project.configure(resized={"sizes": [8]})
    proxy.meddle = lambda request: request.command == "PUT" and "/columns/" in request.path and not request.reply(503)
    assert "cannot write s3://" in project.build(status=3)["error"]
    assert project.release().sizes == [16]

    proxy.meddle = lambda request: False
    assert project.build()["content_digest"] == digest


def test_a_missing_bucket_is_a_clear_error(project, site, bucket):
    project.serve(site, [1])

    assert "the bucket 'nowhere' does not exist" in project.build(status=3, store="s3://nowhere/x")["error"]
    with pytest.raises(StoreError, match="does not exist"):
        open_store("s3://nowhere").write("a/b", b"", if_version=None)


def test_a_connection_s_keys_are_asked_for_again_during_a_long_task(proxy, bucket):
    keys = iter(range(100))
    connection = lambda: {"access_key": f"key{next(keys)}", "secret_key": "s", "endpoint_url": proxy.url}  # noqa: E731
    store = open_store(bucket, connection)
    store.read("a")
    s3_client(connection)._request_signer._credentials._current._expiry_time = datetime.now(UTC) + timedelta(minutes=14)
    store.read("a")

    assert [headers["Authorization"].partition("Credential=")[2].partition("/")[0] for _, headers, _ in proxy.log] == [
        "key1",
        "key2",
    ]


def test_sources_may_be_on_s3(project, site, bucket):
    for number, name in enumerate(("cat/1.jpg", "cat-a/2.jpg", "dog/3.jpg")):
        put(f"{bucket}/photos/{name}", jpeg(number))
    put(f"{bucket}/photos/cat/1.txt", b"a cat")
    project.configure(source={"kind": "folder", "path": f"{bucket}/photos"}).build()
    assert [(line["ref"], line["text"]) for line in project.index()] == [
        ("cat-a/2.jpg", None),
        ("cat/1.jpg", "a cat"),
        ("dog/3.jpg", None),
    ]

    put(f"{bucket}/photos/dog/3.jpg", jpeg(9))
    assert (project.build()["work"]["fetched"], project.images()[2]) == (1, jpeg(9))

    for number in range(3):
        project.serve(site, [number])
        put(f"{bucket}/lists/{'old/' * (number == 2)}{number}.tsv", (project.folder / "list.tsv").read_bytes())
    assert (
        project.configure(source={"kind": "urls", "path": f"{bucket}/lists/*.tsv"}).build("--force")["rows"]["kept"]
        == 2
    )


@pytest.mark.scenario
def test_a_build_needs_no_room_in_the_cache(project, site, bucket, monkeypatch):
    monkeypatch.setenv("PREP_OPS_CACHE_GB", "0.00001")
    project.store = bucket
    project.configure(part_size=2).serve(site, range(6))

    assert project.build()["rows"]["kept"] == 6
    assert project.images() == list(map(jpeg, range(6)))
    assert sum(map(len, files_in(project.folder / "cache").values())) < 25_000
    assert os.listdir(project.folder / "scratch") == [".lock"]


def test_the_cache_drops_what_was_used_longest_ago(project, monkeypatch):
    monkeypatch.setenv("PREP_OPS_CACHE_GB", "0.0000035")
    cache = Cache()
    for key in "abcad":
        cache.get(key, lambda path: path.write_bytes(bytes(1000)))
        time.sleep(0.02)

    assert [key for key in "abcd" if cache.find(key)] == ["a", "c", "d"]
