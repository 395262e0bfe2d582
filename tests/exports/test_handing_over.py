"""What others get: typed columns, the data card, the credits, kohya's folder, and the Hub."""

import base64
import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import datasets
import pytest
from huggingface_hub import DatasetCard

from prep_ops.exports import imagefolder
from tests.support.functions import Functions, own
from tests.support.listing import listed  # noqa: F401
from tests.support.pictures import jpeg
from tests.support.project import ROOT, Project
from tests.support.web import Handler

CODE = """
def recap(images, prompt):
    return [f"{prompt}!"] * len(images)

def turned(images):
    return [image.rotate(180) for image in images]
"""


@pytest.fixture
def built(project, listed):  # noqa: F811
    listed(
        caption=["a {big|small} cat", "b", "c", "d", ""],
        Licence=["CC BY 4.0", "CC-BY-NC-4.0", "CC BY 4.0", "<b>|[x](y)", "CC BY 4.0"],
        Author=["=1+1", "b", "c", "d", "e"],
        score=[0.5, 0.25, 0.75, 0.1, 1],
        votes=[1, 2, 3, "", 5],
        old_file_name=list("vwxyz"),
        set=["train", "train", "train", "test", "train"],
    )
    Functions(project, CODE)
    project.configure(
        source=project.settings["source"] | {"split_column": "set"},
        license="CC-BY-4.0",
        filters={"min_text_length": 1, "where": {"fair": "coalesce(score, 0) < 0.7"}},
        signals={"recap": own("recap", arguments={"prompt": "Describe it"})},
        edits=[{"call": "own:turned"}],
    ).build()
    return project


def exported(project, format, *options):
    project.run("export", project.name, "--format", format, "--out", out := project.folder / format, *options)
    return out


@pytest.mark.scenario
@pytest.mark.parametrize("format", ["parquet", "imagefolder"])
def test_own_columns_and_signals_are_real_columns(built, format):
    data = datasets.load_dataset(str(exported(built, format)), cache_dir=str(built.folder / "hf"))

    train = data["train"].to_dict()
    assert (train["score"], train["recap"], train["author"]) == ([0.5, 0.25], ["Describe it!"] * 2, ["=1+1", "b"])
    assert (data["train"].features["score"].dtype, len(data["test"]), train["id"][0]) == (
        "float64",
        1,
        built.index()[0]["id"],
    )
    assert train.get("votes") == ([1, 2] if format == "parquet" else None) and '"votes"' in train["meta"][0]


def test_a_column_that_starts_with_nulls_does_not_break_an_imagefolder(project, listed, monkeypatch):  # noqa: F811
    listed(note=["", "", "late"], count=["", "", "1"])
    project.build()
    monkeypatch.setattr(imagefolder, "_BYTES_THAT_SET_THE_TYPES", 1)

    lines = map(json.loads, (exported(project, "imagefolder") / "train/metadata.jsonl").read_text().splitlines())

    assert [(line["note"], "count" in line) for line in lines] == [("", False), ("", False), ("late", False)]


@pytest.mark.scenario
def test_the_card_tells_how_it_was_made_and_each_picture_is_credited(built):
    child = Project(built.folder, "child").configure(source={"kind": "corpora", "from": ["cats"]}, sample={"count": 3})
    child.build()

    card = DatasetCard.load((out := exported(child, "parquet")) / "README.md")

    assert (card.data.license, card.data.license_name, card.data.size_categories) == ("other", "several", ["n<1K"])
    for line in (
        "## How its parent cats was made",
        "| urls | ` list.csv ` |",
        "| min_text_length | 1 | 1 |",
        "| fair | ` coalesce(score, 0) < 0.7 ` | 1 |",
        '| recap | ` python, own:recap ` | ` {"arguments": {"prompt": "Describe it"}} ` |',
        "| ` own:turned ` |",
        "## Licence\n\nCC-BY-4.0\n",
        "| CC-BY-NC-4.0 | 1 |",
        r"| ` <b>\|[x](y) ` | 1 |",
    ):
        assert line in card.text
    assert str(built.folder) not in card.text
    credits = list(csv.DictReader((out / "attribution.csv").read_text("utf-8-sig").splitlines()))
    assert [(each["author"], each["license"]) for each in credits[:2]] == [
        ("'=1+1", "CC BY 4.0"),
        ("b", "CC-BY-NC-4.0"),
    ]
    assert [each["ref"] for each in credits] == child.release().to_arrow()["ref"].to_pylist()


@pytest.mark.scenario
def test_kohya_gets_the_training_pictures_with_their_captions_or_classes(built):
    settings = tomllib.loads((exported(built, "kohya", "--size", 16) / "dataset.toml").read_text())

    (dataset,) = settings["datasets"]
    folder = Path(dataset["subsets"][0]["image_dir"])
    captions = sorted(
        path.with_suffix(settings["general"]["caption_extension"]).read_text() for path in folder.glob("*.jpg")
    )
    assert (captions, dataset["resolution"], dataset["enable_bucket"]) == (["a {{big|small}} cat", "b"], 16, True)
    other = Project(built.folder / "other", "pets").configure(source={"kind": "folder", "path": "."}, license="MIT")
    other.write("dog/1.jpg", jpeg(1)), other.write("cat/2.jpg", jpeg(2))
    other.build()
    out = exported(other, "kohya")
    assert sorted(path.read_text() for path in out.glob("train/*.txt")) == ["cat", "dog"]
    assert DatasetCard.load(out / "README.md").data.license == "mit" and not (out / "attribution.csv").exists()


@pytest.mark.slow
def test_the_manual_s_command_uploads_a_data_set_that_loads(built, site):
    received = built.folder / "received"

    class Hub(Handler):
        def do_GET(self):
            self.reply(200, b"[]" if "/tree/" in self.path else b'{"id": "org/cats", "siblings": []}')

        def do_POST(self):
            body, answer = (
                self.rfile.read(int(self.headers["Content-Length"])),
                {"url": f"{site.url}/datasets/org/cats"},
            )
            if "/preupload/" in self.path:
                files = json.loads(body)["files"]
                answer = {
                    "files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]
                }
            elif "/commit/" in self.path:
                for file in (each["value"] for each in map(json.loads, body.splitlines()) if each["key"] == "file"):
                    built.write(f"received/{file['path']}", base64.b64decode(file["content"]))
                answer = {"commitUrl": f"{answer['url']}/commit/{'0' * 40}", "commitOid": "0" * 40}
            self.reply(200, json.dumps(answer).encode())

    site.RequestHandlerClass = Hub
    built.run("export", "cats", "--format", "parquet", "--out", built.folder / "cats-parquet")
    program, *words = shlex.split(re.search("^hf upload .*", (ROOT / "docs/exports.md").read_text(), re.MULTILINE)[0])
    environment = {"HF_ENDPOINT": site.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "testing", "HF_HUB_DISABLE_XET": "1"}
    environment["HF_HUB_DISABLE_UPDATE_CHECK"] = "1"

    subprocess.run(
        [Path(sys.executable).with_name(program), *words],
        cwd=built.folder,
        env=os.environ | environment,
        check=True,
        timeout=100,
    )

    data = datasets.load_dataset(str(received), cache_dir=str(built.folder / "hf"))
    assert (data.num_rows, data["train"][0]["image"].size) == ({"train": 2, "test": 1}, (40, 30))
