import random

import pytest

from prep_ops.corpus.run import load_run, parts_of
from prep_ops.formats.tables import read_table
from prep_ops.sources.base import Row, Source
from tests.support.pictures import jpeg


@pytest.mark.slow_cases
@pytest.mark.parametrize("stretch", [1, 7, 1000])
def test_parts_follow_the_source_and_keep_an_image_s_crops_together(project, site, monkeypatch, stretch):
    chance = random.Random(0)
    urls = [site.add(f"/{number}.jpg", jpeg(number)) for number in range(12)]
    rows = [Row(chance.choice(urls), crop=f"0,0,{width},9") for width in range(1, 40)]
    monkeypatch.setattr("prep_ops.steps.plan.parts._STRETCH", stretch)
    monkeypatch.setattr("prep_ops.steps.listing.listing.open_source", lambda *_: Source(lambda: iter(rows)))
    first_seen = list(dict.fromkeys(row.ref for row in rows))

    project.configure(part_size=10).build()

    corpus = project.corpus
    parts = [
        read_table(corpus.checked(part.wanted)) for part in parts_of(corpus, load_run(corpus, corpus.names("runs")[0]))
    ]
    wanted = [(line["ref"], line["crop"]) for part in parts for line in part.to_pylist()]
    assert wanted == [(row.ref, row.crop) for row in sorted(rows, key=lambda row: first_seen.index(row.ref))]
    assert (len(parts) > 2, site.take_requests()) == (True, sorted(url[len(site.url) :] for url in first_seen))
