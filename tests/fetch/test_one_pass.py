"""A compressed tar is read once, however many parts its pictures go to."""

import random
from collections import Counter
from contextlib import closing

import pytest

from prep_ops.errors import Drop
from prep_ops.fetch.containers import archives
from prep_ops.fetch.containers.one_pass import OnePass
from tests.support.mirror import tarred
from tests.support.pictures import jpeg


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_requests_gets_each_body_from_one_pass(tmp_path, seed):
    chance, passes = random.Random(seed), Counter()
    requests = [(chance.choice("abc"), chance.sample(range(12), chance.randint(1, 6))) for _ in range(10)]
    uses = {name: Counter() for name, _ in requests}
    for name, members in requests:
        uses[name].update(map(str, members))

    def body(name, member):
        return Drop("too_large", f"{name} {member}") if member == "7" else f"{name} {member}".encode()

    def read(name, members):
        passes[name] += 1
        return ((member, body(name, member)) for member in chance.sample(members, len(members)))

    def plain(found):
        return sorted(
            (member, (each.reason, each.detail) if isinstance(each, Drop) else each) for member, each in found
        )

    with closing(OnePass(uses, read, tmp_path)) as one_pass:
        for name, numbers in requests:
            members = list(map(str, numbers))
            assert plain(one_pass.read(name, members)) == plain((each, body(name, each)) for each in members)
    assert set(passes.values()) == {1}


@pytest.mark.parametrize(("mode", "parts", "passes"), [("w:gz", 6, 1), ("w:xz", 3, 1), ("w:gz", 2, 2), ("w", 6, 0)])
def test_a_build_unpacks_a_tar_once(project, monkeypatch, mode, parts, passes):
    numbers = random.Random(0).sample(range(12), 12)
    project.write("photos.tar", tarred({f"{number:02}.jpg": jpeg(number) for number in numbers}, mode))
    project.configure(source={"kind": "folder", "path": "photos.tar"}, part_size=12 // parts)
    reads, read_tar = [], archives.read_tar
    monkeypatch.setattr(archives, "read_tar", lambda *given: reads.append(given) or read_tar(*given))

    assert project.build()["work"]["fetched"] == 12

    assert project.images() == [jpeg(number) for number in range(12)]
    assert (len(project.corpus.names("records/pack")), len(reads)) == (parts, passes)
