"""DAGs made from specs, and house rules over the shipped ones."""

import datetime
import json
import re
import subprocess
import sys

import pytest
from airflow.sdk import DAG

from prep_ops.airflow import corpus_dag, corpus_dags, corpus_tasks, shares_dags
from prep_ops.spec.sources import SUBSETS
from tests.support.project import ROOT


def test_a_spec_s_settings_reach_its_tasks(project):
    settings = {
        "network_pool": "net",
        "network_queue": "edge",
        "cpu_pool": "cpu",
        "retries": 5,
        "timeout_hours": 2,
        "aws_conn_id": "s3",
        "network_executor_config": {"size": "small"},
    }

    dag = corpus_dag(project.configure(airflow=settings, download={"host_limits": {"a.org": 2}}).spec)

    download, convert = map(dag.get_task, ("download", "convert"))
    assert (download.executor_config, convert.executor_config) == ({"size": "small"}, {})
    assert download.max_active_tis_per_dag == 2
    assert set(dag.task_ids) == {
        "plan",
        "download",
        "convert",
        "select",
        "shard",
        "validate",
        "publish",
        "confirm",
    }
    assert [(task.pool, task.queue) for task in map(dag.get_task, ("download", "convert", "shard"))] == [
        ("net", "edge"),
        ("cpu", "default"),
        ("cpu", "default"),
    ]
    assert {(task.retries, task.retry_exponential_backoff, task.execution_timeout) for task in dag.tasks[:-1]} == {
        (5, 2, datetime.timedelta(hours=2))
    }
    assert (dag.dag_id, [asset.name for asset in dag.get_task("publish").outlets]) == ("corpus_cats", ["corpus_cats"])


def test_shares_run_where_their_step_does(project):
    place = {"cpu_pool": "cpu", "cpu_queue": "big", "cpu_executor_config": {"size": "large"}}
    dag = corpus_dag(project.configure(airflow=place).spec)

    dags = shares_dags(project.folder)

    (name,) = {dag.get_task(step)._shares_dag for step in ("plan", "select")}
    assert set(dags) == {"prep_ops_shares", name}
    assert [(task.pool, task.queue, task.executor_config) for task in dags[name].tasks] == [
        ("cpu", "big", {"size": "large"})
    ] * 2
    assert corpus_dag(project.configure(airflow={}).spec).get_task("select")._shares_dag == "prep_ops_shares"


CHILD = {"source": {"kind": "corpora", "from": ["dogs"]}}


@pytest.mark.parametrize(
    ("settings", "tasks"),
    [
        ({}, {"download"}),
        ({"shards": True, "lmdb": True}, {"download", "shard", "build_lmdb"}),
        ({"lmdb": {"sizes": [8]}}, {"download", "build_lmdb"}),
        (CHILD, set()),
        (CHILD | {"lmdb": True}, {"build_lmdb"}),
        (CHILD | {"resized": {"sizes": [8]}}, {"plan_sizes", "resize"}),
    ],
)
def test_a_dag_has_a_task_only_if_its_spec_gives_it_work(project, settings, tasks):
    del project.settings["resized"], project.settings["shards"]

    dag = corpus_dag(project.configure(**settings).spec)

    assert set(dag.task_ids) == {"plan", "convert", "select", "validate", "publish", "confirm", *tasks}
    before, after = (dag.get_task("select").get_flat_relative_ids(upstream=way) for way in (True, False))
    assert (tasks & after, tasks & before) == (tasks & {"shard", "build_lmdb"}, tasks - {"shard", "build_lmdb"})
    assert tasks <= dag.get_task("validate").get_flat_relative_ids(upstream=True)


def test_two_task_groups_in_a_user_s_dag(project):
    with DAG("mine") as dag:
        corpus_tasks(project.spec, retries=9) >> corpus_tasks(project.spec, group_id="again")

    assert dag.get_task("cats.publish").downstream_task_ids == {"again.plan"}
    assert (dag.get_task("cats.part.download").retries, dag.get_task("again.part.download").retries) == (9, 3)


@pytest.mark.parametrize(
    "fault",
    [
        {"schedule": "61 * * * *"},
        {"notify": {"notifier": "no.Such"}},
        {"name": "cats"},
        {"source": None},
        {"airflow": {"timeout_hours": 99999999999}},
        {"airflow": {"retry_delay": 1e30}},
    ],
)
def test_a_broken_spec_leaves_the_others_standing(project, fault, caplog):
    project.write("zebra.yaml", json.dumps(project.settings | {"name": "zebra"} | fault))

    assert list(corpus_dags(project.folder)) == ["corpus_cats"]
    assert f"zebra.yaml: {next(iter(fault))}" in caplog.text


@pytest.mark.scenario
def test_the_shipped_dags_parse_lightly_and_keep_the_house_rules():
    program = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(sys.argv[1])
dags = {
    id: {"paused": dag.is_paused_upon_creation, "doc": bool(dag.doc_md), "tags": list(dag.tags), "tasks": dag.task_ids}
    for id, dag in bag.dags.items()
}
print(json.dumps({"errors": bag.import_errors, "dags": dags, "modules": list(sys.modules)}))"""
    output = subprocess.run(
        [sys.executable, "-c", program, ROOT / "dags"], capture_output=True, text=True, check=True
    ).stdout
    parsed = json.loads(output.splitlines()[-1])

    assert parsed["errors"] == {}
    assert set(parsed["dags"]) == {
        "pmd",
        "prep_ops_maintenance",
        "prep_ops_shares",
        "example_on_publish",
        "corpus_pmd",
        "manual_corpus_pmd",
        *(f"corpus_{subset}" for subset in SUBSETS),
    }
    assert all(dag["doc"] and "prep-ops" in dag["tags"] for dag in parsed["dags"].values())
    assert all(parsed["dags"][f"corpus_{subset}"]["paused"] for subset in SUBSETS)
    assert {"gc_coco", "verify_coco"} < set(parsed["dags"]["prep_ops_maintenance"]["tasks"])
    assert not {"PIL", "duckdb", "datasets", "boto3", "torch", "pyarrow"} & set(parsed["modules"])


@pytest.mark.parametrize("key", ["store", "exports"])
def test_a_spec_in_a_bundle_cannot_write_into_it(project, monkeypatch, caplog, key):
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH", str(project.folder.parent))
    project.configure(**{key: "store" if key == "store" else [{"format": "lmdb", "out": "out"}]})

    assert corpus_dags(project.folder) == {}
    assert re.search(rf"cats.yaml: {key}.* is inside the DAG bundle", caplog.text)
