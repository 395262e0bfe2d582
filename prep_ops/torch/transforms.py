"""The usual transforms of a uint8 picture. They give what torchvision's do, on a machine that has none."""

from collections.abc import Callable
from typing import Any

import torch

from prep_ops.errors import InputError


class _Crop(torch.nn.Module):
    def __init__(self, size: int | tuple[int, int], at_random: bool) -> None:
        super().__init__()
        self._size, self._at_random = (size, size) if isinstance(size, int) else tuple(size), at_random

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        for axis, wanted in zip((-2, -1), self._size, strict=True):
            if (spare := image.shape[axis] - wanted) > 0:
                start = int(torch.randint(spare + 1, ())) if self._at_random else round(spare / 2)
                image = image.narrow(axis, start, wanted)
            elif spare and self._at_random:
                raise ValueError(f"a picture of {tuple(image.shape[-2:])} is smaller than the crop {self._size}")
            elif spare:
                image = torch.nn.functional.pad(image, [0, 0] * (axis == -2) + [-spare // 2, (1 - spare) // 2])
        return image


class _Flip(torch.nn.Module):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return image.flip(-1) if torch.rand(1) < 0.5 else image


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
    steps: list[torch.nn.Module] = [_Crop(crop, random_crop)] if crop else []
    steps += [_Flip()] * flip
    return torch.nn.Sequential(*steps, _ToRange(*value_range))
