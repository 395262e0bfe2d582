"""A store of format 2, which every later version must open. Never make it again; add one for each new format.

`cats` has two dates, a pin, a takedown and a near-duplicate. `both` is its union with `dogs`, and `birds` keeps
shrunk pictures. All have signals. `format-2.json` says what they hold.
"""

import json
import shutil
from pathlib import Path

import pytest

import prep_ops
from prep_ops.torch import CaptionDataset
from tests.support.pictures import drawn, psnr, resized_by_pillow
from tests.support.project import Project
from tests.support.shared import shared

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "format-2.json").read_text())
DATE = "2026-05-02"


@shared
def old(project):
    shutil.unpack_archive(HERE / "format-2.zip", project.folder)
    project.run("migrate")
    return project


def kept_rows(release):
    lines = (line for batch in release.index() for line in batch.to_pylist() if line["fate"] == "kept")
    return [[line["id"], line["text"], line["split"], line["red"], line["looks"]["brightness"]] for line in lines]


@pytest.mark.slow_cases
@pytest.mark.parametrize("ref", EXPECTED)
def test_each_release_reads_whole(old, ref):
    expected, release = EXPECTED[ref], prep_ops.open_release(ref, old.store)

    old.run("verify", ref)

    assert {name: getattr(release, name) for name in expected["release"]} == expected["release"]
    assert kept_rows(release) == expected["rows"]
    tables = release.to_datasets()
    for split in release.splits:
        rows = [row for row in expected["rows"] if row[2] == split]
        originals = {row["text"]: row["image"] for row in tables[split]}
        for (_, text, _, red, _), item in zip(rows, CaptionDataset(release, split, 16), strict=True):
            picture = drawn(int(text.split()[-1]))
            assert item["red"] == red
            assert psnr(item["image"].permute(1, 2, 0), resized_by_pillow(picture, 16)) > 30
            assert psnr(originals[text], picture) > 30


@pytest.mark.scenario
def test_builds_and_upkeep_go_on_from_it_with_nothing_fetched_again(old):
    for ref in (f"cats@{DATE}", "dogs", "birds", "both"):
        result = old.json("build", old.folder / f"{ref.partition('@')[0]}.yaml", "--date", DATE)

        assert result["content_digest"] == EXPECTED[ref]["release"]["content_digest"]
        assert result["work"]["fetched"] == 0
    old.run("gc", "--all", "--keep-last", 1, "--keep-days", 0)
    for ref, expected in EXPECTED.items():
        old.run("verify", ref)
        assert kept_rows(prep_ops.open_release(ref, old.store)) == expected["rows"]


@pytest.mark.scenario
def test_a_takedown_in_a_parent_still_reaches_the_union(old):
    both = Project(old.folder, "both")
    gone = next(line for line in both.index() if line["text"] == "picture 10")

    old.run("takedown", "dogs", gone["sha256"], "--purge")

    assert kept_rows(both.release()) == [row for row in EXPECTED["both"]["rows"] if row[1] != "picture 10"]
