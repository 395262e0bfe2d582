"""`rows`, `show` and `spec`, and refused builds in them."""

import csv
import hashlib
import io
import json
import random
import re
import shutil
import subprocess
import zipfile

import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image

from tests.support import curated as at
from tests.support.pictures import jpeg
from tests.support.project import COMMAND, ROOT, Project, files_in

pytestmark = pytest.mark.xdist_group("curated")


def numbers(project, *flags, ref="cats"):
    return [row["row"] - 1 for row in project.json("rows", ref, *flags)["rows"]]


def test_rows_gives_the_index_in_every_format(curated, tmp_path):
    expected = [(line["id"], line["fate"], line["looks"] and line["looks"]["sharpness"]) for line in curated.index()]
    for name in ("a.csv", "a.tsv", "a.jsonl", "deep/a.parquet"):
        assert curated.json("rows", "cats", "--out", tmp_path / name)["count"] == 16
    tables = [
        curated.json("rows", "cats")["rows"],
        list(csv.DictReader((tmp_path / "a.csv").open(encoding="utf-8-sig"))),
        list(csv.DictReader((tmp_path / "a.tsv").open(encoding="utf-8-sig"), delimiter="\t")),
        list(csv.DictReader(io.StringIO(curated.run("rows", "cats", "--format", "csv").stdout))),
        list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())),
        pq.read_table(tmp_path / "deep/a.parquet").to_pylist(),
    ]

    for rows in tables:
        sharpness = [None if row["looks.sharpness"] in ("", None) else float(row["looks.sharpness"]) for row in rows]
        assert [(row["id"], row["fate"], value) for row, value in zip(rows, sharpness, strict=True)] == expected
    assert (tables[0][0]["class"], tables[0][0]["meta"]["punsafe"]) == ("dog", "0.1")
    header, *lines = curated.run("rows", "cats", "--dropped", "--limit", 2).stdout.splitlines()
    assert header.split() == ["ROW", "FATE", "SPLIT", "REFERENCE", "WHY", "CAPTION"]
    assert [line.split() for line in lines] == [
        [str(each + 1), "filtered", curated.urls[each], "safe", "picture", str(each)] for each in (8, 9)
    ]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("fate = 'duplicate'", [at.SMALL_COPY, at.SAME_BYTES]),
        ("detail = 'safe' AND punsafe IS NULL", [at.NO_SCORE]),
        ("punsafe > 0.5 OR row = 1", [0, at.UNSAFE]),
        ("label = 'dog' AND split = 'train'", [0, 3, 6]),
        ("width < 100 AND looks.sharpness >= 0 AND length(sha256) = 64", [at.NARROW]),
        ("URL LIKE '%dead%' AND caption_repeats = 1", [at.DEAD]),
        ("text = 'nothing'", []),
    ],
)
def test_where_reads_columns_as_a_rule_does(curated, where, expected):
    assert numbers(curated, "--where", where) == expected


def test_a_wrong_question_names_its_cause_and_leaves_an_earlier_file(curated, tmp_path):
    curated.run("rows", "cats", "--out", out := tmp_path / "rows.csv")
    before = files_in(tmp_path)
    for where, cause in {
        "punsave > 1": "did you mean 'punsafe'",
        "(SELECT 1 FROM read_text('x')) = 1": "a subquery is not allowed",
        "width": "not a condition",
        "file_bytes > 1": "only during a build",
        "text::INTEGER > 1": "Could not convert",
    }.items():
        assert cause in curated.run("rows", "cats", "--where", where, "--out", out, status=2).stderr
    assert files_in(tmp_path) == before
    assert "end its name with .csv" in curated.run("rows", "cats", "--out", "a.xlsx", status=2).stderr
    assert "is a folder" in curated.run("rows", "cats", "--out", tmp_path, "--format", "csv", status=2).stderr
    assert "needs a file" in curated.run("rows", "cats", "--format", "parquet", status=2).stderr


def test_any_caption_stays_text_in_a_spreadsheet_and_in_the_terminal(project, site):
    chance, url = random.Random(1), site.add("/a.jpg", jpeg(1))
    captions = ["=1+1", "-2", " @SUM(A1)", "\x1b[2J", "été"]
    captions += ["".join(chance.choices("=+-@ \t\n\r\",;'a＝", k=chance.randint(1, 5))) + "z" for _ in range(2_200)]
    project.write("list.jsonl", "".join(json.dumps({"url": url, "caption": text}) + "\n" for text in captions))
    project.configure(source={"kind": "urls", "path": "list.jsonl"}).build()
    stored = [line["text"] for line in project.index()]

    project.run("rows", "cats", "--out", out := project.folder / "rows.csv")

    cells = [row["text"] for row in csv.DictReader(out.open(encoding="utf-8-sig", newline=""))]
    assert cells[:2] == ["'=1+1", "'-2"]
    assert all(cell in (text, f"'{text}") for cell, text in zip(cells, stored, strict=True))
    assert not [cell for cell in cells if cell.lstrip()[0] in "=+-@＝" or cell[0] in "\t\r"]
    assert [row["text"] for row in project.json("rows", "cats")["rows"]] == stored
    assert "\x1b" not in project.run("rows", "cats").stdout + project.run("show", "cats", 4).stdout
    command = [*COMMAND, "rows", "cats", "--store", project.store, "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
        assert json.loads(reader.stdout.readline())["row"] == 1
        reader.stdout.close()
        assert (reader.wait(60), reader.stderr.read()) == (0, b"")


def test_show_finds_a_row_by_any_of_its_names(curated):
    line, data = curated.index()[2], curated.originals[2]
    hashes = [line["sha256"].upper(), hashlib.sha1(data).hexdigest(), f"md5:{hashlib.md5(data).hexdigest()}"]

    for name in (line["id"], line["ref"], 3, hashlib.md5(line["ref"].encode()).hexdigest(), *hashes):
        assert curated.json("show", "cats", name)["id"] == line["id"]
    assert "write md5:" in curated.run("show", "cats", "0" * 32, status=2).stderr
    assert "has no row with" in curated.run("show", "cats", "it's", status=2).stderr


def test_show_gives_signals_copies_and_the_picture_of_a_dropped_row(curated, tmp_path):
    kept, copy = curated.json("show", "cats", 1), curated.json("show", "cats", curated.urls[at.SMALL_COPY])

    assert kept["signals"]["looks"] == curated.index()[0]["looks"]
    assert [row["row"] - 1 for row in kept["duplicates"]] == [at.SMALL_COPY, at.SAME_BYTES]
    assert [(row["row"] - 1, row["fate"]) for row in copy["duplicates"]] == [(0, "kept"), (at.SAME_BYTES, "duplicate")]
    for position in (0, at.NARROW, at.SMALL_COPY, at.LEAK):
        said = curated.run("show", "cats", position + 1, "--out", tmp_path / "a.jpg").stdout
        assert (tmp_path / "a.jpg").read_bytes() == curated.originals[position]
    assert "excluded (like benchmarks/exam.png)" in said
    assert "looks.sharpness" in said
    curated.run("show", "cats", at.NARROW + 1, "--out", tmp_path / "a.png", "--size", 16)
    with Image.open(tmp_path / "a.png") as saved:
        assert (saved.format, saved.size) == ("PNG", (16, 16))
    for position, why in {at.UNSAFE: "before the download", at.BLOCKED: "bars it", at.DEAD: "not_found"}.items():
        assert why in curated.run("show", "cats", position + 1, "--out", tmp_path / "b.jpg", status=2).stderr
    assert not (tmp_path / "b.jpg").exists()


@pytest.mark.scenario
def test_a_row_s_history_and_what_a_takedown_hides(project, site):
    rows, late = project.serve(site, range(12)), f"{site.url}/late.jpg"
    first = project.build()["release"]
    project.write_list([*rows[1:], (late, "secret words")])
    project.build()
    site.add("/late.jpg", jpeg("late"))
    project.write_list([*rows, (late, "secret words again")])
    third = project.build("--retry-reason", "not_found")["release"]

    shown = project.json("show", "cats", late)
    assert [each["fate"] for each in shown["history"]] == ["absent", "not_found", "kept"]
    assert [each["result"] for each in shown["downloads"]] == ["not_found", "fetched"]
    assert "with another caption" in project.run("show", "cats", late).stdout

    project.run("takedown", "cats", late)

    old = f"cats@{third}"
    project.run("report", old, "--out", report := project.folder / "report.html")
    questions = [("rows", old), ("show", old, late), ("diff", old, "cats"), ("diff", f"cats@{first}", old)]
    assert "secret" not in report.read_text() + "".join(project.run(*each, "--json").stdout for each in questions)
    assert numbers(project, "--where", "text LIKE 'secret%'", ref=old) == []
    assert numbers(project, "--dropped", ref=old) == [12]
    assert "taken down" in project.run("show", old, late, "--out", project.folder / "a.jpg", status=2).stderr


def test_a_build_that_only_drops_more_rows_makes_no_release_but_gives_its_account(project, site):
    rows = project.configure(filters={"min_side": 10}).serve(site, range(4))
    release = project.build()["release"]
    project.build()
    assert "later" not in project.run("rows", "cats").stderr
    small = jpeg("small", (8, 8))
    project.write_list([*rows, (f"{site.url}/dead.jpg", "dead"), (site.add("/small.jpg", small), "small")])
    assert project.build()["release"] == release

    later = project.run("rows", "cats", "--dropped").stderr.splitlines()[0].split()[-1]

    assert [each["fate"] for each in project.json("rows", later, "--dropped")["rows"]] == ["not_found", "filtered"]
    shown = project.json("show", later, 6, "--out", saved := project.folder / "small.jpg")
    assert ([each["fate"] for each in shown["history"]], saved.read_bytes()) == (["absent", "filtered"], small)
    assert project.json("diff", "cats", later)["added"] == 0
    project.run("report", later, "--out", project.folder / "later.html")
    project.run("takedown", "cats", f"{site.url}/small.jpg", "--purge")
    assert 'small"' not in project.run("rows", later, "--json", status=(0, 2)).stdout


@pytest.mark.scenario
def test_a_refused_build_opens_like_a_release_until_it_is_cleaned_up(any_store, site):
    project = any_store
    rows = project.serve(site, range(6))
    project.write_list([*rows[:2], *((f"{site.url}/dead-{number}", "gone") for number in range(4))])
    first = project.build(status=1)["refused_build"]
    said = project.run("rows", "cats", "--dropped")
    assert (said.stdout.count("not_found"), f"this is the refused build cats@{first}" in said.stderr) == (4, True)
    project.write_list(rows)
    release = project.build()["release"]
    project.write_list(rows[:3])
    said = project.run("build", project.spec, status=1).stdout
    listed = project.json("releases", "cats")
    ref = f"cats@{listed['refused'][0]['release']}"
    project.run("gc", "cats")

    assert re.search(f"prep-ops diff cats@.* {ref}", said)
    assert ([each["release"] for each in listed["releases"]], listed["refused"][1]["release"]) == ([release], first)
    assert [line.split()[-1] for line in project.run("releases", "cats").stdout.splitlines()[1:]] == [
        "(max_shrink)", "latest", "(min_yield)"
    ]  # fmt: skip
    assert (numbers(project, ref="cats@refused"), len(numbers(project, ref=f"cats@{first}"))) == ([0, 1, 2], 6)
    assert project.json("diff", "cats", ref)["removed"] == 3
    project.run("show", ref, 2, "--out", out := project.folder / "a.jpg")
    assert out.read_bytes() == jpeg(1)
    assert "was refused, so it is no release" in project.run("pin", ref, status=2).stderr

    project.run("takedown", "cats", rows[1][0], "--purge")

    assert "has since deleted its rows" in project.run("rows", ref, status=2).stderr
    project.run("report", ref, "--out", report := project.folder / "report.html")
    assert "max_shrink: kept 3 rows" in report.read_text()
    assert project.json("verify", "cats", "--all")["failed_checks"] == []


def test_a_new_class_changes_no_other_row_and_a_backfill_is_compared_with_the_date_before(project):
    project.configure(source={"kind": "folder", "path": "{date}"})
    for date, names in (("01", "cat dog"), ("03", "aardvark cat dog"), ("02", "cat dog emu")):
        for name in names.split():
            project.write(f"2026-05-{date}/{name}/1.jpg", jpeg(name))
    builds = [project.build("--date", f"2026-05-{date}", "--force") for date in ("01", "03", "02")]

    assert [(each["previous"], each["changes"]) for each in builds[1:]] == [
        (builds[0]["release"], {"added": 1, "changed": 0, "removed": 0})
    ] * 2


def test_a_printed_spec_builds_the_same_release_from_another_folder(curated, tmp_path):
    printed = curated.run("spec", "cats").stdout
    elsewhere = Project(tmp_path)
    elsewhere.spec.write_text(printed)

    assert elsewhere.build()["content_digest"] == curated.release().content_digest
    assert yaml.safe_load(printed) == curated.json("spec", "cats")
    assert yaml.safe_load(printed).keys() == curated.settings.keys()


def test_every_question_is_answered_of_format_1(project):
    with zipfile.ZipFile(ROOT / "tests/migration/format-1.zip") as archive:
        archive.extractall(project.folder / "old")
    shutil.move(next((project.folder / "old").rglob("latest.json")).parents[1], project.store)

    project.run("migrate")

    for corpus in project.json("list")["corpora"]:
        name = corpus["name"]
        rows = project.json("rows", name, "--where", "fate = 'kept'")["rows"]
        assert (len(rows), corpus["state"]) == (corpus["rows"], "ok")
        assert project.json("show", name, rows[0]["id"], "--out", project.folder / "a")["history"][-1]["fate"] == "kept"
        assert project.json("spec", name)["name"] == name
        assert project.run("report", name, "--out", project.folder / "a.html").stdout.startswith("Wrote")
