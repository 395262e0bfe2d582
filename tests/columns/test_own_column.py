"""A column is declared once, and all else follows from the list of kinds."""

from collections import Counter

import pyarrow as pa
import pytest

from prep_ops.columns.chunks import load_chunks, read_values
from prep_ops.columns.kinds import KINDS, Kind
from prep_ops.imaging.settings import Output
from tests.support.damage import all_text, flip, stored_files
from tests.support.pictures import jpeg
from tests.support.project import ROOT


@pytest.mark.scenario
def test_a_new_column_is_one_function_and_one_entry(project, site, monkeypatch):
    def stored():
        chunks = [each for each in load_chunks(project.corpus) if each.facts.kind == "ending"]
        values = [value for each in chunks for _, value in read_values(project.corpus, each, project.folder)]
        assert all(0 < each.value < 255 for each in values)
        return len(chunks), sorted(each.data.decode() for each in values)

    endings = [jpeg(number)[-24:].hex() for number in range(4)]
    project.serve(site, range(2))
    project.build()
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    output = Output("tests.support.toy_column:ending", 24)
    monkeypatch.setitem(KINDS, "ending", Kind(lambda _: {"file ending": output}, pa.float64(), is_released=True))

    added = project.build()
    assert (added["published"], added["work"]["fetched"], added["work"]["resized"]) == (True, 0, 0)
    project.serve(site, range(4))
    project.build()
    assert stored() == (2, sorted(endings))

    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    assert stored() == (1, sorted(endings))

    flip(next(path for path in stored_files(project.store)["columns"] if endings[0].encode() in path.read_bytes()))
    assert (project.json("verify", "cats", "--repair", status=1)["lost"], stored()) == ([], (1, sorted(endings)))

    project.run("takedown", "cats", f"{site.url}/1.jpg", "--purge")
    assert endings[1] not in all_text(project.store) and endings[0] in all_text(project.store)
    project.run("verify", "cats", "--all")


@pytest.mark.slow_cases
@pytest.mark.parametrize("kind", ["size", "image"])
def test_a_new_revision_redoes_only_its_own_column_and_what_is_written_from_it(project, site, monkeypatch, kind):
    def counts():
        chunks = Counter(each.facts.kind for each in load_chunks(project.corpus))
        return chunks + Counter({step: len(project.corpus.names(f"records/{step}")) for step in ("pack", "output")})

    project.configure(lmdb=True).serve(site, range(3))
    project.build()
    before = counts()
    monkeypatch.setitem(KINDS, kind, KINDS[kind]._replace(revision=99))

    assert project.build()["published"]
    assert counts() - before == {kind: 1, "output": 1}


def test_a_further_size_is_all_that_is_computed_and_equal_pictures_are_computed_once(project, site):
    project.write_list([(site.add(f"/{at}.jpg", jpeg(at % 3)), "a caption") for at in range(6)])
    assert project.configure(filters={"placeholder_after": None}).build()["work"]["resized"] == 3
    small, packs = project.images(16), stored_files(project.store)["columns"]

    assert project.configure(resized={"sizes": [16, 24]}).build()["work"]["resized"] == 3

    assert (project.images(16), len(stored_files(project.store)["columns"])) == (small, len(packs) + 1)
    assert project.configure(resized={"sizes": [24]}).build()["work"]["resized"] == 0
