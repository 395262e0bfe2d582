import hashlib

import pytest

from prep_ops.steps import publish
from prep_ops.torch import CaptionDataset
from prep_ops.upkeep.takedown.takedown import take_down
from tests.support.damage import all_text
from tests.support.pictures import jpeg, turned
from tests.support.project import files_in


def hashed(name, data):
    return hashlib.new(name, data.encode() if isinstance(data, str) else data).hexdigest()


def releases(project, **options):
    return sorted(each["release"] for each in project.json("releases", "cats", **options)["releases"])


@pytest.mark.scenario
def test_a_purge_retires_only_the_releases_that_held_the_image(project, site):
    project.configure(gates={"max_shrink": 1})
    ids = []
    for numbers in (range(4), range(1, 4), range(1, 5)):
        project.serve(site, numbers)
        ids.append(project.build()["release"])
    project.run("pin", f"cats@{ids[1]}")
    newest = project.json("takedown", "cats", f"{site.url}/3.jpg")["release"]  # Left unpurged on purpose.
    before = project.release(ids[1]).content_digest, project.images(at=ids[1]), project.images(16, at=ids[1])

    done = project.json("takedown", "cats", f"{site.url}/0.jpg", "--purge")

    assert (done["retired"], releases(project)) == ([ids[0]], [*ids[1:], newest])
    assert (project.release(ids[1]).content_digest, project.images(at=ids[1]), project.images(16, at=ids[1])) == before
    assert not any(jpeg(0) in data for data in files_in(project.store).values())
    project.run("verify", "cats", "--all")


@pytest.mark.scenario
def test_a_purge_erases_captions_and_metadata_and_no_build_brings_them_back(project, site):
    def write_list(count, dead=0):
        rows = [f"{site.add(f'/{n}', jpeg(n))}\tcaption-{n}\tauthor-{n}\n" for n in range(count)]
        project.write("list.tsv", "url\tcaption\tauthor\n" + "".join(rows) + f"{site.url}/dead\tx\ty\n" * dead)

    write_list(4)
    project.build()
    project.configure(filters={"min_side": 999}).build(
        "--force"
    )  # A release that quotes the row, and does not hold it.
    write_list(4, dead=9)
    project.build(status=1)
    project.configure(filters={})
    write_list(5)
    project.build()
    assert CaptionDataset(project.release())[1]["text"] == "caption-1"

    project.run("takedown", "cats", hashed("sha256", jpeg(1)), "--purge")

    for count in (None, 5, 6):
        if count:
            write_list(count)
            project.build()
        text = all_text(project.store, project.folder / "cache")
        assert ("caption-1" in text, "author-1" in text, "caption-2" in text) == (False, False, True)
    assert project.fates() == ["kept", "taken_down"] + ["kept"] * 4


def test_a_purge_of_a_url_s_newer_bytes_erases_their_caption_and_leaves_the_older_release(project, site):
    project.configure(gates={"max_shrink": 1}).write_list([(site.add("/a", jpeg(1)), "harmless")])
    first = project.build()["release"]
    project.write_list([(site.add("/a", jpeg(2)), "harmful")])
    project.build("--refetch")

    project.run("takedown", "cats", hashed("sha256", jpeg(2)), "--purge")

    assert (project.images(at=first), project.index(first)[0]["text"]) == ([jpeg(1)], "harmless")
    assert ("harmful" in all_text(project.store), project.fates()) == (False, ["taken_down"])


@pytest.mark.scenario
def test_a_dry_run_changes_nothing_and_says_what_the_real_one_does(project, site):
    rows = project.configure(exports=[{"format": "parquet", "out": "out"}]).serve(site, range(3))
    first = project.build()["release"]
    project.run("pin", "cats")
    before = files_in(project.store)

    said = project.json("takedown", "cats", rows[0][0], "--purge", "--dry-run")
    assert (files_in(project.store), said["retired"], said["rows_taken_down"]) == (before, [first], 1)

    places = project.json("takedown", "cats", rows[0][0])["still_held_by"]
    assert places[:2] == [
        f"the files of the release cats@{first} (pinned), whose readers leave it out",
        "the packs of cats (1) and what was made from them, until you add --purge",
    ]
    done = project.json("takedown", "cats", rows[0][0], "--purge")
    assert done | {"dry_run": True, "release": first} == said


@pytest.mark.slow_cases
@pytest.mark.parametrize("command", ["takedown", "exclude"])
def test_every_kind_of_hash_as_safety_lists_give_it(project, site, command):
    urls = [site.add(f"/{n}%20x.jpg", turned(n) if n in (7, 8) else jpeg(n)) for n in range(11)]
    project.configure(gates={"max_shrink": 1}).write_list([(url.replace("%20", " "), "x") for url in urls[:10]])
    project.build()
    stored = project.images()
    lines = [
        "# a comment",
        hashed("md5", jpeg(0)).upper(),
        f"{hashed('sha1', jpeg(1))} *some/file.jpg",
        f"\\{hashed('sha256', jpeg(2))}  odd\\nname.jpg",
        f"SHA256 (a.jpg) = {hashed('sha256', jpeg(3))}",
        f'"{hashed("md5", urls[4])}";"from a spreadsheet"',
        hashed("sha1", urls[5].replace("%20", " ")),
        f"{hashed('sha256', urls[6])},a reason",
        hashed("sha256", stored[7]),
        hashed("md5", stored[8]),
        hashed("sha1", jpeg(10)),
        "no/such/row.jpg",
    ]
    listed = project.write("unsafe.txt", "\ufeff" + "\r\n".join(lines))
    project.write_list([(url, "x") for url in urls])

    if command == "takedown":
        done = project.json("takedown", "cats", "--file", listed)
        assert (done["not_seen"], done["not_understood"], project.images()) == (lines[-2:-1], lines[-1:], [jpeg(9)])
    else:
        project.configure(exclude=["unsafe.txt"])
    built = project.build()

    assert (project.images(), built["rows"]["dropped"]) == (
        [jpeg(9)],
        {"taken_down" if command == "takedown" else "excluded": 10},
    )
    assert any(lines[-1] in warning for warning in built["warnings"]) == (command == "exclude")


@pytest.mark.scenario
def test_the_hash_of_a_resized_picture_takes_its_original_down_and_can_be_given_again(project, site):
    project.serve(site, range(3))
    project.build()
    given = hashed("md5", project.images(16)[1])

    for _ in range(2):
        assert project.json("takedown", "cats", given, "--purge")["images"] == 1
    assert project.images() == [jpeg(0), jpeg(2)]
    assert project.json("takedown", "cats", f"md5:{'f' * 32}")["not_seen"] == ["f" * 32]


@pytest.mark.slow_cases
@pytest.mark.parametrize("moment", ["draft", "swap_pointer"])
@pytest.mark.parametrize("build", ["first", "later", "backfill"])
def test_a_takedown_wins_every_race_with_a_publish(project, site, monkeypatch, build, moment):
    if (build, moment) == ("backfill", "swap_pointer"):
        moment = "_write_manifest"
    project.configure(source={"kind": "urls", "path": "{date}.tsv"}, gates={"max_shrink": 1})
    if build != "first":
        project.serve(site, [7], "2026-05-02.tsv")
        project.build("--date", "2026-05-02")
    date = "2026-05-01" if build == "backfill" else "2026-05-03"
    project.serve(site, range(3), f"{date}.tsv")
    real = getattr(publish, moment)

    def take_down_first(*arguments):
        monkeypatch.setattr(publish, moment, real)
        take_down(project.corpus, [hashed("md5", jpeg(1))], purge=False)
        return real(*arguments)

    monkeypatch.setattr(publish, moment, take_down_first)

    assert project.build("--date", date)["rows"]["dropped"] == {"taken_down": 1}
    assert project.images(at=date) == [jpeg(0), jpeg(2)]
    assert not any(jpeg(1) in project.images(at=release) for release in releases(project))


@pytest.mark.scenario
def test_a_build_that_loses_the_swap_compares_itself_with_the_winner(project, site, monkeypatch):
    project.configure(source={"kind": "urls", "path": "{date}.tsv"})
    for day in (1, 2, 3):
        project.serve(site, range(day + 1), f"2026-05-0{day}.tsv")
    project.build("--date", "2026-05-01")
    swap = publish.swap_pointer

    def overtaken(*arguments):
        monkeypatch.setattr(publish, "swap_pointer", swap)
        assert project.start_build("--date", "2026-05-02").wait() == 0
        return swap(*arguments)

    monkeypatch.setattr(publish, "swap_pointer", overtaken)
    project.build("--date", "2026-05-03")

    manifest = project.release()._contents.manifest
    assert (manifest.date, manifest.previous, manifest.changes["added"]) == (
        "2026-05-03",
        project.release("2026-05-02").id,
        1,
    )


@pytest.mark.scenario
def test_a_pulled_copy_follows_its_source_and_leaves_its_exports_alone(project, site):
    copy = str(project.folder / "copy")
    project.configure(exports=[{"format": "webdataset", "out": "production"}])
    ids = []
    for count in (3, 4):
        project.serve(site, range(count))
        ids.append(project.build()["release"])
        project.run("pull", "cats", "--to", copy)
    exported = files_in(project.folder / "production")

    project.run("rollback", f"cats@{ids[0]}", store=copy)
    project.run("resume", "cats", store=copy)
    assert files_in(project.folder / "production") == exported
    assert project.json("pull", "cats", "--to", copy)["latest"] == ids[1]
    project.run("rollback", f"cats@{ids[0]}")
    assert project.json("pull", "cats", "--to", copy)["latest"] == ids[0]
    after = project.json("takedown", "cats", f"{site.url}/1.jpg", "--purge")["release"]
    assert (project.json("pull", "cats", "--to", copy)["latest"], releases(project, store=copy)) == (after, [after])
    assert not any(jpeg(1) in data for data in files_in(copy).values())


@pytest.mark.scenario
def test_a_pull_into_a_store_that_built_the_same_list_and_has_its_own_takedown(project, site):
    copy = str(project.folder / "copy")
    project.serve(site, range(3))
    project.build(store=copy)
    project.run("takedown", "cats", f"md5:{hashed('md5', jpeg(7))}", store=copy)
    site.add("/1.jpg", jpeg(7))
    project.build()

    first, again = (project.json("pull", "cats", "--to", copy)["latest"] for _ in range(2))

    project.store = copy
    assert (again, project.images()) == (first, [jpeg(0), jpeg(2)])
    project.run("takedown", "cats", f"{site.url}/0.jpg", "--purge")
    assert not any(jpeg(0) in data for data in files_in(copy).values())
    project.run("verify", "cats", "--all")


@pytest.mark.scenario
@pytest.mark.parametrize("answers", [[451], [451, 451], [451, 404, 503]])
def test_a_link_stays_with_its_last_image_whatever_it_has_answered_since(project, site, answers):
    project.configure(gates={"max_shrink": 1, "min_yield": 0})
    rows = project.serve(site, range(3))
    project.build()
    for answer in answers:
        site.add("/0.jpg", answer)
        project.build("--refetch")
    project.run("takedown", "cats", hashed("sha256", jpeg(0)), "--purge")
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    project.write_list([*rows, (site.add("/3.jpg", jpeg(3)), "picture 3")])
    site.take_requests()

    project.build("--retry-failed")
    project.build("--refetch")

    assert "/0.jpg" not in site.take_requests()
    assert project.fates() == ["taken_down", "kept", "kept", "kept"]
    assert "picture 0" not in all_text(project.store)


@pytest.mark.scenario
def test_a_purge_of_a_link_s_old_image_keeps_its_row_where_no_release_has_the_new_one(project, site):
    project.configure(gates={"max_shrink": 0, "min_yield": 0}).serve(site, range(3))
    project.build()
    site.routes |= {"/0.jpg": jpeg(9), "/1.jpg": 451}
    project.build("--refetch", status=1)

    project.run("takedown", "cats", hashed("sha256", jpeg(0)), "--purge")

    project.build("--force")
    assert (project.images(), project.index()[0]["text"]) == ([jpeg(9), jpeg(2)], "picture 0")
