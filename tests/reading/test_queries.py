"""A release as a table."""

import datetime
import json

import pytest

import prep_ops
from tests.support.browsing import HOSTILE
from tests.support.damage import all_text
from tests.support.functions import Functions, own
from tests.support.listing import listed  # noqa: F401
from tests.support.pictures import jpeg
from tests.support.project import Project

CELLS = {  # As a CSV file has them, and as they come back.
    "whole": (["1", "", "-3"], [1, None, -3]),
    "long": (["9007199254740993", "n/a", "2"], [9007199254740993, None, 2]),
    "longer": (["12345678901234567890123", "1", "2"],) * 2,
    "number": (["0.5", "2", "1e-05"], [0.5, 2.0, 1e-5]),
    "comma": (["0,5", "2", "10,25"], [0.5, 2.0, 10.25]),
    "thousands": (["1,000", "2", "3"],) * 2,
    "zeros": (["007", "8", "9"],) * 2,
    "mostly": (["1", "2", "three"],) * 2,
    "flag": (["TRUE", "false", ""], [True, False, None]),
    "day": (["2026-01-02"] * 3, [datetime.date(2026, 1, 2)] * 3),
    "no_day": (["2026-01-02", "2026-13-45", "2026-01-02"],) * 2,
    "it's/~odd": (["a", "NA", "c"],) * 2,
}


def test_a_column_gets_a_type_only_if_no_value_is_lost(project, listed):  # noqa: F811
    listed(**{name: given for name, (given, _) in CELLS.items()}, Width=["5", "6", "7"])
    project.configure(signals={"looks": {"kind": "quality"}}).build()

    rows, frame = project.release().to_arrow(), project.release().to_pandas()

    assert rows.select(list(CELLS)).to_pydict() == {name: typed for name, (_, typed) in CELLS.items()}
    assert (rows["source_width"].to_pylist(), rows["width"].to_pylist()) == ([5, 6, 7], [40] * 3)
    assert rows["looks"].to_pylist() == [line["looks"] for line in project.index()]
    assert (len(frame), frame["long"][0]) == (3, 9007199254740993)


def test_nested_values_keep_their_shape_or_stay_json(project, site):
    boxes, mixed = [[{"at": [1, 2.5], "name": "a"}], []], [[1], {"a": 1}]
    lines = (
        {"url": site.add(f"/{at}", jpeg(at)), "boxes": boxes[at], "mixed": mixed[at], "none": []} for at in range(2)
    )
    project.write("list.jsonl", "\n".join(map(json.dumps, lines)))
    project.configure(source={"kind": "urls", "path": "list.jsonl"}).build()

    rows = project.release().to_arrow().to_pydict()

    assert (rows["boxes"], list(map(json.loads, rows["mixed"])), rows["none"]) == (boxes, mixed, [[], []])


def test_sql_sees_kept_and_dropped_rows_and_obeys_a_later_takedown(project, listed):  # noqa: F811
    urls = listed(caption=[HOSTILE, "hidden", "c", ""], score=[1, 2, 3, 4])
    project.configure(filters={"min_text_length": 1}).build()
    project.run("takedown", "cats", urls[1])
    older = project.release(min(project.corpus.names("releases")))

    assert older.sql("SELECT count(*) AS n, sum(score)::INTEGER AS total FROM rows").to_pylist() == [
        {"n": len(older), "total": 4}
    ]
    assert older.sql("SELECT rule, text, score FROM dropped").to_pydict() == {
        "rule": ["takedown", "min_text_length"],
        "text": [None, ""],
        "score": [None, 4],
    }
    shown = older._repr_html_()
    assert (shown.count('<img src="data:'), "&lt;script&gt;" in shown, "hidden" in shown) == (2, True, False)
    with pytest.raises(prep_ops.InputError, match="scor"):
        older.sql("SELECT scor FROM rows")


@pytest.mark.scenario
@pytest.mark.parametrize("key", ["id", "sha256"])
def test_a_side_table_is_joined_by_row_id_or_hash_and_the_ids_stay(project, listed, key):  # noqa: F811
    urls = listed(caption=["a", "b", "c"])
    project.build()
    keys, ids = ([line[name] for line in project.index()] for name in (key, "id"))
    project.write(
        "scores.csv",
        f"{key.upper()};score;better\n{keys[0].upper()};0,9;hidden\n{keys[1]};0,1;\n{'0' * len(keys[0])};1;\n",
    )
    Functions(project, "def tenfold(images, score):\n    return [each and 10 * each for each in score]")
    project.configure(
        join=[{"path": "scores.csv", "key": key}],
        filters={"where": {"good": "coalesce(score, 1) > 0.5"}},
        captions={"from": "coalesce(better, text)"},
        signals={"tenfold": own("tenfold")},
    )

    report = project.build()

    rows = project.release().to_arrow().select(["id", "score", "tenfold"]).to_pydict()
    assert rows == {"id": ids[::2], "score": [0.9, None], "tenfold": [9, None]}
    assert project.release().to_datasets()["train"]["text"] == ["hidden", "c"]
    assert "1 of the row ids and hashes are unmatched" in report["warnings"][0]
    assert report["content_digest"] == project.clean_digest()
    child = Project(project.folder, "child").configure(source={"kind": "corpora", "from": ["cats"]})
    child.build()
    project.write("scores.csv", f"{key},score,better\n{keys[0]},0.8,hidden\n{keys[1]},0.1,\n")
    assert project.build()["changes"]["changed"] == child.build()["changes"]["changed"] == 1
    project.run("takedown", "cats", urls[0], "--purge")
    assert "hidden" not in all_text(project.store)
    project.build()
    assert "hidden" not in all_text(project.store)
    project.run("verify", "cats", "--all")
