"""The peers' pairs of copies in each folder, as JSON. It runs in their own environment."""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import imagehash
import numpy as np
import pdqhash
from cleanvision import Imagelab
from PIL import Image

Pairs = list[tuple[str, str]]


def _within(hashes: dict[str, np.ndarray], bits: int) -> Pairs:
    return [(a, b) for a, b in itertools.combinations(hashes, 2) if (hashes[a] != hashes[b]).sum() <= bits]


def _pairs(folder: Path) -> Iterator[tuple[str, Pairs]]:
    images = {path.name: Image.open(path).convert("RGB") for path in sorted(folder.iterdir())}
    yield "ImageHash, pHash within 10", _within({name: imagehash.phash(each).hash for name, each in images.items()}, 10)
    yield (
        "pdqhash, within 31",
        _within({name: pdqhash.compute(np.asarray(each))[0] for name, each in images.items()}, 31),
    )
    with contextlib.redirect_stdout(sys.stderr):
        lab = Imagelab(data_path=str(folder), verbose=False)
        lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, n_jobs=1, verbose=False)
    groups = (group for kind in ("near_duplicates", "exact_duplicates") for group in lab.info[kind]["sets"])
    yield "cleanvision", [(Path(a).name, Path(b).name) for group in groups for a, b in itertools.combinations(group, 2)]


if __name__ == "__main__":
    print(json.dumps({Path(folder).name: dict(_pairs(Path(folder))) for folder in sys.argv[1:]}))
