"""Operators on their own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

from demo.local_airflow import wait_for
from prep_ops.airflow import corpus_dag, operators
from prep_ops.airflow.compat import AirflowException, AirflowFailException, AirflowSkipException
from prep_ops.airflow.operators import metrics
from prep_ops.corpus import leases
from prep_ops.corpus.leases import building, live_leases
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.tasks.batches import batch_labels, in_batch
from tests.store.test_faults import survivors
from tests.support.damage import flip
from tests.support.operators import execute
from tests.support.pictures import jpeg

pytestmark = pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")


@pytest.mark.scenario
def test_the_steps_chain_by_reference(project, site, monkeypatch):
    emitted = {}
    for kind in ("incr", "gauge"):
        monkeypatch.setattr(metrics.stats, kind, lambda name, value=1: emitted.__setitem__(name, value))
    project.configure(part_size=2, lmdb=True).write_list([*project.serve(site, range(3)), (f"{site.url}/dead", "x")])

    batches, pushed = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store)
    run = pushed["run"]
    fetched = [execute(operators.DownloadSubsetOperator, run=run, batch=batch)[0]["fetched"] for batch in batches]
    converted, _ = execute(operators.ConvertToBytesOperator, run=run)
    execute(operators.SelectRowsOperator, run=run)
    written = [execute(each, run=run)[0] for each in (operators.ShardToDiskOperator, operators.BuildLmdbOperator)]
    execute(operators.ValidateCountsOperator, run=run)
    published, _ = execute(operators.PublishReleaseOperator, run=run)

    assert (fetched, converted["resized"], written[0]["sharded"], written[1]["put_in_lmdbs"]) == ([2, 2], 3, 3, 3)
    assert published["release"] == project.release().id == run["id"]
    pixels = project.images(16)
    project.store = str(project.folder / "fused")
    assert (project.build()["content_digest"], project.images(16)) == (published["content_digest"], pixels)
    assert [
        emitted[f"prep_ops.cats.{name}"]
        for name in ("rows.kept", "rows.dropped.not_found", "rows.dropped.dns", "published")
    ] == [3, 1, 0, 1]
    assert emitted["prep_ops.cats.download.bytes_fetched_per_second"] > 0


@pytest.mark.scenario
def test_a_step_names_the_task_that_its_dag_lacks(project, site):
    project.configure(part_size=1, lmdb=True, shards=None, signals={"looks": {"kind": "quality"}}).serve(site, range(2))
    run = execute(operators.DownloadSubsetOperator, spec=project.spec, store=project.store)[1]["run"]

    with pytest.raises(AirflowException, match="needs the task convert before"):
        execute(operators.SelectRowsOperator, run=run)
    execute(operators.ConvertToBytesOperator, run=run)
    with pytest.raises(AirflowException, match="needs the task plan_signals and then measure before"):
        execute(operators.SelectRowsOperator, run=run)
    execute(operators.ComputeValuesOperator, run=run, level="cpu")
    assert execute(operators.SelectRowsOperator, run=run)[0] == ["part 1 of 2", "part 2 of 2"]
    with pytest.raises(AirflowException, match="the task `build_lmdb` has not finished"):
        execute(operators.ValidateCountsOperator, run=run)


@pytest.mark.scenario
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


@pytest.mark.scenario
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


@pytest.mark.scenario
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
    callback({"dag_run": SimpleNamespace(dag_id="d", run_id="night", state="failed")})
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


@pytest.mark.scenario
def test_the_spec_s_own_sizes_make_a_trial_too(project, site):
    project.serve(site, [1])

    _, pushed = execute(operators.PublishReleaseOperator, run=planned_trial(project))

    assert (pushed["release"]["trial"], pushed["release"]["moved_latest"]) == (True, False)


def planned_trial(project):
    run = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store, sizes="16")[1]["run"]
    for operator in (
        operators.DownloadSubsetOperator,
        operators.ConvertToBytesOperator,
        operators.SelectRowsOperator,
        operators.ShardToDiskOperator,
    ):
        execute(operator, run=run)
    return run


@pytest.mark.scenario
def test_after_damage_the_task_mends_it_or_there_is_no_retry(project, site):
    project.configure(lmdb=True, shards=None).serve(site, [1])
    run = execute(operators.SelectRowsOperator, spec=project.spec, store=project.store)[1]["run"]
    (resized,) = Path(project.store).glob("cats/columns/*")

    flip(resized)
    assert execute(operators.BuildLmdbOperator, run=run)[0]["resized"] == 1

    resized.write_bytes(b"")
    with pytest.raises(AirflowFailException, match=r"\.pack is damaged.*trigger a new run"):
        execute(operators.ValidateCountsOperator, run=run)


@pytest.mark.scenario
def test_a_step_finds_the_modules_that_airflow_has_put_on_its_task_s_path(project, site, monkeypatch, tmp_path_factory):
    (plugins := tmp_path_factory.mktemp("plugins")).joinpath("team.py").write_text(
        "def wide(images):\n    return [each.width for each in images]\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(plugins)])
    project.configure(signals={"wide": {"kind": "python", "call": "team:wide"}}).serve(site, range(1))

    execute(operators.PublishReleaseOperator, spec=project.spec, store=project.store)

    assert project.index()[0]["wide"] == 40
