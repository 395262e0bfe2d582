"""What is sent to image workers and what comes back. Plain tuples, so that workers start quickly."""

import math
from typing import Any, NamedTuple

Box = tuple[int, int, int, int]  # Left, top, width, height.
MEMORY_ADVICE = "run fewer workers or tasks on this machine, or lower `images.max_pixels`"


class DecodeSettings(NamedTuple):
    to_srgb: bool = True
    max_pixels: int = 80_000_000
    max_side: int | None = None
    reencode: str = "auto"
    keep: str = "original"
    short_side: int | None = None
    quality: int = 90

    @property
    def shrinks(self) -> bool:
        return self.keep == "shrunk"


class ResizeSettings(NamedTuple):
    sizes: tuple[int | str, ...]
    format: str = "jpeg"
    quality: int = 95
    resample: str = "lanczos"
    shape: str = "crop"
    upscale: bool = True
    keep_grey: bool = False
    step: int | None = None


class Output(NamedTuple):
    """One thing to make of a decoded picture. Functions are named and not imported, so only workers load them."""

    function: str  # As `module:name`. It takes a `Picture` and the settings, and gives a `Value`.
    settings: Any = None
    needs_pixels: bool = True
    finish: str | None = None  # A function that turns a whole batch's values into the final ones.


STORED_IMAGE = Output("prep_ops.imaging.outputs:image", needs_pixels=False)
RESIZED = Output("prep_ops.imaging.outputs:resized")
COPY_VIEWS = Output("prep_ops.imaging.outputs:thumbnails", finish="prep_ops.imaging.outputs:views")
OTHER_HASHES = Output("prep_ops.imaging.outputs:digests", needs_pixels=False)
FILE_HASHES = Output("prep_ops.imaging.outputs:file_hashes", needs_pixels=False)
PILLOW = Output("prep_ops.imaging.outputs:pillow")


def size_outputs(settings: ResizeSettings) -> tuple[Output, ...]:
    return tuple(RESIZED._replace(settings=settings._replace(sizes=(size,))) for size in settings.sizes)


class SideLimits(NamedTuple):
    """The spec's filters on a picture's sides. A picture that they will drop is not resized."""

    min_side: float = 0
    max_side: float = math.inf
    max_aspect_ratio: float = math.inf

    def allow(self, width: int, height: int) -> bool:
        short, long = sorted((width, height))
        return short >= self.min_side and long <= self.max_side and long / short <= self.max_aspect_ratio


NOT_NEEDED = "not needed"  # In place of a reason. Such a value is not stored.


class Recipe(NamedTuple):
    decode: DecodeSettings
    outputs: tuple[Output, ...]
    limits: SideLimits = SideLimits()

    def has(self, output: Output) -> bool:
        return any(each.function == output.function for each in self.outputs)

    def failed(self, pictures: int, failure: "Value") -> list[list["Value"]]:
        return [[failure] * len(self.outputs) for _ in range(pictures)]

    @property
    def resize(self) -> ResizeSettings | None:
        """The settings of all its sizes in one, since they are made together."""
        each = [output.settings for output in self.outputs if output.function == RESIZED.function]
        return each[0]._replace(sizes=tuple(one.sizes[0] for one in each)) if each else None


class Value(NamedTuple):
    """What one output made of one picture: a typed value, bytes, both, or the reason why it has none."""

    value: Any = None
    data: bytes | None = None
    reason: str | None = None
    detail: str | None = None
    is_transient: bool = False  # Whether another try might succeed.


class Job(NamedTuple):
    """One encoded image, and the pictures to take from it."""

    name: str
    path: str
    offset: int
    length: int
    checksum: int | bytes | None = None  # A user's own file has none.
    crops: tuple[Box | None, ...] = (None,)
    true_size: tuple[int, int] | None = None  # Where the bytes are a shrunk picture, which is already cropped.


class Detail(NamedTuple):
    """How much a picture shows, whatever its size. Enlarging it adds nothing."""

    columns: int = 0  # The width at which it was measured.
    detail: float = 0
    is_sharp: bool = False


class View(NamedTuple):
    """What copies of a picture, or of its inside, are known by."""

    hash: bytes
    sketch: bytes
    is_whole: bool
    detail: Detail
