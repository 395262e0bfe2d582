"""Signals from real models."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
import yaml
from PIL import Image, ImageDraw

import prep_ops
from benchmarks.edits import EDITS
from prep_ops.corpus.records import ChunkRecord
from prep_ops.torch import CaptionDataset
from tests.curation.test_copies import kept_ones
from tests.models.conftest import DINO, RESNET, SIGLIP
from tests.support.deployment import Deployment
from tests.support.pictures import encoded, scene

pytestmark = pytest.mark.models


def shape(colour, sides, size=256):
    ImageDraw.Draw(image := Image.new("RGB", (size, size), "white")).regular_polygon(
        (size / 2, size / 2, size / 3), sides, fill=colour
    )
    return encoded(image, quality=95)


def test_values_are_those_of_the_models_own_forward_pass(project, listed, snapshots):
    images, texts = (
        [shape("red", 60), shape("blue", 4), shape("red", 60), shape("green", 3)],
        ["a red circle", "a horse " * 99, "a blue square", ""],
    )
    listed(images, caption=texts)
    signals = {
        "match": {"kind": "text_match", "model": SIGLIP},
        "what": {"kind": "classifier", "model": RESNET},
        "envelope": {"kind": "classifier", "model": RESNET, "label": "envelope"},
        "vector": {"kind": "embedding", "model": DINO, "batch_size": 1},
    }

    said = project.configure(signals=signals, part_size=2).run("build", project.spec).stderr

    index, pictures = project.index(), [Image.open(io.BytesIO(data)) for data in images]
    assert said.count("Loading the model") == 3
    commits = {record.facts.model_commit for record in project.corpus.records(ChunkRecord)} - {None}
    assert commits == {snapshots[name].name for name in (SIGLIP, DINO, RESNET)}
    with torch.inference_mode():
        inputs = transformers.AutoProcessor.from_pretrained(SIGLIP)(
            text=texts[:3], images=pictures[:3], padding="max_length", truncation=True, return_tensors="pt"
        )
        both = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs)
        inputs = transformers.AutoImageProcessor.from_pretrained(DINO)(pictures, return_tensors="pt")
        vectors = torch.nn.functional.normalize(transformers.AutoModel.from_pretrained(DINO)(**inputs).pooler_output)
    ranked = transformers.pipeline("image-classification", RESNET)(pictures, top_k=1000)
    assert [line["match"] for line in index] == pytest.approx(
        [*(both.image_embeds * both.text_embeds).sum(1).tolist(), None], abs=1e-4
    )
    assert index[0]["match"] > 0.05 > index[1]["match"]
    assert np.allclose([line["vector"] for line in index], vectors, atol=1e-3)
    for line, scores in zip(index, ranked, strict=True):
        assert line["what"] == pytest.approx(scores[0], abs=1e-4)
        assert line["envelope"] == pytest.approx(
            next(each["score"] for each in scores if each["label"] == "envelope"), abs=1e-4
        )


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        ({"kind": "classifier", "model": RESNET, "label": "envelop"}, "did you mean 'envelope'"),
        ({"kind": "classifier", "model": DINO}, "no weights for classifier"),
        ({"kind": "text_match", "model": DINO}, "reads no text"),
        ({"kind": "embedding", "model": "nobody/nothing"}, "cannot load the model nobody/nothing"),
    ],
)
def test_the_wrong_model_is_named(project, listed, signal, message):
    listed(caption=["a"])

    assert message in project.configure(signals={"own": signal}).run("build", project.spec, status=(2, 3)).stderr


def test_an_embedding_from_a_folder_finds_crops_and_leaks_of_them(project, listed, snapshots):
    shutil.copytree(snapshots[DINO], project.folder / "model")
    crop = EDITS["cropped or turned"]["centre square"]
    listed([encoded(each, quality=90) for each in (scene(1), crop(scene(1)), scene(2), scene(3), crop(scene(4)))])
    project.write("benchmarks/4.jpg", encoded(scene(4), quality=90))
    project.configure(signals={"vector": {"kind": "embedding", "model": "model"}}, dedupe="near").build()
    assert kept_ones(project) == [0, 0, 2, 3, 4]

    report = project.configure(dedupe={"embedding": False}).build()
    assert (report["rows"]["dropped"], report["work"]["measured"]) == ({}, 0)
    report = project.configure(dedupe=None, exclude=[{"like": "benchmarks"}]).build()
    assert (project.index()[4]["detail"], report["work"]["measured"]) == ("like benchmarks/4.jpg", 1)


def test_embeddings_are_exported_pulled_erased_and_measured_again_after_damage(any_store, listed):
    project = any_store
    urls = listed(caption=["a", "b", "c"])
    exports = [{"format": each, "out": each} for each in ("parquet", "webdataset")]
    project.configure(signals={"vector": {"kind": "embedding", "model": DINO}}, exports=exports).build()
    vectors = [line["vector"] for line in project.index()]

    assert list(datasets.load_dataset(str(project.folder / "parquet"))["train"]["vector"]) == vectors
    with tarfile.open(project.folder / "webdataset/train-00000.tar") as tar:
        assert [json.load(tar.extractfile(each))["vector"] for each in tar if each.name.endswith("json")] == vectors
    assert CaptionDataset(project.release(), signals=["vector"])[1]["vector"].tolist() == vectors[1]

    project.run("takedown", "cats", urls[1], "--purge")
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    project.run("pull", "cats", "--to", copy := str(project.folder / "copy"))
    project.store = copy
    assert [line["vector"] for line in project.index()] == [vectors[0], None, vectors[2]]
    (file,) = (path for path in Path(copy).rglob("*.pack") if np.float16(vectors[0]).tobytes() in path.read_bytes())
    assert [np.float16(each).tobytes() in file.read_bytes() for each in vectors] == [True, False, True]

    file.write_bytes(b"\1" + file.read_bytes()[1:-1] + b"\1")
    with pytest.raises(prep_ops.CheckError, match="damaged"):
        project.index()
    project.run("verify", "cats", "--repair", status=1)
    assert project.configure(exports=[]).build()["work"]["measured"] == 2
    assert np.allclose([line["vector"] for line in project.index()[::2]], vectors[::2], atol=1e-3)


SPEC = f"""
join: [{{path: recaptions.parquet, key: URL}}]
captions: {{from: "coalesce(recaption, text)", clean: true}}
signals:
  looks: {{kind: quality}}
  match: {{kind: text_match, model: {SIGLIP}}}
  red: {{kind: python, call: "scores:red"}}
filters:
  where: {{safe: "punsafe < 0.5", sharp: "looks.sharpness > 0.2", relevant: "match > 0.05"}}
dedupe: near
exclude: [blocked.txt, {{like: benchmarks/}}]
"""


@pytest.mark.timeout(900)
def test_a_list_like_laion_s_is_curated_under_the_scheduler(tmp_path, site):
    blurred = encoded(
        Image.open(io.BytesIO(shape("purple", 4))).resize((8, 8)).resize((256, 256), Image.Resampling.BICUBIC)
    )
    rows = [
        (shape("red", 60), "<b>a red&nbsp;circle</b>", 0.1, None),
        (shape("blue", 4), "IMG_0042", 0.1, None),
        (shape("green", 3), "a green triangle", 0.9, "safe"),
        (shape("black", 3), "a black triangle", None, "safe"),
        (blurred, "a purple square", 0.1, "sharp"),
        (shape("orange", 6), "two horses in a field", 0.1, "relevant"),
        (encoded(Image.open(io.BytesIO(shape("red", 60))).resize((200, 200))), "a red circle", 0.1, "a near copy"),
        (shape("yellow", 4), "a yellow square", 0.1, "exclude"),
        (shape("green", 60), "a green circle", 0.1, "like benchmarks/exam.jpg"),
    ]
    images, texts, unsafe, details = zip(*rows, strict=True)
    urls = [site.add(f"/{at}.jpg", data) for at, data in enumerate(images)]
    with Deployment(tmp_path) as airflow:
        project = airflow.project(
            "laion", source={"kind": "urls", "path": "list.parquet"}, part_size=4, **yaml.safe_load(SPEC)
        )
        project.configure(airflow={"retries": 0, "model_pool": "models"}, gates={"max_shrink": 1})
        pq.write_table(
            pa.table({"URL": urls, "TEXT": texts, "WIDTH": [256] * 9, "punsafe": unsafe}),
            project.folder / "list.parquet",
        )
        pq.write_table(
            pa.table({"URL": urls[1:2], "recaption": ["a blue square"]}), project.folder / "recaptions.parquet"
        )
        project.write("scores.py", "def red(images):\n    return [image.getpixel((99, 99))[0] for image in images]\n")
        project.write("blocked.txt", urls[7])
        project.write("benchmarks/exam.jpg", encoded(Image.open(io.BytesIO(images[8])).resize((300, 300)), quality=90))
        airflow.start("corpus_laion")
        airflow.api("POST", "pools", {"name": "models", "slots": 1})

        first = airflow.run("corpus_laion")

        index = project.index()
        assert set(airflow.states(first).values()) == {"success"}
        assert [line["detail"] and line["detail"].partition(" of row")[0] for line in index] == list(details)
        assert [(line["text"], line["red"] > 200) for line in index[:2]] == [
            ("a red circle", True),
            ("a blue square", False),
        ]
        assert airflow.tasks(first)["run_models", 1]["pool"] == "models" and "Loading the model" in airflow.log(
            first, "run_models"
        )
        assert site.take_requests() == [f"/{at}.jpg" for at in (0, 1, 4, 5, 6, 8)]

        project.configure(filters={"where": project.settings["filters"]["where"] | {"relevant": "match > -1"}})
        second = airflow.run("corpus_laion")

        states = airflow.states(second)
        assert (second["state"], states["run_models"], states["measure"], site.take_requests()) == (
            "success",
            "skipped",
            "skipped",
            [],
        )
        assert [line["match"] for line in project.index()] == [line["match"] for line in index]
        assert project.release().rows["kept"] == 3
