"""A long `plan` or `select` gives the same, however it is cut into shares."""

import csv
import hashlib
import io
import random
import shutil

import pytest

from prep_ops.corpus.records import ListingRecord, PairsRecord, SelectRecord
from prep_ops.corpus.run import newest_run, parts_of
from prep_ops.errors import CheckError
from prep_ops.rounds import rounds
from prep_ops.spec.loading import load_spec
from prep_ops.steps.driver import Driver
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.plan import plan
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from prep_ops.tasks.handlers import handle
from tests.support.damage import flip
from tests.support.pictures import encoded, scene
from tests.support.reviewing import mark

_SLOW = pytest.mark.slow
_ONE_PIECE = 10**9


@pytest.fixture
def share_size(monkeypatch):
    """Sets the rows in a share. Segments and blocks are small too."""
    for module in ("formats.tables", "steps.listing.earlier"):
        monkeypatch.setattr(f"prep_ops.{module}.segment_rows", lambda start: 4 + start % 5)
    monkeypatch.setattr("prep_ops.steps.plan.parts.ROWS_IN_A_BLOCK", 17)
    monkeypatch.setattr("prep_ops.steps.listing.shares._BYTES_IN_A_ROW", 50)
    monkeypatch.setattr(rounds, "FEWEST_SHARES", 2)
    return lambda rows: monkeypatch.setenv("PREP_OPS_ROWS_IN_A_SHARE", str(rows))


@pytest.fixture
def rounds_run(monkeypatch):
    """The names of those that had several shares."""
    names, run = set(), rounds.Rounds.run

    def noting(self, name, count, *arguments, **options):
        names.update([name.partition("-")[0]] * (count > 1))
        return run(self, name, count, *arguments, **options)

    monkeypatch.setattr(rounds.Rounds, "run", noting)
    return names


class Lists:
    """Four files with repeated rows, exact and near copies, placeholders, dead links and bad rows."""

    def __init__(self, project, site, chance):
        self._project, self._chance = project, chance
        self.images = [encoded(scene(at % 14, (120 - 16 * (at // 14), 90 - 12 * (at // 14)))) for at in range(22)]
        bodies = [*self.images, *chance.sample(self.images, 4), *[self.images[5]] * 5, 404, 404, b"no picture"]
        self.urls = [site.add(f"/{at}.jpg", body) for at, body in enumerate(bodies)]
        self.rows = [self.row(url) for url in [*self.urls[3:], *chance.sample(self.urls[3:], 8), "no URL"]]
        self.rows += chance.sample(self.rows, 4)
        chance.shuffle(self.rows)

    def row(self, url):
        pick = self._chance.choice
        return [
            url,
            f"cat {pick(range(20))}",
            pick(["train"] * 5 + ["test"]),
            pick([0.1] * 8 + [0.9, ""]),
            pick("ab"),
        ]

    def write(self):
        for at, rows in enumerate([self.rows[:9], self.rows[9:11], self.rows[11:30], self.rows[30:]]):
            csv.writer(text := io.StringIO()).writerows([("url", "caption", "side", "risk", "kind"), *rows])
            self._project.write(f"lists/{at}.csv", text.getvalue())


def planned(project, store, *flags):
    """All that a plan leaves, but for its own ids and times."""
    corpus = Repository(open_store(store), project.name)
    run = plan(corpus, load_spec(project.spec), Options(retry_reason="not_found" if flags else None), "", lambda: None)
    listing = corpus.required_record(ListingRecord, run.listing)
    parts = [part.but(key=part.key.removeprefix(run.id)) for part in parts_of(corpus, run)]
    assert not corpus.paths("work")
    return run.but(id="", planned="", parts=[]), listing.but(created=None), parts


def selected_again(project):
    corpus = project.corpus
    corpus.delete(path for step in ("select", "pairs") for path in corpus.paths(f"records/{step}"))
    Driver(corpus, newest_run(corpus)).choose_rows()
    assert not corpus.paths("work")
    return [record.but(created=None) for kind in (SelectRecord, PairsRecord) for record in corpus.records(kind)]


SETTINGS = {
    "plain": {"filters": {"min_side": 85, "placeholder_after": 4}, "exclude": ["blocked.txt"], "dedupe": "exact"},
    "copies": {
        "source": {"split_column": "side", "label_column": "kind"},
        "signals": {"looks": {"kind": "quality"}},
        "filters": {"where": {"safe": "risk < 0.5", "rare": "caption_repeats < 6", "seen": "looks.sharpness >= 0"}},
        "dedupe": "near",
        "exclude": [{"like": "benchmarks/"}],
    },
    "splits": {"splits": {"train": 0.6, "test": 0.4}, "sample": {"share": 0.8}, "resized": {"sizes": [8]}},
    "joined": {
        "join": [{"path": "scores.csv", "key": "sha256"}],
        "filters": {"where": {"liked": "coalesce(score, 1) > 0"}},
        "captions": {"mix": {"text": 1, "kind": 1}},
    },
}


@pytest.mark.scenario
@pytest.mark.parametrize(
    ("name", "seed"),
    [("plain", 0), ("copies", 0), *(pytest.param(name, 1, marks=_SLOW) for name in SETTINGS)],
)
def test_the_result_is_the_same_however_it_is_cut(project, site, share_size, rounds_run, name, seed):
    chance, settings = random.Random(f"{name} {seed}"), SETTINGS[name]
    lists, source = Lists(project, site, chance), {"kind": "urls", "path": "lists", "split_column": ""}
    project.configure(**{"resized": None} | settings | {"source": source | settings.get("source", {})})
    project.configure(part_size=6, shards=None)
    hashes = [hashlib.sha256(each).hexdigest() for each in lists.images]
    project.write("blocked.txt", hashes[7])
    project.write("benchmarks/exam.png", encoded(scene(3, (100, 75)), "png"))
    project.write(
        "scores.csv", f"sha256,score\n{'0' * 64},1\n" + "".join(f"{hashes[at]},{at % 3}\n" for at in range(9))
    )

    def after_some_months():
        kept = [line for line in project.index() if line["fate"] == "kept"]
        mark(
            project, {"ref": kept[0]["ref"], "caption": "a better caption"}, {"ref": kept[1]["ref"], "verdict": "drop"}
        )
        project.run("takedown", "cats", kept[2]["sha256"])
        project.write("blocked.txt", kept[3]["id"])
        lists.rows.insert(10, lists.row(lists.urls[0]))
        lists.rows += [lists.row(url) for url in lists.urls[:5]]
        return ["--retry-reason", "not_found"]

    for night, change in enumerate([list, after_some_months]):
        flags = change()
        lists.write()
        copy = project.folder / f"copy-{night}"
        shutil.copytree(project.store, copy) if night else copy.mkdir()
        share_size(chance.randint(9, 22))
        in_shares = planned(project, str(copy), *flags)
        share_size(_ONE_PIECE)
        assert in_shares == planned(project, project.store, *flags)

        project.build("--force", *flags)
        in_one_piece = selected_again(project)
        share_size(chance.randint(9, 22))
        assert selected_again(project) == in_one_piece
        assert len(in_one_piece[0].facts.rows.dropped) >= 4
        assert ("are unmatched" in str(in_one_piece[0].facts.summary["warnings"])) == (name == "joined")
    assert rounds_run >= {"screen", "cut", "judge", "index", *["bands" if name == "copies" else "read"]}


def test_rows_that_compete_with_all_others_are_judged_in_one_piece(project, site, share_size, rounds_run):
    share_size(4)
    project.serve(site, range(12))
    assert project.configure(sample={"count": 5}).build()["rows"]["kept"] == 5
    assert rounds_run == {"screen", "wanted", "cut"}


class Tasks:
    """The step and its helpers, as the operators would start them."""

    def __init__(self, project, step, **request):
        spec = load_spec(project.spec)
        self._request = {"step": step, "batch": None, "workers": 1, "max_tasks": 2, "is_last_try": True, "options": {}}
        self._request |= {"lease": "run-1", "dag_run": ["dag", "run"], "spec": spec.storable(), "store": project.store}
        self._request |= {"folder": spec._folder, **request}
        self._has_begun = False

    def step(self):
        attempt = {"name": "first-try", "resumes": self._has_begun, "hands_out": True}
        self._has_begun = True
        return handle(self._request | {"attempt": attempt})

    def helper(self, round, batch):
        return handle(self._request | {"step": "shares", "helps": ["first-try", round], "batch": batch})

    def finish(self, result=None):
        while "round" in (result := result or self.step()):
            for batch in reversed(result["batches"]):
                self.helper(result["round"], batch)
            result = None
        return result


@pytest.fixture
def two_lists(project, site, share_size):
    share_size(4)
    project.serve(site, range(7), "lists/a.tsv")
    project.serve(site, range(5, 12), "lists/b.tsv")
    return project.configure(source={"kind": "urls", "path": "lists"}, resized=None, shards=None)


def test_a_source_that_changes_between_two_rounds_is_read_anew(two_lists, site):
    project, tasks = two_lists, Tasks(two_lists, "plan")
    first = tasks.step()
    tasks.helper(first["round"], first["batches"][0])
    rows = project.serve(site, range(20, 29), "lists/b.tsv")
    tasks.helper(first["round"], first["batches"][-1])

    run = tasks.finish()["run"]

    assert handle(Tasks(project, "publish", run=run)._request | {"step": "download"})["work"]
    assert len(site.take_requests()) == 7 + len(rows)


def test_a_helper_that_comes_after_its_step_has_ended_does_nothing(two_lists):
    tasks = Tasks(two_lists, "plan")
    first = tasks.step()
    tasks.finish(first)
    corpus = Repository(open_store(two_lists.store), "cats")
    files = corpus.paths("").keys()

    for round in (first["round"], "cut"):
        tasks.helper(round, first["batches"][0])

    assert (corpus.paths("").keys(), corpus.paths("work")) == (files, {})


def test_damage_between_two_rounds_fails_the_step(two_lists):
    tasks, corpus = Tasks(two_lists, "plan"), Repository(open_store(two_lists.store), "cats")
    while (result := tasks.step())["round"] != "wanted":
        for batch in result["batches"]:
            tasks.helper(result["round"], batch)
    for path in (path for path in corpus.paths("work") if path.endswith(".parcel")):
        flip(corpus.store.path(corpus.key(path)))

    with pytest.raises(CheckError, match="parcel is damaged"):
        tasks.finish(result)
    with pytest.raises(CheckError, match="parcel is damaged"):
        tasks.step()
    assert not corpus.paths("work")
    assert "run" in Tasks(two_lists, "plan").finish()


@pytest.mark.scenario
@pytest.mark.slow_cases
@pytest.mark.parametrize("command", [["gc", "cats"], ["takedown", "cats", "{url}", "--purge"]])
def test_upkeep_deletes_what_a_step_has_left(two_lists, site, command):
    project = two_lists
    project.build()
    project.serve(site, range(5, 14), "lists/b.tsv")
    tasks = Tasks(project, "plan")
    first = tasks.step()
    tasks.helper(first["round"], first["batches"][-1])
    project.corpus.delete(project.corpus.paths("leases"))
    assert project.corpus.paths("work")

    project.run(*(each.format(url=f"{site.url}/6.jpg") for each in command))

    assert not project.corpus.paths("work")
