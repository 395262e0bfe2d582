"""Operators on their own, and house rules over the shipped DAGs."""

import asyncio
import datetime
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

from demo.local_airflow import wait_for
from prep_ops.airflow import corpus_dag, corpus_dags, corpus_tasks, metrics, operators, triggers, unpausing
from prep_ops.airflow.compat import AirflowException, AirflowFailException, AirflowSkipException
from prep_ops.fetch.fingerprint import fingerprint
from prep_ops.releases import leases
from prep_ops.releases.leases import building, live_leases
from prep_ops.spec.sources import SUBSETS
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.tasks.batches import batch_labels, in_batch
from tests.stores.test_faults import survivors
from tests.support.damage import flip
from tests.support.operators import execute
from tests.support.pictures import jpeg
from tests.support.project import ROOT
from tests.support.s3 import put

pytestmark = pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")


def test_the_steps_chain_by_reference(project, site, monkeypatch):
    emitted = {}
    for kind in ("incr", "gauge"):
        monkeypatch.setattr(metrics.stats, kind, lambda name, value=1: emitted.__setitem__(name, value))
    project.configure(part_size=2).write_list([*project.serve(site, range(3)), (f"{site.url}/dead", "x")])

    batches, pushed = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store)
    run = pushed["run"]
    fetched = [execute(operators.DownloadSubsetOperator, run=run, batch=batch)[0]["fetched"] for batch in batches]
    converted, _ = execute(operators.ConvertToBytesOperator, run=run, with_lmdb=False)
    resized, _ = execute(operators.BuildLmdbOperator, run=run)
    for operator in (operators.SelectRowsOperator, operators.ShardToDiskOperator, operators.ValidateCountsOperator):
        execute(operator, run=run)
    published, _ = execute(operators.PublishReleaseOperator, run=run)

    assert (fetched, "resized" in converted, resized["resized"]) == ([2, 2], False, 3)
    assert published["release"] == project.release().id == run["id"]
    pixels = project.images(16)
    project.store = str(project.folder / "fused")
    assert (project.build()["content_digest"], project.images(16)) == (published["content_digest"], pixels)
    assert [
        emitted[f"prep_ops.cats.{name}"]
        for name in ("rows.kept", "rows.dropped.not_found", "rows.dropped.dns", "published")
    ] == [3, 1, 0, 1]
    assert emitted["prep_ops.cats.download.bytes_fetched_per_second"] > 0


def test_a_step_makes_up_for_decoding_and_resizing_that_no_task_did(project, site):
    project.configure(part_size=1).serve(site, range(2))
    run = execute(operators.DownloadSubsetOperator, spec=project.spec, store=project.store)[1]["run"]

    assert execute(operators.BuildLmdbOperator, run=run, batch="part 1 of 2")[0]["resized"] == 1
    assert execute(operators.SelectRowsOperator, run=run)[0] == ["part 1 of 2", "part 2 of 2"]


def test_one_operator_with_a_spec_does_all_before_it(project):
    project.write("in/a.jpg", jpeg(1))
    spec = {"name": "cats", "store": project.store, "source": {"kind": "folder", "path": str(project.folder / "in")}}
    with pytest.raises(AirflowSkipException):
        execute(operators.VerifyReleaseOperator, spec=spec)

    release = execute(operators.PublishReleaseOperator, spec=spec)[0]["release"]
    exports = [{"format": "lmdb", "out": str(project.folder / "out")}]

    assert [execute(operators.ExportReleaseOperator, spec=spec, exports=exports)[0] for _ in range(2)] == [
        [exports[0]["out"]],
        [],
    ]
    assert execute(operators.CollectGarbageOperator, spec=spec)[0]["yielded"] is None
    assert execute(operators.VerifyReleaseOperator, spec=spec)[0] == release
    next(Path(project.store).rglob("*.pack")).write_bytes(b"")
    with pytest.raises(AirflowFailException, match=r"\.pack is damaged"):
        execute(operators.VerifyReleaseOperator, spec=spec)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spec": "gone.yaml"}, "gone.yaml: cannot read the spec"),
        ({}, "list.tsv: no such file"),
        ({"aws_conn_id": "s4"}, "Airflow has no connection 's4'"),
        ({"limit": "ten"}, "limit: should be a valid integer"),
        ({"sizes": "64x64"}, "'64x64' is not a size. Give one number for each size"),
        ({"force": "maybe"}, "neither true nor false"),
    ],
)
def test_bad_input_fails_without_a_retry(project, arguments, message):
    with pytest.raises(AirflowFailException, match=message):
        execute(operators.PlanCorpusOperator, **{"spec": project.spec, "store": project.store, **arguments})


def test_a_connection_s_secret_reaches_only_s3(project, site, bucket, moto_url, monkeypatch, capfd):
    connection = {
        "conn_type": "aws",
        "login": "AKIAFROMCONNECTION",
        "password": "very-secret",
        "extra": {"endpoint_url": moto_url, "region_name": "us-east-1"},
    }
    monkeypatch.setenv("AIRFLOW_CONN_CORPORA", json.dumps(connection))
    project.serve(site, [1])
    project.store = bucket
    with monkeypatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")

        result = execute(operators.PublishReleaseOperator, spec=project.spec, store=bucket, aws_conn_id="corpora")

    store = project.corpus.store
    assert project.release().rows["kept"] == 1
    assert "very-secret" not in str(
        (result, capfd.readouterr(), [store.read(entry.key) for entry in store.entries("")])
    )


def test_children_and_scratch_go_when_the_task_is_killed(project, site):
    project.write_list([(site.add("/slow", lambda request: request.server.closing.wait(60)), "x")])
    program = """
import sys
from prep_ops.airflow.operators import PublishReleaseOperator
PublishReleaseOperator(task_id="t", spec=sys.argv[1], store=sys.argv[2]).execute({})"""
    with subprocess.Popen([sys.executable, "-c", program, project.spec, project.store]) as task:
        wait_for("the request", lambda: "/slow" in [path for path, *_ in site.log], 120, 0.05)
        assert len(survivors(project)) >= 2  # The task, its child and any image workers.
        task.kill()

    wait_for("the child to go", lambda: not survivors(project), 20, 0.05)
    assert os.listdir(project.folder / "scratch") == [".lock"]


def test_batches_cover_every_part_once_and_stay_small():
    for parts, tasks in [(0, 4), (1, 4), (10, 4), (12_000, 1024)]:
        labels, keys = batch_labels(parts, tasks), list(map(str, range(parts)))
        assert [key for label in labels for key in in_batch(keys, label)] == keys
        assert len(labels) == min(parts, tasks) and len(json.dumps(labels)) < 64_000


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
        "build_lmdb",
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
        "example_on_publish",
        "corpus_pmd",
        *(f"corpus_{subset}" for subset in SUBSETS),
    }
    assert all(dag["doc"] and "prep-ops" in dag["tags"] for dag in parsed["dags"].values())
    assert all(parsed["dags"][f"corpus_{subset}"]["paused"] for subset in SUBSETS)
    assert {"gc_coco", "verify_coco"} < set(parsed["dags"]["prep_ops_maintenance"]["tasks"])
    assert not {"PIL", "duckdb", "datasets", "boto3", "torch", "pyarrow"} & set(parsed["modules"])


def test_fingerprints_of_a_file_a_folder_s3_and_http(project, site, bucket):
    ways = {
        str(project.folder / "a.tsv"): lambda data: project.write("a.tsv", data),
        str(project.folder / "in"): lambda data: project.write("in/deep/a.jpg", data),
        str(project.folder / "*.csv"): lambda data: project.write("b.csv", data),
        f"{bucket}/prefix": lambda data: put(f"{bucket}/prefix/a", data),
        f"{site.url}/tagged": lambda data: site.add("/tagged", data),
        f"{site.url}/bare": lambda data: site.add("/bare", lambda request: request.reply(200, data)),
    }
    for location, write in ways.items():
        assert fingerprint(location) is None
        write(b"one")
        first, same = fingerprint(location), fingerprint(location)
        write(b"other")
        assert first == same != fingerprint(location)


def test_a_watcher_stopped_just_after_an_event_repeats_it_rather_than_lose_it(project, monkeypatch):
    monkeypatch.setattr(triggers, "_SECONDS_FOR_AN_EVENT_TO_LAND", 0)
    path, saved = project.write("a.tsv", "one"), {}

    class State:
        async def aget(self, key):
            return saved.get(key)

        async def aset(self, key, value):
            saved[key] = value

    def events():
        trigger = triggers.SourceChangedTrigger(str(path), 0.01)
        trigger.asset_state_store = State()
        return trigger.run()

    async def story():
        first = await anext(events())
        running = events()
        assert (await anext(running)).payload == first.payload
        waiting = asyncio.ensure_future(anext(running))
        assert not (await asyncio.wait([waiting], timeout=1.5))[0]
        assert saved["fingerprint"] == first.payload["fingerprint"]
        path.write_text("changed")
        assert (await asyncio.wait_for(waiting, 60)).payload != first.payload

    asyncio.run(story())


def test_a_run_s_lease_ends_with_the_run_and_no_task_brings_it_back(project, site):
    def step(operator, is_last_try=True, run_id="night", **arguments):
        pushed = {}
        instance = SimpleNamespace(
            try_number=1, max_tries=int(not is_last_try), xcom_push=pushed.__setitem__, dag_id="d", run_id=run_id
        )
        operator(task_id="step", **arguments).execute({"ti": instance})
        return pushed.get("run")

    def held():
        return [name for name in live_leases(project.corpus) if name != leases.TURN]

    project.configure(part_size=1).serve(site, range(2))
    spec = {"spec": project.spec, "store": project.store}
    _, run = (step(operators.PlanCorpusOperator, **spec) for _ in range(2))  # Cleared, and run again.
    assert len(held()) == 1

    with building(project.corpus, held()[0]):  # A sibling that is still at work.
        with pytest.raises(AirflowException):
            step(operators.ConvertToBytesOperator, is_last_try=False, run=run)
        assert len(held()) == 2
        with pytest.raises(AirflowException):
            step(operators.ConvertToBytesOperator, run=run)
        assert "is in use" in project.json("gc", "cats")["yielded"]
    step(operators.DownloadSubsetOperator, run=run)
    assert held() == []

    with DAG("ends_early"):
        step(operators.DownloadSubsetOperator, **spec)
    assert held() == []

    step(operators.PlanCorpusOperator, **spec)
    (callback,) = corpus_dag(project.configure(store=project.store).spec).on_failure_callback
    callback({"dag_run": SimpleNamespace(dag_id="d", run_id="night")})
    assert held() == []


def test_a_lease_expires_unless_its_holder_keeps_it_alive(project, monkeypatch):
    monkeypatch.setattr(leases, "PROCESS_SECONDS", 1.0)
    monkeypatch.setattr(leases, "RUN_SECONDS", 1.0)
    corpus = Repository(open_store(project.store), "cats")
    leases.take_run_lease(corpus, "tended")
    with building(corpus, "tended"):
        leases.take_run_lease(corpus, "abandoned")
        wait_for("the lease to expire", lambda: "abandoned" not in live_leases(corpus), 20, 0.05)
        wait_for("the others to be renewed", lambda: len(live_leases(corpus)) == 2, 20, 0.05)


def test_the_spec_s_own_sizes_make_a_trial_too(project, site):
    project.serve(site, [1])

    _, pushed = execute(operators.PublishReleaseOperator, run=planned_trial(project))

    assert (pushed["release"]["trial"], pushed["release"]["moved_latest"]) == (True, False)


def planned_trial(project):
    run = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store, sizes="16")[1]["run"]
    for operator in (operators.DownloadSubsetOperator, operators.SelectRowsOperator, operators.ShardToDiskOperator):
        execute(operator, run=run)
    return run


def test_after_damage_a_retry_mends_it_or_there_is_none(project, site):
    project.serve(site, [1])
    run = execute(operators.SelectRowsOperator, spec=project.spec, store=project.store)[1]["run"]
    (lmdb,) = Path(project.store).rglob("lmdb/*/data.mdb")
    flip(lmdb, 10_000)

    with pytest.raises(AirflowException, match=r"data\.mdb is damaged") as failure:
        execute(operators.ShardToDiskOperator, run=run)
    assert not isinstance(failure.value, AirflowFailException)
    assert execute(operators.ShardToDiskOperator, run=run)[0]["resized"] == 1

    lmdb.write_bytes(b"")
    with pytest.raises(AirflowFailException, match=r"data\.mdb is damaged.*trigger a new run"):
        execute(operators.ValidateCountsOperator, run=run)


@pytest.mark.parametrize("key", ["store", "exports"])
def test_a_spec_in_a_bundle_cannot_write_into_it(project, monkeypatch, caplog, key):
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH", str(project.folder.parent))
    project.configure(**{key: "store" if key == "store" else [{"format": "lmdb", "out": "out"}]})

    assert corpus_dags(project.folder) == {}
    assert re.search(rf"cats.yaml: {key}.* is inside the DAG bundle", caplog.text)


NOW = datetime.datetime(2026, 5, 2, 12, tzinfo=datetime.UTC)


def dag_run(run_type, asked=0, started=0, ended=None, **fields):
    """Times are minutes from now."""
    run_after, start, end = (
        at if at is None else NOW + datetime.timedelta(minutes=at) for at in (asked, started, ended)
    )
    usual = {"dag_id": "d", "run_id": run_type, "clear_number": 0, "conf": {}, "logical_date": run_after}
    return SimpleNamespace(run_type=run_type, run_after=run_after, start_date=start, end_date=end, **usual | fields)


def watched(is_first_look):
    event = SimpleNamespace(extra={"payload": {"is_first_look": is_first_look}})
    return dag_run("asset_triggered", consumed_asset_events=[event])


@pytest.mark.parametrize(
    ("run", "others", "is_unasked"),
    [
        (dag_run("scheduled", -720), [dag_run("manual", conf={"dry_run": True})], True),
        (dag_run("scheduled", -720), [dag_run("manual", -40, -40, -1, conf={"limit": 5})], True),
        (dag_run("scheduled", -720), [dag_run("manual", conf={"dry_run": False, "force": True})], False),
        (dag_run("scheduled", -720, clear_number=1), [dag_run("manual", conf={"dry_run": True})], False),
        # On time; held up by a trial that began before its tick; and by last night's run.
        (dag_run("scheduled"), [dag_run("manual", conf={"dry_run": True})], False),
        (dag_run("scheduled", -30), [dag_run("manual", -40, -40, 0, conf={"limit": 5})], False),
        (dag_run("scheduled", -30), [dag_run("scheduled", -999, ended=0), dag_run("manual", conf={"limit": 5})], False),
        (watched(True), [dag_run("manual", -2, -2, -1, conf={"dry_run": True})], True),
        (watched(True), [dag_run("manual", -99, -99, -98, conf={"dry_run": True})], False),
        (watched(False), [dag_run("manual", -2, -2, -1, conf={"dry_run": True})], False),
    ],
)
def test_only_a_run_that_a_rehearsal_set_off_is_held_back(monkeypatch, run, others, is_unasked):
    def run_before(_, moment):
        return next((other for other in reversed(others) if other.logical_date < moment), None)

    monkeypatch.setattr(unpausing, "run_before", run_before)

    assert bool(unpausing.rehearsal_behind(run)) == is_unasked
