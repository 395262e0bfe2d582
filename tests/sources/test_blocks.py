"""A list that is read in blocks must give the listing that reading it line by line gives."""

import csv
import datetime
import decimal
import io
import json
import random
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_ops import InputError
from prep_ops.corpus.records import ListingRecord
from prep_ops.corpus.run import newest_run
from prep_ops.fetch.inputs.inputs import open_inputs
from prep_ops.formats import tables
from prep_ops.sources.lists import blocks, text
from prep_ops.sources.registry import open_source
from prep_ops.spec.loading import load_spec
from prep_ops.steps.listing import stretches
from prep_ops.steps.listing.earlier import EarlierListing
from prep_ops.steps.listing.snapshot import read_rows, snapshot_of
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from tests.support.damage import flip
from tests.support.pictures import jpeg

ODD_URLS = [
    *(
        "",
        " ",
        "none",
        "ftp://a.test/1",
        "HTTP://A.test/1",
        " http://a.test/1 ",
        "http://a.test/a b",
        "http://a.test/é",
    ),
    *("http://a.test/100%", "http://a.test/%41", "http://me:secret@a.test/1", "http://a.test:81/x@2x.jpg"),
    *("s3://bucket/key", '"http://a.test/q"', "['http://a.test/1', 'http://a.test/2']", "http://a.test/a,b;c|d"),
]
PIECES = [
    *(
        "a cat",
        " ",
        "",
        "é",
        "猫",
        "😀",
        '"',
        '""',
        ",",
        ";",
        "\t",
        "|",
        "\n",
        "\r",
        "\r\n",
        "\\",
        "\0",
        "\x1a",
        "\x7f",
    ),
    *(
        "\ufeff",
        "\u2028",
        "NA",
        "null",
        "007",
        "['a', 'b']",
        '["a"]',
        "@me",
        "see ftp://me:pw@b.test/",
        "http://b.test/",
    ),
]
CELLS = {
    "label": ["0", "1", "2", "2.0", "-1", "", "NaN"],
    "kind": ["cat", "dog", " dog", ""],
    "part": ["train", "Val", "test", "", "no good"],
    "md5": ["", "ab" * 16, "AB" * 16, "cd" * 32, "md5:" + "ef" * 16, "xyz"],
}


@pytest.fixture(autouse=True)
def small_stretches(monkeypatch):
    monkeypatch.setattr(blocks, "_LINES_IN_A_STRETCH", 40)
    monkeypatch.setattr(text, "_CHARACTERS_AT_ONCE", 700)


def listing(project, in_blocks):
    """Every column of every row, with what the source says of itself; or else the error."""
    scratch, corpus = Path(tempfile.mkdtemp(dir=project.folder)), Repository(open_store(project.store), "none")
    spec = load_spec(project.spec)
    with open_inputs(corpus, scratch) as inputs:
        source = open_source(spec.source, inputs)
        assert source.stretches
        source.stretches = source.stretches if in_blocks else None
        try:
            reading = stretches.Reading(source, spec, "", EarlierListing(corpus, None, scratch), lambda _: None)
            snapshot = snapshot_of(source, spec, "list", *read_rows(reading, spec, scratch))
        except InputError as error:
            return str(error)
    return pa.concat_tables(map(tables.read_table, snapshot.segments)).to_pylist(), snapshot.facts


@pytest.fixture
def plain_rows(monkeypatch):
    """The sizes of the blocks that were parsed as columns."""
    sizes, convert = [], stretches.table_of_plain_rows
    monkeypatch.setattr(stretches, "table_of_plain_rows", lambda rows: (sizes.append(len(rows)), convert(rows))[1])
    return sizes


def records(chance, names, count=150):
    oddness = chance.choice([0.02, 0.3])

    def cell(name, number):
        is_odd = number > 3 and chance.random() < oddness
        if name == "url":
            return chance.choice(ODD_URLS) if is_odd else f"http://a.test/{number % 120}.jpg?w=1&h=2"
        if name in CELLS:
            return chance.choice(CELLS[name])
        return "".join(chance.choices(PIECES, k=chance.randint(1, 3))) if is_odd else f"photo {number % 120}"

    return [[cell(name, number) for name in names] for number in range(count)]


def some_columns(chance):
    names = ["url", *(name for name in ("caption", "note", "image_url", *CELLS) if chance.random() < 0.5)]
    chance.shuffle(names)
    source = {"kind": "urls", "url_column": "url"}
    for setting, name in (("label", "label"), ("label", "kind"), ("split", "part"), ("hash", "md5")):
        source |= {f"{setting}_column": name} if name in names and chance.random() < 0.7 else {}
    return names, {"split_column": False} | source | ({"split": "train"} if chance.random() < 0.2 else {})


@pytest.mark.scenario
def test_any_text_list_gives_the_same_rows_and_ids_both_ways(project, plain_rows):
    compared = 0
    for seed in range(120):
        chance = random.Random(seed)
        names, source = some_columns(chance)
        delimiter, ending = chance.choice(",;\t\t|"), chance.choice(["\n", "\n", "\r\n", "\r"])
        quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, None, None])
        buffer = io.StringIO()
        for cells in [names, *records(chance, names)]:
            if quoting is None:
                buffer.write(delimiter.join(cells) + ending)
            else:
                csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerow(cells)
            buffer.write(chance.choice([ending, delimiter * 2 + ending, '"' + ending]) * (chance.random() < 0.02))
        data = buffer.getvalue()[: chance.choice([None, -1, -9])].encode(
            chance.choice(["utf-8", "utf-8-sig", "utf-16"])
        )
        if chance.random() < 0.2 and not data.startswith(b"\xff"):
            data, source["encoding"] = data.replace(b"photo 77", b"photo \xe9"), "utf-8"
        project.write(name := "list.tsv" if delimiter == "\t" else "list.csv", data)
        project.configure(source=source | {"path": name}, filters={"where": {"any": "true"}}, classes=["a"])
        found = listing(project, in_blocks=True)
        assert found == listing(project, in_blocks=False), seed
        compared += 0 if isinstance(found, str) else len(found[0])
    assert compared > 12_000 and compared * 0.4 < sum(plain_rows) < compared * 0.9


def test_any_table_gives_the_same_rows_and_ids_both_ways(project, plain_rows):
    floats = [0.1, 1.0, -0.0, 1e16, 1e-7, 123456.789, float("nan"), float("inf"), None]
    typed = [
        (pa.float32(), floats),
        (pa.float64(), floats),
        (pa.int8(), [-1, 0, None]),
        (pa.uint64(), [2**64 - 1]),
        (pa.bool_(), [True, False, None]),
        (pa.null(), [None]),
        (pa.binary(), [b"\xff", None]),
        (pa.large_string(), [*PIECES, None]),
        (pa.string_view(), PIECES),
        (pa.dictionary(pa.int8(), pa.string()), ["a", '"', None]),
        (pa.list_(pa.float64()), [floats, [], None]),
        (pa.struct({"a": pa.string()}), [{"a": "x"}, None]),
        (pa.timestamp("ms"), [datetime.datetime(2020, 1, 2, 3, 4, 5)]),
        (pa.decimal128(5, 2), [decimal.Decimal("1.50")]),
    ]
    for seed in range(60):
        chance = random.Random(seed)
        names, source = some_columns(chance)
        rows = [[None if chance.random() < 0.02 else cell for cell in cells] for cells in records(chance, names)]
        columns = {name: pa.array(cells, pa.string()) for name, *cells in zip(names, *rows, strict=True)}
        for name in ("extra", 'a "name"', chance.choice(["more", "more", "caption", "label", "part"])):
            kind, values = chance.choice(typed)
            columns[name] = pa.array(chance.choices(values, k=len(rows)), kind)
        pq.write_table(pa.table(columns), project.folder / "list.parquet", row_group_size=64)
        project.configure(source=source | {"path": "list.parquet"}, filters={"where": {"any": "true"}})
        assert listing(project, in_blocks=True) == listing(project, in_blocks=False), seed
    assert sum(plain_rows) > 2_500


def test_the_conceptual_lists_give_the_same_rows_and_ids_both_ways(project, plain_rows):
    for subset, names, files in (
        ("conceptual_12m", ["url", "caption"], ["cc12m.tsv"]),
        ("conceptual_captions", ["caption", "url"], ["GCC-training.tsv", "GCC-1.1.0-Validation.tsv"]),
    ):
        for seed in range(5):
            for file in files:
                project.write(f"mirror/{file}", "\n".join(map("\t".join, records(random.Random(seed), names))))
            project.configure(source={"kind": "pmd", "subset": subset, "mirror": "mirror"})
            found = listing(project, in_blocks=True)
            assert found == listing(project, in_blocks=False)
            assert len(found[0]) >= 140
    assert sum(plain_rows) > 1_000


def test_a_list_with_no_line_to_cut_before_is_still_read_whole(project):
    project.write("list.csv", "url,caption\nhttp://a.test/1,one\n" + 'name,"two\nlines"\n' * 200 + "http://a.test/2,x")
    project.configure(source={"kind": "urls", "path": "list.csv"})
    rows, _ = found = listing(project, in_blocks=True)
    assert found == listing(project, in_blocks=False) and len(rows) == 202


def stored_listing(project, store=None):
    corpus = Repository(open_store(store or project.store), project.name)
    return corpus.required_record(ListingRecord, newest_run(corpus).listing)


def build_offline(project, **options):
    project.configure(offline=True).build("--force", status=(0, 1), **options)
    return stored_listing(project, options.get("store"))


def lines(numbers):
    return [f"http://a.test/{number}\tphoto {number}\n" if number % 997 else "bad\n" for number in numbers]


@pytest.mark.scenario
def test_after_any_change_the_listing_is_that_of_a_first_build(project, plain_rows, monkeypatch):
    monkeypatch.setattr(blocks, "_LINES_IN_A_STRETCH", 300)
    chance, files = random.Random(0), {"b.tsv": lines(range(1, 3000)), "c.tsv": lines(range(3000, 5500))}
    changes = {
        "the first build": (lambda: None, 5500),
        "an append": (lambda: files["c.tsv"].extend(lines(range(6000, 6050))), 400),
        "an edit": (lambda: files["b.tsv"].__setitem__(2500, files["b.tsv"][2500].replace("photo", "other")), 400),
        "a new first file": (lambda: files.update({"a.tsv": lines(range(7000, 7100))}), 100),
        "a new name": (lambda: files.update({"d.tsv": files.pop("c.tsv")}), 800),
        "a removal": (lambda: files["b.tsv"].pop(1500), 2000),
        "a shuffle": (lambda: chance.shuffle(files["d.tsv"]), 2600),
        "a file less": (lambda: files.pop("b.tsv"), 0),
    }
    project.configure(source={"kind": "urls", "path": "lists"})
    for number, (name, (change, most_parsed)) in enumerate(changes.items()):
        change()
        for path in project.folder.glob("lists/*"):
            path.unlink()
        for file, some in files.items():
            project.write(f"lists/{file}", "url\tcaption\n" + "".join(some))
        plain_rows.clear()
        refreshed = build_offline(project)
        assert sum(plain_rows) <= most_parsed, name
        first = build_offline(project, store=str(project.folder / f"first-{number}"))
        assert (refreshed.files, refreshed.facts, refreshed.stretches) == (first.files, first.facts, first.stretches)


@pytest.mark.slow_cases
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_an_unchanged_file_of_a_list_is_not_read_again(project, monkeypatch, suffix):
    def write(name, numbers):
        rows = [{"url": f"http://a.test/{number}", "caption": "x"} for number in numbers]
        path = project.write(f"lists/{name}.{suffix}", "\n".join(map(json.dumps, rows)))
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)

    write("b", range(100))
    build_offline(project.configure(source={"kind": "urls", "path": "lists"}))
    write("a", range(100, 107))
    parsed, merged = [], stretches.Reading._merged
    monkeypatch.setattr(stretches.Reading, "_merged", lambda *given: (parsed.append(made := merged(*given)), made)[1])
    refreshed = build_offline(project)
    assert sum(map(len, parsed)) == 7
    assert refreshed.files == build_offline(project, store=str(project.folder / "first")).files


def test_a_changed_setting_or_a_damaged_listing_gives_nothing_to_the_next(project):
    rows = "url\tcaption\talt\n" + "".join(f"http://a.test/{number}\tone\ttwo\n" for number in range(200))
    project.write("list.tsv", rows)
    build_offline(project)
    before = build_offline(project.configure(source={"kind": "urls", "path": "list.tsv", "text_column": "alt"}))
    path = project.corpus.checked(before.files["00000"])
    assert set(tables.read_table(path)["text"].to_pylist()) == {"two"}
    flip(path)
    project.write("list.tsv", rows + "http://a.test/last\tone\ttwo\n")
    assert build_offline(project).files == build_offline(project, store=str(project.folder / "first")).files


def test_a_purged_row_stays_erased_and_its_neighbours_whole_after_an_append(project, site):
    rows = [(site.add(f"/{number}.jpg", jpeg(number % 3)), f"caption {number}.") for number in range(120)]
    project.configure(filters={"placeholder_after": None}).write_list(rows[:100])
    project.build()
    project.run("takedown", project.name, rows[5][0], "--purge")
    project.write_list(rows)
    project.build("--force")
    stored = tables.read_table(project.corpus.checked(stored_listing(project).files["00000"]))
    assert stored["text"].to_pylist()[:100] == [None if at % 3 == 2 else rows[at][1] for at in range(100)]
    assert [line["text"] for line in project.index()] == [None if at % 3 == 2 else rows[at][1] for at in range(120)]
