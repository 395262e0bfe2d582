"""A store of format 1, which every later version must open. Never make it again; add one for each new format.

It has drawn pictures as of two dates, a pin and a takedown. `format-1.json` says what it holds.
"""

import json
import shutil
from pathlib import Path

import pytest

from prep_ops import CheckError
from prep_ops.torch import CaptionDataset
from tests.support.damage import flip, stored_files
from tests.support.pictures import drawn, pixels, psnr, resized_by_pillow
from tests.support.project import Project
from tests.support.shared import shared

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "format-1.json").read_text())


@shared
def old(project):
    shutil.unpack_archive(HERE / "format-1.zip", project.folder)
    project.run("migrate")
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


def test_a_build_goes_on_from_it_without_fetching_or_lifting_the_takedown(old):
    before = old.release()

    result = old.json("build", old.folder / "offline.yaml", "--date", max(EXPECTED))

    assert (result["content_digest"], result["work"]["fetched"]) == (before.content_digest, 0)
    assert old.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["retired"]
    assert old.release(min(EXPECTED)).id == EXPECTED[min(EXPECTED)]["release"]["id"]
    for date in EXPECTED:
        old.run("verify", f"cats@{date}")


def test_a_child_with_signals_can_be_made_from_it(old):
    settings = {"source": {"kind": "corpora", "from": ["cats"]}, "signals": {"looks": {"kind": "quality"}}}
    child = Project(old.folder, "child").configure(resized={"sizes": [16], "format": "png"}, **settings)

    work = child.build()["work"]

    kept = [line for line in child.index() if line["fate"] == "kept"]
    assert [line["text"] for line in kept] == [row[1] for row in EXPECTED[max(EXPECTED)]["rows"]]
    assert all(0 < line["looks"]["brightness"] < 1 for line in kept)
    assert (work["fetched"], work["resized"]) == (0, 0)
    child.run("verify", "child")


def test_its_resized_pictures_are_checked_too(old):
    for path in stored_files(old.store)["columns"]:
        flip(path)

    with pytest.raises(CheckError, match=r"\.pack is damaged"):
        list(CaptionDataset(old.release(), "train", 16))


@pytest.mark.slow_cases
@pytest.mark.parametrize("kind", ["latest.json", "releases", "tombstones", "records/pack", "tables/ledger", "columns"])
def test_it_is_repaired_purged_and_pulled_with_every_other_row_as_it_was(old, kind):
    def kept(date):
        return [[line[name] for name in ("id", "text", "label", "split")] for line in old.index(date) if line["split"]]

    old.run("gc", "cats")
    flip(max(stored_files(old.store)[kind], key=lambda path: (path.stat().st_size, path.name)), 700)
    assert old.json("verify", "cats", "--repair", status=1)["lost"] == []

    old.run("takedown", "cats", "http://127.0.0.1:46683/8", "--purge")

    for date, expected in EXPECTED.items():
        assert kept(date) == [row for row in expected["rows"] if row[1] != "picture 8"]
    old.run("pull", "cats", "--to", old.folder / "copy")
    for store in (old.store, str(old.folder / "copy")):
        old.run("verify", "cats", "--all", store=store)
