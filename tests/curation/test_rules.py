"""`filters.where`."""

import json
import operator
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from prep_ops.errors import InputError
from prep_ops.formats.expressions import sandbox
from tests.support.pictures import encoded, jpeg, scene
from tests.support.project import ROOT

HAS_SLEEP = bool(duckdb.sql("FROM duckdb_functions() WHERE function_name = 'pg_sleep'").fetchall())


def details(project, **where):
    project.configure(filters={"where": where}).build()
    return [line["detail"] for line in project.index()]


def verdicts(project, **where):
    return project.configure(filters={"where": where}).early_verdicts()


def test_a_rule_names_its_rows_counts_nulls_apart_and_saves_downloads(project, site, listed):
    sizes = [(40, 30)] * 5 + [(9, 9)]
    listed([jpeg(at, size) for at, size in enumerate(sizes)], punsafe=[0.1, "9e-1", "", "N/A", 10, "0.4"])
    project.configure(filters={"where": {"safe": "punsafe < 0.5", "wide": "width >= 20", "any": "true"}})

    plan = project.json("plan", project.spec)
    report = project.build()

    assert (plan["rows"]["dropped_by_rule"], plan["rows"]["null_by_rule"]) == ({"safe": 4}, {"safe": 2})
    assert [(line["fate"], line["detail"]) for line in project.index()] == [
        ("kept", None),
        *[("filtered", "safe")] * 4,
        ("filtered", "wide"),
    ]
    assert report["rules"] == {
        "safe": {"dropped": 4, "null": 2},
        "wide": {"dropped": 1, "null": 0},
        "any": {"dropped": 0, "null": 0},
    }
    assert site.take_requests() == ["/0.jpg", "/5.jpg"]
    assert "safe: 4 (2 for a null)" in project.run("build", project.spec).stdout


@pytest.mark.parametrize(
    ("cells", "condition", "passes"),
    [
        (["a", "b", "c"], "md5_number(x) % 10 BETWEEN 0 AND 9", [True] * 3),
        (["9", "10", "100"], "x > 9", [False, True, True]),
        (["0,25", "0,75", "1"], "x > 0.5", [False, True, True]),
        (["nan", "0.7", "inf"], "x > 0.5", [False, True, True]),
        (["9007199254740993", "9007199254740992", "-1"], "x = 9007199254740993", [True, False, False]),
        (["007", "70", "1"], "x LIKE '00%'", [True, False, False]),
        (["3", "unknown", "4"], "x != 'unknown'", [True, False, True]),
        (["True", "false", "TRUE"], "x", [True, False, True]),
        (["1", "0", "1"], "NOT x", [False, True, False]),
        (["", "", "a"], "x IS NULL", [True, True, False]),
        (["", "", ""], "coalesce(x, 1) > 0.5", [True] * 3),
        (["2020-01-02", "2024-05-06 10:00:00", ""], "year(x) > 2021", [False, True, False]),
        (["[1, 2]", "[]", "[3]"], "len(list_filter(x, lambda n: n > 1)) > 0", [True, False, True]),
        (["a' OR '1'='1", "b", "c"], "x.upper() = 'B' -- a comment", [False, True, False]),
    ],
)
def test_cells_are_read_as_what_they_hold(project, listed, cells, condition, passes):
    listed(x=cells)

    assert [rule is None for rule in verdicts(project, rule=condition)] == passes


def test_a_cell_that_is_no_number_is_warned_of(project, listed):
    listed(score=["1,250.5", "0.5", "2", "n/a"])

    report = project.configure(filters={"where": {"high": "score > 1"}}).build()

    assert report["rules"] == {"high": {"dropped": 3, "null": 2}}
    assert "1 cells of score are unlike the rest, such as '1,250.5'" in report["warnings"][-1]


def test_random_conditions_agree_with_python(project, listed):
    chance, tests = random.Random(5), {"<": operator.lt, ">=": operator.ge, "!=": operator.ne}
    columns = {name: [chance.choice([None, *range(-3, 12), 0.5]) for _ in range(40)] for name in "abc"}
    rules = {
        f"r{at}": (chance.choice("abc"), sign, limit)
        for at, (sign, limit) in enumerate(zip(tests, (10, -1, 4), strict=True))
    }
    listed(**columns)

    def first_failure(row):
        failing = (
            name
            for name, (key, sign, limit) in rules.items()
            if columns[key][row] is None or not tests[sign](columns[key][row], limit)
        )
        return next(failing, None)

    found = verdicts(project, **{name: " ".join(map(str, rule)) for name, rule in rules.items()})

    assert found == list(map(first_failure, range(40)))


def test_columns_keep_the_names_that_the_list_gave_them(project, site):
    urls = [site.add(f"/{at}.jpg", jpeg(at)) for at in range(6)]
    columns = {
        "LINK": urls,
        "TEXT": ["two words", "same", "same", "a b c", "x y", "k l"],
        "WIDTH": [500, 500, 500, 10, 500, 500],
        "kind": ["cat"] * 4 + ["dog", "cat"],
        "face boxes": [[]] * 5 + [[[0.1, 0.2]]],
    }
    pq.write_table(pa.table(columns), project.folder / "list.parquet")
    project.configure(source={"kind": "urls", "path": "list.parquet", "label_column": "kind"})

    found = details(
        project,
        a="caption_repeats < 2 AND caption_words > 1 AND TEXT != '' AND LINK = url AND ref = url",
        b="WIDTH > 100 AND meta.width > 100",
        c="kind = 'cat' AND split = 'train'",
        d='len("face boxes") = 0',
        e="width = 40 AND file_bytes > 100 AND length(sha256) = 64",
    )

    assert (found, site.take_requests()) == ([None, "a", "a", "b", "c", "d"], ["/0.jpg"])


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("punsave < 0.5", "did you mean 'punsafe'"),
        ("looks.sharpnes > 0.2", "did you mean 'sharpness'"),
        ("sharpness > 0.2", "did you mean 'looks.sharpness'"),
        ("lenght(text) > 3", "length"),
        ("punsafe <", "syntax error"),
        ("punsafe", "not a condition"),
        ("licence < 0.5", "licence holds text, such as 'cc-by'"),
        ("avg(punsafe) < 0.5", "aggregate"),
        ("row_number() OVER () < 3", "window"),
        ("random() < 0.5", "md5_number(ref)"),
        ("json_serialize_plan('FROM t') != ''", "its own row"),
        ("current_date > DATE '2020-01-01'", "any day"),
        ("pg_postmaster_start_time() IS NULL", "any day"),
        ("pg_conf_load_time() IS NULL", "any day"),
        pytest.param("pg_sleep(1) IS NULL", "any day", marks=pytest.mark.skipif(not HAS_SLEEP, reason="an old DuckDB")),
        ("true) OR (true", "not one SQL expression"),
        ("true; DROP TABLE input", "not one SQL expression"),
        ("true FROM 'list.csv'", "not one SQL expression"),
        ("ref IN (SELECT URL FROM 'list.csv')", "subquery"),
        ("length(read_text('list.csv')) > 0", "read_text"),
    ],
)
def test_a_mistake_is_refused_before_any_request(project, site, listed, condition, message):
    listed(punsafe=[0.1, 0.2], licence=["cc-by", "cc0"])
    project.configure(filters={"where": {"mine": condition}}, signals={"looks": {"kind": "quality"}})

    for command in ("plan", "build"):
        said = project.run(command, project.spec, status=2).stderr
        assert ("filters.where.mine" in said, message in said) == (True, True), said
    assert site.take_requests() == []


def test_the_sandbox_itself_reads_no_file_and_reaches_no_server(tmp_path, site):
    (tmp_path / "own.csv").write_text("a\n1\n")
    with sandbox() as box:
        for place in (tmp_path / "own.csv", site.add("/own.csv", b"a\n1\n")):
            with pytest.raises(InputError, match=r"disabled|extension"):
                box.evaluate(f"(SELECT count(*) FROM read_csv('{place}')) > 0", pa.table({"x": [1]}))
    assert site.take_requests() == []


def test_a_rule_that_fails_on_one_row_is_named_and_an_earlier_rule_can_guard_it(project, listed):
    listed(code=["12", "x", "y", "7"])
    project.configure(filters={"where": {"large": "code::VARCHAR::INTEGER > 9 AND code != 'z'"}})

    assert "filters.where.large" in project.run("build", project.spec, status=2).stderr
    assert details(project, digits="code SIMILAR TO '[0-9]+'", large="code::INTEGER > 9 AND code != 'z'") == [
        None,
        "digits",
        "digits",
        "large",
    ]


def test_a_refusal_points_at_the_rule_that_drops_more(project, listed):
    listed(score=range(10))
    project.configure(gates={}).build()

    report = project.configure(filters={"where": {"good": "score > 4"}}).build(status=1)

    assert "the rule good drops 5 more" in report["failed_checks"][0]


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("name", "dropped"), [("datacomp", [None, "caption", "size", None]), ("coyo", [None, "caption", "size", "safe"])]
)
def test_the_shipped_filters(project, listed, name, dropped):
    sides = [300, 300, 100, 300]
    listed(
        [encoded(scene(at, (side, side)), quality=95) for at, side in enumerate(sides)],
        text=["a cat on a mat", "cat", "a dog on a log", "a fox in a box"],
        width=sides,
        height=sides,
        original_width=sides,
        original_height=sides,
        nsfw_score_opennsfw2=[0, 0, 0, 0.9],
        nsfw_score_gantman=[0] * 4,
    )
    example = yaml.safe_load((ROOT / f"docs/examples/curation/{name}.yaml").read_text())
    project.configure(**{key: value for key, value in example.items() if key not in ("name", "source")}).build()

    assert [line["detail"] for line in project.index()] == dropped


def test_a_rule_on_a_wide_list_needs_no_more_memory_than_the_list(project, site, listed, monkeypatch):
    monkeypatch.setenv("PREP_OPS_SQL_MEMORY", "260MB")
    vector = json.dumps([1] * 2_000)
    rows = (f'{{"url": "{site.url}/{at}.jpg", "score": {at}, "embedding": {vector}}}\n' for at in range(2_000))
    project.write("list.jsonl", "".join(rows))
    project.configure(source={"kind": "urls", "path": "list.jsonl"}, filters={"where": {"good": "score >= 500"}})

    assert project.json("plan", project.spec)["rows"]["dropped"] == {"filtered": 500}
