"""The guide "A text-to-image corpus", on the photographs that come with scikit-image, and with its real models."""

import io
import math
import os
import subprocess
import sys
from collections import Counter

import diffusers
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
import yaml
from PIL import Image, ImageFilter
from skimage import data as photographs

from prep_ops.columns.chunks import load_chunks
from prep_ops.torch import CaptionDataset
from tests.models.conftest import T5, VAE
from tests.support.damage import all_text
from tests.support.deployment import Deployment
from tests.support.pictures import encoded
from tests.support.project import ROOT, files_in

pytestmark = pytest.mark.models
EXAMPLE = ROOT / "docs/examples/text-to-image"


def rows():
    astronaut, cat, coffee = (
        Image.fromarray(each()) for each in (photographs.astronaut, photographs.chelsea, photographs.coffee)
    )
    return [
        (astronaut, "An astronaut smiles beside her helmet and a flag"),
        (coffee, "Une tasse de café sur une table en bois"),
        (coffee.filter(ImageFilter.GaussianBlur(8)), "A cup of coffee that is out of focus"),
        (astronaut.resize((300, 300)), "A smaller copy of the portrait"),
        (cat, "A tabby cat looks into the camera"),
    ]


def write_list(project, site, count):
    images, texts = zip(*rows()[:count], strict=True)
    urls = [site.add(f"/{at}.jpg", encoded(image, quality=95)) for at, image in enumerate(images)]
    pq.write_table(pa.table({"url": urls, "caption": texts}), project.folder / "list.parquet")
    return urls


def measured(project):
    signals = {each.identity: each.name for each in reversed(project.release()._contents.manifest.curation.functions)}
    counts = Counter()
    for chunk in load_chunks(project.corpus, signals):
        counts[signals[chunk.facts.identity]] += chunk.counts["lines"]
    return counts


@pytest.mark.timeout(1200)
def test_its_dag_builds_it_the_command_refreshes_it_and_a_step_is_trained(tmp_path, site):
    settings = yaml.safe_load((EXAMPLE / "t2i.yaml").read_text())
    assert (EXAMPLE / "t2i.yaml").read_text() in (ROOT / "docs/recipes/text-to-image.md").read_text()
    with Deployment(tmp_path) as airflow:
        project = airflow.project(settings.pop("name"), **settings, shards=None)
        write_list(project, site, 4)
        airflow.start("corpus_t2i")

        run = airflow.run("corpus_t2i")

        assert set(airflow.states(run).values()) == {"success"}
    assert [line["rule"] for line in project.index()] == [None, "english", "sharp", "near"]
    assert site.take_requests() == ["/0.jpg", "/2.jpg", "/3.jpg"]
    first = measured(project)
    assert first == {"lang": 4, "looks": 3, "people": 1, "recap": 1, "edited picture": 1, "latent": 1, "t5": 2}

    urls = write_list(project, site, 5)
    project.build()

    assert measured(project) - first == dict.fromkeys(first, 1) | {"t5": 2}
    astronaut, cat = (line for line in project.index() if line["fate"] == "kept")
    assert ({each["label"] for each in astronaut["people"]}, cat["people"], "cat" in cat["recap"]) == (
        {"person"},
        [],
        True,
    )
    face = (170, 60, 290, 180)
    shown, original = (
        np.asarray(each.crop(face), float) for each in (Image.open(io.BytesIO(project.images()[0])), rows()[0][0])
    )
    assert np.abs(np.diff(shown, axis=0)).mean() < np.abs(np.diff(original, axis=0)).mean() / 4
    require_tensors_of_the_models_themselves(project.release())

    environment = os.environ | {"PREP_OPS_STORE": project.store}
    said = subprocess.check_output([sys.executable, EXAMPLE / "train_step.py"], env=environment, text=True)
    assert said.startswith("latents (1, 4, ") and math.isfinite(float(said.split()[-1]))

    contents = project.release()._contents
    line = next(contents.kept_lines("train"))
    tensors = {
        data for lot in range(30) for data in contents.signals([line], ["latent", "t5"], bytes([lot]))[0].values()
    }
    project.run("takedown", "t2i", urls[0], "--purge")
    assert len(tensors) == 3 and not any(each in data for data in files_in(project.store).values() for each in tensors)
    traces = astronaut["recap"][:60], "An astronaut smiles", str(astronaut["people"][0]["score"])
    stored = all_text(project.store)
    assert (any(each in stored for each in traces), str(cat["recap"][:30]) in stored) == (False, True)


@torch.inference_mode()
def require_tensors_of_the_models_themselves(release):
    autoencoder, encoder = diffusers.AutoencoderKL.from_pretrained(VAE), transformers.T5EncoderModel.from_pretrained(T5)
    tokenizer, dataset = (
        transformers.AutoTokenizer.from_pretrained(T5),
        CaptionDataset(release, size=512, signals=["latent", "t5"]),
    )
    item = dataset[0]
    direct = autoencoder.encode(item["image"][None] / 127.5 - 1).latent_dist
    torch.testing.assert_close(item["latent"]["mean"], direct.mean[0], atol=2e-3, rtol=2e-3)
    torch.testing.assert_close(item["latent"]["std"], direct.std[0], atol=1e-5, rtol=2e-3)
    assert (item["latent"]["scale"].item(), item["latent"]["shift"].item()) == (pytest.approx(0.18215), 0)
    by_caption = {}
    for epoch in range(40):
        dataset.set_epoch(epoch)
        by_caption |= {each["text"]: each["t5"] for each in (dataset[0], dataset[1])}
    assert len(by_caption) == 4
    for text, stored in by_caption.items():
        states = encoder(**tokenizer(text, truncation=True, max_length=128, return_tensors="pt")).last_hidden_state[0]
        torch.testing.assert_close(stored["states"][stored["mask"]], states, atol=1e-3, rtol=2e-3)
