"""Drawing captioned pictures, and a contact sheet of a release."""

import io
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

import prep_ops

_COLOURS = {
    "red": "#d9433b",
    "orange": "#f08a24",
    "yellow": "#f5d03b",
    "green": "#3aa657",
    "blue": "#2f6fd6",
    "purple": "#8a4fc7",
    "white": "#fafafa",
}
_SKIES = {"day": ("#7fb8f0", "#e4f2ff"), "dusk": ("#4a3a7a", "#f5a36b"), "night": ("#070c24", "#28386b")}
_SHAPES = {"triangle": 3, "square": 4, "pentagon": 5, "hexagon": 6, "circle": 60}


def draw_picture(number: int) -> tuple[bytes, str]:
    """A JPEG and its caption. Every tenth is stored on its side, with the EXIF tag that says so."""
    chance = random.Random(number)
    size = width, height = chance.choice([(480, 360), (360, 480), (400, 400), (640, 360), (300, 200), (800, 600)])
    time, colour, shape = (chance.choice(list(choices)) for choices in (_SKIES, _COLOURS, _SHAPES))
    image = ImageOps.colorize(Image.linear_gradient("L").resize(size), *_SKIES[time])
    pen = ImageDraw.Draw(image)
    pen.ellipse((-width * chance.random(), height * 0.75, width * (1 + chance.random()), height * 1.6), "#24512f")
    count = chance.randint(1, 3)
    for place in range(count):
        centre = width * (place + 1) / (count + 1), height * chance.uniform(0.3, 0.6)
        radius = min(size) * chance.uniform(0.7, 1) / (count + 2.5)
        pen.regular_polygon((centre, radius), _SHAPES[shape], chance.randrange(90), _COLOURS[colour])
    exif = Image.Exif()
    if number % 10 == 0:
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    image.save(buffer := io.BytesIO(), "jpeg", quality=90, exif=exif)
    things = f"{('one', 'two', 'three')[count - 1]} {colour} {shape}{'s' * (count > 1)}"
    return buffer.getvalue(), f"{things} over a hill {'by day' if time == 'day' else f'at {time}'}"


def smaller_copy(number: int) -> tuple[bytes, str]:
    """Of another picture, as a second site would show it: shrunk, and every other time mirrored."""
    data, caption = draw_picture(number)
    image = ImageOps.scale(Image.open(io.BytesIO(data)), 0.7)
    (ImageOps.mirror(image) if number // 50 % 2 else image).save(buffer := io.BytesIO(), "jpeg", quality=80)
    return buffer.getvalue(), caption


def write_contact_sheet(release: prep_ops.Release, path: Path, across: int = 8, down: int = 5, cell: int = 190) -> None:
    sheet = Image.new("RGB", (across * cell, down * cell), "white")
    pen = ImageDraw.Draw(sheet)
    for number, row in enumerate(release.to_datasets()["train"].take(across * down)):
        left, top = number % across * cell + 5, number // across * cell + 5
        sheet.paste(ImageOps.pad(row["image"], (cell - 10, cell - 40), color="white"), (left, top))
        pen.text((left, top + cell - 38), row["text"].replace(" over", "\nover"), "black", spacing=1)
    sheet.save(path)
