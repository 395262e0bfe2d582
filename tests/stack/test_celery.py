"""The compose stack: Celery workers that share no disk, PostgreSQL, Redis and SeaweedFS."""

import datetime
import threading
import uuid
from collections import Counter

import pytest
import requests

from demo.local_airflow import wait_for
from prep_ops.corpus.records import PackRecord
from prep_ops.store.documents import Record
from prep_ops.store.opening import open_store
from tests.store.contract import StoreContract
from tests.support.compose import ComposeStack
from tests.support.pictures import jpeg
from tests.support.project import files_in
from tests.support.s3 import use_endpoint

pytestmark = [pytest.mark.stack, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    impatient = {
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "30",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "PREP_OPS_ROWS_IN_A_SHARE": "10",
    }
    with (
        ComposeStack(tmp_path_factory.mktemp("stack"), "WORKER_TASKS=2", **impatient) as stack,
        pytest.MonkeyPatch.context() as patch,
    ):
        stack.cats = stack.project(
            "cats",
            part_size=5,
            download={"timeout": 300},
            airflow={"retries": 2, "network_queue": "network", "max_downloads": 3},
        )
        stack.daily = stack.project("daily", source={"kind": "urls", "path": "daily-{date}.tsv"}, schedule="@daily")
        stack.long = stack.project("long", source={"kind": "urls", "path": "long-*.tsv"}, airflow={"max_tasks": 2})
        stack.up()
        use_endpoint(stack.s3_url, patch)
        patch.setenv("AWS_ACCESS_KEY_ID", stack.secrets["S3_ACCESS_KEY"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", stack.secrets["S3_SECRET_KEY"])
        yield stack


class TestSeaweedFS(StoreContract):
    @pytest.fixture
    def store(self, stack):
        return open_store(f"s3://corpora/_contract/{uuid.uuid4().hex}")


def test_ten_backfilled_dates_and_tonight_s_run_ask_for_each_url_once(stack, site):
    project, today = stack.daily, datetime.datetime.now(datetime.UTC).date()
    days = [str(today - datetime.timedelta(days=back)) for back in range(10, -1, -1)]
    for at, day in enumerate(days):
        project.serve(site, range(at // 4, at // 4 + 20), f"daily-{day}.tsv")
    dates = {"from_date": f"{days[0]}T00:00:00Z", "to_date": f"{days[-2]}T00:00:00Z"}

    stack.unpause("corpus_daily")
    backfill = stack.api("POST", "backfills", {"dag_id": "corpus_daily", **dates})

    assert ({run["state"] for run in stack.runs("corpus_daily", 11)}, backfill["max_active_runs"]) == ({"success"}, 10)
    assert site.take_requests() == sorted(f"/{number}.jpg" for number in range(22))
    assert sum(pack.counts["pictures"] for pack in project.corpus.records(PackRecord)) == 22
    assert [sorted(project.images(at=day)) for day in days] == [
        sorted(map(jpeg, range(at // 4, at // 4 + 20))) for at in range(11)
    ]
    assert project.release().id == project.release(days[-1]).id


def test_two_workers_share_a_long_plan_and_select(stack, site):
    project, urls = stack.long, [site.add(f"/{number}.jpg", jpeg(number % 90)) for number in range(100)]
    for at in range(4):
        project.write_list([(url, "a long caption " * 8) for url in urls[at::4]], f"long-{at}.tsv")

    stack.wait_until_ready("prep_ops_shares")
    run = stack.finish("corpus_long", stack.begin("corpus_long")["dag_run_id"], 900)

    helpers = stack.runs("prep_ops_shares", 1)
    assert {each["state"] for each in (run, *helpers)} == {"success"}
    assert [each["conf"]["round"].partition("-")[0] for each in helpers] == [
        *("read", "number", "screen", "wanted", "cut"),
        *("keys", "homes", "deal", "judge", "index"),
    ]
    for number in (1, 2):
        said = (stack.home / f"worker-{number}.log").read_text().splitlines()
        assert any("do_shares" in line and "long__plan__" in line for line in said)
    assert (project.release().rows["kept"], project.release().content_digest) == (100, project.clean_digest())
    assert (project.corpus.paths("work"), stack.api("GET", "variables")["variables"]) == ({}, [])


def test_a_build_survives_the_death_of_a_worker(stack, site):
    project, go_on = stack.cats, threading.Event()
    project.serve(site, range(25), "cats.tsv")
    held = {f"/{number}.jpg": number for number in (14, 19, 24)}  # One in each of the last three parts.
    for path, number in held.items():
        site.add(path, lambda request, number=number: (go_on.wait(280), request.reply(200, jpeg(number))))

    stack.unpause("corpus_cats")
    run = {"dag_id": "corpus_cats", "dag_run_id": stack.trigger("corpus_cats")}

    def is_stalled():
        states = stack.states(run)
        return held.keys() <= {path for path, *_ in site.log} and all(
            states.get(("convert", part)) == "success" for part in (0, 1)
        )

    wait_for("two finished parts and three stalled ones", is_stalled, 280, 1)
    assert len(list(project.corpus.load_all(Record, "records/pack"))) == 2
    # Three downloads need both workers, which have two slots each.
    assert all(list((stack.folder / f"worker-{number}/scratch").glob("owned-*")) for number in (1, 2))
    stack.kill("worker-1")
    go_on.set()
    run = stack.finish("corpus_cats", run["dag_run_id"], 480)

    asked = Counter(site.take_requests())
    retried = [part for part in range(5) if stack.tasks(run)["download", part]["try_number"] > 1]
    assert (run["state"], 1 <= len(retried) <= 2, min(retried) >= 2) == ("success", True, True)
    assert asked == {f"/{number}.jpg": 2 if number // 5 in retried else 1 for number in range(25)}
    assert (project.release().rows["kept"], project.release().content_digest) == (25, project.clean_digest())
    project.run("verify", "cats")
    assert not list((stack.folder / "worker-2/scratch").glob("owned-*"))

    store = project.corpus.store
    written = [
        *files_in(stack.folder / "volumes/logs").values(),
        *(store.read(entry.key)[0] for entry in store.entries("cats")),
    ]
    assert not any(stack.secrets["S3_SECRET_KEY"].encode() in data for data in written)

    login = {"Authorization": f"Bearer {stack.token('admin', stack.password)}"}
    picture = requests.get(
        f"{stack.url}/prep-ops/corpora/cats/builds/{project.release().id}/pictures/3?size=16", headers=login, timeout=60
    )
    assert picture.content == project.images(16)[3]


def test_the_bucket_needs_its_keys(stack):
    assert requests.get(f"{stack.s3_url}/corpora", timeout=10).status_code == 403
