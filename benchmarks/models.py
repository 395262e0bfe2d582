"""The step that runs a model, from when the model is loaded until its values are stored."""

import multiprocessing
import os
import shutil
import statistics
import string
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import diffusers
import torch
import transformers
from PIL import Image

from benchmarks.bench import Bench, Figures, caption
from benchmarks.model_loops import LOOPS
from benchmarks.timing import require
from prep_ops.columns.signals import kinds
from prep_ops.reading.release import open_release
from prep_ops.spec.loading import load_spec
from prep_ops.startup import prepare_own_process
from prep_ops.steps.build import build, planned
from prep_ops.steps.driver import Driver
from prep_ops.steps.plan.options import Options
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository

# Each kind's settings, the rows that it is timed on, and the batch of its plain loop.
_ON_THE_CPU: dict[str, tuple[dict[str, Any], int, int]] = {
    "embedding": ({"model": "facebook/dinov2-small"}, 256, 32),
    "classifier": ({"model": "microsoft/resnet-50"}, 256, 32),
    "text_match": ({"model": "google/siglip-base-patch16-224"}, 64, 32),
    "detector": ({"model": "facebook/detr-resnet-50"}, 12, 2),
    "caption": ({"model": "HuggingFaceTB/SmolVLM-256M-Instruct", "prompt": "Describe it.", "max_tokens": 30}, 8, 4),
    "latent": ({"model": "stabilityai/sd-vae-ft-mse", "size": 256}, 12, 4),
    "text_embedding": ({"model": "google-t5/t5-small"}, 512, 32),
}


class _Corpus(NamedTuple):
    """A built corpus with no signal, which is copied for each run."""

    bench: Bench
    paths: list[Path]
    settings: dict[str, Any]

    @classmethod
    def built(cls, bench: Bench, count: int, size: int) -> "_Corpus":
        bench.empty("pictures")
        paths = bench.copies("web", count, "pictures")
        for number, path in enumerate(paths):
            path.with_suffix(".txt").write_text(caption(number))
        settings = {"source": {"kind": "folder", "path": "pictures"}, "resized": {"sizes": [size]}}
        build(Repository(open_store(bench.empty("plain")), "bench"), load_spec(bench.spec(**settings)), Options())
        return cls(bench, paths, settings)

    def rate(self, signal: dict[str, Any], with_the_model: Callable[[Any, Any], None] = lambda *_: None) -> float:
        """Rows a second. `with_the_model` gets the loaded model and one prepared batch, before the clock starts."""
        shutil.copytree(self.bench.folder / "plain", store := self.bench.empty("store"), copy_function=os.link)
        corpus, spec = (
            Repository(open_store(store), "bench"),
            load_spec(self.bench.spec(**self.settings, signals={"s": signal})),
        )
        load: Any = kinds.model_runner
        starts = []

        def warmed_up(*arguments: Any) -> Any:
            model, size = load(*arguments), signal.get("size")
            rows = min(model.batch_size, model.batch_pixels // (size * size if size else 640 * 480))
            rows = rows if torch.cuda.is_available() else 1
            image = Image.open(self.paths[0]).convert("RGB").resize((size, size) if size else (640, 480))
            inputs = {"images": [image.copy() for _ in range(rows)], "texts": [caption(0)] * rows}
            model.run(model.prepare(inputs))
            with_the_model(model, model.tensors(inputs))
            starts.append(time.perf_counter())
            return model

        with planned(corpus, spec, Options()) as run, mock.patch.object(kinds, "model_runner", warmed_up):
            Driver(corpus, run).run_steps(["run_models"])
            seconds = time.perf_counter() - starts[0]
        require("values", corpus.work["measured"], len(self.paths))
        return len(self.paths) / seconds

    def resized_files(self, size: int) -> list[Path]:
        contents = open_release("bench", self.bench.folder / "plain")._contents
        (folder := self.bench.empty("resized")).mkdir()
        for number, line in enumerate(contents.kept_lines("train")):
            (folder / f"{number}.jpg").write_bytes(contents.image(line, size))
        return sorted(folder.iterdir())


@torch.inference_mode()
def _loop_rate(kind: str, settings: dict[str, Any], paths: list[Path], batch: int) -> float:
    (step := LOOPS[kind](settings))(paths[:1], [caption(0)])
    start = time.perf_counter()
    for first in range(0, len(paths), batch):
        step(some := paths[first : first + batch], [caption(first + at) for at in range(len(some))])
    return len(paths) / (time.perf_counter() - start)


def _figures(pairs: list[tuple[float, float]], against: str) -> str:
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    return f"{ours:,.2f} rows/s, {against} {theirs:,.2f}: {ours / theirs:.3f} times"


def on_the_cpu(bench: Bench) -> Figures:
    """Each kind with a real model, against a plain loop."""
    if torch.cuda.is_available():
        sys.exit("hide the GPU from this case, with CUDA_VISIBLE_DEVICES=")
    figures, fresh = {}, multiprocessing.get_context("spawn")
    # Each side has a process of its own, and ours is set up as the command and the tasks are.
    with ProcessPoolExecutor(1, fresh, prepare_own_process) as ours, ProcessPoolExecutor(1, fresh) as theirs:
        for kind, (settings, rows, batch) in _ON_THE_CPU.items():
            corpus = _Corpus.built(bench, bench.count(rows), 256)
            paths = corpus.resized_files(256) if kind == "latent" else corpus.paths
            pairs = [
                (
                    ours.submit(corpus.rate, {"kind": kind, **settings}).result(),
                    theirs.submit(_loop_rate, kind, settings, paths, batch).result(),
                )
                for _ in range(bench.runs)
            ]
            figures[kind] = _figures(pairs, "a plain loop")
    return figures


def _untrained(kind: str, folder: Path) -> dict[str, Any]:
    """Stable Diffusion's autoencoder, ViT-L/14 at 336 pixels, or the encoder of T5-large, with random weights."""
    if kind == "latent":
        blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
        autoencoder: Any = diffusers.AutoencoderKL(
            **blocks, block_out_channels=[128, 256, 512, 512], layers_per_block=2
        )
        autoencoder.save_pretrained(folder)
        return {"size": 512}
    if kind == "embedding":
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
        transformers.CLIPVisionModel(
            transformers.CLIPVisionConfig(**sizes, image_size=336, patch_size=14)
        ).save_pretrained(folder)
        transformers.CLIPImageProcessor(size={"shortest_edge": 336}, crop_size=336).save_pretrained(folder)
    else:
        config = transformers.T5Config(d_model=1024, d_ff=4096, num_layers=24, num_heads=16)
        transformers.T5EncoderModel(config).save_pretrained(folder)
        pieces = ["<pad>", "</s>", "<unk>", "\u2581", *string.ascii_lowercase, *string.digits]
        transformers.T5Tokenizer(vocab=[(each, 0.0) for each in pieces], extra_ids=0).save_pretrained(folder)
    return {}


def _own_rate(model: Any, prepared: Any) -> float:
    """On one batch that is already on the GPU, again and again, in the precision that the step uses."""
    tensors, calls = model.on_the_device(prepared), 0
    torch.cuda.synchronize()
    start = time.perf_counter()
    while time.perf_counter() - start < 2:
        model.outputs(tensors)
        calls += 1
    torch.cuda.synchronize()
    return calls * len(next(iter(tensors.values()))) / (time.perf_counter() - start)


def on_a_gpu(bench: Bench) -> Figures:
    """It downloads nothing."""
    if not torch.cuda.is_available():
        return {"skipped": "this machine has no GPU"}
    prepare_own_process()
    figures, rates = {"GPU": torch.cuda.get_device_name()}, list[float]()
    for kind, rows in (("latent", 2_000), ("embedding", 10_000), ("text_embedding", 10_000)):
        signal = {"kind": kind, "model": str(bench.folder / kind), **_untrained(kind, bench.folder / kind)}
        corpus = _Corpus.built(bench, bench.count(rows), 512)
        pairs = [
            (corpus.rate(signal, lambda *given: rates.append(_own_rate(*given))), rates[-1]) for _ in range(bench.runs)
        ]
        figures[kind] = _figures(pairs, "the model by itself")
    return figures
