"""Signals that need no model."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from prep_ops.airflow import corpus_dag
from prep_ops.columns.chunks import load_chunks
from prep_ops.columns.signals.quality import quality
from prep_ops.torch import CaptionDataset, dataloaders
from tests.support.damage import flip
from tests.support.pictures import drawn, encoded, jpeg, scene, turned
from tests.support.project import COMMAND

SCORES = """
import pathlib
import numpy as np

def note(kind, count):
    with pathlib.Path(__file__).with_name("calls.txt").open("a") as file:
        file.write(f"{kind}\\n" * count)

def red(images):
    note("red", len(images))
    values = np.array([np.asarray(image)[..., 0].mean() for image in images], np.float32)
    for image in images:
        image.paste("black", (0, 0, *image.size))
    return values

def facts(images, texts, prefix=""):
    note("facts", len(images))
    return [
        {"said": prefix + text, "size": {"wide": image.width}, "mode": image.mode, "is_lit": bool(image.getbbox())}
        for image, text in zip(images, texts)
    ]
"""
SIGNALS = {
    "red": {"kind": "python", "call": "scores:red"},
    "facts": {"kind": "python", "call": "scores:facts", "arguments": {"prefix": "> "}},
    "looks": {"kind": "quality"},
}


@pytest.fixture
def calls(project):
    """Sets the signals up, and gives what was measured since it was last asked."""
    project.write("scores.py", SCORES)
    project.configure(signals=SIGNALS)

    def take():
        path = project.folder / "calls.txt"
        kinds = path.read_text().split() if path.exists() else []
        path.unlink(missing_ok=True)
        return kinds.count("red"), kinds.count("facts")

    return take


def values(project):
    return [{name: line[name] for name in SIGNALS} for line in project.index()]


@pytest.mark.scenario
def test_each_content_is_measured_once_whatever_else_changes(any_store, site, listed, calls):
    project, images = any_store, [jpeg(0), turned(1), jpeg(0), jpeg(0), encoded(drawn(4).convert("L"), "png")]
    listed(images, caption=["a", "b", "a", "other", "e"])
    report = project.configure(part_size=2).build()
    first = values(project)

    assert (calls(), report["work"]["measured"]) == ((3, 4), 10)
    assert [line["facts"] for line in first[1::3]] == [
        {"said": "> b", "size": {"wide": 30}, "mode": "RGB", "is_lit": True},
        {"said": "> e", "size": {"wide": 40}, "mode": "RGB", "is_lit": True},
    ]
    assert sum(count for _, count in report["signals"]["looks.sharpness"]["histogram"]) == 5
    assert report["signals"]["facts.mode"]["histogram"] == [["RGB", 5]]

    site.take_requests()
    for change in (
        {"filters": {"where": {"reddish": f"red > {first[0]['red']}", "wide": "facts.size.wide > 35"}}},
        {"filters": {}, "resized": {"sizes": [8]}, "part_size": 100},
    ):
        project.configure(**change).build()
        # No rule reads `looks`, so only kept rows have it.
        expected = [
            line if fate == "kept" else line | {"looks": None}
            for line, fate in zip(first, project.fates(), strict=True)
        ]
        assert (calls(), values(project), site.take_requests()) == ((0, 0), expected, [])
    assert project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["merged_parts"] == 3
    listed([*images, images[1], jpeg(6)], caption=["a", "b", "a", "edited", "e", "b", "g"])
    project.build()
    assert (calls(), values(project)[:3]) == ((1, 2), first[:3])

    project.configure(signals=SIGNALS | {"red": SIGNALS["red"] | {"version": 2}})
    assert (project.json("plan", project.spec)["values_to_compute"], calls()) == (
        {"red": 4, "facts": 0, "looks": 0},
        (0, 0),
    )
    assert (project.build()["published"], calls()) == (True, (4, 0))
    project.run("verify", "cats", "--all")


@pytest.mark.scenario
def test_signals_reach_loaders_shards_and_exports(project, listed, calls):
    listed(caption=["a", "b", "c"])
    project.configure(
        exports=[{"format": each, "out": each} for each in ("parquet", "webdataset", "pmd", "lmdb")]
    ).build()
    expected, release = values(project), project.release()

    def of(rows):
        return [{name: row[name] for name in SIGNALS} for row in rows]

    with tarfile.open(project.folder / "webdataset/train-00000.tar") as tar:
        assert of(json.load(tar.extractfile(each)) for each in tar if each.name.endswith("json")) == expected
    assert of(datasets.load_dataset(str(project.folder / "parquet"))["train"]) == expected
    assert of(datasets.load_from_disk(next(project.folder.glob("pmd/cats/train/*")))) == expected
    assert json.dumps(expected[1]["red"]).encode() in (project.folder / "lmdb/data.mdb").read_bytes()
    assert of(release.to_datasets()["train"]) == of(CaptionDataset(release)[at] for at in range(3)) == expected
    (batch,) = dataloaders(release, batch_size=3, size=16, signals=["looks"])[0]
    assert ("red" in batch, batch["looks"]["sharpness"].shape) == (False, (3,))


@pytest.mark.scenario
def test_a_purge_erases_values_and_a_repair_needs_no_code(project, site, listed, calls):
    urls = listed(caption=["a", "a secret", "c"])
    project.configure(shards=None).build()
    first = values(project)
    project.run("takedown", "cats", urls[1], "--purge")
    (project.folder / "scores.py").rename(project.folder / "away")

    def stored_text():
        return str([pq.read_table(path).to_pylist() for path in Path(project.store).rglob("*.parquet")])

    assert values(project) == [first[0], dict.fromkeys(SIGNALS), first[2]]
    assert [word in stored_text() for word in ("a secret", str(first[1]["red"]), str(first[0]["red"]))] == [
        False,
        False,
        True,
    ]
    flip(Path(project.store, "cats", project.release()._contents.manifest.index_files[0].path))
    assert project.json("verify", "cats", "--repair", status=1)["lost"] == []
    assert values(project)[::2] == first[::2]
    calls()
    (project.folder / "away").rename(project.folder / "scores.py")
    assert (project.build()["rows"]["kept"], calls()) == (2, (0, 0))


@pytest.mark.scenario
def test_gc_frees_the_values_of_a_signal_that_nothing_has(project, listed, calls):
    listed(caption=["a", "b"])
    project.build()
    project.configure(signals={"renamed": SIGNALS["red"]}).build()
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)

    assert (sum(each.facts.kind == "signal" for each in load_chunks(project.corpus)), calls()) == (1, (2, 2))


@pytest.mark.scenario
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return [1]", "gave 1 values for 2 pictures"),
        ("return 0.5", "gave one float"),
        ("return [1, 'a']", "not both number and text"),
        ("return [[1], 2]", "not both list and number"),
        ("return [{1}, {2}]", "not set"),
        ("return [1 / 0]", "ZeroDivisionError"),
        ("return [{'value': 1}] * 2", "did you mean 'value'"),
    ],
)
def test_a_function_s_mistake_is_named_and_costs_no_download(project, site, listed, body, message):
    listed(caption=["a", "b"])
    project.write("own.py", f"def score(images):\n    {body}\n")
    project.configure(
        signals={"own": {"kind": "python", "call": "own:score"}}, filters={"where": {"high": "own.valeu > 0"}}
    )

    assert message in project.run("build", project.spec, status=2).stderr
    site.take_requests()
    project.write("own.py", "def score(images):\n    return [{'valeu': float('nan')}, {'valeu': 1}]\n")
    report = project.configure(signals={"own": {"kind": "python", "call": "own:score", "version": "mended"}}).build()
    assert (report["rules"], site.take_requests()) == ({"high": {"dropped": 1, "null": 1}}, [])


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ({"a": {"kind": "qualty"}}, "did you mean 'quality'"),
        ({"a": {"kind": "python", "call": "scores:rde"}}, "did you mean 'red'"),
        ({"a": {"kind": "python", "call": "scores:red", "arguments": {"x": 1}}}, "cannot be called"),
        ({"a": {"kind": "embedding"}}, "signals.a.model: required"),
        ({"a": {"kind": "embedding", "model": "./absent"}}, "is no folder"),
        ({"width": {"kind": "quality"}}, "another name"),
    ],
)
def test_a_mistake_in_the_spec_is_refused_by_the_plan(project, listed, calls, signals, message):
    listed(caption=["a"])

    assert message in project.configure(signals=signals).run("plan", project.spec, status=2).stderr


@pytest.mark.scenario
def test_a_package_registers_a_kind(project, listed):
    listed(caption=["a", "bb"])
    project.write("site/toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    project.write("site/toy-1.dist-info/entry_points.txt", "[prep_ops.signals]\nletters = toy:Letters\n")
    project.write(
        "site/toy.py",
        """
import functools, prep_ops
class Letters(prep_ops.SignalSettings):
    times: int = 1
    @functools.cached_property
    def model(self):
        return len
    def measure(self, images, texts):
        return [self.times * self.model(text) for text in texts]
""",
    )
    project.configure(signals={"length": {"kind": "letters", "times": 3}})
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(project.folder / "site"), *sys.path])}

    subprocess.run([*COMMAND, "build", project.spec, "--store", project.store], env=environment, check=True)

    assert [line["length"] for line in project.index()] == [3, 6]
    assert project.json("gc", "cats")["files"] <= 1 and project.run("verify", "cats", "--all")


def test_quality_follows_what_a_person_sees():
    photo, product = (
        scene(1, (90, 60)).resize((900, 600), Image.Resampling.NEAREST),
        Image.new("RGB", (600, 600), "black"),
    )
    ImageDraw.Draw(product).ellipse((220, 220, 380, 380), "orange")
    sharp, blurred = quality(photo), quality(photo.filter(ImageFilter.GaussianBlur(5)))

    assert blurred["sharpness"] < 0.1 < 0.2 < min(sharp["sharpness"], quality(product)["sharpness"])
    assert quality(ImageEnhance.Brightness(photo).enhance(0.2))["brightness"] < sharp["brightness"] / 4
    assert sharp["greyness"] < 0.2 and quality(photo.convert("L").convert("RGB"))["greyness"] == 1
    assert quality(scene(1))["flatness"] < 0.5 < 0.95 < quality(product)["flatness"]
    assert quality(Image.new("RGB", (1, 1), "white")) == {"sharpness": 0, "brightness": 1, "flatness": 1, "greyness": 1}


@pytest.mark.scenario
def test_only_the_task_that_runs_models_needs_torch_and_it_has_a_queue_of_its_own(project, listed):
    listed(caption=["a"])
    signals = {"looks": {"kind": "quality"}, "match": {"kind": "text_match", "model": "some/model"}}
    project.configure(signals=signals, airflow={"model_queue": "gpu", "model_pool": "cards", "cpu_queue": "plain"})
    program = """
import sys
sys.modules.update(torch=None, transformers=None)
from prep_ops.spec.loading import load_spec
from prep_ops.tasks.handlers import handle
request = {"batch": None, "workers": 1, "max_tasks": 4, "is_last_try": True, "options": {}, "store": sys.argv[2]}
found = handle(request | {"step": "plan_models", "level_to_plan": "model", "spec": load_spec(sys.argv[1]).storable()})
print(found["batches"], found["work"]["measured"])
handle(request | {"step": "run_models", "run": found["run"]})"""

    result = subprocess.run(
        [sys.executable, "-c", program, project.spec, project.store], capture_output=True, text=True
    )
    dag = corpus_dag(project.spec)

    assert (result.stdout, "Install prep-ops[models]" in result.stderr) == ("['part 1 of 1'] 1\n", True)
    assert {task.task_id: task.pool for task in dag.tasks if task.queue == "gpu"} == {"run_models": "cards"}
    assert {"measure", "run_models"} <= dag.get_task("select").get_flat_relative_ids(upstream=True)


@pytest.mark.scenario
def test_an_edit_to_a_function_or_to_what_it_uses_is_noticed(project, listed):
    code = "import helper\nSCALE = 1\ndef score(images):\n    return [SCALE * helper.BASE] * len(images)\n"
    listed([jpeg(0)])
    project.configure(signals={"score": {"kind": "python", "call": "mine:score"}})

    def after(mine, helper):
        project.write("mine.py", mine), project.write("helper.py", helper)
        return project.build()["work"].get("measured", 0), project.index()[0]["score"]

    assert after(code, "BASE = 2") == (1, 2)
    assert after(f"# Why.\n{code}\n\ndef unused(): pass", "BASE  =  2") == (0, 2)
    assert after(code.replace("SCALE = 1", "SCALE = 10"), "BASE = 2") == (1, 20)
    assert after(code, "BASE = 300") == (1, 300)


@pytest.mark.slow_cases
@pytest.mark.parametrize("most", [2, 0])
def test_a_full_gpu_gets_smaller_batches_and_then_fails_for_now(project, listed, most):
    listed(caption=list("abcde"))
    code = f"""class OutOfMemoryError(RuntimeError): ...
def count(images):
    if len(images) > {most}:
        raise OutOfMemoryError("CUDA out of memory")
    return [len(images)] * len(images)"""
    project.write("scores.py", code)

    report = project.configure(signals={"n": {"kind": "python", "call": "scores:count"}}).build(status=0 if most else 3)

    if most:
        assert {line["n"] for line in project.index()} <= {1, 2}
    else:
        assert "out of memory" in report["error"]
