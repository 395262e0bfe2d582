"""Tiny untrained models of the layouts that differ from the usual, and a Hub that fails."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from prep_ops import InputError
from prep_ops.columns.signals.devices import Machine
from prep_ops.columns.signals.kinds import model_runner
from prep_ops.corpus.columns import Signal
from prep_ops.formats.npy import read_vector
from prep_ops.spec.model import Spec
from tests.support.pictures import scene
from tests.support.project import COMMAND

pytestmark = pytest.mark.models
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SEES = TINY | {"image_size": 32, "patch_size": 8}


def model_of(folder, config, kind="embedding", processor=None):
    torch.manual_seed(0)
    (network := transformers.AutoModel.from_config(config).eval()).save_pretrained(folder)
    (processor or transformers.ViTImageProcessor(size={"height": 32, "width": 32})).save_pretrained(folder)
    spec = {
        "name": "a",
        "source": {"kind": "urls", "path": "a"},
        "signals": {"s": {"kind": kind, "model": str(folder)}},
    }
    signal = Signal(name="s", identity="", runs_on="model", model_is_folder=True)
    return model_runner(signal, Spec.model_validate(spec).signals["s"], "", None, Machine()), network


def run(model, **inputs):
    return [read_vector(each.data) if each.data else each.value for each in model.run(model.prepare(inputs))]


def test_siglip_reads_lower_case_whatever_its_tokenizer_does(tmp_path):
    tokenizer = transformers.GemmaTokenizer(
        vocab={each: at for at, each in enumerate(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *"▁catCAT"])},
        merges=[],
    )
    tokenizer.save_pretrained(tmp_path)
    assert tokenizer("CAT") != tokenizer("cat")
    model, _ = model_of(tmp_path, transformers.SiglipConfig(text_config=TINY, vision_config=SEES), "text_match")

    upper, lower, other = run(model, images=[scene(1)] * 3, texts=["CAT", "cat", "tat"])

    assert upper == lower != other


def test_a_masked_autoencoder_sees_the_whole_picture_and_a_random_model_is_refused(tmp_path):
    model, _ = model_of(tmp_path, transformers.ViTMAEConfig(**SEES, initializer_range=1.0))
    first, second = run(model, images=[scene(1)] * 2)
    assert np.allclose(first, second, atol=1e-4)

    model._is_proven, model.model.config.mask_ratio = False, 0.75
    with pytest.raises(InputError, match="another vector each time"):
        run(model, images=[scene(1)])


@pytest.mark.parametrize(
    ("config", "places"),
    [(transformers.IJepaConfig(**SEES), (1,)), (transformers.SegformerConfig(depths=[1] * 4), (2, 3))],
    ids=["I-JEPA", "SegFormer"],
)
def test_a_model_with_no_class_token_is_averaged_over_the_picture(tmp_path, config, places):
    model, network = model_of(tmp_path, config)

    (vector,) = run(model, images=[scene(1)])

    with torch.inference_mode():
        mean = network(**model.tensors({"images": [scene(1)]})).last_hidden_state.mean(places)
    assert np.allclose(vector, torch.nn.functional.normalize(mean)[0], atol=5e-4)  # It is stored in 16 bits.


def test_a_thin_strip_is_cut_before_the_processor_enlarges_it(tmp_path):
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, do_center_crop=False)
    model, _ = model_of(tmp_path, transformers.CLIPVisionConfig(**SEES), processor=processor)

    assert model.tensors({"images": [Image.new("RGB", (3000, 1))]})["pixel_values"].shape[2:] == (32, 512)


@pytest.mark.parametrize(("answer", "status"), [(503, 3), (429, 3), (404, 2)])
def test_a_fault_of_the_hub_fails_for_now_and_a_missing_model_for_good(project, site, listed, answer, status):
    class Everywhere(dict):
        def get(self, path, default=None):
            return super().get(path) or (answer if "org/model" in path else default)

    listed(caption=["a"])
    site.routes = Everywhere(site.routes)
    site.RequestHandlerClass = type("Hub", (site.RequestHandlerClass,), {"do_HEAD": lambda self: self.do_GET()})
    project.configure(signals={"vector": {"kind": "embedding", "model": "org/model"}})
    environment = os.environ | {"HF_ENDPOINT": site.url, "HF_HUB_OFFLINE": "0"}

    done = subprocess.run(
        [*COMMAND, "build", project.spec, "--store", project.store, "--json"],
        env=environment,
        capture_output=True,
        timeout=200,
    )

    assert (done.returncode, "cannot load the model org/model" in json.loads(done.stdout)["error"]) == (status, True)
