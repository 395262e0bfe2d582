"""What a user's function gets and may give, and what happens when it fails."""

import io
import tarfile

import datasets
import numpy as np
import pytest
from PIL import Image

from prep_ops.columns.signals import measure
from prep_ops.errors import StoreError
from prep_ops.spec.loading import load_spec
from prep_ops.steps.build import planned
from prep_ops.steps.driver import Driver
from prep_ops.steps.plan.options import Options
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.torch import dataloaders
from tests.support.functions import Functions, own, wide
from tests.support.pictures import encoded

FRAGILE = """
def score(images):
    if (HERE / "broken").exists():
        raise OSError("the weights are gone")
    if any(image.width == 43 for image in images):
        if not (HERE / "mended").exists():
            {trouble}
    note("score", images)
    return [image.width for image in images]
"""


def in_a_folder(project, images):
    """Unlike downloads, these are stored in their order."""
    for at, data in enumerate(images):
        project.write(f"pictures/{at}.jpg", data)
    project.configure(source={"kind": "folder", "path": "pictures"})


@pytest.mark.scenario
def test_parameters_name_the_inputs_and_a_value_follows_from_just_those(project, listed):
    functions = Functions(
        project,
        """
        def doubled(stars, ref, *, factor=2):
            note("doubled", stars)
            return [each and each * factor for each in stars]

        def joined(pictures, doubled, texts, end):
            note("joined", pictures)
            return [f"{image.width} {value} {text}{end}" for image, value, text in zip(pictures, doubled, texts)]
        """,
    )
    images = [wide(40), wide(41), wide(42)]
    listed(images, caption=["a", "b", ""], Stars=["1", "2", ""], other=["x", "y", "z"])
    project.configure(signals={"joined": own("joined", arguments={"end": "!"}), "doubled": own("doubled")}).build()
    assert [line["joined"] for line in project.index()] == ["40 2.0 a!", "41 4.0 b!", "42 None !"]
    functions.batches()

    listed(images, caption=["a", "new", ""], Stars=["3", "2", ""], other=["x", "y", "changed"])
    project.build()

    assert functions.calls() == {"doubled": [3], "joined": [40, 41]}


@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ("def f(images, strs): ...", {}, "'strs' is no signal and no column of the list; did you mean 'stars'"),
        ("def f(images): ...", {"size": 99}, "99 must be one of `resized.sizes`, which has 16"),
        ("def f(texts): ...", {"size": 16}, "takes no `images`"),
        ("f = lambda images, looks: 0", {}, "name a plain `def`"),
    ],
)
def test_an_input_that_is_not_there_is_refused_by_the_plan(project, listed, code, keys, message):
    Functions(project, code)
    listed(caption=["a"], stars=["1"])
    project.configure(signals={"f": own("f", **keys), "looks": {"kind": "quality"}})

    assert message in project.run("plan", project.spec, status=2).stderr


@pytest.mark.scenario
def test_lists_and_arrays_reach_rules_other_functions_loaders_and_exports(any_store, listed):
    project = any_store
    Functions(
        project,
        """
        def tags(images):
            return [[{"name": "x", "at": [0, n]} for n in range(image.width - 40)] for image in images]

        def pixels(images):
            return [{"all": np.asarray(image), "wide": image.width} for image in images]

        def total(pixels):
            return [each["all"].sum() for each in pixels]
        """,
    )
    listed([wide(40), wide(41), wide(42)], caption=list("abc"))
    project.configure(
        signals={"total": own("total"), "pixels": own("pixels", size=16), "tags": own("tags")},
        filters={"where": {"tagged": "len(tags) > 0"}},
        exports=[
            {"format": each, "out": f"arrays-{each}"} for each in ("parquet", "webdataset", "lmdb", "imagefolder")
        ],
        part_size=1,
    ).build()
    expected = [np.asarray(Image.open(io.BytesIO(data))) for data in project.images(16)]

    (batch,) = dataloaders(project.release(), batch_size=2, signals=["pixels", "tags"], images=False)[0]

    order = np.argsort(batch["text"])
    assert np.array_equal(batch["pixels"]["all"][order], expected) and "image" not in batch
    assert [len(batch["tags"][at]) for at in order] == [1, 2] and batch["tags"][0][0] == {"name": "x", "at": [0, 0]}
    assert [line["total"] for line in project.index()] == [None, *(each.sum() for each in expected)]
    assert next(iter(dataloaders(project.release(), batch_size=2, size=16)[0])).keys() == {
        "image",
        "ref",
        "total",
        "text",
        "id",
    }
    assert project.release().to_datasets()["train"][1]["tags"][1] == {"name": "x", "at": [0, 1]}
    exported = datasets.load_dataset(str(project.folder / "arrays-parquet"))["train"][0]["pixels"]
    with tarfile.open(project.folder / "arrays-webdataset/train-00000.tar") as tar:
        assert next(tar.extractfile(each).read() for each in tar if each.name.endswith(".pixels.npy")) == exported
    assert np.array_equal(np.load(io.BytesIO(exported))["all"], expected[0])


@pytest.mark.scenario
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("raise ValueError('no face')", "ValueError: no face"),
        ("os.kill(os.getpid(), 11)", "died with status -11"),
        ("sum(range(10**12))", "gave no answer in 2 s"),
    ],
)
def test_one_picture_that_a_function_fails_on_is_a_counted_drop(project, listed, trouble, cause):
    functions = Functions(project, FRAGILE.format(trouble=trouble))
    listed([wide(43), wide(40), wide(41)])

    report = project.configure(signals={"score": own("score", timeout=2)}).build()

    (first, *others) = project.index()
    assert (report["rows"]["dropped"], [line["score"] for line in others]) == ({"signal_failed": 1}, [40, 41])
    assert (first["rule"], cause in first["detail"]) == ("score", True)
    project.write("mended", "")
    functions.calls()
    assert project.build()["rows"]["kept"] == 2
    assert (project.build("--retry-failed")["rows"]["kept"], functions.calls()) == (3, {"score": [43]})


@pytest.mark.scenario
def test_a_night_s_only_new_picture_is_dropped_but_a_broken_function_fails_the_task(project, listed):
    Functions(project, FRAGILE.format(trouble="1 / 0"))
    images = [wide(40), wide(41), wide(43), wide(44)]
    broken = project.write("broken", "")
    urls = listed(images[:2])
    error = project.configure(signals={"score": own("score")}).build(status=2)["error"]
    assert "the weights are gone" in error and any(url in error for url in urls)

    broken.unlink()
    project.build()
    listed(images[:3])
    assert project.build()["rows"]["dropped"] == {"signal_failed": 1}

    broken.touch()
    listed(images)
    assert "the weights are gone" in project.build(status=2)["error"]
    broken.unlink()
    assert project.build()["rows"]["kept"] == 3


@pytest.mark.slow_cases
@pytest.mark.parametrize("trouble", ["(HERE / 'broken').touch(); 1 / 0", "os.kill(os.getpid(), 9)"])
def test_finished_values_outlive_a_failed_task(project, trouble):
    functions = Functions(project, FRAGILE.format(trouble=trouble))
    in_a_folder(project, map(wide, range(40, 45)))
    project.configure(signals={"score": own("score", batch_size=1)}).build(status=(2, 3))
    assert functions.calls() == {"score": [40, 41, 42]}

    (project.folder / "broken").unlink(missing_ok=True)
    project.write("mended", "")

    assert (project.build()["rows"]["kept"], functions.calls()) == (5, {"score": [43, 44]})


def test_a_task_that_is_tried_again_goes_on_from_its_last_save(project, monkeypatch):
    functions = Functions(project, FRAGILE.format(trouble="os.kill(os.getpid(), 9)"))
    in_a_folder(project, map(wide, range(40, 45)))
    project.configure(signals={"score": own("score", batch_size=1)})
    monkeypatch.setattr(measure, "_SECONDS_BETWEEN_SAVES", 0)

    with planned(Repository(open_store(project.store), "cats"), load_spec(project.spec), Options()) as run:
        with pytest.raises(StoreError, match="died with status -9"):
            Driver(project.corpus, run).run_steps(["download", "convert", "measure"])
        project.write("mended", "")
        Driver(project.corpus, run).run_steps(["measure", "select"])

    assert functions.calls() == {"score": [40, 41, 42, 43, 44]}


@pytest.mark.scenario
def test_batches_are_bounded_by_pixels_too(project):
    functions = Functions(project, FRAGILE.format(trouble="pass"))
    in_a_folder(
        project, [encoded(Image.new("RGB", (4000 + at, 3000), "teal")) for at in range(3)] + [wide(40), wide(41)]
    )

    project.configure(signals={"score": own("score")}, shards=None).build()

    assert [widths for _, widths in functions.batches()] == [[4000, 4001], [4002, 40, 41]]


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("rule", "fate"),
    [
        ("coalesce(faces.count, 0) = 0", "kept"),
        ("coalesce(FACES.first.name, 'none') = 'none' AND width > 1", "kept"),
        ("coalesce(len(faces), 0) = 0", "kept"),
        ("faces.count = 0 OR width = 40", "filtered"),
    ],
)
def test_a_rule_reads_a_signal_that_has_given_only_nulls_as_nulls(project, rule, fate):
    Functions(project, "def faces(images):\n    return [None] * len(images)")
    in_a_folder(project, [wide(40), wide(41)])

    project.configure(signals={"faces": own("faces")}, filters={"where": {"rule": rule}}).build()

    assert project.fates() == ["kept", fate]
