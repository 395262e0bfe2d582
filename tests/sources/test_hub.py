"""Data sets on the Hugging Face Hub."""

import io
import json
import resource
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_ops import InputError
from tests.support.hub import publish
from tests.support.pictures import jpeg
from tests.support.project import COMMAND


@pytest.fixture(autouse=True)
def hub(project, site, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    project.configure(source={"kind": "dataset", "dataset": "org/set"})


def parquet(*numbers, **columns):
    images = [{"bytes": jpeg(number), "path": None} for number in numbers]
    pq.write_table(pa.table({"image": images} | (columns or {"text": list(map(str, numbers))})), out := io.BytesIO())
    return out.getvalue()


def train_files(count):
    return {f"data/train-{at:05}-of-{count:05}.parquet": parquet(2 * at, 2 * at + 1) for at in range(count)}


def files_asked_for(site):
    return sorted({path.rpartition("/")[2] for path in site.take_requests() if "/resolve/" in path})


def test_every_page_of_the_tree_is_read_and_a_new_commit_fetches_only_what_changed(project, site):
    publish(site, "org/set", files := train_files(5))
    assert (project.build()["rows"]["kept"], len(files_asked_for(site))) == (10, 5)

    publish(site, "org/set", files | {"README.md": b"An edit"}, commit="beef")
    assert (project.build()["published"], files_asked_for(site)) == (False, [])

    publish(site, "org/set", files | {(last := max(files)): parquet(8, 9, 10)}, commit="cafe")
    assert (project.build()["rows"]["kept"], files_asked_for(site)) == (11, [last.removeprefix("data/")])


@pytest.mark.parametrize("name", ["train.parquet", "train.csv"])
def test_a_download_is_checked_against_the_tree_s_hash(project, site, name):
    publish(site, "org/set", {name: parquet(1)})
    site.add(f"/datasets/org/set/resolve/c0ffee/{name}", parquet(2))

    error = project.configure(source={"kind": "urls", "dataset": "org/set"}).build(status=3)["error"]

    assert "but the published one is" in error


def test_a_trial_reads_only_the_files_that_it_needs(project, site):
    publish(site, "org/set", train_files(12))

    assert project.configure(limit=2).json("plan", project.spec)["rows"]["source"] == 2
    assert len(files_asked_for(site)) <= 2
    assert project.configure(limit=3).build()["rows"]["kept"] == 3
    assert len(files_asked_for(site)) <= 2


@pytest.mark.scenario
def test_many_files_need_few_open_ones(project, site):
    publish(site, "org/set", {f"train-{at:03}.csv": f"url\n{site.url}/{at}.jpg\n".encode() for at in range(90)})
    project.configure(source={"kind": "urls", "dataset": "org/set"})

    said = subprocess.check_output(
        [*COMMAND, "plan", project.spec, "--store", project.store, "--json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )

    assert json.loads(said)["rows"]["source"] == 90


def test_the_hub_s_own_conversion_has_configs_and_splits_in_its_folders(project, site):
    names = ["en/train/0000.parquet", "en/test/0000.parquet", "fr/partial-train/0000.parquet"]
    publish(site, "org/set", {name: parquet(at) for at, name in enumerate(names)}, revision="refs/convert/parquet")
    source = {"kind": "dataset", "dataset": "org/set@refs/convert/parquet"}

    with pytest.raises(InputError, match="one of: en, fr"):
        project.rows(**source)
    assert sorted((row.text, row.split) for row in project.rows(**source, config="en")) == [
        ("0", "train"),
        ("1", "test"),
    ]
    assert "5 GB" not in str(project.source.warnings)
    assert [(row.text, row.split) for row in project.rows(**source, config="fr")] == [("2", "train")]
    assert "fr/partial-train has only the first 5 GB" in str(project.source.warnings)


def test_wit_base_gives_its_captions_and_leaves_its_vectors_out(project, site):
    features = {"language": ["en", "fr"], "caption_reference_description": ["a", None]}
    columns = {"embedding": [[0.5] * 2048], "caption_attribution_description": ["A cup"], "wit_features": [features]}
    publish(site, "org/set", {"data/train-0.parquet": parquet(1, **columns)})

    (row,) = project.rows()

    assert (row.text, row.meta.keys() & columns.keys()) == ("A cup", {"wit_features"})
    assert "'embedding' holds vectors" in project.source.warnings[0]


@pytest.mark.parametrize(
    ("code", "words"), [("GatedRepo", "accept its terms"), (None, "has no such name, or it is private")]
)
def test_only_a_gated_data_set_is_called_gated(project, site, code, words):
    site.add("/api/datasets/org/set/revision/main", lambda request: request.reply(401, X_Error_Code=code))

    error = project.build(status=2)["error"]

    assert words in error and ("gated" in error) == bool(code)
