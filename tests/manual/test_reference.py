import re

import pytest

from prep_ops.airflow import corpus_form, operators
from prep_ops.errors import DROP_REASONS
from prep_ops.formats.tables import INDEX
from prep_ops.spec.sources import SUBSETS
from tests.manual.reference import PAGES
from tests.support.project import ROOT

MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("path", PAGES)
def test_a_generated_page_is_current(path):
    assert (ROOT / path).read_text() == PAGES[path](), "run `make docs`"


def test_the_tables_name_all_that_the_code_has():
    source = "".join(path.read_text() for path in (ROOT / "prep_ops").rglob("*.py"))
    expected = {
        "downloads": DROP_REASONS,
        "recipes/pmd": SUBSETS,
        "airflow": [*operators.__all__, *corpus_form()],
        "stored-format": INDEX.names,
        "deploying": set(re.findall(r"PREP_OPS_[A-Z0-9_]+", source)),
    }

    for page, names in expected.items():
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


def test_make_targets_exist_and_the_readme_lists_every_page():
    """`make site` checks the links."""
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for page in MANUAL:
        assert set(re.findall(r"(?:^|`)make ([\w-]+)", page.read_text(), re.MULTILINE)) <= set(targets)
    assert [page for page in MANUAL[1:] if f"({page.relative_to(ROOT)})" not in MANUAL[0].read_text()] == []
