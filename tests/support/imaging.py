"""One image through the pipeline, in this process."""

from prep_ops.imaging.pipeline import process
from prep_ops.imaging.settings import DecodeSettings, Recipe, ResizeSettings

NATIVE = ResizeSettings(("native",), format="png")


def run(data, resize=NATIVE, crop=None, **decoding):
    return process(data, [crop], Recipe(DecodeSettings(**decoding), resize, convert=True))[0]
