"""`dedupe: near`, and `exclude` with `like`."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks.edits import EDITS, lookalikes, with_an_object, with_words
from prep_ops.columns.chunks import load_chunks
from prep_ops.curation.copies import families, matching
from prep_ops.imaging.likeness.alignment import one_is_a_piece
from prep_ops.imaging.likeness.compare import are_copies
from prep_ops.imaging.likeness.sketch import Sketch
from prep_ops.imaging.likeness.views import thumbnails_of, views_of, views_of_each
from prep_ops.imaging.pipeline import finish, process
from prep_ops.imaging.settings import COPY_VIEWS, STORED_IMAGE, DecodeSettings, Recipe, ResizeSettings, size_outputs
from tests.support.damage import flip
from tests.support.pictures import encoded, scene
from tests.support.project import Project

PLAIN_AND_FRAMED = EDITS["plain"] | EDITS["mirrored or padded"] | EDITS["framed"]


def photo(seed, width=240):
    return encoded(scene(seed, (width, width * 3 // 4)), quality=90)


def grainy(seed, size):
    """With detail in every pixel, so that it is no enlargement."""
    grain = np.random.default_rng(seed).normal(0, 12, (size[1], size[0], 1))
    return Image.fromarray(np.uint8(np.clip(scene(seed, size) + grain, 0, 255)))


def blend(share, width):
    """Pictures along a line between two scenes: only neighbours are copies of each other."""
    angle, (first, second) = share * np.pi / 2, (np.asarray(scene(seed, (width, width))) - 120.0 for seed in (1, 2))
    return encoded(
        Image.fromarray(np.uint8(np.clip(120 + first * np.cos(angle) + second * np.sin(angle), 0, 255))), "png"
    )


def sketch(image):
    return Sketch.from_bytes(views_of(np.asarray(image))[0].sketch)


def kept_ones(project):
    """For each row: its own number if it is kept, else that of the row that it names."""
    index = project.index()
    numbers = {line["id"]: at for at, line in enumerate(index) if line["fate"] == "kept"}
    return [numbers[(line["detail"] or line["id"]).split()[-1]] for line in index]


def test_every_edit_is_found_and_the_largest_copy_stays(any_store, listed):
    small = (large := grainy(0, (880, 660))).resize((320, 240))
    edits = [encoded(edit(small), quality=90) for edit in PLAIN_AND_FRAMED.values()]
    listed([*edits, edits[0], encoded(large, quality=90), photo(1), photo(2)])

    report = any_store.configure(dedupe="near", part_size=5).build()

    assert (kept_ones(any_store), report["rows"]["dropped"]) == ([16] * 17 + [17, 18], {"duplicate": 16})
    assert any_store.index()[0]["detail"].startswith("a near copy of row ")


@pytest.mark.scenario
def test_a_shared_background_is_not_enough(project, listed):
    listed([encoded(image, quality=85) for _, image in lookalikes(27)])

    assert project.configure(dedupe="near").build()["rows"]["dropped"] == {}


@pytest.mark.parametrize("seed", range(3))
def test_other_words_or_another_object_make_another_picture(seed):
    ground = scene(seed, (400, 300))
    things = [Image.new("RGB", (50, 50), colour) for colour in ("white", "black")]
    pictures = [with_words(ground, 1), with_words(ground, 2), *(with_an_object(ground, thing) for thing in things)]

    pairs = itertools.combinations(map(sketch, pictures), 2)
    assert not any(are_copies(*pair) or one_is_a_piece(*pair) for pair in pairs)
    assert all(are_copies(sketch(each), sketch(each.resize((200, 150)))) for each in pictures)


def test_a_sharp_original_beats_its_enlargement_but_not_a_sharper_larger_one(project, listed):
    large = [grainy(seed, (480, 360)) for seed in (1, 2)]
    small = large[0].resize((240, 180), Image.Resampling.NEAREST)
    pictures = [small.resize((720, 540)), small, large[1].resize((240, 180), Image.Resampling.NEAREST), large[1]]
    listed([encoded(each, quality=92) for each in pictures])

    project.configure(dedupe="near").build()

    assert kept_ones(project) == [1, 1, 3, 3]


def test_copies_whose_labels_disagree_are_reported(project, listed):
    listed([photo(1), photo(1, 120), photo(2), photo(2, 120)], kind=["cat", "dog", "cat", "cat"])
    source = project.settings["source"] | {"label_column": "kind"}

    report = project.configure(source=source, dedupe="near").build()

    details = [line["detail"] and line["detail"].partition(" of row")[0] for line in project.index()]
    assert details == [None, "a differently labelled near copy", None, "a near copy"]
    assert any(each.startswith("the labels of copies disagree for 1 picture") for each in report["warnings"])


@pytest.mark.slow_cases
@pytest.mark.parametrize("size", [8, 11])
def test_pages_of_small_print_are_told_apart_but_a_page_s_copy_is_found(size):
    def page(seed):
        chance, pen = random.Random(seed), ImageDraw.Draw(image := Image.new("RGB", (600, 800), "white"))
        for top in range(40, 760, size + 4):
            pen.text(
                (40, top),
                "".join(chance.choices("abcdefghimnorstw   ", k=1000 // size)),
                "black",
                ImageFont.load_default(size),
            )
        return image

    pages = [sketch(page(seed)) for seed in range(6)]

    assert not any(are_copies(*pair) or one_is_a_piece(*pair) for pair in itertools.combinations(pages, 2))
    assert are_copies(pages[0], sketch(page(0).resize((450, 600))))


def test_the_held_out_copy_stays_with_all_its_captions(project, site):
    large, small = site.add("/large", photo(1, 400)), site.add("/small", photo(1, 160))
    project.write("list.tsv", f"url\tcaption\tset\n{large}\ta\ttrain\n{small}\tb\ttest\n{small}\tc\ttest\n")

    project.configure(source={"kind": "urls", "path": "list.tsv", "split_column": "set"}, dedupe="near").build()

    assert kept_ones(project) == [1, 1, 2]


def test_a_dropped_row_is_near_the_row_that_it_names(project, listed):
    project.configure(dedupe="near")
    listed([blend(0, 200), blend(0.26, 160), blend(0.13, 180)])
    project.build()
    assert kept_ones(project) == [0, 1, 0]

    listed([blend(0, 200), blend(0.26, 160), blend(0.13, 220)])
    project.build("--refetch")
    assert kept_ones(project) == [2, 2, 2]


@pytest.mark.scenario
def test_appending_larger_copies_moves_nothing_across_splits(project, listed):
    project.configure(dedupe="near", splits={"train": 0.5, "validation": 0.5})
    images = [photo(seed, 120) for seed in range(10)]
    listed(images)
    project.build()
    before = [line["split"] for line in project.index()]

    for width in (200, 280):
        listed(images := images + [photo(seed, width) for seed in range(10)])
        project.build()
        assert [line["split"] for line in project.index()] == [None] * (len(images) - 10) + before


@pytest.mark.scenario
@pytest.mark.parametrize("seed", range(2))
def test_any_history_gives_what_a_clean_build_gives(project, site, seed):
    chance = random.Random(seed)
    pool = [photo(scene, width) for scene in range(3) for width in (120, 160, 200)]
    pool += [blend(step * 0.13, 100 + 7 * (step * 3 % 5)) for step in range(5)]
    urls = [site.add(f"/{at}", data) for at, data in enumerate([*pool, pool[0]])]
    project.configure(dedupe="near", splits={"train": 0.5, "test": 0.5}, part_size=4, shards=None)

    for step in range(4):
        project.configure(resized={"sizes": [chance.choice([8, 16])]}).write_list(
            (url, "a") for url in chance.sample(urls, 9)
        )
        digest = project.build("--force")["content_digest"]
        if step % 2:
            assert digest == project.clean_digest()
            project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)


def test_only_new_pictures_are_compared(project, listed, monkeypatch):
    listed(images := [photo(1), photo(1, 120), photo(2)])
    project.configure(dedupe="near").build()
    monkeypatch.setattr(matching, "BY_VIEWS", matching.BY_VIEWS._replace(confirms=lambda *_: False))

    listed([*images, photo(2, 120)])
    project.build()

    assert kept_ones(project) == [0, 0, 2, 3]


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    "spelling", ["{ref}\t{other}\tanother day, it seems", '"{sha256}","{other}"\r', "# reviewed\n{other} {id}"]
)
def test_a_pair_can_be_marked_as_no_duplicate(project, listed, spelling):
    urls = listed([photo(1, 300), photo(1, 200), photo(1, 100)])
    project.configure(dedupe="near").build()
    project.write("apart.txt", spelling.format(**project.index()[0], other=urls[1]) + "\nno\tsuch\n")

    report = project.configure(dedupe={"not_duplicates": "apart.txt"}).build()

    assert (kept_ones(project), report["warnings"]) == (
        [0, 1, 0],
        ["dedupe.not_duplicates: 2 items name no row, such as 'no'"],
    )


def test_the_file_of_pairs_reaches_a_leak_and_a_pair_with_equal_bytes_is_named(project, listed):
    urls = listed([photo(1, 120), photo(2), photo(2)])
    project.write("exam/1.jpg", photo(1))
    project.write("apart.txt", f"{urls[0]}\texam/1.jpg\n{urls[1]}\t{urls[2]}\n")

    report = project.configure(exclude=[{"like": "exam/"}], dedupe={"not_duplicates": "apart.txt"}).build()

    assert project.fates() == ["kept", "kept", "duplicate"]
    assert report["warnings"] == [
        f"dedupe.not_duplicates: pictures with the same bytes stay copies, as {urls[1]} and {urls[2]} do"
    ]


@pytest.mark.scenario
def test_a_benchmark_folder_excludes_its_copies_and_is_read_once(project, site, listed):
    flat = encoded(Image.new("RGB", (50, 50), "red"))
    listed([photo(1, 120), encoded(PLAIN_AND_FRAMED["white bars"](scene(2))), photo(3), flat])
    for name, data in {
        "a/1.jpg": photo(1),
        "2.png": encoded(scene(2), "png"),
        "flat.jpg": flat,
        "bad.jpg": b"no",
    }.items():
        project.write(f"benchmarks/{name}", data)
    project.build()
    project.configure(exclude=[{"like": "benchmarks/"}])
    assert "which of the stored pictures are copies" in str(project.json("plan", project.spec)["unknown"])

    report = project.build()

    assert [(line["fate"], line["detail"]) for line in project.index()] == [
        ("excluded", "like benchmarks/a/1.jpg"),
        ("excluded", "like benchmarks/2.png"),
        ("kept", None),
        ("excluded", "like benchmarks/flat.jpg"),
    ]
    assert "bad.jpg" in report["warnings"][0]
    project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)
    assert "benchmark" not in project.run("build", project.spec).stderr
    project.write("benchmarks/3.jpg", photo(3, 100))
    assert project.json("plan", project.spec)["rows"]["dropped_by_rule"] == {"like": 4}


def test_another_corpus_s_split_is_a_benchmark(any_store, listed):
    other = Project(any_store.folder, "exam")
    other.store = any_store.store
    other.write("exam/train/1.jpg", photo(1))
    other.write("exam/test/2.jpg", photo(2))
    other.configure(source={"kind": "folder", "path": "exam"}).build()
    (any_store.folder / "exam").rename(any_store.folder / "gone")
    listed([photo(1, 120), photo(2, 120)])

    any_store.configure(exclude=[{"like": "exam", "split": "test"}]).build()

    assert [line["detail"] for line in any_store.index()] == [None, "like exam: test/2.jpg"]
    for like, message in (({"like": "exam", "split": "dev"}, "no split 'dev'"), ({"like": "exams/"}, "no such folder")):
        assert message in any_store.configure(exclude=[like]).run("plan", any_store.spec, status=2).stderr


def test_a_purge_erases_the_sketch(project, listed):
    urls = listed([encoded(scene(1), "png"), photo(1, 120), photo(2)])
    project.configure(dedupe="near").build()
    stored = views_of(np.asarray(scene(1)))[0].sketch

    def is_stored():
        return any(stored in path.read_bytes() for path in Path(project.store).rglob("*.pack"))

    assert is_stored()
    project.run("takedown", "cats", urls[0], "--purge")
    assert not is_stored()


def test_a_damaged_sketch_is_never_compared(project, listed):
    listed([photo(1)])
    project.configure(dedupe="near").build()
    (views,) = (each for each in load_chunks(project.corpus) if each.facts.kind == "views")
    flip(project.corpus.unchecked(views.files["pack"]))
    listed([photo(1), photo(1, 120)])

    assert "--repair" in project.run("build", project.spec, status=1).stderr
    project.run("verify", "cats", "--repair", status=1)
    assert project.build()["rows"]["dropped"] == {"duplicate": 1}


def test_views_do_not_depend_on_the_sizes():
    data, found = encoded(scene(1, (2400, 2100))), []
    for sizes in ((), (16,), (1024,)):
        recipe = Recipe(DecodeSettings(), (COPY_VIEWS, STORED_IMAGE, *size_outputs(ResizeSettings(sizes))))
        finish(pictures := process(data, [None], recipe), recipe)
        found.append(pictures[0][0])

    assert found == [found[0]] * 3 and len(found[0].value) == 1


def test_views_do_not_depend_on_the_other_pictures_of_a_batch():
    images = [edit(scene(seed)) for seed, edit in enumerate(e for group in EDITS.values() for e in group.values())]
    images += [*(picture for _, picture in lookalikes(3)), scene(0).convert("L"), Image.new("RGB", (9, 9))]
    arrays = [np.atleast_3d(np.asarray(image)) for image in images]

    together = list(views_of_each(list(map(thumbnails_of, arrays))))

    assert together == list(map(views_of, arrays))
    assert {0, 1, 2} <= set(map(len, together))


@pytest.mark.parametrize("edit", EDITS["cropped or turned"].values(), ids=EDITS["cropped or turned"].keys())
def test_a_crop_fits_its_own_picture_and_no_other(edit):
    fits = [[one_is_a_piece(sketch(edit(scene(one))), sketch(scene(other))) for other in range(4)] for one in range(4)]

    assert fits == np.eye(4, dtype=bool).tolist()


def sized(image, numbers):
    return [encoded(image.resize((100 + number % 15, 80 + number // 15)), quality=90) for number in numbers]


@pytest.mark.scenario
def test_one_of_a_large_family_stays_however_it_grew_and_each_is_compared_about_once(project, listed, monkeypatch):
    compared = []
    counting = lambda *pair, **options: compared.append(1) or are_copies(*pair, **options)  # noqa: E731
    monkeypatch.setattr(families, "are_copies", counting)
    monkeypatch.setattr(matching, "BY_VIEWS", matching.BY_VIEWS._replace(confirms=counting))
    project.configure(dedupe="near", shards=None, resized=None)

    for count in (10, 20, 150, 151, 160):
        listed([photo(2), *sized(scene(1), range(count))])
        assert project.build()["rows"]["kept"] == 2
    assert len(compared) < 3 * 160
    assert project.release().content_digest == project.clean_digest()


@pytest.mark.scenario
def test_a_family_stays_together_when_its_exemplar_has_gone(project, site):
    urls = [site.add(f"/{at}", data) for at, data in enumerate(sized(scene(1), range(61)))]
    project.configure(dedupe="near", shards=None, resized=None, part_size=10)

    for start, end in ((0, 60), (30, 60), (55, 61)):
        project.write_list((url, "a") for url in urls[start:end])
        assert project.build("--force")["rows"]["kept"] == 1
        project.run("gc", "cats", "--keep-last", 1, "--keep-days", 0)


def test_the_many_versions_of_a_template_are_no_family():
    ground = scene(3, (400, 300))
    marked, grey = PLAIN_AND_FRAMED["watermark"](ground), ground.convert("L").convert("RGB")

    for other, is_the_same in ((ground.resize((200, 150)), True), (marked, False), (grey, False)):
        assert are_copies(sketch(ground), sketch(other))
        assert are_copies(sketch(ground), sketch(other), is_strict=True) == is_the_same
