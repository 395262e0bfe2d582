"""What only a GPU can show, with untrained models. It needs no download and no fixture, so `--noconftest` will do."""

import diffusers
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from prep_ops.columns.decoding import Wanted
from prep_ops.columns.signals.blame import CheckedRunner
from prep_ops.columns.signals.devices import Machine, free_device
from prep_ops.columns.signals.feeding import Row
from prep_ops.columns.signals.kinds import model_runner
from prep_ops.corpus.columns import Signal
from prep_ops.formats.npy import read_array, read_vector
from prep_ops.spec.signals import CaptionSignal, ClassifierSignal, DetectorSignal, EmbeddingSignal, LatentSignal

pytestmark = [pytest.mark.models, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
TINY = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
SIGNAL = Signal(name="s", identity="", runs_on="model", model_is_folder=True)


def pictures(count, side=64):
    small = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    return [Image.fromarray(each).resize((side, side), Image.Resampling.BICUBIC) for each in small]


def autoencoder(folder, gain=1):
    torch.manual_seed(0)
    model = diffusers.AutoencoderKL(block_out_channels=[128])
    model.encoder.conv_in.weight.data *= gain
    model.save_pretrained(folder)
    return LatentSignal(kind="latent", model=str(folder), size=64), model


def numbers(model, images):
    def flat(value):
        if isinstance(value, dict):
            return flat([value[key] for key in value if key != "label"])
        return [number for each in value for number in flat(each)] if isinstance(value, list) else [value]

    values = model.run(model.prepare({"images": images}))
    return np.array([read_vector(each.data) if each.data else flat(each.value) for each in values])


@pytest.mark.parametrize("kind", ["embedding", "classifier", "detector"])
def test_half_precision_on_the_task_s_gpu_agrees_with_the_cpu(tmp_path, monkeypatch, kind):
    torch.manual_seed(0)
    if kind == "detector":
        backbone = transformers.ResNetConfig(depths=[1] * 4, hidden_sizes=[16] * 4, out_features=["stage4"])
        config = transformers.DetrConfig(backbone_config=backbone, num_queries=1, encoder_layers=1, decoder_layers=1)
        transformers.DetrForObjectDetection(config).save_pretrained(tmp_path)
        transformers.DetrImageProcessor().save_pretrained(tmp_path)
        settings = DetectorSignal(kind=kind, model=str(tmp_path), threshold=0)
    else:
        transformers.ViTForImageClassification(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path)
        transformers.ViTImageProcessor().save_pretrained(tmp_path)
        settings = (EmbeddingSignal if kind == "embedding" else ClassifierSignal)(kind=kind, model=str(tmp_path))

    with free_device() as machine:
        model = model_runner(SIGNAL, settings, "", None, machine)
        on_the_gpu = numbers(model, pictures(3))

    assert (machine.gpu, model.is_halved) == (f"GPU-{torch.cuda.get_device_properties(model.device).uuid}", True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert np.allclose(on_the_gpu, numbers(model_runner(SIGNAL, settings, "", None, Machine()), pictures(3)), atol=5e-3)


@pytest.mark.parametrize(("gain", "stays_halved"), [(1, True), (10**6, False)])
@torch.inference_mode()
def test_a_model_that_overflows_in_half_precision_goes_on_in_full(tmp_path, gain, stays_halved):
    settings, on_the_cpu = autoencoder(tmp_path, gain)
    model, (image,) = model_runner(SIGNAL, settings, "", None, Machine()), pictures(1)

    (value,) = model.run(model.prepare({"images": [image]}))

    direct = on_the_cpu.encode(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1).latent_dist.mean[0]
    assert model.is_halved == stays_halved
    assert np.allclose(read_array(value.data)["mean"], direct, atol=1e-2)


def test_a_captioner_that_was_saved_in_16_bits_stays_so(tmp_path):
    config = transformers.BlipConfig(text_config=TINY, vision_config=TINY | {"image_size": 64})
    transformers.BlipForConditionalGeneration(config).bfloat16().save_pretrained(tmp_path)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(30_519))]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    transformers.BlipProcessor(
        transformers.BlipImageProcessor(size={"height": 64, "width": 64}), tokenizer
    ).save_pretrained(tmp_path)
    model = model_runner(SIGNAL, CaptionSignal(kind="caption", model=str(tmp_path), max_tokens=4), "", None, Machine())

    values = model.run(model.prepare({"images": pictures(2)}))

    assert model.model.dtype == torch.bfloat16 and all("w" in each.value for each in values)


def test_a_full_gpu_gets_smaller_batches(tmp_path):
    model = model_runner(SIGNAL, autoencoder(tmp_path)[0], "", None, Machine())
    rows = [Row(Wanted(b"", b"", None, "a", 0, 0), {"images": each}) for each in pictures(128, 128)]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties(0).total_memory)
    try:
        values = [value for _, value in CheckedRunner(SIGNAL, model, lambda: None).values(rows)]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

    assert (len(values), all(each.data for each in values), 1 < model.batch_size < 128) == (128, True, True)
