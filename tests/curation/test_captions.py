"""`join` and `captions`."""

import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_ops.sources.cleaning import clean_caption
from prep_ops.spec.loading import load_spec
from prep_ops.steps.build import build
from prep_ops.steps.plan.options import Options
from tests.support.pictures import jpeg


def write_side(project, name, lines):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(lines), project.folder / name)
    elif "json" in name:
        text = json.dumps(lines) if name.endswith("json") else "\n".join(map(json.dumps, lines))
        project.write(name, gzip.compress(text.encode()) if name.endswith("gz") else text)
    else:
        rows = [lines[0].keys(), *(line.values() for line in lines)]
        project.write(
            name, "".join(";".join(str(cell or "") for cell in row) + "\r\n" for row in rows).encode("utf-16")
        )


@pytest.mark.slow_cases
@pytest.mark.parametrize("name", ["side.parquet", "side.csv", "side.json", "side.jsonl.gz"])
def test_a_side_table_gives_captions_and_columns_and_is_accounted_for(project, listed, name):
    urls = listed(TEXT=["one", "two", "three", "four"])
    keys, texts = [urls[1], urls[0], urls[1], urls[2], "http://127.0.0.1/other"], ["Two!", "One!", "later", None, "x"]
    write_side(
        project,
        name,
        [
            {"URL": key, "recaption": text, "score": at + 1}
            for at, (key, text) in enumerate(zip(keys, texts, strict=True))
        ],
    )
    project.configure(join=[{"path": name, "key": "URL"}], captions={"from": "coalesce(recaption, text)"})

    report = project.configure(filters={"where": {"scored": "score < 3"}}).build()

    assert [(line["text"], line["detail"]) for line in project.index()] == [
        ("One!", None),
        ("Two!", None),
        ("three", "scored"),
        ("four", "scored"),
    ]
    assert json.loads(project.index()[0]["meta"])["recaption"] == "One!"
    assert report["joins"] == [
        {"path": name, "matched_rows": 3, "unmatched_rows": 1, "unmatched_keys": 1, "repeated_keys": 1}
    ]
    assert [sum(word in warning for warning in report["warnings"]) for word in ("unmatched", "repeated")] == [2, 1]


def test_an_edit_to_a_side_table_changes_its_row_and_fetches_nothing(project, site, listed):
    listed(id=[7, 8], caption=["a", "b"])
    project.configure(join=[{"path": "side.csv", "key": "photo", "row_key": "id"}], captions={"from": "joined_caption"})
    project.write("side.csv", "photo,caption\n7.0,A\n8.0,B\nbroken\n")
    first = project.build()
    site.take_requests()
    project.write("side.csv", "photo,caption\n7,A\n8,C\n")

    second = project.build()

    assert (
        "is called joined_caption" in first["warnings"][-1] and "1 of its lines cannot be used" in first["warnings"][-2]
    )
    assert (second["changes"], site.take_requests()) == ({"added": 0, "changed": 1, "removed": 0}, [])
    assert project.release().to_datasets()["train"]["text"] == ["A", "C"]
    assert (second["content_digest"], project.build()["published"]) == (project.clean_digest(), False)


def test_a_folder_is_joined_by_its_files_names(project):
    for name in ("a b.jpg", "c.jpg"):
        project.write(f"photos/cats/{name}", jpeg(name))
    project.write("notes.tsv", "file_name\tMy Note\n./cats/a b.jpg\tfirst\ncats\\c.jpg\tsecond\n")
    settings = {"join": [{"path": "notes.tsv", "key": "file_name"}], "captions": {"from": '"My Note"'}}

    project.configure(source={"kind": "folder", "path": "photos"}, **settings).build()

    assert [line["text"] for line in project.index()] == ["first", "second"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"join": [{"path": "side.csv", "key": "uid"}]}, "row_key"),
        ({"join": [{"path": "side.csv", "key": "uuid", "row_key": "ref"}]}, "did you mean 'uid'"),
        ({"join": [{"path": "absent.csv", "key": "URL"}]}, "absent.csv: no such file"),
        ({"captions": {"from": "coalesce(recaptoin, text)"}}, "did you mean 'recaption'"),
        ({"join": [{"path": "empty.csv", "key": "URL"}]}, "empty.csv is empty"),
        ({"captions": {"from": "width"}}, "only after the download"),
        ({"captions": {"from": "caption_words"}}, "not text"),
        ({"captions": {"form": "text"}}, "did you mean 'from'"),
    ],
)
def test_a_mistake_is_named(project, listed, settings, message):
    listed(caption=["a"], recaption=["b"])
    project.write("side.csv", "uid,score\n1,2\n")
    project.write("empty.csv", "URL,score\n")

    assert message in project.configure(**settings).run("plan", project.spec, status=2).stderr


@pytest.mark.parametrize(
    ("given", "clean"),
    [
        ("<p>A <b>bold</b>er cat</p><p>sits<br/>here", "A bolder cat sits here"),
        ("<a href='x?a>b' class=link hidden>Tom &amp;amp; Jerry</a>&nbsp;&#233;", "Tom & Jerry é"),
        ("&lt;i&gt;escaped&lt;/i&gt; <script>alert(1)</script><!-- note -->", "escaped"),
        ("cafÃ© âœ” e\u0301\u200b\x07", "café ✔ é"),
        (" many \t spaces\n", "many spaces"),
        (
            "I <3 cats, 1 < 2 > 0, <Untitled>, a <b and c> d, R&D&copy",
            "I <3 cats, 1 < 2 > 0, <Untitled>, a <b and c> d, R&D&copy",
        ),
        ("<img src=a.jpg>", None),
    ],
)
def test_cleaning(given, clean):
    assert clean_caption(given) == clean


def test_cleaning_keeps_every_word_and_settles():
    chance, noise = random.Random(0), ["<b>", "</div>", "&nbsp;", "\n", "&amp;", "Ã©", "<br>", " ", "<", ">", "“"]
    for _ in range(300):
        words = [f"word{number}" for number in range(chance.randint(1, 5))]
        clean = clean_caption("".join(f"{chance.choice(noise)} {word} {chance.choice(noise)}" for word in words))
        assert ([word for word in clean.split() if word.startswith("word")], clean_caption(clean)) == (words, clean)


def test_rules_see_the_cleaned_caption(project, listed):
    listed(caption=["<b>a</b>&nbsp;cat", "a  cat", "<p>one</p>", "a dog"])
    project.configure(
        captions={"clean": True}, filters={"where": {"a": "caption_repeats = 1", "b": "caption_words = 2"}}
    ).build()

    assert [(line["text"], line["detail"]) for line in project.index()] == [
        ("a cat", "a"),
        ("a cat", "a"),
        ("one", "b"),
        ("a dog", None),
    ]


def test_a_trial_keeps_the_curation(project, listed):
    listed(caption=["a", "b"], other=["c", "d"])
    project.build()
    spec = load_spec(
        project.configure(captions={"from": "other"}, dedupe="near", signals={"looks": {"kind": "quality"}}).spec
    )

    report, _ = build(project.corpus, spec, Options(limit=1), workers=1)

    assert [(line["text"], "looks" in line) for line in project.index(report.release_id)] == [("c", True)]
