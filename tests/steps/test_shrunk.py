"""`images.keep: shrunk`."""

import hashlib
import io
import json
import random

import pytest
from PIL import Image

from prep_ops.airflow import operators
from prep_ops.corpus.shortfall import may_fall_short
from prep_ops.imaging.geometry import stored_size
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.steps.download import shrinking
from tests.support.damage import flip, stored_files
from tests.support.operators import execute
from tests.support.pictures import drawn, encoded, jpeg, png, psnr, resized_by_pillow, scene, turned
from tests.support.project import Project, files_in
from tests.support.shared import shared

SHRUNK = {"keep": "shrunk", "short_side": 30}
LARGE = 120, 90


def sizes(project, size=None):
    return [Image.open(io.BytesIO(data)).size for data in project.images(size)]


def serve(project, site, images):
    urls = [site.add(f"/{at}", data) for at, data in enumerate(images)]
    project.write_list((url, f"picture {at}") for at, url in enumerate(urls))
    return urls


def holds(project, data):
    return any(data[-40:] in stored for stored in files_in(project.store).values())


@shared
def shrunk(project, site):
    project.configure(images=SHRUNK, part_size=2, shards=None)
    serve(project, site, [jpeg(number, LARGE) for number in range(4)])
    project.build()
    site.take_requests()
    return project


def test_every_row_has_the_fate_of_a_full_build_and_no_original_is_stored(project, site):
    photo = scene(1)
    images = [encoded(photo), encoded(photo.resize((160, 120))), png(2, (60, 200)), turned(3), jpeg(4, (20, 10))]
    images += [jpeg(5, LARGE)[:700], images[0], jpeg(6, (300, 300)), jpeg(7, LARGE), jpeg(8, LARGE), 404]
    serve(project, site, images)
    project.write("no.txt", f"{hashlib.md5(images[8]).hexdigest()}\n{hashlib.sha1(images[9]).hexdigest()}\n")
    rules = {"min_side": 25, "where": {"light": f"file_bytes != {len(images[7])}"}}
    project.configure(part_size=4, splits={"train": 0.5, "test": 0.5}, dedupe="near", filters=rules, exclude=["no.txt"])
    full = Project(project.folder).configure(**project.settings)
    full.store += "-full"
    full.build("--force")

    project.configure(images=SHRUNK).build("--force")

    assert project.index() == full.index()
    assert project.fates() == [
        *("kept", "duplicate", "kept", "kept", "filtered", "undecodable"),
        *("duplicate", "filtered", "excluded", "excluded", "not_found"),
    ]
    assert [holds(full, data) for data in images[:-1]] == [True] * 10
    assert [holds(project, data) for data in images[:-1]] == [False] * 10
    for split, rows in project.release().to_datasets().items():
        assert min(map(psnr, project.images(16, split), full.images(16, split))) > 35
        assert {row["image"].size for row in rows} <= {(40, 30), (30, 100), (30, 40)}
    project.run("verify", "cats", "--all")


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ({"short_side": 30}, [(40, 30), (30, 120), (20, 10)]),
        ({"max_side": 60, "reencode": "png"}, [(60, 45), (15, 60), (20, 10)]),
        ({"short_side": 30, "max_side": 60, "quality": 95}, [(40, 30), (15, 60), (20, 10)]),
    ],
)
def test_what_is_kept(project, site, images, expected):
    originals = [drawn(1, LARGE), drawn(2, (50, 200)), drawn(3, (20, 10)).convert("L")]
    serve(project, site, [encoded(each, "png") for each in originals])

    project.configure(images={"keep": "shrunk", **images}, resized=None, shards=None).build()

    assert sizes(project) == expected
    for data, original, size in zip(project.images(), originals, expected, strict=True):
        assert Image.open(io.BytesIO(data)).format == images.get("reencode", "jpeg").upper()
        assert psnr(data, original.resize(size, Image.Resampling.LANCZOS)) > 28
    assert [path.stat().st_size for path in stored_files(project.store)["packs"]] == [sum(map(len, project.images()))]


def test_a_large_jpeg_is_shrunk_within_40_db_of_a_full_decode(project, site):
    serve(project, site, [data := encoded(scene(1, (2003, 1501)), quality=95)])

    project.configure(images={"keep": "shrunk", "short_side": 64, "reencode": "png"}).build()

    assert psnr(project.images()[0], Image.open(io.BytesIO(data)).resize((85, 64), Image.Resampling.LANCZOS)) > 40


@pytest.mark.slow_cases
@pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")
@pytest.mark.parametrize("by_operators", [False, True])
def test_each_image_is_decoded_once(project, site, monkeypatch, by_operators):
    log = project.write("decodes", "")
    spy = f"""if "prep_ops.imaging.worker" in __import__("sys").orig_argv:
    import simplejpeg
    def logged(*arguments, decode=simplejpeg.decode_jpeg, **options):
        open({str(log)!r}, "a").write("x")
        return decode(*arguments, **options)
    simplejpeg.decode_jpeg = logged"""
    monkeypatch.setenv("PYTHONPATH", str(project.write("spy/sitecustomize.py", spy).parent))
    serve(project, site, [encoded(scene(number)) for number in range(5)])
    project.configure(images=SHRUNK, part_size=2, dedupe="near", resized={"sizes": [8, 16]})

    if by_operators:
        run = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store)[1]["run"]
        for operator in (operators.DownloadSubsetOperator, operators.ConvertToBytesOperator):
            execute(operator, run=run)
    project.build()

    assert (len(log.read_text()), len(site.take_requests()), sizes(project, 16)) == (5, 5, [(16, 16)] * 5)


def test_fewer_pixels_and_other_sizes_come_from_what_was_kept(shrunk, site):
    shrunk.configure(images=SHRUNK | {"short_side": 24}, resized={"sizes": [24]}, dedupe="near").build()

    assert (sizes(shrunk), site.take_requests()) == ([(32, 24)] * 4, [])
    for number, data in enumerate(shrunk.images(24)):
        assert psnr(data, resized_by_pillow(drawn(number, LARGE), 24)) > 27


@pytest.mark.parametrize(
    "change",
    [
        {"images": SHRUNK | {"short_side": 60}},
        {"images": {"keep": "shrunk", "max_side": 60}},
        {"images": SHRUNK | {"quality": 95}},
        {"images": {}},
        {"resized": {"sizes": [32]}},
        {"resized": {"sizes": "native"}},
    ],
    ids=json.dumps,
)
def test_asking_for_more_than_was_kept_says_that_it_needs_a_refetch(shrunk, site, change):
    before = shrunk.release().id
    shrunk.configure(**change)

    for command in ("plan", "build"):
        assert "a refetch" in " ".join(shrunk.run(command, shrunk.spec, status=2).stderr.split())
    assert (shrunk.release().id, site.take_requests()) == (before, [])


def test_a_refetch_brings_more_pixels_and_a_dead_link_keeps_its_picture_with_a_warning(shrunk, site):
    site.add("/1", 404)
    site.add("/2", jpeg(2, LARGE)[:700])
    shrunk.configure(images=SHRUNK | {"short_side": 60})

    for flags in (["--refetch"], []):
        assert "pictures in 2 rows were shrunk with other `images` settings" in str(shrunk.build(*flags)["warnings"])
        assert sizes(shrunk) == [(80, 60), (40, 30), (40, 30), (80, 60)]
        shrunk.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    assert len(site.take_requests()) == 4

    serve(shrunk, site, originals := [jpeg(number, LARGE) for number in range(4)])
    assert (shrunk.configure(images={}).build("--refetch")["warnings"], shrunk.images()) == ([], originals)


def test_pictures_that_were_never_shrunk_need_no_refetch_and_a_folder_is_read_again(project):
    project.write("in/small.jpg", jpeg(1, (20, 10)))
    project.configure(source={"kind": "folder", "path": "in"}, images=SHRUNK).build()
    project.configure(images=SHRUNK | {"short_side": 45}).build()
    project.write("in/wide.jpg", jpeg(2, LARGE))
    project.build()

    project.configure(images=SHRUNK | {"short_side": 60})

    assert "has 1 picture only as shrunk" in project.build(status=2)["error"]
    assert (project.build("--refetch")["work"]["fetched"], sizes(project)) == (1, [(20, 10), (80, 60)])


@pytest.mark.scenario
@pytest.mark.parametrize("first", [{}, SHRUNK])
def test_packs_of_both_kinds_go_through_signals_a_merge_and_a_purge(project, site, first):
    images = [jpeg(number, LARGE) for number in range(6)]
    project.write("widths.py", "def of(images):\n    return [image.width for image in images]\n")
    project.configure(signals={"seen": {"kind": "python", "call": "widths:of"}}, images=first, part_size=50)
    for count in (2, 4, 6):
        urls = serve(project, site, images[:count])
        warnings = project.build()["warnings"]
        project.configure(images=SHRUNK)
    assert ("keeps 2 originals" in str(warnings)) == (not first)
    assert [line["seen"] for line in project.index()] == [40 if first else 120] * 2 + [40] * 4
    kept = project.images()

    assert project.json("gc", "cats", "--keep-last", 1, "--keep-days", 0)["merged_parts"] == (3 if first else 2)
    project.run("takedown", "cats", hashlib.sha1(images[3]).hexdigest(), urls[0], "--purge")

    assert project.images() == [kept[at] for at in (1, 2, 4, 5)]
    assert [holds(project, data) for data in kept[2:4]] == [True, False]
    assert (sizes(project, 16), project.build()["work"]["fetched"]) == ([(16, 16)] * 4, 0)
    project.run("pull", "cats", "--to", project.folder / "copy")
    for store in (project.store, str(project.folder / "copy")):
        project.run("verify", "cats", "--all", store=store)


@pytest.mark.parametrize("shards", [None, {}])
def test_a_damaged_pack_costs_at_most_one_picture(shrunk, shards):
    shrunk.configure(shards=shards).build()
    kept = shrunk.images()
    flip(stored_files(shrunk.store)["packs"][0], 300)

    lost = shrunk.json("verify", "cats", "--repair", status=1)["lost"]

    assert (len(shrunk.images()), "the image http" in str(lost)) == ((3, True) if shards is None else (4, False))
    shrunk.build()
    assert shrunk.images() == kept


@pytest.mark.scenario
@pytest.mark.filterwarnings("ignore:.*execute cannot be called outside")
def test_what_is_kept_for_the_retry_of_an_outage_is_shrunk_too(project, site):
    images = [jpeg(number, LARGE) for number in range(8)]
    serve(project.configure(images=SHRUNK), site, [*images[:2], *[503] * 6])
    run = execute(operators.PlanCorpusOperator, spec=project.spec, store=project.store)[1]["run"]
    with pytest.raises(Exception, match="outage"):
        execute(operators.DownloadSubsetOperator, {"max_tries": 1}, run=run)
    serve(project, site, images)
    site.take_requests()

    execute(operators.DownloadSubsetOperator, run=run)
    project.build()

    assert (len(site.take_requests()), sizes(project), sizes(project, 16)) == (6, [(40, 30)] * 8, [(16, 16)] * 8)
    assert not any(holds(project, data) for data in images)


def test_bytes_from_a_source_of_your_own_are_shrunk(project):
    code = "from tests.support.pictures import jpeg\ndef rows():\n    yield {'bytes': jpeg(1, (120, 90))}\n"
    project.write("mine.py", code)

    project.configure(source={"kind": "python", "call": "mine:rows"}, images=SHRUNK).build()

    assert (sizes(project), holds(project, jpeg(1, LARGE))) == ([(40, 30)], False)


def test_a_verdict_of_too_many_pixels_lasts_only_as_long_as_its_limit(project, site):
    serve(project, site, [jpeg(1, LARGE), jpeg(2)])
    project.configure(images=SHRUNK | {"max_pixels": 5000}).build()
    assert (project.fates(), project.build()["work"]["fetched"]) == (["too_many_pixels", "kept"], 0)

    assert (project.configure(images=SHRUNK).build()["work"]["fetched"], project.fates()) == (1, ["kept"] * 2)


@pytest.mark.parametrize(
    ("images", "message"),
    [({"keep": "shrunk"}, "needs `short_side` or `max_side`"), ({"short_side": 9}, "are for `keep: shrunk`")],
)
def test_half_a_setting_is_refused(project, images, message):
    assert message in project.configure(images=images).build(status=2)["error"]


def test_the_default_sizes_fit_what_is_kept(project, site):
    serve(project, site, [jpeg(1, (400, 300))])
    project.settings["resized"] = {}

    warnings = project.configure(images={"keep": "shrunk", "max_side": 200}).build()["warnings"]

    assert (project.release().sizes, "A size that is made after" in str(warnings)) == ([128, 200], True)


def test_no_pack_is_passed_over_that_has_fewer_pixels_than_are_asked_for():
    chance = random.Random(0)

    def settings():
        short, long = chance.choice([(20, None), (40, None), (None, 20), (None, 60), (20, 60), (40, 50)])
        return DecodeSettings(keep="shrunk", short_side=short, max_side=long)

    for _ in range(500):
        kept, asked, size = settings(), settings(), (chance.randint(1, 200), chance.randint(1, 200))
        assert may_fall_short(kept, asked) or stored_size(*size, asked) <= stored_size(*size, kept)
        assert not may_fall_short(kept, kept)


def test_an_original_that_changes_in_scratch_is_not_shrunk(project, site, monkeypatch):
    jobs_in = shrinking.jobs_in
    monkeypatch.setattr(shrinking, "jobs_in", lambda pack, lines: (flip(pack.path), jobs_in(pack, lines))[1])
    project.configure(images=SHRUNK)
    project.serve(site, range(2))
    assert "images.pack is damaged" in project.build(status=1)["error"]
