"""The segments of an index that a change cannot touch are taken over, and the rest are made again."""

import random

import pyarrow as pa
import pytest

from prep_ops.corpus.records import SelectRecord
from prep_ops.formats import tables
from prep_ops.steps.select import index, select
from tests.support.damage import flip
from tests.support.pictures import encoded, jpeg, scene

_SLOW = pytest.mark.slow


@pytest.fixture
def written(monkeypatch):
    """The segments that `select` has written. Each has five rows."""
    for module in ("formats.tables", "steps.listing.earlier"):
        monkeypatch.setattr(f"prep_ops.{module}.segment_rows", lambda _: 5)
    names, write = [], index.write_stream
    monkeypatch.setattr(index, "write_stream", lambda path, *rest: (names.append(path.stem), write(path, *rest))[1])
    return names


@pytest.fixture
def judged(monkeypatch, written):
    """How many rows each `select` has judged."""
    counts, decide = [], select.decide_fates

    def counting(judging):
        counts.append(judging.db.value(f"SELECT count(*) FROM {judging.listing}"))
        return decide(judging)

    monkeypatch.setattr(select, "decide_fates", counting)
    return counts


def selection(project):
    return project.corpus.records(SelectRecord)[-1].facts


def selection_from_nothing(project, monkeypatch):
    project.corpus.delete([project.corpus.records(SelectRecord)[-1].path])
    with monkeypatch.context() as forgetful:
        forgetful.setattr(select, "latest_record", lambda _: None)
        project.build("--force")
    return selection(project)


def test_an_append_writes_only_the_last_segments(project, site, written):
    project.serve(site, range(17))
    project.build()
    written.clear()
    project.serve(site, range(22))
    project.build()
    assert written == ["index-3", "index-4"]
    project.run("verify", "cats")


@pytest.mark.scenario
@pytest.mark.parametrize("seed", [1, 1000])
def test_after_any_change_the_selection_is_what_it_would_be_with_no_earlier_one(
    project, site, written, monkeypatch, seed
):
    chance = random.Random(seed)
    urls = [site.add(f"/{number}.jpg", jpeg(number % 14) if number % 9 else 404) for number in range(30)]
    rows, blocked = [(url, "a cat", "train") for url in urls[:22]], []
    changes = [
        lambda: rows.append((chance.choice(urls), "a cat", "train")),
        lambda: rows.append((chance.choice(urls), "a held-out copy", "test")),
        lambda: rows.__setitem__(chance.randrange(10), chance.choice(rows)),
        lambda: rows.pop(chance.randrange(len(rows))),
        lambda: blocked.append(chance.choice(rows)[0]),
        lambda: project.configure(dedupe=None if project.settings["dedupe"] else "exact"),
        lambda: project.configure(signals={"looks": {"kind": "quality"}}),
    ]
    source = {"kind": "urls", "path": "list.tsv", "split_column": "part"}
    project.configure(source=source, exclude=["blocked.txt"], dedupe="exact", part_size=7, resized=None, shards=None)
    spared = 0
    for change in [lambda: None, *chance.sample(changes, len(changes))]:
        change()
        project.write("list.tsv", "url\tcaption\tpart\n" + "".join("\t".join(row) + "\n" for row in rows))
        project.write("blocked.txt", "\n".join(blocked))
        written.clear()
        project.build("--force")
        made = selection(project)
        spared += len(made.index) - len(written)
        assert made == selection_from_nothing(project, monkeypatch)
    assert spared > 8


@pytest.mark.scenario
@pytest.mark.parametrize(
    ("settings", "can_spare"),
    [
        ({"filters": {"min_side": 2}}, True),  # No rule compares rows.
        ({"dedupe": "exact"}, True),
        ({"dedupe": "exact", "splits": {"train": 0.6, "test": 0.4}}, True),
        pytest.param({"filters": {"where": {"wide": "width > 0", "worded": "text != 'junk'"}}}, True, marks=_SLOW),
        pytest.param({"filters": {"where": {"rare": "caption_repeats < 3"}}}, False, marks=_SLOW),
        pytest.param({"dedupe": "near", "splits": {"train": 0.6, "test": 0.4}}, True, marks=_SLOW),
    ],
)
def test_earlier_rows_are_left_unjudged_only_where_that_changes_nothing(
    project, site, judged, monkeypatch, settings, can_spare
):
    chance = random.Random(str(settings))
    urls = [site.add(f"/{number}.jpg", jpeg(number % 33) if number % 9 else 404) for number in range(48)]
    rows = [(url, f"cat {number % 20}", "train") for number, url in enumerate(urls[:40])]
    rows[20] = rows[1]

    def mend_a_link():
        site.add("/9.jpg", jpeg(50))
        return ["--retry-reason", "not_found"]

    changes = [
        lambda: rows.extend([rows[1], (urls[2], "cat 3", "train"), (urls[3], "junk", "train")]),
        lambda: rows.extend([(urls[40], "cat 7", "train"), (urls[34], "a later copy", "train")]),
        lambda: rows.__setitem__(slice(-6, None), [(url, "cat 1", "train") for url in chance.sample(urls, 3)]),
        mend_a_link,
    ]
    source = {"kind": "urls", "path": "list.tsv", "split_column": "part"}
    project.configure(source=source, part_size=7, resized=None, shards=None, **settings)
    spared = []
    for change in [lambda: None, *changes]:
        flags = change() or []
        project.write("list.tsv", "url\tcaption\tpart\n" + "".join("\t".join(row) + "\n" for row in rows))
        project.build("--force", *flags)
        made = selection(project)
        spared.append(judged[-1] < len(rows))
        assert made == selection_from_nothing(project, monkeypatch)
    assert spared[2:] == [can_spare, can_spare, False]


@pytest.mark.scenario
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=_SLOW) for seed in (1, 2))])
def test_a_later_copy_changes_only_the_earlier_rows_that_are_linked_to_it(project, site, judged, monkeypatch, seed):
    chance = random.Random(seed)

    def row(number, width, side="train"):
        url = site.add(f"/{number}-{width}.jpg", encoded(scene(number, (width, width * 3 // 4)), quality=90))
        return f"{url}\tcat {number}\t{side}\n"

    rows = [row(number, 120) for number in range(30)] + [row(number, 100) for number in chance.sample(range(20), 5)]
    early = chance.sample(range(20), 3)
    tails = [[], [row(early[0], 160), row(40, 120)], [row(early[1], 120, "test"), row(early[2], 80)], [row(41, 120)]]
    project.configure(source={"kind": "urls", "path": "list.tsv", "split_column": "part"}, dedupe="near", shards=None)
    project.configure(signals={"looks": {"kind": "quality"}}, filters={"where": {"seen": "looks.sharpness >= 0"}})
    fates = []
    for tail in tails:
        project.write("list.tsv", "url\tcaption\tpart\n" + "".join([*rows, row(39, 120, "test"), *tail]))
        project.build("--force")
        assert judged[-1] < 12 or not fates
        fates.append([project.fates()[at] for at in early[:2]])
        assert selection(project) == selection_from_nothing(project, monkeypatch)
    assert fates == [["kept", "kept"], ["duplicate", "kept"], ["kept", "duplicate"], ["kept", "kept"]]
    project.run("verify", "cats")


def test_an_append_judges_its_rows_and_the_earlier_ones_with_their_pictures(project, site, judged):
    urls = [site.add(f"/{number}.jpg", jpeg(number)) for number in range(21)]
    for listed, kept in ((urls[:20], 20), ([*urls, urls[3]], 22), (urls[:20], 20)):
        project.write("list.tsv", "url\tcaption\n" + "".join(f"{url}\ta cat\n" for url in listed) + "\n" * len(judged))
        assert project.build("--force")["rows"]["kept"] == kept
    assert judged == [20, 3, 1]
    project.run("verify", "cats")


def test_a_damaged_segment_is_not_taken_over(project, site, written):
    project.serve(site, range(12))
    project.build()
    flip(project.corpus.checked(selection(project).index[0].file))
    project.serve(site, range(13))
    assert project.build()["rows"]["kept"] == 13
    project.run("verify", "cats")


def test_row_groups_are_bounded_by_bytes_however_the_rows_arrive(monkeypatch):
    monkeypatch.setattr(tables, "GROUP_BYTES", 1_000)
    for seed in range(30):
        chance = random.Random(seed)
        table = pa.table({"text": ["x" * chance.choice([0, 5, 300, 1_500]) for _ in range(200)]})
        groups = list(tables.regrouped(table.to_batches(chance.randint(1, 50))))
        assert pa.concat_tables(groups) == table
        assert all(len(each) == 1 or len("".join(each["text"].to_pylist())) <= 1_000 for each in groups)
        assert list(map(len, groups)) == list(map(len, tables.regrouped([table])))
