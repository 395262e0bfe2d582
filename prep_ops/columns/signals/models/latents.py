"""The kind `latent`."""

from collections.abc import Hashable
from typing import Any

import diffusers
import numpy as np
import torch
from PIL.Image import Image

from prep_ops.columns.signals.models.base import Model, Tensors, as_arrays
from prep_ops.columns.signals.runner import Inputs
from prep_ops.errors import InputError
from prep_ops.imaging.settings import Value

# On the CPU, and on a GPU. A picture of 512 x 512 takes about 1 GB at the encoder's widest.
_BATCH_PIXELS = 512 * 512, 16 * 512 * 512


class Autoencoder(Model):
    def load(self) -> Any:
        self.batch_pixels = _BATCH_PIXELS[self.device.type == "cuda"]
        kind = getattr(diffusers, diffusers.AutoencoderKL.load_config(self.folder).get("_class_name", ""), None)
        if not hasattr(kind, "encode"):
            raise InputError(
                f"{self.settings.model} is no autoencoder; in a pipeline, give its `subfolder`, such as vae"
            )
        model, found = kind.from_pretrained(self.folder, torch_dtype=torch.float32, output_loading_info=True)  # type: ignore[union-attr]
        self._is_for_video = any(isinstance(each, torch.nn.Conv3d) for each in model.encoder.modules())
        return self.trained(model, found["missing_keys"])

    def group(self, image: Image) -> Hashable:
        return image.size

    def tensors(self, inputs: Inputs) -> Tensors:
        return {"pixels": torch.from_numpy(np.stack(inputs["images"]))}

    def forward(self, tensors: Tensors) -> Tensors:
        pixels = tensors["pixels"].permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        outputs = self._encoded(pixels)
        mirrored = self._encoded(pixels.flip(-1)) if self.settings.mirrored else {}
        return outputs | {f"mirrored_{name}": each for name, each in mirrored.items()}

    def _encoded(self, pixels: torch.Tensor) -> Tensors:
        """One that gives no distribution has a `std` of 0. One for video takes the picture as a single frame."""
        (found,) = self.model.encode(pixels.unsqueeze(2) if self._is_for_video else pixels, return_dict=False)
        mean, std = (found, torch.zeros_like(found)) if isinstance(found, torch.Tensor) else (found.mean, found.std)
        return {"mean": mean.squeeze(2), "std": std.squeeze(2)} if self._is_for_video else {"mean": mean, "std": std}

    def values(self, outputs: Tensors) -> list[Value]:
        """`(sample - shift) * scale` is what the diffusion model takes, however the autoencoder spells that."""
        config = self.model.config
        shift, scale = config.get("shift_factor") or 0, config.get("scaling_factor") or 1
        if config.get("latents_mean") is not None and config.get("latents_std") is not None:
            shift, scale = np.array(config["latents_mean"]), scale / np.array(config["latents_std"])
        shift, scale = (np.array(each, np.float32).reshape(-1, 1, 1) for each in (shift, scale))
        return as_arrays(outputs, shift=shift, scale=scale)
