"""A running job, and the upkeep that could take its files away."""

import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from demo.local_airflow import wait_for
from prep_ops import CheckError
from prep_ops.corpus import readers
from prep_ops.torch import CaptionDataset, dataloaders
from prep_ops.upkeep.gc import gc
from tests.support.s3 import S3Proxy, refuse, use_endpoint


def collect(project):
    return project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)


def superseded(project, site):
    """Gives a release of which `latest` needs nothing."""
    project.configure(shards=None, gates={"max_shrink": 1}).serve(site, range(3))
    project.build()
    old = project.release()
    project.serve(site, range(10, 13))
    project.build()
    return old


@pytest.mark.slow_cases
@pytest.mark.parametrize("kind", ["loader", "datasets"])
def test_gc_leaves_a_release_alone_for_as_long_as_it_is_read(any_store, site, kind):
    old = superseded(any_store, site)
    if kind == "loader":
        job = dataloaders(old, size=16, batch_size=1)[0]
    else:
        job = old.to_datasets()["train"].shuffle().rename_column("text", "caption")

    report = collect(any_store)

    assert (report["retired"], report["kept_for_readers"], len(list(job))) == ([], [old.id], 3)
    del job
    assert (collect(any_store)["retired"], any_store.corpus.names("readers")) == ([old.id], [])


def test_a_reader_keeps_the_files_of_parts_that_gc_merges(project, site):
    for count in (2, 4):
        project.serve(site, range(count))
        project.build()
    data = CaptionDataset(project.release(), size=16)
    unleased = pickle.loads(pickle.dumps(data))

    assert (collect(project)["merged_parts"], len(list(data))) == (2, 4)

    del data
    collect(project)
    with pytest.raises(CheckError, match="was moved to other files while it was being read"):
        unleased[0]


@pytest.mark.scenario
def test_a_reader_that_may_not_write_says_what_happened(project, site, bucket, moto_url, monkeypatch, caplog):
    project.store = bucket
    old = superseded(project, site)
    with S3Proxy(moto_url) as proxy:
        use_endpoint(proxy.url, monkeypatch)
        proxy.meddle = lambda request: "/readers/" in request.path and refuse(request, 403, "AccessDenied")
        train, rows = dataloaders(old, size=16, batch_size=1)[0], old.to_datasets(streaming=True)["train"]
        assert f"gc does not know that this job reads cats@{old.id}" in caplog.text
        assert collect(project)["retired"] == [old.id]

        for read in (lambda: list(train), lambda: list(rows), lambda: list(old.index())):
            with pytest.raises(
                CheckError, match=f"cats@{old.id} was retired while it was being read, by gc.*prep-ops pin"
            ):
                read()


def test_gc_stops_for_a_reader_that_comes_after_its_survey(project, site, monkeypatch):
    old, jobs, survey = superseded(project, site), [], gc.GarbageSurvey
    monkeypatch.setattr(gc, "GarbageSurvey", lambda *given: (survey(*given), jobs.append(CaptionDataset(old)))[0])

    assert "a reader has just opened" in collect(project)["yielded"]
    assert len(list(jobs[0])) == 3


def test_a_lease_is_renewed_and_that_of_a_killed_job_holds_nothing(project, site, monkeypatch):
    old = superseded(project, site)
    with monkeypatch.context() as patch:
        patch.setattr(readers, "READER_SECONDS", 0.3)
        lease = old._contents.lease()
        first = (path := next(Path(project.store).glob("cats/readers/*.json"))).read_bytes()
        wait_for("a renewal", lambda: path.read_bytes() != first, 20, 0.02)
        del lease
    opened = f"prep_ops.open_release('cats@{old.id}', {project.store!r})"
    subprocess.run([sys.executable, "-c", f"import os, prep_ops; held = {opened}._contents.lease(); os._exit(0)"])
    assert len(project.corpus.names("readers")) == 1

    assert (collect(project)["retired"], project.corpus.names("readers")) == ([old.id], [])


def test_a_purge_does_not_wait_for_readers(project, site):
    old = superseded(project, site)
    data = CaptionDataset(old, size=16)

    assert project.json("takedown", "cats", f"{site.url}/0.jpg", "--purge")["retired"] == [old.id]
    with pytest.raises(CheckError, match="by a purge, which erased a picture that was taken down"):
        data[0]


def test_a_release_s_days_count_from_when_it_stopped_being_the_newest(project, site, monkeypatch):
    old = superseded(project, site)
    made, replaced = (each._contents.manifest.created for each in (old, project.release()))

    for now, retired in ((made + (replaced - made) / 2, []), (replaced + timedelta(seconds=1), [old.id])):
        monkeypatch.setattr(
            "prep_ops.upkeep.gc.survey.datetime", SimpleNamespace(now=lambda _, now=now: now + timedelta(days=30))
        )
        assert project.json("gc", "cats", "--keep-last", 1, "--dry-run")["retired"] == retired
