"""How far a build is, and whether a corpus's last one failed or is behind."""

import re
import threading

import pytest

from demo.local_airflow import wait_for
from prep_ops.airflow import operators
from prep_ops.airflow.compat import AirflowFailException
from prep_ops.progress import progress_line
from tests.steps.test_unions import beside, child_of
from tests.support.browsing import HOSTILE, client_of, text_of
from tests.support.operators import execute
from tests.support.pictures import jpeg

pytestmark = pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")


def state(project):
    (found,) = (each for each in project.json("list", "--quick")["corpora"] if each["name"] == project.name)
    return found["state"], " ".join(found["notes"])


@pytest.mark.scenario
@pytest.mark.parametrize("by", ["command", "operator"])
def test_a_failed_build_is_told_with_its_cause_until_one_succeeds(project, site, by):
    def fail(**trial):
        with pytest.raises(AirflowFailException):
            execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store, **trial)

    project.serve(site, range(2))
    project.build()
    project.configure(source={"kind": "urls", "path": "<b>gone.tsv"})
    fail(limit=1)
    assert state(project) == ("ok", "")

    project.build(status=2) if by == "command" else fail()

    assert state(project)[0] == "failed" and "<b>gone.tsv: no such file" in project.run("list").stdout
    for page in ("/", "/corpora/cats"):
        assert re.search("ast build failed: .*<b>gone.tsv: no such file", text_of(client_of(project).get(page)))
    project.configure(source={"kind": "urls", "path": "list.tsv"}).build()
    assert state(project) == ("ok", "")


@pytest.mark.scenario
def test_a_child_is_stale_while_a_parent_has_a_release_that_it_has_not_read(project, site):
    project.serve(site, range(3))
    first = project.build()["release"]
    child, fixed = (
        child_of(project, "cats", "dogs", source={"skip_missing": True}),
        child_of(project, f"cats@{first}", name="fixed"),
    )
    child.configure(filters={"where": {"early": "text < 'picture 3'"}}).build(), fixed.build()
    project.run("takedown", "cats", f"{site.url}/0.jpg")
    assert state(child) == ("ok", "")

    project.serve(site, range(4))
    project.build(), beside(project, "dogs").build()

    assert (state(child), state(fixed)[0]) == (("stale", "it is behind cats, dogs, until it is built again"), "ok")
    assert "It is behind cats" in text_of(client_of(project, name="both").get("/corpora/both"))
    child.build()
    assert state(child) == ("ok", "")


@pytest.mark.scenario
def test_one_line_sums_up_all_the_tasks_of_a_run(project, site):
    def step(operator, **arguments):
        return execute(operator, {"dag_id": "corpus_cats", "run_id": "a+b"}, **arguments)

    project.configure(part_size=2).serve(site, range(6))
    batches, pushed = step(operators.PlanCorpusOperator, spec=project.spec, store=project.store)
    for batch in (*batches[:2], batches[0]):
        step(operators.DownloadSubsetOperator, run=pushed["run"], batch=batch)
    step(operators.ConvertToBytesOperator, run=pushed["run"], batch=batches[0])

    words = r"4 of 6 pictures downloaded \([\d.]+/\w+\), 2 of 6 pictures converted \([\d.]+/\w+\); about \d+ \w+ left"
    assert state(project)[0] == "building" and re.search(words, state(project)[1])
    for page in ("/", "/corpora/cats", "/runs/corpus_cats/a%2Bb"):
        assert re.search(words, text_of(client_of(project).get(page)))
    assert "downloaded" not in text_of(client_of(project).get("/runs/corpus_cats/other"))
    assert "downloaded" not in text_of(client_of(project, "guest").get("/runs/corpus_cats/a%2Bb"))


def test_a_killed_build_counts_as_failed(project, site):
    go_on = threading.Event()
    project.write_list(
        [(site.add("/slow.jpg", lambda request: (go_on.wait(60), request.reply(200, jpeg(1)))), HOSTILE)]
    )
    with project.start_build() as build:
        wait_for("the download", lambda: "/slow.jpg" in [path for path, *_ in site.log], 60, 0.05)
        assert "0 of 1 pictures downloaded" in state(project)[1]
        build.kill()
    go_on.set()

    assert state(project) == ("failed", "the last build failed: it was stopped before its end")
    project.build()
    assert (state(project), project.corpus.paths("progress")) == (("ok", ""), {})


def test_a_slow_rate_is_not_zero():
    assert [progress_line("a", done, None, 600) for done in (2, 40, 6_000)] == [
        "a: 2 done, 12/h",
        "a: 40 done, 4.0/min",
        "a: 6,000 done, 10/s",
    ]


def test_a_list_that_shrank_points_to_the_rows_that_went(project, site):
    project.serve(site, range(4))
    project.build()
    project.serve(site, range(2))

    said = project.run("build", project.spec, status=1).stdout

    assert "--dropped" not in said
    assert project.json(*re.search("prep-ops (diff .*)", said)[1].split())["removed"] == 2


def test_a_size_of_nothing_is_named_by_its_field(project):
    with pytest.raises(AirflowFailException, match="Sizes: 0 is not a size"):
        execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store, sizes="64, 0")
