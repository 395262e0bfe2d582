"""What was taken down, or is listed in `exclude`, does not come back by any way."""

import hashlib
import json

import pytest

from prep_ops.store.opening import open_store
from tests.exports.test_privacy import holding
from tests.support.pictures import encoded, jpeg, scene
from tests.support.project import files_in


def photo(seed, width=160):
    return encoded(scene(seed, (width, width * 3 // 4)), quality=90)


def test_an_older_release_is_read_and_exported_without_the_picture(project, site):
    rows = project.serve(site, range(4))
    old = project.build()["release"]

    project.run("takedown", "cats", rows[2][0])
    project.run("export", f"cats@{old}", "--format", "imagefolder", "--out", project.folder / "out")

    release, left = project.release(old), ["picture 0", "picture 1", "picture 3"]
    assert (release.splits, list(release.to_datasets()["train"]["text"])) == ({"train": 3}, left)
    assert [line["fate"] for line in project.index(old)] == ["kept", "kept", "taken_down", "kept"]
    assert holding("picture 2", project.folder / "out") == []
    assert {jpeg(number) for number in range(4)} - set(files_in(project.folder / "out").values()) == {jpeg(2)}


@pytest.mark.scenario
@pytest.mark.slow_cases
@pytest.mark.parametrize("dedupe", [None, "near"])
def test_a_purge_covers_stored_copies_and_later_ones(project, site, dedupe):
    images = [photo(1, 240), photo(1), photo(2), photo(3), photo(1, 200), photo(4)]
    rows = [(site.add(f"/{at}.jpg", data), f"caption {at}") for at, data in enumerate(images)]
    project.configure(dedupe=dedupe).write_list(rows[:4])
    project.build()

    report = project.json("takedown", "cats", rows[0][0], "--purge")
    project.write_list(rows)
    project.build()
    project.run("pull", "cats", "--to", project.folder / "laptop")

    assert report["near_copies"] == [hashlib.sha256(images[1]).hexdigest()]
    assert project.fates() == ["taken_down", "taken_down", "kept", "kept", "taken_down", "kept"]
    stored = b"".join(files_in(project.store).values())
    assert [data in stored for data in images] == [False, False, True, True, False, True]
    assert [bool(holding(text, project.folder / "laptop")) for _, text in rows] == [data in stored for data in images]


@pytest.mark.slow_cases
@pytest.mark.parametrize("command", [["rename", "cats", "felines"], ["delete", "cats", "--yes"]])
def test_a_takedown_holds_for_the_name_after_its_corpus_has_gone(project, site, command):
    rows = project.serve(site, range(3))
    project.build()
    project.run("takedown", "cats", rows[1][0], "--purge")
    project.run(*command)
    site.take_requests()

    project.build()

    assert (project.fates(), site.take_requests()) == (["kept", "taken_down", "kept"], ["/0.jpg", "/2.jpg"])
    assert "_takedowns" not in project.run("list").output


@pytest.mark.scenario
def test_earlier_exports_on_s3_go_if_they_have_the_picture(project, site, bucket):
    project.configure(exports=[{"format": "webdataset", "out": f"{bucket}/tars"}])
    releases = []
    for count in (2, 3):
        rows = project.serve(site, range(count))
        releases.append(project.build()["release"])
    (store := open_store(f"{bucket}/tars")).write("notes.txt", b"mine", if_version=None)

    releases.append(project.json("takedown", "cats", rows[2][0])["release"])

    keys = [entry.key for entry in store.entries("")]
    assert [any(key.startswith(each) and key.endswith(".tar") for key in keys) for each in releases] == [
        True,
        False,
        True,
    ]
    assert "notes.txt" in keys


LISTS = {
    "reasons.csv": "URL;Reason\r\n{url};abuse, and more\r\n\r\n",
    "titled.csv": "Removal requests\n\nreason,image_url\ncopyright,{url}\n",
    "bare.txt": "{url}\tabuse\n",
    "commented.txt": "# since May\n{url} # abuse\n",
    "ids.txt": "{id}\n",
    "ids.tsv": "id\twho\n{id}\tlegal\n",
    "hashes.csv": "\ufeffsha256,note\n{sha256},x\n",
    "records.jsonl": '{{"url": "{url}", "reason": "abuse"}}\n',
}


@pytest.mark.scenario
def test_a_list_may_have_a_header_further_columns_or_row_ids(project, site):
    project.serve(site, range(len(LISTS) + 2))
    project.configure(gates={"max_shrink": 1}).build()
    index = project.index()
    for (name, text), line in zip(LISTS.items(), index, strict=False):
        project.write(name, text.format(url=line["ref"], id=line["id"], sha256=line["sha256"]))
    project.run("rows", "cats", "--where", f"id = '{index[-2]['id']}'", "--out", project.folder / "rows.csv")
    names = [*LISTS, "rows.csv"]

    counts = [project.json("takedown", "cats", "--file", project.folder / name, "--dry-run") for name in names]
    project.configure(exclude=names).build()

    assert [each["rows_taken_down"] for each in counts] == [1] * len(names)
    assert project.fates() == ["excluded"] * len(names) + ["kept"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{url}\nplease remove the dog\n", "line 2: 'please remove the dog' is no URL, name, row id or hash"),
        ("{url}\n0123456789abcdef\n", "line 2: '0123456789abcdef' is no URL"),
        ("url,reason\n{url},a\n,b\n", "line 3"),
    ],
)
def test_a_line_that_names_nothing_is_an_error(project, site, text, message):
    rows = project.serve(site, range(2))
    project.build()
    listed = project.write("blocked.csv", text.format(url=rows[0][0]))

    assert message in project.run("takedown", "cats", "--file", listed, status=2).stderr
    assert message in project.configure(exclude=["blocked.csv"]).run("build", project.spec, status=2).stderr
    assert project.fates() == ["kept", "kept"]


def test_a_mark_holds_nothing_but_a_hash(project, site):
    project.write_list([(site.add(f"/{seed}.jpg", photo(seed)), "a") for seed in range(2)])
    project.build()

    project.run("takedown", "cats", f"{site.url}/0.jpg", "--purge")

    (stone,) = map(json.loads, files_in(project.folder / "store/cats/tombstones").values())
    assert [len(mark) for mark in stone["marks"]] == [64]


def test_a_reservation_against_mining_is_an_opt_out(project, site):
    def reserved(value):
        return lambda request: request.reply(200, jpeg(value), tdm_reservation=value)

    project.write_list([(site.add(f"/{value}.jpg", reserved(value)), "a") for value in (0, 1)])
    project.build()

    assert project.fates() == ["kept", "opt_out"]


def test_a_later_blur_is_not_taken_for_another_whose_hash_is_close(project, site):
    project.configure(gates={"max_shrink": 1}).serve(site, [0, 1])
    project.build()
    project.run("takedown", "cats", f"{site.url}/1.jpg")

    project.serve(site, [0, 1, 10])  # The hashes of 1 and 10 differ in about 21 bits.
    project.build()

    assert project.fates() == ["kept", "taken_down", "kept"]
