"""Builds of one corpus that overlap."""

import json
import os
import subprocess
import sys
import time

import pytest

from demo.local_airflow import wait_for
from prep_ops.airflow import operators
from prep_ops.airflow.compat import AirflowRescheduleException
from prep_ops.corpus import turn
from prep_ops.corpus.leases import building
from prep_ops.corpus.records import PackRecord
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from tests.support.operators import execute
from tests.support.pictures import jpeg

pytestmark = pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")


@pytest.mark.scenario
def test_overlapping_builds_ask_for_each_url_once_and_store_it_once(any_store, site):
    project, days = any_store, range(1, 5)
    project.configure(source={"kind": "urls", "path": "{date}.tsv"}, part_size=4)
    for day in days:
        project.serve(site, range(day, day + 8), f"2026-05-0{day}.tsv")
    for number in range(12):
        site.add(f"/{number}.jpg", lambda request, n=number: (time.sleep(0.3), request.reply(200, jpeg(n))))

    builds = [project.start_build("--date", f"2026-05-0{day}", "--workers", "1") for day in days]
    reports = [json.loads(build.communicate(timeout=300)[0]) for build in builds]

    assert [report["rows"]["kept"] for report in reports] == [8] * 4
    assert site.take_requests() == sorted(f"/{number}.jpg" for number in range(1, 12))
    assert sum(report["work"]["resized"] for report in reports) == 11
    packs = project.corpus.records(PackRecord)
    assert sum(pack.files["pack"].size for pack in packs) == sum(len(jpeg(number)) for number in range(1, 12))
    assert project.corpus.names("leases") == []


@pytest.mark.slow
def test_a_dag_run_leaves_its_slot_until_the_other_has_fetched_or_has_ended(project, site):
    ended = set()

    def step(operator, run_id, **arguments):
        instance = {"dag_id": "d", "run_id": run_id, "get_dr_count": lambda _, run_ids, states: run_ids[0] in ended}
        return execute(operator, instance, **arguments or {"spec": project.spec, "store": project.store})

    project.serve(site, range(2))
    run = step(operators.PlanCorpusOperator, "first")[1]["run"]
    project.serve(site, range(3))

    with pytest.raises(AirflowRescheduleException):
        step(operators.PlanCorpusOperator, "second")
    assert "how much the run first of d will have fetched" in project.run("plan", project.spec).stdout
    for operator in (operators.DownloadSubsetOperator, operators.ConvertToBytesOperator, operators.SelectRowsOperator):
        step(operator, "first", run=run)
    assert step(operators.DownloadSubsetOperator, "second")[0]["fetched"] == 1

    ended.add("second")
    assert step(operators.PublishReleaseOperator, "third")[0]["rows"]["kept"] == 3
    assert len(site.take_requests()) == 3


def test_a_turn_lapses_when_its_holder_does_no_work_and_when_it_is_damaged(project, monkeypatch):
    monkeypatch.setattr(turn, "IDLE_SECONDS", 2.0)
    monkeypatch.setattr("prep_ops.corpus.leases.PROCESS_SECONDS", 1.0)
    corpus = Repository(open_store(project.store), "cats")
    assert turn.take_turn(corpus, "first", ("d", "first")) is None

    with building(corpus, "first"):
        time.sleep(3)
        turn.end_turn(corpus, "second")
        assert turn.take_turn(corpus, "second", ("d", "second")).dag_run == ("d", "first")

    wait_for("the turn to lapse", lambda: not turn.take_turn(corpus, "second", ("d", "second")), 20, 0.05)
    corpus.overwrite("leases/turn.json", b"{")
    assert turn.take_turn(corpus, "third", None) is None


def test_the_turn_of_a_killed_process_ends_though_nobody_has_waited_for_it(project):
    corpus = Repository(open_store(project.store), "cats")
    code = f"""import os
from prep_ops.corpus.turn import take_turn
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
take_turn(Repository(open_store({project.store!r}), "cats"), "first", None)
print(flush=True), os.read(0, 1)"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert turn.turn_of_another(corpus, "second").owner == "first"

        holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)

        assert turn.turn_of_another(corpus, "second") is None
