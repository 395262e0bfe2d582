"""What starts a run: a source that changes, and a DAG that is unpaused."""

import asyncio
import datetime
from types import SimpleNamespace

import pytest

from prep_ops.airflow import triggers, unpausing
from prep_ops.fetch.fingerprint import fingerprint
from tests.support.s3 import put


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
