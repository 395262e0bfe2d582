import json
import subprocess
import textwrap

import pytest

from prep_ops.airflow import corpus_dag
from tests.support.pictures import jpeg
from tests.support.project import COMMAND, files_in
from tests.support.s3 import put


def use(project, code, **arguments):
    project.write("shop.py", textwrap.dedent(code))
    return project.configure(source={"kind": "python", "call": "shop:rows", "arguments": arguments})


def with_rows(project, rows):
    return use(project, f"def rows():\n    yield from {rows!r}")


@pytest.mark.scenario
def test_urls_files_and_bytes_are_mixed_and_unchanged_rows_cost_nothing(any_store, site, bucket):
    project = any_store.configure(part_size=4)
    project.write("near/1.jpg", jpeg(1))
    put(f"{bucket}/far/3.jpg", jpeg(3))
    rows = [
        {"url": site.add("/0.jpg", jpeg(0)), "text": "a URL", "label": "web", "price": 1.5},
        {"path": "near/1.jpg", "text": ["one", "two"], "label": "disk", "split": "val"},
        {"path": str(project.write("absolute/2.jpg", jpeg(2))), "label": "disk"},
        {"path": f"{bucket}/far/3.jpg"},
        {"bytes": jpeg(4), "text": "bytes"},
        {"url": site.add("/5.jpg", jpeg(5))},
    ]

    first = with_rows(project, rows).build()

    index = project.index()
    assert [(line["text"], line["label"], line["split"]) for line in index[:4]] == [
        ("a URL", 1, "train"),
        ("one", 0, "validation"),
        ("two", 0, "validation"),
        (None, 0, "train"),
    ]
    assert (project.release().classes, json.loads(index[0]["meta"])["price"]) == (["disk", "web"], 1.5)
    assert (project.images(), len(site.take_requests())) == ([jpeg(n) for n in (0, 2, 3, 4, 5)], 2)
    quiet = project.build()
    assert (quiet["release"], quiet["work"]["fetched"], quiet["work"]["resized"]) == (first["release"], 0, 0)
    grown = with_rows(project, [{"bytes": jpeg(6), "text": "new", "label": "web"}, *rows]).build()
    assert (grown["work"]["fetched"], grown["work"]["resized"], site.take_requests()) == (1, 1, [])
    project.run("takedown", "cats", index[5]["sha256"], "--purge")
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    assert project.build()["rows"]["dropped"] == {"taken_down": 1}
    store = project.corpus.store
    assert not any(jpeg(4) in store.read(entry.key)[0] for entry in store.entries("cats"))


def test_a_new_version_fetches_a_url_again(project, site):
    for version in (1, 2):
        with_rows(project, [{"url": site.add("/a.jpg", jpeg(version)), "version": version}]).build()
        assert project.images() == [jpeg(version)]


def test_a_row_that_makes_no_sense_is_counted(project):
    rows = [{"bytes": jpeg(0)}, "text", {}, {"bytes": "text"}, {"url": "ftp://a"}, {"bytes": b"x", "label": 1.5}]

    with_rows(project, [*rows, {"path": "gone.jpg"}]).build("--force")

    assert project.fates() == ["kept", *["bad_row"] * 5, "missing_file"]
    assert project.index()[2]["detail"] == "row 3: it has none of `url`, `path` and `bytes`"


@pytest.mark.slow_cases
@pytest.mark.parametrize(("annotation", "day"), [("", "int(date[-2:])"), (": datetime.date", "date.day")])
def test_a_parameter_named_date_makes_backfills_work(project, site, annotation, day):
    project.serve(site, range(4))
    code = f"""
        import datetime
        def rows(site, date{annotation}):
            return [{{"url": f"{{site}}/{{n}}.jpg"}} for n in range({day})]"""
    use(project, code, site=site.url)

    for date in ("2026-05-03", "2026-05-02"):
        project.build("--date", date)

    assert [project.release(at).rows["kept"] for at in (None, "2026-05-02")] == [3, 2]


def test_a_limit_stops_an_endless_source(project):
    code = f"""
        def rows():
            for n in range(10**9):
                yield {{"bytes": {jpeg(0)!r}, "text": str(n)}}"""

    assert use(project, code).configure(limit=3).build()["rows"]["kept"] == 3


@pytest.mark.parametrize(
    ("error", "status"), [("KeyError('price')", 2), ("SystemExit(0)", 2), ("ConnectionError()", 3)]
)
def test_its_exception_is_shown_with_its_own_traceback_and_changes_nothing(project, error, status):
    with_rows(project, [{"bytes": jpeg(0)}]).build()
    before = files_in(project.store)
    use(project, f"def rows():\n    yield {{'bytes': {jpeg(1)!r}}}\n    inner()\ndef inner():\n    raise {error}")

    shown = project.run("build", project.spec, status=status).stderr

    assert "error: source.call shop:rows failed:\nTraceback" in shown
    assert [line.split(", in ")[1] for line in shown.splitlines() if line.startswith("  File")] == ["rows", "inner"]
    assert files_in(project.store) | {"cats/progress/failed.json": b""} == before | {"cats/progress/failed.json": b""}


@pytest.mark.parametrize(
    ("call", "code", "message"),
    [
        ("shap:rows", "", "no module 'shap' is on the Python path or beside the spec"),
        ("shop:rows", "import no_such_library", "No module named 'no_such_library'"),
        ("shop:rows", "rows = 1", "has no function 'rows'"),
        ("shop:rows", "def rows(table): ...", "source.arguments do not fit shop:rows: missing a required argument"),
        ("shop:rows", "def rows(): ...", "must yield a mapping for each row, and returned NoneType"),
        ("shop.rows", "", "source.call: String should match pattern"),
    ],
)
def test_a_call_that_cannot_work_is_explained(project, call, code, message):
    use(project, code).configure(source={"kind": "python", "call": call})

    assert message in project.build(status=2)["error"]


@pytest.mark.scenario
def test_the_code_runs_only_in_a_build_and_like_any_other_program(project):
    code = f"""
        import atexit, pathlib, pandas
        here = pathlib.Path(__file__).parent
        (here / "imported").touch()
        atexit.register((here / "exited").touch)
        def rows():
            print("not part of the result")
            return pandas.DataFrame([{{"path": "0.jpg"}}, {{"bytes": {jpeg(1)!r}, "label": 4}}]).to_dict("records")"""
    project.write("0.jpg", jpeg(0))
    corpus_dag(use(project, code).spec)
    assert not (project.folder / "imported").exists()

    command = [*COMMAND, "build", project.spec, "--store", project.store, "--json"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["rows"]["kept"] == 2

    assert (project.folder / "exited").exists()
    (project.folder / "imported").unlink()
    project.run("takedown", "cats", project.index()[0]["id"], "--purge")
    for words in (["gc"], ["verify", "--repair"], ["pull", "--to", project.folder / "copy"]):
        project.run(*words, "cats")
    assert (project.index()[1]["label"], (project.folder / "imported").exists()) == (4, False)
