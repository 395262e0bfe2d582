"""Airflow's own Google and Azure connections."""

import json

import pytest
import requests

from prep_ops import InputError
from prep_ops.airflow import operators
from prep_ops.airflow.connections import cloud_settings
from prep_ops.store.opening import open_store
from tests.support.clouds import KEY, connection_string, new_container
from tests.support.deployment import Deployment
from tests.support.operators import execute
from tests.support.pictures import jpeg

WEB = "https://ours.blob.core.windows.net"


@pytest.mark.parametrize(
    ("connection", "settings"),
    [
        ({"login": "ours", "password": "k"}, {"account_key": "k"}),
        ({"host": "ours", "extra": {"extra__wasb__shared_access_key": "k"}}, {"account_key": "k"}),
        ({"login": "ours", "extra": {"sas_token": "?sig=s"}}, {"sas_key": "sig=s"}),
        ({"extra": {"sas_token": f"{WEB}/?sig=s"}}, {"sas_key": "sig=s", "endpoint": WEB}),
        (
            {"host": WEB, "login": "app", "password": "s", "extra": {"tenant_id": "t"}},
            {"endpoint": WEB, "tenant_id": "t", "client_id": "app", "client_secret": "s"},
        ),
    ],
)
def test_each_form_of_a_wasb_connection_is_understood(monkeypatch, connection, settings):
    monkeypatch.setenv("AIRFLOW_CONN_OURS", json.dumps({"conn_type": "wasb", **connection}))

    assert cloud_settings("az", "ours") == {"account_name": "ours", **settings}


@pytest.mark.scenario
@pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")
def test_a_task_takes_the_key_of_a_google_connection_and_refuses_what_it_cannot_follow(
    project, site, google, monkeypatch
):
    key = {
        "gcs_base_url": google.url,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    for name, extra in (("OURS", {"keyfile_dict": key}), ("OTHER", {"impersonation_chain": "another"})):
        monkeypatch.setenv(f"AIRFLOW_CONN_{name}", json.dumps({"conn_type": "google_cloud_platform", "extra": extra}))
    project.store = f"{google.bucket}/corpora"
    project.configure(airflow={"gcp_conn_id": "ours"}).serve(site, range(2))

    with monkeypatch.context() as patch:
        patch.delenv("GOOGLE_BASE_URL")
        patch.setenv("GOOGLE_PROXY_URL", google.url)  # Whatever becomes of the key, no request leaves this machine.
        execute(operators.PublishReleaseOperator, spec=project.spec, store=project.store)

    assert len(project.release()) == 2
    with pytest.raises(InputError, match="impersonation_chain"):
        cloud_settings("gs", "other")


@pytest.mark.azure
@pytest.mark.timeout(900)
def test_a_whole_dag_run_and_its_pages_on_azurite(tmp_path, azurite_address, monkeypatch):
    container = new_container(azurite_address, monkeypatch)
    for number in range(4):
        open_store(container).leave(f"photos/{number}.jpg", jpeg(number))
    connection = {"conn_type": "wasb", "login": "testing", "password": KEY, "host": azurite_address}
    settings = {
        "AIRFLOW_CONN_AZURE": json.dumps(connection),
        "AZURE_STORAGE_CONNECTION_STRING": connection_string(
            "http://127.0.0.1:1/testing"
        ),  # Only the connection works.
    }
    with Deployment(tmp_path, **settings) as airflow:
        project = airflow.project(
            "cats",
            source={"kind": "folder", "path": f"{container}/photos"},
            store=f"{container}/corpora",
            exports=[{"format": "webdataset", "out": f"{container}/out"}],
            airflow={"wasb_conn_id": "azure"},
        )
        project.store = f"{container}/corpora"
        airflow.use_postgres()
        airflow.start("corpus_cats")

        run = airflow.run("corpus_cats")

        assert (run["state"], len(project.release())) == ("success", 4) and open_store(container).stat(
            "out/latest.json"
        )
        picture = f"{airflow.url}/prep-ops/corpora/cats/builds/{project.release().id}/pictures/0?size=original"
        headers = {"Authorization": f"Bearer {airflow.token('admin', airflow.password)}"}
        assert requests.get(picture, headers=headers, timeout=60).content == jpeg(0)
