"""`prep_ops.build` and its neighbours."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import ImageOps

import prep_ops
from prep_ops.airflow import corpus_tasks
from tests.support.functions import wide
from tests.support.pictures import jpeg
from tests.support.project import Project

USUAL = {"name": "cats", "resized": {"sizes": [16]}, "download": {"allow_private_hosts": True}}


@pytest.fixture(autouse=True)
def here(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PREP_OPS_STORE", project.store)


def test_a_path_a_mapping_and_a_spec_give_what_the_commands_print(project, site):
    project.serve(site, range(3))
    planned = prep_ops.plan(project.spec)
    assert (planned.model_dump(), planned.release, planned.rows.undecided) == (
        project.json("plan", project.spec),
        None,
        3,
    )

    built = prep_ops.build(project.settings | {"source": {"kind": "urls", "path": Path("list.tsv")}}, workers=1)

    assert (built.published, built.work["fetched"], len(built.release)) == (True, 3, 3)
    again = prep_ops.build(prep_ops.Spec(**project.settings), Path(project.store))
    assert (again.published, again.release.id, prep_ops.plan(project.spec).release.id) == (
        False,
        *[built.release_id] * 2,
    )
    assert str(again).splitlines()[:3] == project.run("build", project.spec).stdout.splitlines()[:3]


def test_a_refusal_raises_with_its_report(project, site):
    project.serve(site, range(4))
    project.build()
    project.serve(site, range(1))

    for function in (prep_ops.plan, prep_ops.build):
        with pytest.raises(prep_ops.RefusedError, match="max_shrink") as caught:
            function(project.spec)
        assert caught.value.report.rows.kept == 1
    assert len(prep_ops.build(project.spec, force=True).release) == 1
    with pytest.raises(prep_ops.InputError, match="did you mean 'source'"):
        prep_ops.build({"name": "cats", "sauce": {}})


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table], ids=["pandas", "polars", "lazy", "arrow"]
)
def test_a_table_of_urls_is_a_source_and_keeps_its_types(site, make):
    urls = [site.add(f"/{at}", jpeg(at)) for at in range(2)]
    own = {"zip": ["10115", "20095"], "score": [0.5, None], "tags": [["a"], []], "is_new": [True, False]}
    spec = USUAL | {"source": make({"URL": urls, "caption": ["a", "b"], "label": ["dog", "cat"], **own})}

    rows = prep_ops.build(spec, workers=1).release.to_arrow()

    assert rows.select(["text", "class", *own]).to_pydict() == {"text": ["a", "b"], "class": ["dog", "cat"], **own}
    assert not prep_ops.build(spec).published and len(site.take_requests()) == 2


def test_a_table_may_hold_paths_or_bytes(project):
    paths = [str(project.write("far/0.jpg", jpeg(0))), "1.jpg", None]
    project.write("1.jpg", jpeg(1))
    columns = {"words": ["a", "b", "c"], "version": [7, 8, 9], "url": ["see the shop"] * 3}
    spec = USUAL | {"gates": {"min_yield": 0}}

    for name, pictures in (("file_name", paths), ("image", [jpeg(0), jpeg(1), None])):
        source = {"path": pd.DataFrame({name: pictures, **columns}), "text_column": "words"}
        report = prep_ops.build(spec | {"name": name, "source": source}, workers=1)
        rows = report.release.to_pandas()
        assert (list(rows.text), list(rows.source_version), report.rows.dropped) == (["a", "b"], [7, 8], {"bad_row": 1})
    with pytest.raises(prep_ops.InputError, match="no column called url, path or image; it has words"):
        prep_ops.build(spec | {"source": pd.DataFrame(columns)})


CELL = """
def wider(images):
    return [helper(image) for image in images]

def helper(image):
    return image.width + MORE
"""


@pytest.mark.scenario
def test_a_cell_s_function_is_computed_once_and_again_when_what_it_uses_changes():
    def built(more, first_lines=""):
        exec(compile(first_lines + CELL, "<cell>", "exec"), cell := {"__name__": "__main__", "MORE": more})
        signals = {"wider": cell["wider"], "twice": lambda wider: [2 * each for each in wider]}
        edits = [lambda images: list(map(ImageOps.invert, images))]
        source = pa.table({"image": [wide(40), wide(50)]})
        return prep_ops.build(
            USUAL | {"source": source, "signals": signals, "edits": edits, "filters": {"where": {"big": "twice > 0"}}}
        )

    assert built(1).release.to_arrow()["twice"].to_pylist() == [82, 102]
    assert built(1, "# The same, further down.\n").work["measured"] == 0
    assert built(2).release.to_arrow()["twice"].to_pylist() == [84, 104]


def test_a_spec_with_objects_says_why_it_is_no_dag_and_no_file(project):
    spec = USUAL | {"source": pa.table({"image": [jpeg(0)]})}
    with pytest.raises(prep_ops.InputError, match=r"source is a table in this process's memory.*cannot be a DAG"):
        corpus_tasks(spec)
    with pytest.raises(prep_ops.InputError, match=r"signals\.size is a function"):
        corpus_tasks(project.settings | {"signals": {"size": len}})
    stream = (each for each in ())
    with pytest.raises(prep_ops.InputError, match="cannot be sent there"):
        prep_ops.build(spec | {"signals": {"odd": lambda images: list(stream)}})

    prep_ops.build(spec)

    project.write("again.yaml", project.run("spec", "cats").stdout)
    assert "given to prep_ops.build as an object" in project.run("build", "again.yaml", status=2).stderr


def test_export_takedown_and_gc(project, site):
    rows = project.serve(site, range(3))
    release = prep_ops.build(project.spec, workers=1).release

    taken = prep_ops.takedown("cats", rows[0][0])
    exported = prep_ops.export(release, "imagefolder", Path("out"), size=16)

    assert (len(taken.release), taken.rows_taken_down, exported.out) == (2, 1, str(project.folder / "out"))
    assert len(list(Path("out/train").glob("*.jpg"))) == 2
    assert prep_ops.gc("cats", keep_last=1, keep_days=0).retired == [release.id]
    with pytest.raises(prep_ops.InputError, match="did you mean 'shuffle'"):
        prep_ops.export("cats", "parquet", "other", shufle=1)


def test_the_command_builds_a_folder_parents_first_and_goes_on_past_a_failure(project):
    def spec(name, **source):
        return Project(project.folder / "specs", name).configure(source=source, shards=None)

    project.write("specs/pictures/0.jpg", jpeg(0))
    spec("a", kind="corpora", **{"from": ["b"]}), spec("b", kind="corpora", **{"from": ["c"]})
    spec("c", kind="folder", path="pictures")
    spec("broken", kind="folder", path="absent"), spec("after", kind="corpora", **{"from": ["broken"]})

    result = project.run("build", "specs", "specs/c.yaml", "--json", status=2)

    builds = {each["name"]: each.get("error", each["published"]) for each in json.loads(result.stdout)["builds"]}
    assert [name for name, outcome in builds.items() if outcome is True] == ["c", "b", "a"]
    assert (builds["after"], "no such folder" in builds["broken"]) == ("not built, since broken failed", True)
    assert "Built 2 of 2 specs" in project.run("build", "specs/a.yaml", "specs/b.yaml").stdout
    spec("c", kind="corpora", **{"from": ["a"]})
    assert "in a cycle" in project.run("build", "specs", status=2).stderr
