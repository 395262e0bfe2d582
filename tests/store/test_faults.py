"""Builds that fail, are killed or collide must end in a right release or a clear error."""

import errno
import itertools
import json
import os
import random
import resource
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from demo.local_airflow import wait_for
from prep_ops import StoreError
from prep_ops.columns.decoding import shared_pool
from prep_ops.corpus.history import resolve
from prep_ops.imaging import pool
from prep_ops.reading.contents import Contents
from prep_ops.reading.verify import verify
from prep_ops.spec.loading import load_spec
from prep_ops.steps import build as build_module
from prep_ops.steps import publish as publish_module
from prep_ops.store.folder import FolderStore
from prep_ops.tasks.handlers import handle
from tests.support.pictures import jpeg
from tests.support.sampling import sampled_numbers
from tests.support.shared import shared


@shared
def digests(project, site):
    """A published corpus whose list has grown since. Gives the digests before and after."""
    project.configure(part_size=4).serve(site, range(4))
    before = project.build()["content_digest"]
    project.serve(site, range(7))
    shutil.copytree(project.store, project.folder / "saved")
    after = project.clean_digest()
    shutil.rmtree(project.folder / "clean-0")
    return before, after


@pytest.fixture
def refresh(project, digests):
    """With a way back."""

    def restore():
        shutil.rmtree(project.store)
        shutil.copytree(project.folder / "saved", project.store)

    return *digests, restore


def whole_digest(project):
    contents = Contents(*resolve("cats", project.store))
    assert verify(contents) == {}
    return contents.manifest.content_digest


def survivors(project):
    """Processes that still run with this project's scratch folder."""
    found = []
    for process in psutil.process_iter(["environ", "cmdline", "status"]):
        is_ours = (process.info["environ"] or {}).get("PREP_OPS_SCRATCH") == str(project.folder / "scratch")
        if is_ours and process.pid != os.getpid() and any("prep_ops" in word for word in process.info["cmdline"] or ()):
            found.append(process)
    return found


@pytest.mark.faults
def test_a_failure_at_every_store_write_in_turn(project, refresh, monkeypatch):
    before, after, restore = refresh
    for failing in sampled_numbers():
        restore()
        writes = itertools.count()

        def failing_version(real, failing=failing, writes=writes):
            def write(*arguments, **options):
                if next(writes) != failing:
                    return real(*arguments, **options)
                if failing % 2:  # Every other one lands first.
                    real(*arguments, **options)
                raise StoreError("injected")

            return write

        with monkeypatch.context() as patch:
            for method in ("write", "upload"):
                patch.setattr(FolderStore, method, failing_version(getattr(FolderStore, method)))
            try:
                build_module.build(project.corpus, load_spec(project.spec), build_module.Options(), 1)
                break
            except StoreError as error:
                assert str(error) == "injected"
        assert whole_digest(project) in (before, after)
        assert project.build()["content_digest"] == whole_digest(project) == after
    assert failing > 25


@pytest.mark.faults
def test_sigkill_at_random_moments(project, site, refresh):
    before, after, restore = refresh
    chance = random.Random(7)

    def started_build():
        restore()
        process = project.start_build()
        wait_for(
            "the lease", lambda: os.listdir(f"{project.store}/cats/leases") or process.poll() is not None, 60, 0.002
        )
        return process, time.monotonic()

    process, start = started_build()
    process.communicate()
    duration, seen = time.monotonic() - start, set()
    for number in range(12):
        process, _ = started_build()
        time.sleep(duration * (number + chance.random()) / 12)
        process.kill()
        process.communicate()

        wait_for("the workers to die", lambda: not survivors(project), 20, 0.05)
        seen.add(whole_digest(project))
        assert project.build()["content_digest"] == whole_digest(project) == after
        assert os.listdir(project.folder / "scratch") == [".lock"]
    assert before in seen <= {before, after}
    assert project.json("gc", "cats")["yielded"] is None  # A dead build's lease does not count.


def test_sigterm_leaves_no_scratch(project, site):
    project.configure(download={"timeout": 300})  # Leaving must not wait for it.
    project.write_list([(site.add("/slow", lambda request: request.server.closing.wait(300)), "x")])
    process = project.start_build()
    wait_for("the request", lambda: "/slow" in [path for path, *_ in site.log], 60, 0.02)

    process.terminate()

    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert (process.returncode, os.listdir(project.folder / "scratch"), survivors(project)) == (
        128 + signal.SIGTERM,
        [".lock"],
        [],
    )


@pytest.mark.slow_cases
@pytest.mark.parametrize("limit", [2_000, 4_000, 6_000])
def test_writes_that_the_system_refuses_give_a_clear_error(project, site, refresh, limit):
    before, after, _ = refresh
    process = project.start_build(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    _, errors = process.communicate()

    assert (process.returncode, "Traceback" in errors) == (3, False), errors
    assert (whole_digest(project), os.listdir(project.folder / "scratch"), survivors(project)) == (
        before,
        [".lock"],
        [],
    )
    assert project.build()["content_digest"] == after


def test_a_full_disk(project, site, refresh, monkeypatch):
    before, after, _ = refresh
    usage = shutil.disk_usage(project.folder)
    site.take_requests()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        assert "not enough disk space: 1.0 kB free" in project.build(status=3)["error"]
        assert site.take_requests() == []

    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("prep_ops.formats.pack.PackWriter.add", no_space)
        assert "No space left on device" in project.build(status=3)["error"]
    assert (whole_digest(project), project.build()["content_digest"]) == (before, after)


@pytest.mark.parametrize(
    ("fatal", "cause"), [("os.kill(os.getpid(), 11)", "died with status -11"), ("time.sleep(60)", "gave no answer")]
)
@pytest.mark.slow
def test_a_worker_that_dies_on_one_image_drops_only_that(project, site, monkeypatch, fatal, cause):
    program = f"""import os, time
from prep_ops.imaging import worker
process = worker.process
worker.process = lambda data, *rest: {fatal} if data.endswith(b"poison") else process(data, *rest)
worker.main()"""
    monkeypatch.setattr(pool, "WORKER_COMMAND", [sys.executable, "-c", program])
    monkeypatch.setattr(pool, "SECONDS_FOR_A_BATCH", 4)
    project.serve(site, range(6))
    site.add("/3.jpg", jpeg(3) + b"poison")

    result = project.run("build", project.spec)

    assert project.fates() == ["kept"] * 3 + ["undecodable"] + ["kept"] * 2
    assert f"3.jpg': the image worker {cause}" in result.stderr
    assert survivors(project) == []


def test_workers_that_cannot_start_blame_no_image(project, site, monkeypatch):
    monkeypatch.setattr(pool, "WORKER_COMMAND", [sys.executable, "-c", "raise SystemExit(9)"])
    project.serve(site, range(2))

    assert "before it was given any image" in project.build(status=3)["error"]


@pytest.mark.scenario
def test_two_builds_at_once(any_store, site):
    any_store.configure(part_size=5).serve(site, range(20))

    results = [json.loads(process.communicate()[0]) for process in [any_store.start_build() for _ in range(2)]]

    assert (
        [result["content_digest"] for result in results]
        == [whole_digest(any_store)] * 2
        == [any_store.clean_digest()] * 2
    )
    assert sum(result["moved_latest"] for result in results) == 1


def test_a_slow_build_of_an_older_list_does_not_take_latest_back(project, site, refresh, monkeypatch):
    publish = publish_module.publish

    def overtaken(*arguments):
        project.serve(site, range(9))
        assert project.start_build().wait() == 0
        return publish(*arguments)

    monkeypatch.setattr(publish_module, "publish", overtaken)

    assert project.build()["moved_latest"] is False
    assert project.release().rows["kept"] == project.release(project.release().date).rows["kept"] == 9


def test_a_first_attempt_still_running_beside_its_retry(any_store, site):
    project = any_store.configure(part_size=5, lmdb=True)
    project.serve(site, range(12))
    common = {"batch": None, "workers": 1, "max_tasks": 4, "is_last_try": True, "options": {}}
    run = handle({"step": "plan", "spec": load_spec(project.spec).storable(), "store": project.store, **common})["run"]

    with ThreadPoolExecutor(2) as threads:
        for step in ("download", "convert", "select", "shard", "build_lmdb", "validate", "publish"):
            results = list(threads.map(handle, [{"step": step, "run": run, **common}] * 2))

    assert [result["report"]["release"] for result in results] == [run["id"]] * 2
    assert whole_digest(project) == project.clean_digest()


def test_tasks_on_one_machine_share_its_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "usable_cores", lambda: 12)
    monkeypatch.setattr("prep_ops.columns.decoding.machine_folder", lambda: tmp_path)
    with shared_pool(None) as first:
        assert first.share() == 12
        with shared_pool(None) as second, shared_pool(5) as third:
            assert (first.share(), second.share(), third.share()) == (4, 4, 5)
        assert first.share() == 12
