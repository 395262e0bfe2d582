"""Latents and text embeddings from tiny untrained models, of several layouts."""

import diffusers
import numpy as np
import pytest
import torch
import transformers

from prep_ops.torch import CaptionDataset, dataloaders
from prep_ops.torch import datasets as loader_module
from tests.models.conftest import T5
from tests.support.pictures import encoded, scene
from tests.support.project import Project

pytestmark = pytest.mark.models
TWO_BLOCKS = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
SMALL = TWO_BLOCKS | {"block_out_channels": [8, 8], "norm_num_groups": 4}
AUTOENCODERS = {
    "kl": lambda: diffusers.AutoencoderKL(**SMALL, scaling_factor=0.5, shift_factor=0.25),
    "vq": lambda: diffusers.VQModel(**SMALL, scaling_factor=0.5),
    "tiny": lambda: diffusers.AutoencoderTiny(encoder_block_out_channels=[8] * 4, decoder_block_out_channels=[8] * 4),
    "video": lambda: diffusers.AutoencoderKLWan(
        base_dim=4, z_dim=2, num_res_blocks=1, latents_mean=[1, 2], latents_std=[2, 4]
    ),
}
SCALING = {"kl": ([0.25], [0.5]), "vq": ([0], [0.5]), "tiny": ([0], [1]), "video": ([1, 2], [0.5, 0.25])}


def saved(project, layout):
    torch.manual_seed(0)
    (model := AUTOENCODERS[layout]().eval()).save_pretrained(project.folder / "pipeline/vae")
    return model


@pytest.mark.parametrize("layout", AUTOENCODERS)
@torch.inference_mode()
def test_any_autoencoder_gives_the_latents_of_the_picture_and_of_its_mirror(project, listed, layout):
    model = saved(project, layout)
    listed([encoded(scene(1))])
    latent = {"kind": "latent", "model": "pipeline", "subfolder": "vae", "size": 32, "mirrored": True}

    project.configure(signals={"latent": latent}, resized={"sizes": [32]}).build()

    item = CaptionDataset(project.release(), size=32, signals=["latent"])[0]
    for name, image in (("mean", item["image"]), ("mirrored_mean", item["image"].flip(-1))):
        pixels = (image[None, :, None] if layout == "video" else image[None]) / 127.5 - 1
        direct = next(iter(model.encode(pixels).values()))
        direct = direct if isinstance(direct, torch.Tensor) else direct.mode()
        torch.testing.assert_close(item["latent"][name], direct.squeeze(), atol=1e-4, rtol=2e-3)
    assert tuple(item["latent"][each].flatten().tolist() for each in ("shift", "scale")) == SCALING[layout]
    assert bool(item["latent"]["std"].any()) == (layout in ("kl", "video"))


def test_tensors_come_by_bucket_with_their_captions_and_without_a_picture(any_store, listed, monkeypatch, snapshots):
    project = any_store
    saved(project, "kl")
    sizes = [(120, 60), (60, 60), (118, 61), (61, 60), (60, 120)]
    listed(
        [encoded(scene(at, size)) for at, size in enumerate(sizes)],
        caption=["a", "b", "a", "", ""],
        alt=["x", "x", "", "y", ""],
    )
    signals = {
        "latent": {"kind": "latent", "model": "pipeline", "subfolder": "vae", "size": 48},
        "t5": {"kind": "text_embedding", "model": T5, "max_tokens": 8},
    }
    project.configure(signals=signals, resized={"sizes": [48], "shape": "bucket", "step": 16}, shards=None, part_size=2)
    assert project.build()["work"]["measured"] == 5 + 3
    assert project.configure(captions={"mix": {"text": 1, "alt": 1}}).build()["work"]["measured"] == 2
    child = Project(project.folder, "child")
    child.store = project.store
    del child.settings["resized"]
    assert "measured" not in child.configure(source={"kind": "corpora", "from": ["cats"]}).build()["work"]
    project.configure(part_size=100, shards=True).build()
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    child.run("pull", "child", "--to", copy := project.folder / "copy")
    monkeypatch.setattr(loader_module, "_decode", None)

    for name, store in (("cats", project.store), ("child", project.store), ("child", copy)):
        loader = dataloaders(name, store=store, batch_size=4, signals=["latent", "t5"], images=False)[0]
        states = {}
        for _ in range(8):
            batches = list(loader)
            assert sorted(tuple(each["latent"]["mean"].shape) for each in batches) == [
                (1, 4, 32, 16),
                (2, 4, 16, 32),
                (2, 4, 24, 24),
            ]
            for text, each in (
                pair for batch in batches for pair in zip(batch["text"], batch["t5"]["states"], strict=True)
            ):
                assert torch.equal(states.setdefault(text, each), each)
        assert (
            sorted(states) == ["", "a", "b", "x", "y"]
            and len({each.numpy().tobytes() for each in states.values()}) == 5
        )


@torch.inference_mode()
def test_a_pipeline_s_clip_gets_no_mask_as_in_diffusion_models(project, listed, snapshots):
    config = transformers.CLIPTextConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, max_position_embeddings=12
    )
    (model := transformers.CLIPTextModel(config).eval()).save_pretrained(project.folder / "pipeline/text_encoder_2")
    (tokenizer := transformers.AutoTokenizer.from_pretrained(snapshots[T5])).save_pretrained(
        project.folder / "pipeline/tokenizer_2"
    )
    listed([encoded(scene(1))], caption=["a small cat"])

    project.configure(
        signals={"clip": {"kind": "text_embedding", "model": "pipeline", "subfolder": "text_encoder_2"}}
    ).build()

    stored = CaptionDataset(project.release(), signals=["clip"])[0]["clip"]
    tokens = tokenizer("a small cat", padding="max_length", max_length=12, return_tensors="pt")
    torch.testing.assert_close(stored["states"], model(tokens.input_ids).last_hidden_state[0], atol=2e-3, rtol=2e-3)
    assert np.array_equal(stored["mask"], tokens.attention_mask[0].bool())
