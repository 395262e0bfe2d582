"""What all models share: loading their weights, their device and their precision."""

import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from prep_ops.columns.signals.devices import Machine
from prep_ops.columns.signals.models.files import cannot_load, model_files
from prep_ops.columns.signals.runner import Inputs, Runner
from prep_ops.errors import InputError
from prep_ops.formats.npy import array_bytes
from prep_ops.imaging.settings import Value

log = logging.getLogger(__name__)

DIGITS = 6
Tensors = dict[str, torch.Tensor]


def _device(gpu: str | None) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    uuids = [f"GPU-{torch.cuda.get_device_properties(at).uuid}" for at in range(torch.cuda.device_count())]
    return torch.device("cuda", uuids.index(gpu) if gpu in uuids else 0)


@contextmanager
def _frames_cleared() -> Iterator[None]:
    """An error may wait for its turn to be seen, and its frames' tensors would fill the GPU meanwhile."""
    try:
        yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)
        raise


class Model(Runner):
    """A subclass loads, makes `tensors` of a batch on the CPU, runs `forward`, and turns its outputs into `values`.

    `source` is a folder or a name on the Hub. The signals of one task share their weights.
    """

    batch_sizes = 32, 128  # On the CPU, and on a GPU.
    may_halve_precision = True

    def __init__(self, settings: Any, source: str, revision: str | None, machine: Machine) -> None:
        self.settings, self._loaded, self.device = settings, machine.models, _device(machine.gpu)
        self.batch_size = self.batch_sizes[self.device.type == "cuda"]
        self._turn = machine.turn
        if self.device.type == "cuda":  # Batches are prepared side by side, so each needs only one core.
            torch.set_num_threads(1)
            self.pixels_ahead = 8 * self.batch_pixels
        transformers.logging.disable_progress_bar()
        top = source if os.path.isdir(source) else model_files(source, revision, settings._folders)
        self.model_commit = None if top == source else Path(top).name  # The cache names a folder after its commit.
        self.folder, self.tokenizer_folder = (os.path.join(top, settings._folders[at]) for at in (0, -1))
        try:
            self.model = self.load()
        except (OSError, ValueError, ImportError) as error:
            raise InputError(cannot_load(settings.model, error)) from None
        self.is_halved = self.may_halve_precision and self.device.type == "cuda" and self.model.dtype == torch.float32

    def load(self) -> Any:
        raise NotImplementedError

    def tensors(self, inputs: Inputs) -> Tensors:
        raise NotImplementedError

    def forward(self, tensors: Tensors) -> Tensors:
        raise NotImplementedError

    def values(self, outputs: Tensors) -> list[Value]:
        raise NotImplementedError

    def weights(self, kind: Any) -> Any:
        """On a GPU, they keep the precision that they were saved in."""
        if (key := (kind, self.folder)) not in self._loaded:
            log.info("Loading the model %s on %s", self.settings.model, self.device)
            dtype = "auto" if self.device.type == "cuda" else torch.float32
            model, found = kind.from_pretrained(
                self.folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
            )
            self._loaded[key] = self.trained(model, found["missing_keys"])
        return self._loaded[key]

    def trained(self, model: Any, missing_keys: list[str]) -> Any:
        """What a checkpoint lacks is filled in at random, and the values would mean nothing."""
        missing = {name for name in missing_keys if not name.endswith(("num_batches_tracked", "mask_token"))}
        if missing and all(name.startswith("pooler.") for name in missing):
            model.pooler = None
        elif missing:
            raise InputError(
                f"{self.settings.model} is no model for `{self.settings.kind}`: it has no weights for {min(missing)}"
            )
        if hasattr(model.config, "mask_ratio"):  # ViT-MAE hides patches at random, also when it is not training.
            model.config.mask_ratio = 0.0
        return model.to(self.device).eval()

    def prepare(self, inputs: Inputs) -> Inputs | list[Value]:
        """On a GPU this does it all, so that one batch runs while other threads work on those before and after it.

        On the CPU it does nothing: the model already has every core, and torch's threads would get in each other's way.
        """
        if self.device.type == "cpu":
            return inputs
        if self.device.type != "cuda":
            return self._results(self.tensors(inputs))
        with torch.cuda.device(self.device):
            return self._results({name: tensor.pin_memory() for name, tensor in self.tensors(inputs).items()})

    def run(self, prepared: Inputs | list[Value]) -> list[Value]:
        return prepared if isinstance(prepared, list) else self._results(self.tensors(prepared))

    def on_the_device(self, tensors: Tensors) -> Tensors:
        moved = {name: each.to(self.device, non_blocking=self.device.type == "cuda") for name, each in tensors.items()}
        return {name: each.to(self.model.dtype) if each.is_floating_point() else each for name, each in moved.items()}

    @torch.inference_mode()
    def outputs(self, tensors: Tensors) -> Tensors:
        with torch.autocast("cuda", torch.float16) if self.is_halved else nullcontext():
            return self.forward(tensors)

    def _results(self, tensors: Tensors) -> list[Value]:
        """Half precision counts as safe until it overflows. That batch, and all later ones, then run in full."""
        is_queued = self.device.type == "cuda"
        with self._turn, _frames_cleared():
            was_halved, outputs = self.is_halved, self.outputs(self.on_the_device(tensors))
            outputs["are_finite"] = torch.stack([each.isfinite().all() for each in outputs.values()]).all()
            outputs = {name: each.to("cpu", non_blocking=is_queued) for name, each in outputs.items()}
            if is_queued:
                (arrival := torch.cuda.Event(blocking=True)).record()
        if is_queued:
            arrival.synchronize()
        if outputs.pop("are_finite"):
            return self.values(outputs)
        if not was_halved:
            raise ArithmeticError("the model gave numbers that are not finite")
        log.info("The model %s overflows in half precision; going on in full", self.settings.model)
        self.is_halved = False
        return self._results(tensors)

    def close(self) -> None:
        """The command goes on to later levels in the same process."""
        self._loaded.clear()
        del self.model
        torch.cuda.empty_cache()


def as_arrays(outputs: Tensors, **shared: np.ndarray) -> list[Value]:
    """A mapping for each row. Floats are stored in 16 bits, where they fit."""

    def small(tensor: torch.Tensor) -> np.ndarray:
        if not tensor.is_floating_point():
            return tensor.numpy()
        return (half if (half := tensor.half()).isfinite().all() else tensor.float()).numpy()

    arrays = {name: small(each) for name, each in outputs.items()}
    rows = zip(*arrays.values(), strict=True)
    return [Value(data=array_bytes(dict(zip(arrays, row, strict=True)) | shared)) for row in rows]
