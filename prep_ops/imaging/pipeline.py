"""The one decode: from an encoded image to a value for each of a list of outputs."""

from collections.abc import Sequence
from functools import cache, cached_property
from pkgutil import resolve_name

import numpy as np

from prep_ops.errors import Drop
from prep_ops.imaging.decode import Pixels, open_original
from prep_ops.imaging.encode import encode_original, encode_shrunk
from prep_ops.imaging.geometry import Placement, clip, place, stored_size
from prep_ops.imaging.resize import resize
from prep_ops.imaging.settings import (
    COPY_VIEWS,
    NOT_NEEDED,
    RESIZED,
    STORED_IMAGE,
    Box,
    DecodeSettings,
    Recipe,
    ResizeSettings,
    Value,
)
from prep_ops.imaging.signatures import extension_of

# A JPEG is decoded at a reduced scale only while that leaves this many source pixels for each output pixel.
# With less, text falls below 40 dB PSNR against a resize of the full picture.
_REDUCTION_MARGIN = 4
_TRACKING_PIXEL = 2  # Its longest side.
# Views are always taken at the scale that this would be decoded at, so that `resized.sizes` cannot change them.
_SCALE_OF_VIEWS = ResizeSettings((256,))

_function = cache(resolve_name)


class _Image:
    """With `true_size`, the bytes were kept in place of an original of that size, and are already cropped."""

    def __init__(self, data: bytes, has_crops: bool, recipe: Recipe, true_size: tuple[int, int] | None) -> None:
        settings = DecodeSettings(max_pixels=true_size[0] * true_size[1]) if true_size else recipe.decode
        self.data, self.is_shrunk = data, bool(true_size)
        self.original = original = open_original(data, settings)
        self.size = size = true_size or (original.width, original.height)
        if not true_size and max(size) <= _TRACKING_PIXEL and extension_of(data) in ("gif", "png", "jpg", "webp"):
            raise Drop("placeholder", f"a tracking pixel of {size[0]} x {size[1]}")
        width, height = stored_size(*size, recipe.decode)
        fits = width >= original.width and height >= original.height
        self.will_do = fits and (self.is_shrunk or (original.will_do and not recipe.decode.shrinks))
        self.may_reduce = original.will_do and not (has_crops or true_size)
        self.reduction = _reduction(*size, recipe) if self.may_reduce else 1
        self._decoded: dict[int, Pixels] = {}
        self._converted: dict[int, Pixels] = {}
        if has_crops or not self.will_do or any(output.needs_pixels for output in recipe.outputs):
            self.decoded(self.reduction)
        elif not true_size:
            original.prove()

    def decoded(self, reduction: int) -> Pixels:
        if reduction not in self._decoded:
            self._decoded[reduction] = self.original.pixels(reduction)
        return self._decoded[reduction]

    def pixels(self, reduction: int) -> Pixels:
        if (decoded := self.decoded(reduction)).is_to_convert and reduction not in self._converted:
            self._converted[reduction] = Pixels(decoded.converted(decoded.array), decoded.reduction)
        return self._converted.get(reduction, decoded)


class Picture:
    """An image, or one crop of it, as outputs see it. What several of them need is worked out once."""

    def __init__(self, image: _Image, crop: Box | None, recipe: Recipe) -> None:
        self._image, self._recipe = image, recipe
        self._crop = clip(crop, *image.size) if crop and not image.is_shrunk else None
        self.width, self.height = self._crop[2:] if self._crop else image.size  # Upright, and before any shrinking.
        self.file, self.is_lossy = image.data, image.original.is_lossy and not self._crop

    def pixels(self, reduction: int = 1) -> np.ndarray:
        """Height x width x (1 or 4); a fourth channel is padding."""
        return self._cropped(self._image.pixels(reduction).array)

    def _cropped(self, array: np.ndarray) -> np.ndarray:
        if not self._crop:
            return array
        left, top, width, height = self._crop
        return array[top : top + height, left : left + width]

    def pixels_for_views(self) -> np.ndarray:
        image = self._image
        has_own_scale = image.may_reduce and image.original.is_jpeg and not _is_shrinking(self._recipe)
        return self.pixels(_allowed_reduction(*image.size, _SCALE_OF_VIEWS) if has_own_scale else image.reduction)

    def _resized(self, pixels: Pixels, placements: list[Placement], resample: str) -> list[np.ndarray]:
        array = self._cropped(pixels.array)
        steps: tuple[float, float] = (pixels.reduction,) * 2
        if self._image.is_shrunk:
            steps = self.width / array.shape[1], self.height / array.shape[0]
        return resize(array, steps, placements, resample)

    @cached_property
    def sizes(self) -> dict[int | str, np.ndarray]:
        """Small sizes may come from larger ones, so all are made at once."""
        settings = self._recipe.resize
        assert settings
        placements = [place(self.width, self.height, size, settings) for size in settings.sizes]
        arrays = self._resized(self._image.pixels(self._image.reduction), placements, settings.resample)
        return dict(zip(settings.sizes, arrays, strict=True))

    @cached_property
    def stored_size(self) -> tuple[int, int]:
        if self._image.will_do and not self._crop:
            return self._image.original.width, self._image.original.height
        return stored_size(self.width, self.height, self._recipe.decode)

    @cached_property
    def new_bytes(self) -> bytes | None:
        """None where the file will do as it is."""
        image, settings, size = self._image, self._recipe.decode, self.stored_size
        if image.will_do and not self._crop:
            return None
        reduction = image.reduction if settings.shrinks or image.decoded(image.reduction).reduction == 1 else 1
        if size == (self.width, self.height):
            array = self.pixels(reduction)
        else:
            pixels = (image.decoded if settings.shrinks else image.pixels)(reduction)
            (array,) = self._resized(pixels, [Placement((0, 0, self.width, self.height), size, size)], "lanczos")
            array = pixels.converted(array)
        if settings.shrinks:
            return encode_shrunk(array, settings.reencode == "png", settings.quality)
        as_jpeg = {"jpeg": True, "png": False}.get(settings.reencode, self.is_lossy)
        return encode_original(array, as_jpeg, self.profile(reduction))

    def profile(self, reduction: int) -> bytes | None:
        """The colour profile that its pixels still need."""
        pixels = self._image.pixels(reduction)
        return pixels.profile if pixels.array.shape[2] > 1 and not self._image.is_shrunk else None


def process(
    data: bytes, crops: Sequence[Box | None], recipe: Recipe, true_size: tuple[int, int] | None = None
) -> list[list[Value]]:
    """For each crop, a value for each output. A bad image gives values with a reason, never an exception."""
    try:
        image = _Image(data, any(crops), recipe, true_size)
    except Drop as drop:
        return recipe.failed(len(crops), Value(reason=drop.reason, detail=drop.detail))
    return [_values(image, crop, recipe) for crop in crops]


def _values(image: _Image, crop: Box | None, recipe: Recipe) -> list[Value]:
    picture, values = None, []
    for output in recipe.outputs:
        try:
            picture = picture or Picture(image, crop, recipe)
            if output.function == RESIZED.function and not recipe.limits.allow(picture.width, picture.height):
                raise Drop(NOT_NEEDED)
            values.append(_function(output.function)(picture, output.settings))
        except Drop as drop:
            values.append(Value(reason=drop.reason, detail=drop.detail))
    return values


def finish(pictures: list[list[Value]], recipe: Recipe) -> None:
    """Gives each output that works on whole batches its turn."""
    for at, output in enumerate(recipe.outputs):
        if output.finish and (sound := [values for values in pictures if not values[at].reason]):
            for values, final in zip(sound, _function(output.finish)([each[at] for each in sound]), strict=True):
                values[at] = final


def _is_shrinking(recipe: Recipe) -> bool:
    return recipe.decode.shrinks and recipe.has(STORED_IMAGE)


def _reduction(width: int, height: int, recipe: Recipe) -> int:
    """The `max_side` of an original has no say, so it cannot change the resized pictures."""
    sizes = recipe.resize
    if _is_shrinking(recipe):
        for_the_kept = _reduction_for(width / stored_size(width, height, recipe.decode)[0])
        return min(for_the_kept, _allowed_reduction(width, height, sizes)) if sizes else for_the_kept
    wanted = sizes or (_SCALE_OF_VIEWS if recipe.has(COPY_VIEWS) else None)
    return _allowed_reduction(width, height, wanted) if wanted else 1


def _allowed_reduction(width: int, height: int, settings: ResizeSettings) -> int:
    if settings.resample in ("nearest", "box"):
        return 1
    placements = (place(width, height, size, settings) for size in settings.sizes)
    return _reduction_for(min(placement.region[2] / placement.size[0] for placement in placements))


def _reduction_for(shrink: float) -> int:
    return next((factor for factor in (8, 4, 2) if shrink >= factor * _REDUCTION_MARGIN), 1)
