"""`make screenshots`: the manual's pictures, from a running Airflow.

The photographs come with scikit-image. Those that are used here are under CC0, or have no known copyright.
"""

import tempfile
from pathlib import Path

from PIL import Image, ImageFilter
from skimage import data as photographs

from tests.support.chromium import chromium_page, log_in
from tests.support.deployment import Deployment
from tests.support.pictures import encoded
from tests.support.project import ROOT
from tests.support.web import Site

CAPTIONS = {
    "chelsea": "A tabby cat, close up",
    "coffee": "A cup of espresso on a red saucer",
    "rocket": "A rocket on its launch pad at dusk",
    "astronaut": "An astronaut in an orange flight suit",
    "hubble_deep_field": "Distant galaxies",
    "camera": "A man with a camera on a tripod",
    "coins": "Rows of old coins",
    "retina": "The retina of a left eye",
    "brick": "A brick wall",
    "clock": "A wall clock, blurred by motion",
    "grass": "Grass from above",
    "gravel": "Gravel from above",
}


def rows_on(site):
    """Each photograph, then a more or less blurred detail of each, a few small copies, and two dead links."""
    whole = {text: Image.fromarray(getattr(photographs, name)()) for name, text in CAPTIONS.items()}
    pictures = list(whole.items())
    for at, (text, image) in enumerate(whole.items()):
        detail = image.crop((image.width // 4, image.height // 4, image.width * 3 // 4, image.height * 3 // 4))
        pictures.append((f"{text}: a detail", detail.filter(ImageFilter.GaussianBlur(3 - at % 6 * 0.5))))
    pictures += [(text, image.reduce(2)) for text, image in pictures[:3]]
    rows = [(site.add(f"/{at}.jpg", encoded(image, quality=92)), text) for at, (text, image) in enumerate(pictures)]
    return rows + [(f"{site.url}/gone-{at}.jpg", "A dead link") for at in range(2)]


def take(airflow, page, release):
    def save(name, what=page):
        page.wait_for_timeout(1000)
        what.screenshot(path=ROOT / "docs/images" / name, animations="disabled")

    log_in(airflow, page)
    page.set_viewport_size({"width": 1200, "height": 1500})
    page.goto(f"{airflow.url}/dags/corpus_photos")
    page.get_by_test_id("trigger-dag-button").click()
    page.get_by_text("As-of date").first.wait_for()
    save("form.png", page.get_by_role("dialog"))

    page.set_viewport_size({"width": 1200, "height": 960})
    home = f"{airflow.url}/prep-ops/corpora/photos/builds/{release}"
    views = {"release.png": "", "gallery.jpg": "/gallery", "threshold.jpg": "/threshold?by=looks.sharpness"}
    for name, address in views.items():
        page.goto(home + address)
        save(name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Site() as site, Deployment(Path(folder)) as airflow:
        settings = {"signals": {"looks": {"kind": "quality"}}, "dedupe": "near", "resized": {"sizes": [256]}}
        project = airflow.project("photos", **settings, shards=None)
        project.write_list(rows_on(site), "photos.tsv")
        release = project.build()["release"]
        airflow.start("corpus_photos")
        with chromium_page() as page:
            take(airflow, page, release)
