"""A store of format 1, which every later version must open. Never make it again; add one for each new format.

It has drawn pictures as of two dates, a pin and a takedown. `format-1.json` says what it holds.
"""

import json
import shutil
from pathlib import Path

import pytest

from prep_ops.torch import CaptionDataset
from tests.support.pictures import drawn, pixels, psnr, resized_by_pillow

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "format-1.json").read_text())


@pytest.fixture
def old(project):
    shutil.unpack_archive(HERE / "format-1.zip", project.folder)
    return project


@pytest.mark.parametrize("date", EXPECTED)
def test_each_release_reads_whole(old, date):
    expected, release = EXPECTED[date], old.release(date)
    kept = [line for line in old.index(date) if line["fate"] == "kept"]

    old.run("verify", f"cats@{date}")

    assert {name: getattr(release, name) for name in expected["release"]} == expected["release"]
    assert [[line[name] for name in ("id", "text", "label", "split")] for line in kept] == expected["rows"]
    shards = release.to_datasets()
    for split in release.splits:
        seeds = [int(line["text"].split()[-1]) for line in kept if line["split"] == split]
        resized = [item["image"].permute(1, 2, 0) for item in CaptionDataset(release, split, 16)]
        originals = {row["text"]: row["image"] for row in shards[split]}
        for seed, small in zip(seeds, resized, strict=True):
            assert psnr(small, resized_by_pillow(drawn(seed), 16)) > 35
            assert psnr(originals[f"picture {seed}"], pixels(drawn(seed))) > 35


def test_a_build_goes_on_from_it_without_fetching_resizing_or_lifting_the_takedown(old):
    before = old.release()

    result = old.json("build", old.folder / "offline.yaml", "--date", max(EXPECTED))

    assert (result["content_digest"], result["published"]) == (before.content_digest, False)
    assert (result["work"]["fetched"], result["work"]["resized"]) == (0, 0)
    assert old.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["retired"]
    assert old.release(min(EXPECTED)).id == EXPECTED[min(EXPECTED)]["release"]["id"]
    for date in EXPECTED:
        old.run("verify", f"cats@{date}")
