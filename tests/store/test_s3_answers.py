"""What S3 and servers like it really answer."""

import base64
import hashlib
import json
import time

import pytest

from prep_ops import StoreError
from prep_ops.store.opening import open_store
from tests.support.pictures import jpeg
from tests.support.s3 import S3Proxy, put, refuse, use_endpoint


@pytest.fixture
def proxy(bucket, moto_url, monkeypatch):
    with S3Proxy(moto_url) as proxy:
        use_endpoint(proxy.url, monkeypatch)
        yield proxy


def test_a_server_s_restart_is_waited_out_for_as_long_as_the_timeout_says(bucket, proxy, monkeypatch):
    put(f"{bucket}/a", b"data")
    back_at = time.monotonic() + 1.5
    proxy.meddle = lambda request: time.monotonic() < back_at and refuse(request, 502, "BadGateway")
    assert open_store(bucket).read("a")[0] == b"data"

    monkeypatch.setenv("PREP_OPS_S3_TIMEOUT", "0.3")
    proxy.meddle = lambda request: refuse(request, 502, "BadGateway")
    with pytest.raises(StoreError, match="BadGateway"):
        open_store(bucket).read("a")


def test_every_call_reads_new_keys_once_the_old_ones_have_expired(bucket, proxy, monkeypatch, tmp_path):
    def only_the_current_key(request):
        if f"Credential={key}/" in request.headers["Authorization"]:
            return False
        return request.reply(400) or True if request.command == "HEAD" else refuse(request, 400, "ExpiredToken")

    store = open_store(bucket)
    store.write("a", b"data", if_version=None)
    calls = [
        lambda: store.stat("a").size == 4,
        lambda: store.write("b", b"", if_version=None),
        lambda: [entry.key for entry in store.entries("")] == ["a", "b"],
        lambda: store.download("a", tmp_path / "a") or (tmp_path / "a").read_bytes() == b"data",
        lambda: store.delete(["a"]) or not store.stat("a"),
    ]
    proxy.meddle = only_the_current_key
    for number, call in enumerate(calls):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key := f"key{number}")
        assert call()


@pytest.mark.slow_cases
@pytest.mark.parametrize("kind", ["urls", "folder"])
def test_an_archived_object_is_counted_as_such_and_comes_back_once_restored(project, bucket, proxy, kind):
    for number in range(8):
        put(f"{bucket}/in/{number}.jpg", jpeg(number))
    project.write("list.txt", "\n".join(f"{bucket}/in/{number}.jpg" for number in range(8)))
    source = {"kind": kind, "path": "list.txt" if kind == "urls" else f"{bucket}/in"}
    project.configure(source=source, buckets={bucket: {"allow_rows": True}}, gates={"min_yield": 0})
    proxy.meddle = lambda r: r.path.endswith(".jpg") and "/0." not in r.path and refuse(r, 403, "InvalidObjectState")

    assert project.build()["rows"]["dropped"] == {"archived": 7}
    assert "InvalidObjectState" in project.index()[1]["detail"]

    proxy.meddle = lambda request: False
    assert project.build()["work"]["fetched"] == 0
    assert project.build("--retry-reason", "archived")["rows"]["kept"] == 8


@pytest.mark.slow_cases
@pytest.mark.parametrize(("status", "code"), [(403, "RequestTimeTooSkewed"), (400, "TokenRefreshRequired")])
def test_a_fault_of_ours_fails_the_build_and_drops_no_row(project, bucket, proxy, status, code):
    put(f"{bucket}/a.jpg", jpeg(1))
    project.write("list.txt", f"{bucket}/a.jpg")
    project.configure(source={"kind": "urls", "path": "list.txt"}, buckets={bucket: {"allow_rows": True}})
    proxy.meddle = lambda request: refuse(request, status, code)

    assert code in project.build(status=3)["error"]

    proxy.meddle = lambda request: False
    assert project.build()["rows"]["kept"] == 1


def test_an_export_needs_no_conditional_writes_and_no_right_to_delete(project, site, bucket, proxy):
    def plain_uploads_only(request):
        is_conditional = request.headers["If-None-Match"] or request.headers["If-Match"]
        if request.command == "PUT" and is_conditional:
            return refuse(request, 501, "NotImplemented")
        return (request.command == "DELETE" or "?delete" in request.path) and refuse(request, 403, "AccessDenied")

    proxy.meddle = plain_uploads_only
    project.configure(exports=[{"format": "webdataset", "out": f"{bucket}/tars"}])

    for count in (2, 3):
        project.serve(site, range(count))
        release = project.build()["release"]
        assert json.loads(open_store(f"{bucket}/tars").read("latest.json")[0])["release"] == release
    assert not [entry.key for entry in open_store(bucket).entries("") if "probe" in entry.key]


def test_a_bucket_with_object_lock_gets_the_md5_that_it_asks_for(bucket, proxy, tmp_path):
    def locked(request):
        if (
            request.command != "PUT"
            or request.headers["Content-MD5"] == base64.b64encode(hashlib.md5(request.body).digest()).decode()
        ):
            return False
        message = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests with Object Lock"
        request.reply(400, f"<Error><Code>InvalidRequest</Code><Message>{message}</Message></Error>".encode())
        return True

    proxy.meddle, store = locked, open_store(bucket)
    (path := tmp_path / "large").write_bytes(large := bytes(17 * 2**20))

    assert store.write("a", b"data", if_version=None) and store.upload("b", path, hashlib.sha256(large).hexdigest())
    assert (store.read("a")[0], store.stat("b").size) == (b"data", len(large))
