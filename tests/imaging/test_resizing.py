"""Resizing and cropping: the geometry, and how close the pixels are to Pillow's."""

import io
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from prep_ops.imaging.geometry import nearest_shape, place
from prep_ops.imaging.pipeline import process
from prep_ops.imaging.settings import STORED_IMAGE, DecodeSettings, Recipe, ResizeSettings
from tests.support.imaging import run
from tests.support.pictures import drawn, encoded, jpeg, pixels, png, psnr, resized_by_pillow


def test_the_geometry_and_pixels_are_those_of_resize_then_centre_crop():
    chance = random.Random(1)
    for _ in range(40):
        size = chance.choice([15, 32, 64, 200])
        coarse = Image.frombytes("RGB", (24, 24), chance.randbytes(24 * 24 * 3))
        data = encoded(coarse.resize((chance.randint(20, 700), chance.randint(20, 700))), quality=95)
        expected = encoded(resized_by_pillow(Image.open(io.BytesIO(data)), size), quality=100)

        assert psnr(run(data, ResizeSettings((size,), quality=100)).resized[0], expected) > 40


@pytest.mark.parametrize(
    ("shape", "size", "upscale", "expected"),
    [
        ("crop", 64, True, (64, 64)),
        ("crop", 64, False, (30, 30)),
        ("keep_ratio", 15, True, (20, 15)),
        ("keep_ratio", 64, False, (40, 30)),
        ("pad", 20, True, (20, 20)),
        ("pad", 64, False, (64, 64)),
        ("bucket", 512, True, (576, 416)),
        ("bucket", 128, True, (144, 104)),
        ("bucket", 512, False, (40, 29)),
    ],
)
@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_shapes(shape, size, upscale, expected, format):
    output = Image.open(
        io.BytesIO(run(png(1), ResizeSettings((size,), format, shape=shape, upscale=upscale)).resized[0])
    )

    assert (output.size, output.format.lower()) == (expected, format)


def test_padding_is_white_and_centred():
    output = pixels(run(png(1), ResizeSettings((64,), "png", shape="pad", upscale=False)).resized[0]).copy()

    assert np.array_equal(output[17:47, 12:52], pixels(png(1)))
    output[17:47, 12:52] = 255
    assert output.min() == 255


def test_the_bucket_table():
    examples = {
        (640, 480): (576, 416),
        (480, 640): (448, 576),
        (1920, 1080): (672, 384),
        (1000, 100): (1024, 256),
        (100, 191): (352, 704),
    }

    assert {size: nearest_shape(*size, 512) for size in examples} == examples
    assert len({nearest_shape(1000, height, 512) for height in range(100, 5000, 3)}) == 40


@pytest.mark.parametrize(("size", "step"), [(512, 64), (1024, 64), (500, 32), (64, 64)])
def test_buckets_in_steps_fit_their_area_and_follow_the_picture(size, step):
    chance = random.Random(size)
    for _ in range(200):
        width, height = chance.randint(100, 3000), chance.randint(100, 3000)
        settings = ResizeSettings((size,), shape="bucket", step=step, upscale=chance.random() < 0.5)

        across, down = place(width, height, size, settings).canvas

        assert (across % step, down % step, across * down <= size * size) == (0, 0, True)
        assert (across - down) * (width - height) >= 0
        if settings.upscale:
            assert (max(across, down) + step) * min(across, down) > size * size or across == down
        else:
            assert across <= width and down <= height
    assert nearest_shape(640, 480, 512, 64) == (576, 448)


def test_crops_are_clipped_and_never_padded():
    (inside,), (outside,), (flat,) = process(
        png(1), [(-2, 20, 12, 50), (0, -904, 5, 24), (3, 3, 0, 5)], Recipe(DecodeSettings(), (STORED_IMAGE,))
    )

    assert np.array_equal(pixels(inside.data), pixels(png(1))[20:, :10])
    assert (outside.reason, flat.reason) == ("empty_crop", "empty_crop")


def test_max_side_shrinks_only_what_is_longer():
    assert Image.open(io.BytesIO(run(jpeg(1), max_side=20).converted)).size == (20, 15)
    assert run(jpeg(1), max_side=40).converted is None


def lettered(chance, size, points, share=1):
    """A smooth picture with black on white text over a share of its height."""
    image = drawn(points, size)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(points)
    draw.rectangle((0, 0, size[0], size[1] * share), "white")
    for top in range(0, int(size[1] * share) - points, points + 2):
        draw.text((0, top), "".join(chance.choices("abcdefghijklmnop ", k=size[0] * 2 // points)), "black", font)
    return image


@pytest.mark.slow_cases
@pytest.mark.parametrize("format", ["jpeg", "bmp"])
def test_text_and_line_art_stay_within_40_db_of_pillow(format):
    chance = random.Random(format)
    for _ in range(12):
        size = chance.choice([(640, 480), (1100, 1301), (1500, 1000)])
        data = encoded(lettered(chance, size, chance.randint(10, 60), chance.choice([0.03, 0.1, 1])), format)
        sizes = tuple(size for size in (32, 60, 128, 256, 512) if chance.random() < 0.6) or (90,)

        for side, made in zip(sizes, run(data, ResizeSettings(sizes, "png")).resized, strict=True):
            assert psnr(made, resized_by_pillow(Image.open(io.BytesIO(data)), side)) > 40, (size, sizes, side)


@pytest.mark.slow_cases
@pytest.mark.parametrize("shape", ["crop", "keep_ratio", "pad", "bucket"])
def test_a_size_made_from_a_larger_one_looks_as_if_made_alone(shape, monkeypatch):
    monkeypatch.setattr("prep_ops.imaging.resize._PIXELS_WORTH_REUSE", 0)
    chance, scores = np.random.default_rng(len(shape)), []
    for _ in range(25):
        width, height = chance.integers(20, 500, 2)
        noise = encoded(Image.fromarray(chance.integers(40, 216, (height, width, 3), dtype=np.uint8)), "bmp")
        sizes = tuple(sorted({16, 32, *chance.integers(16, 300, 3).tolist()}))
        settings = ResizeSettings(sizes, "png", shape=shape, upscale=bool(chance.integers(2)))

        for size, together in zip(sizes, run(noise, settings).resized, strict=True):
            scores.append(psnr(together, run(noise, settings._replace(sizes=(size,))).resized[0]))
    assert 45 < min(scores) < 60  # Above that, no size was made from another.


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_max_side_changes_the_stored_bytes_only(format):
    data = encoded(Image.effect_noise((800, 600), 80).convert("RGB"), format)
    plain, limited = (run(data, ResizeSettings((16, 64)), max_side=side) for side in (None, 40))

    assert Image.open(io.BytesIO(limited.converted)).size == (40, 30)
    assert limited._replace(converted=None) == plain


@pytest.mark.parametrize("resample", ["lanczos", "bicubic", "bilinear", "box", "nearest"])
@pytest.mark.parametrize("shape", ["crop", "keep_ratio", "pad", "bucket"])
def test_pillow_does_the_same_job_where_the_simd_resizer_is_absent(monkeypatch, shape, resample):
    sizes = ResizeSettings((24, 64, 200, "native"), "png", 100, resample, shape)
    images = [png(1, (157, 93)), encoded(drawn(2, (1300, 901)).convert("L")), jpeg(3, (50, 61))]
    usual = [run(data, sizes).resized for data in images]

    monkeypatch.setattr("prep_ops.imaging.resample.simd", None)

    for data, expected in zip(images, usual, strict=True):
        assert min(map(psnr, run(data, sizes).resized, expected)) > 40
