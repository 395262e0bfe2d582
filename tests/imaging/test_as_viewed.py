"""Pictures come out as a viewer shows them, and what is no picture is counted."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw

from tests.support.imaging import run
from tests.support.pictures import drawn, encoded, jpeg, pixels
from tests.support.web import redirect

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Its red and blue change places.
SWAPPED = SRGB.replace(b"rXYZ", b"\0XYZ").replace(b"bXYZ", b"rXYZ").replace(b"\0XYZ", b"bXYZ")


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff"])
def test_a_profile_is_applied_unless_it_is_srgb(format):
    red = Image.new("RGB", (32, 32), (200, 20, 20))

    swapped, usual = (run(encoded(red, format, icc_profile=profile)) for profile in (SWAPPED, SRGB))

    for data in (swapped.converted, swapped.resized[0]):
        assert np.abs(pixels(data) - (20, 20, 200)).max() <= 4
        assert "icc_profile" not in Image.open(io.BytesIO(data)).info
    assert usual.converted is None
    shrunk = run(encoded(red, format, icc_profile=SWAPPED), keep="shrunk", short_side=16)
    for data in (shrunk.converted, shrunk.resized[0]):
        assert np.abs(pixels(data) - (20, 20, 200)).max() <= 4
    left = run(encoded(red, format, icc_profile=SWAPPED), to_srgb=False)
    assert left.converted is None and np.abs(pixels(left.resized[0]) - (200, 20, 20)).max() <= 4


@pytest.mark.parametrize(("top", "stray"), [(3000, 65535), (4095, 4096), (1.0, 40.0), (1.0, -0.5)])
def test_one_pixel_does_not_change_a_deep_picture_s_tone(top, stray):
    samples = np.linspace(0, top, 64 * 64).reshape(64, 64).astype(np.float32 if top == 1 else np.uint16)
    (spotted := samples.copy())[32, 32] = stray

    clean, hot = (pixels(run(encoded(Image.fromarray(each), "tiff")).converted) for each in (samples, spotted))

    assert np.median(np.abs(clean - hot)) <= 1 and clean.max() == 255


@pytest.mark.parametrize(
    ("ink", "outline", "ground"), [("white", None, 128), ("white", "black", 255), ("red", None, 255)]
)
def test_a_drawing_on_a_transparent_ground_stays_visible(ink, outline, ground):
    ImageDraw.Draw(image := Image.new("RGBA", (64, 64))).ellipse((10, 10, 54, 54), ink, outline, 2)

    shown = pixels(run(encoded(image, "png")).converted)

    assert shown[0, 0].tolist() == [ground] * 3 and np.ptp(shown) > 100


def test_what_is_no_picture_is_dropped():
    preview = encoded(drawn(1), "tiff", tiffinfo={254: 1})
    dng = encoded(drawn(1), "tiff", tiffinfo={50706: struct.pack("4B", 1, 4, 0, 0)})
    empty = [encoded(Image.new("RGB", (1, 1)), format) for format in ("gif", "png")]
    empty.append(encoded(Image.new("RGBA", (50, 50)), "png"))

    assert [run(data).reason for data in (preview, dng, *empty)] == ["undecodable"] * 2 + ["placeholder"] * 3


def test_a_host_s_picture_for_dead_links_is_dropped_and_replaces_nothing(project, site):
    project.configure(gates={"min_yield": 0}).serve(site, range(10))
    site.routes |= {f"/{number}.jpg": jpeg(99) for number in range(5)}
    site.routes["/5.jpg"] = redirect(site.add("/no-image.png", jpeg(98)))
    project.build()
    assert project.fates() == ["placeholder"] * 6 + ["kept"] * 4

    site.routes |= {"/6.jpg": jpeg(99), "/7.jpg": jpeg(97), "/8.jpg": jpeg(97), "/9.jpg": jpeg(96)}
    project.build("--refetch")
    assert project.images() == [jpeg(6), jpeg(7), jpeg(8), jpeg(96)]

    project.configure(filters={"placeholder_after": None}).build("--force")
    assert project.fates()[:5] == ["kept"] * 5


def test_one_product_under_many_urls_is_no_placeholder(project, site):
    project.write_list((site.add(f"/shirt.jpg?size={size}", jpeg(1)), "a blue shirt") for size in range(6))

    assert project.build()["rows"]["dropped"] == {}
