"""`gs://` and `az://`."""

import json
from urllib.parse import unquote

import pytest

import prep_ops
from prep_ops.store.opening import open_store
from prep_ops.torch import dataloaders
from tests.store.contract import StoreContract
from tests.support.clouds import connection_string
from tests.support.pictures import jpeg
from tests.support.s3 import refuse


class TestCloudStores(StoreContract):
    @pytest.fixture
    def store(self, cloud):
        return open_store(f"{cloud}/corpora")


def test_it_is_a_source_a_store_an_export_s_place_and_what_training_streams_from(project, cloud, tmp_path):
    bucket, names = open_store(cloud), ["cat/plain.jpg", "cat/50% [off] #1 é+?.jpg", "dog/2.jpg", "dog/3.jpg"]
    for number, name in enumerate(names):
        bucket.leave(f"photos/{name}", jpeg(number))
    project.store = f"{cloud}/corpora"
    project.configure(
        source={"kind": "folder", "path": f"{cloud}/photos"}, exports=[{"format": "parquet", "out": f"{cloud}/out"}]
    )

    assert (project.build()["rows"]["kept"], project.build()["published"]) == (4, False)

    prefix = json.loads(bucket.read("out/latest.json")[0])["prefix"]
    assert bucket.stat(f"out/{prefix}/data/train-00000.parquet").size
    project.run("takedown", "cats", names[2], "--purge")
    assert not any(jpeg(2) in bucket.read(each.key)[0] for each in bucket.entries("corpora") if each.size)
    assert not bucket.stat(f"out/{prefix}/data/train-00000.parquet")
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    project.run("rename", "cats", "pets")
    project.run("verify", "pets", "--all")
    project.run("pull", "pets", "--to", tmp_path / "copy")
    assert len(prep_ops.open_release("pets", tmp_path / "copy")) == 3
    train, _ = dataloaders(prep_ops.open_release("pets", project.store), size=16, batch_size=2, num_workers=2)
    assert sorted(ref for batch in train for ref in batch["ref"]) == sorted({*names} - {names[2]})


def test_a_list_and_its_rows_may_lie_there_but_only_where_the_spec_allows(project, cloud):
    bucket = open_store(cloud)
    for number, key in enumerate(("open/1.jpg", "closed/2.jpg")):
        bucket.leave(key, jpeg(number))
    rows = (f"{cloud}/{key}" for key in ("open/1.jpg", "open/absent.jpg", "open//odd.jpg", "closed/2.jpg"))
    bucket.leave("lists/a.txt", "\n".join(rows).encode())
    project.configure(
        source={"kind": "urls", "path": f"{cloud}/lists/*.txt"}, buckets={f"{cloud}/open": {"allow_rows": True}}
    )

    project.build("--force")

    assert project.fates() == ["kept", "not_found", "not_found", "bad_row"]
    assert project.build("--refetch", "--force")["work"]["bytes_fetched"] == 0


def test_a_denied_row_is_dropped_but_a_denied_login_stops_the_build(project, google):
    bucket, translate = open_store(google.bucket), google.meddle
    for number in range(2):
        bucket.leave(f"{number}.jpg", jpeg(number))
    project.write_list([(f"{google.bucket}/{number}.jpg", "x") for number in range(2)])
    project.configure(buckets={google.bucket: {"allow_rows": True}})

    google.meddle = lambda request: refuse(request, 403, "AccessDenied")
    assert "403" in project.build("--force", status=3)["error"]
    google.meddle = lambda request: (
        refuse(request, 403, "AccessDenied") if unquote(request.path).endswith("1.jpg") else translate(request)
    )
    project.build("--force")

    assert project.fates() == ["kept", "forbidden"]


def test_of_two_racing_builds_one_publishes(project, site, cloud):
    project.store = f"{cloud}/corpora"
    project.serve(site, range(6))

    reports = [json.loads(each.communicate(timeout=200)[0]) for each in [project.start_build() for _ in range(2)]]

    assert sorted(each["moved_latest"] for each in reports) == [False, True]
    assert {each["release"] for each in reports} == {project.release().id} and len(site.take_requests()) == 6


def test_a_server_that_ignores_conditions_is_refused(project, site, google):
    project.store, google.obeys_conditions = google.bucket, False
    project.serve(site, range(1))

    assert "ignores conditional writes" in project.build(status=3)["error"]


@pytest.mark.azure
def test_a_wrong_key_and_a_missing_container_are_named(project, site, azurite_address, monkeypatch):
    project.serve(site, range(1))
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string(azurite_address))
    assert "ContainerNotFound" in project.build(store="az://absent/corpora", status=3)["error"]
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string(azurite_address, "d3Jvbmc="))

    error = project.build(store="az://other/corpora", status=3)["error"]

    assert "403" in error and "d3Jvbmc" not in error


def test_a_key_of_another_cloud_is_refused(project):
    project.configure(buckets={"gs://pictures": {"aws_conn_id": "aws"}})

    assert "`aws_conn_id` is not for gs://" in project.run("plan", project.spec, status=2).stderr
