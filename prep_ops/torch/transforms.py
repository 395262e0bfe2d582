"""The usual transforms of a uint8 picture."""

from collections.abc import Callable
from typing import Any

import torch

from prep_ops.errors import InputError


class _ToRange(torch.nn.Module):
    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self._low, self._high = low, high

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        scaled = image.to(torch.float32, copy=True).div_(255 / (self._high - self._low))
        return scaled.add_(self._low) if self._low else scaled


def image_transform(
    crop: int | tuple[int, int] | None = None,
    *,
    random_crop: bool = False,
    flip: bool = False,
    value_range: tuple[float, float] = (-1, 1),
) -> Callable[[Any], Any]:
    """Crop to a side or a (height, width), flip half of the time, and scale to floats in `value_range`."""
    if value_range[0] == value_range[1]:
        raise InputError(f"value_range needs two different ends, not {value_range}")
    steps: list[torch.nn.Module] = []
    if crop or flip:
        from torchvision.transforms import v2  # Importing it takes seconds.

        steps += [(v2.RandomCrop if random_crop else v2.CenterCrop)(crop)] if crop else []
        steps += [v2.RandomHorizontalFlip()] * flip
    return torch.nn.Sequential(*steps, _ToRange(*value_range))
