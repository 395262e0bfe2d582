"""A small corpus with something for every view: rules, signals, copies, a leak, classes and a dead link."""

import csv
import hashlib
import io

from PIL import ImageFilter

from tests.support.pictures import encoded, scene

SETTINGS = {
    "source": {"kind": "urls", "label_column": "kind"},
    "signals": {"looks": {"kind": "quality"}},
    "filters": {"where": {"safe": "punsafe < 0.5", "wide": "width > 100 OR looks IS NULL"}},
    "dedupe": "near",
    "exclude": ["blocked.txt", {"like": "benchmarks/"}],
    "resized": {"sizes": [16, 64]},
}
# By position. Those before them are kept.
UNSAFE, NO_SCORE, NARROW, SMALL_COPY, SAME_BYTES, LEAK, BLOCKED, DEAD = range(8, 16)


def write_curated(project, site, kept=8, draw=scene):
    """Gives each row's URL and image. With more than eight kept rows, the rest come last."""
    pictures = [draw(number) for number in range(max(kept, 8) + 8)]
    for number in range(len(pictures)):
        pictures[number] = pictures[number].filter(ImageFilter.GaussianBlur(number % 8 / 4))
    pictures[NARROW] = pictures[NARROW].resize((90, 90))
    pictures[SMALL_COPY], pictures[SAME_BYTES] = pictures[0].resize((160, 120)), pictures[0]
    images = [encoded(picture, quality=92) for picture in pictures]
    urls = [site.add(f"/{at}.jpg", data) if at != DEAD else f"{site.url}/dead.jpg" for at, data in enumerate(images)]
    scores = {UNSAFE: 0.9, NO_SCORE: ""}
    rows = [(url, f"picture {at}", ("cat", "dog")[at % 3 == 0], scores.get(at, 0.1)) for at, url in enumerate(urls)]
    csv.writer(text := io.StringIO()).writerows([("url", "caption", "kind", "punsafe"), *rows])
    project.write(f"{project.name}.csv", text.getvalue())
    project.write("blocked.txt", hashlib.sha256(images[BLOCKED]).hexdigest())
    project.write("benchmarks/exam.png", encoded(pictures[LEAK].resize((200, 150)), "png"))
    project.configure(**SETTINGS | {"source": SETTINGS["source"] | {"path": f"{project.name}.csv"}})
    return urls, images
