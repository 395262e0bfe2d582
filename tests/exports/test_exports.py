import hashlib
import itertools
import json
import os
import pickle
import time
import tomllib
from collections import Counter
from functools import partial
from pathlib import Path

import datasets
import lmdb
import numpy as np
import pytest
import webdataset

from prep_ops.exports import writers
from prep_ops.store.opening import open_store
from tests.support.pictures import drawn, encoded, jpeg, pixels, png
from tests.support.project import Project, files_in
from tests.support.shared import shared


@shared
def corpus(project):
    for number in range(9):
        stem = f"in/{'train' if number < 7 else 'val'}/{'cat' if number % 2 else 'dog'}/{number}"
        project.write(f"{stem}.png", png(number, (12, 12)))
        project.write(f"{stem}.txt", f"=text {number}")
    project.configure(
        source={"kind": "folder", "path": "in"},
        part_size=4,
        license="CC0",
        resized={"sizes": [8, "native"], "format": "png"},
    )
    project.build()
    return project


TRAIN = [1, 3, 5, 0, 2, 4, 6]


def export(project, format, *flags, status=0):
    project.run("export", "cats", "--format", format, "--out", project.folder / "out", *flags, status=status)
    return project.folder / "out"


def test_pmd_shards_are_balanced_and_in_source_order(corpus, monkeypatch):
    monkeypatch.setattr(writers, "PMD_SHARD_ROWS", 3)

    out = export(corpus, "pmd") / "cats"

    assert {split: sorted(os.listdir(out / split)) for split in os.listdir(out)} == {
        "train": ["00000-00003", "00001-00003", "00002-00003"],
        "validation": ["00000-00001"],
    }
    shards = [
        datasets.load_from_disk(folder).cast_column("image", datasets.Image(decode=False))
        for folder in sorted((out / "train").iterdir())
    ]
    assert list(map(len, shards)) == [3, 2, 2]
    assert [(row["image"]["bytes"], row["text"]) for shard in shards for row in shard] == [
        (png(n, (12, 12)), f"=text {n}") for n in TRAIN
    ]

    monkeypatch.setattr(writers, "PMD_SHARD_ROWS", 50_000)
    export(corpus, "pmd", "--split", "train")
    assert (os.listdir(out / "train"), os.listdir(out / "validation")) == (["00000-00001"], ["00000-00001"])


def test_stock_webdataset_reads_the_tars(corpus, monkeypatch):
    monkeypatch.setattr("prep_ops.exports.tars.TAR_ROWS", 4)

    tars = sorted(map(str, export(corpus, "webdataset", "--size", 8).glob("train-*.tar")))

    samples = list(webdataset.WebDataset(tars, shardshuffle=False))
    assert len(tars) == 2
    assert [(s["txt"], s["cls"]) for s in samples] == [(b"=text %d" % n, b"%d" % (1 - n % 2)) for n in TRAIN]
    assert [sample["png"] for sample in samples] == corpus.images(8)


def test_stock_datasets_loads_the_parquet_export(corpus):
    out = export(corpus, "parquet")

    loaded = datasets.load_dataset(str(out), cache_dir=str(corpus.folder / "hf"))

    assert (loaded.num_rows, loaded["train"].features["label"].names) == ({"train": 7, "validation": 2}, ["cat", "dog"])
    assert np.array_equal(pixels(loaded["train"][0]["image"]), pixels(png(1, (12, 12))))
    card = (out / "README.md").read_text()
    assert "| train | 7 | 7 |" in card
    assert card.endswith("## Licence\n\nCC0\n")


def test_the_pickled_lmdb_has_the_layout_that_its_reader_expects(corpus):
    with (
        lmdb.open(str(export(corpus, "pickled-lmdb")), subdir=False, readonly=True, lock=False) as database,
        database.begin() as transaction,
    ):
        values = {key: pickle.loads(value) for key, value in transaction.cursor()}

    assert (values[b"__len__"], values[b"__keys__"][:7]) == (8, [b"%d" % n for n in range(7)])
    assert np.array_equal(values[b"3"][0].reshape(3, 12, 12).transpose(1, 2, 0), pixels(png(0, (12, 12))))
    assert values[b"3"][1] == 1


def test_an_lmdb_with_captions_gathers_each_picture_s(project, site):
    first, second = project.serve(site, range(2))
    project.write_list([first, second, (first[0], "é again")])
    project.build()

    with (
        lmdb.open(str(export(project, "lmdb", "--captions")), readonly=True) as database,
        database.begin() as transaction,
    ):
        assert [json.loads(transaction.get(b"caption-0000%d" % n)) for n in range(2)] == [
            ["picture 0", "é again"],
            ["picture 1"],
        ]


@pytest.mark.parametrize("format", ["webdataset", "parquet", "pmd"])
def test_an_export_reads_back_as_a_source(corpus, format):
    before = [(line["sha256"], line["text"], line["label"], line["split"]) for line in corpus.index()]

    source = {"kind": "webdataset" if format == "webdataset" else "dataset", "path": str(export(corpus, format))}
    (again := Project(corpus.folder, "again")).configure(source=source).build()

    assert [(line["sha256"], line["text"], line["label"], line["split"]) for line in again.index()] == before


def test_an_export_replaces_only_its_own_files(corpus):
    export(corpus, "webdataset", "--split", "train")
    assert os.listdir(export(corpus, "lmdb")) == ["data.mdb"]
    corpus.write("out/notes.txt", "mine")

    export(corpus, "lmdb")
    export(corpus, "lmdb", "--split", "test", status=2)
    export(corpus, "tfrecord", status=2)

    assert sorted(os.listdir(corpus.folder / "out")) == ["data.mdb", "notes.txt"]


@pytest.mark.scenario
def test_a_spec_s_exports_follow_latest(project, site, bucket):
    def counts():
        store = open_store(f"{bucket}/tars")
        store.download(
            f"{json.loads(store.read('latest.json')[0])['prefix']}/train-00000.tar", project.folder / "remote.tar"
        )
        return [
            len(list(webdataset.WebDataset(str(project.folder / name), shardshuffle=False)))
            for name in ("tars/train-00000.tar", "remote.tar")
        ]

    project.configure(exports=[{"format": "webdataset", "out": out} for out in ("tars", f"{bucket}/tars")]).serve(
        site, range(2)
    )
    first = project.build()["release"]
    written = (project.folder / "tars").stat().st_ino
    project.build()
    assert (counts(), (project.folder / "tars").stat().st_ino) == ([2, 2], written)

    project.serve(site, range(4))
    project.build()
    assert counts() == [4, 4]
    project.run("takedown", "cats", f"{site.url}/0.jpg")
    assert counts() == [3, 3]
    project.run("rollback", f"cats@{first}")
    assert counts() == [1, 1]
    assert jpeg(1) in (project.folder / "remote.tar").read_bytes()


def test_every_sample_of_a_mixed_corpus_is_read_by_datasets_and_webdataset(project, site):
    odd = [{"licence": None, "score": 1, "tags": [], "id": 1}] * 6
    odd += [{"licence": "cc", "score": 0.5, "tags": ["a"], "id": "x", "caption": "last", "kind": "cat"}, {"id": 2**70}]
    rows = [{"url": site.add(f"/{n}", png(n) if n in (0, 7) else jpeg(n)), **meta} for n, meta in enumerate(odd)]
    project.write("list.jsonl", "\n".join(map(json.dumps, rows)))
    project.configure(source={"kind": "urls", "path": "list.jsonl", "label_column": "kind"}).build()

    project.run("export", "cats", "--format", "webdataset", "--out", project.folder / "out")

    tar = str(project.folder / "out/train-00000.tar")
    loaded = datasets.load_dataset("webdataset", data_files=tar, split="train", cache_dir=project.folder / "hf")
    streamed = list(webdataset.WebDataset(tar, shardshuffle=False).decode("pil").to_tuple("jpg", "txt", "cls", "json"))
    expected = [((40, 30), "last" if n == 6 else "", 0 if n == 6 else -1) for n in range(8)]
    assert [(row["jpg"].size, row["txt"], row["cls"]) for row in loaded] == expected
    assert [(image.size, text, label) for image, text, label, _ in streamed] == expected
    assert (loaded[6]["json"]["score"], loaded[6]["json"]["id"], streamed[6][3]["licence"]) == (0.5, "x", "cc")


def test_a_report_tells_the_truth_when_an_export_fails_after_publishing(project, site):
    project.write("taken/notes.txt", "mine")
    rows = project.configure(exports=[{"format": "parquet", "out": out} for out in ("taken", "free")]).serve(
        site, range(3)
    )

    built = project.build(status=2)
    taken_down = project.json("takedown", "cats", rows[0][0], "--purge", status=2)

    assert (built["published"], built["moved_latest"], "not written by prep-ops" in built["error"]) == (
        True,
        True,
        True,
    )
    assert (taken_down["retired"], taken_down["release"]) == ([built["release"]], project.release().id)
    assert project.release().id in (project.folder / "free/README.md").read_text()


@pytest.mark.parametrize("format", ["webdataset", "parquet", "pmd"])
def test_shard_rows_and_a_seeded_shuffle(corpus, format):
    def texts(*flags):
        out = export(corpus, format, "--split", "train", "--shard-rows", 3, *flags)
        rows = corpus.rows(kind="webdataset" if format == "webdataset" else "dataset", path=str(out))
        return [[row.text for row in rows if row.container == name] for name in corpus.source.containers]

    plain, first, again, other = texts(), texts("--shuffle", 0), texts("--shuffle", 0), texts("--shuffle", 1)

    assert list(map(len, plain)) == list(map(len, first)) == ([3, 2, 2] if format == "pmd" else [3, 3, 1])
    assert plain != first == again != other
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*plain))


@pytest.mark.scenario
def test_a_spec_s_export_shuffles_alike_from_s3(corpus, bucket):
    exports = [{"format": "webdataset", "out": "tars", "shard_rows": 4, "shuffle": 5, "size": 8}]
    on_disk = files_in(export(corpus, "webdataset", "--shard-rows", 4, "--shuffle", 5, "--size", 8))

    corpus.configure(exports=exports).build(store=f"{bucket}/corpora")

    assert files_in(corpus.folder / "tars") == on_disk
    assert json.loads(on_disk["sizes.json"]) == {"train-00000.tar": 4, "train-00001.tar": 3, "validation-00000.tar": 2}


def test_a_sample_s_json_has_img2dataset_s_fields_and_keeps_its_own(project, site):
    url = site.add("/1.jpg", jpeg(1))
    project.write("list.tsv", f"url\tcaption\twidth\n{url}\ta cup\twide\n")
    project.build()

    (sample,) = webdataset.WebDataset(
        str(export(project, "webdataset", "--size", 16) / "train-00000.tar"), shardshuffle=False
    )

    assert json.loads(sample["json"]) == {
        "url": url,
        "key": sample["__key__"],
        "caption": "a cup",
        "status": "success",
        "error_message": None,
        "width": 16,
        "height": 16,
        "original_width": 40,
        "original_height": 30,
        "exif": "{}",
        "sha256": hashlib.sha256(jpeg(1)).hexdigest(),
        "image_url": url,
        "source_width": "wide",
    }


def test_open_clip_s_own_loader_reads_the_tars(corpus, monkeypatch):
    from open_clip.model_traits import CLIP_TRAITS
    from open_clip_train.data import get_wds_dataset
    from open_clip_train.params import parse_args

    # open_clip expects an older webdataset, which put no marker between two tars.
    expander = partial(webdataset.tariterators.tar_file_expander, eof_value=None)
    monkeypatch.setattr("open_clip_train.data.tar_file_expander", expander)
    corpus.write("in/train/cat/1.png", encoded(drawn(1, (12, 12)), "bmp"))
    corpus.build()
    out = export(corpus, "webdataset", "--shard-rows", 4, "--shuffle", 0)
    flags = ["--train-data", f"{out}/train-{{00000..00001}}.tar", "--batch-size", "7", "--workers", "0"]
    (arguments := parse_args(flags)).world_size = 1

    loader = get_wds_dataset(
        arguments, pixels, is_train=True, model_traits=CLIP_TRAITS, tokenizer=lambda text: [int(text[-1])]
    ).dataloader

    (batch,) = loader
    assert (loader.num_samples, sorted(batch["text"].tolist())) == (7, list(range(7)))
    assert all(
        np.array_equal(image, pixels(png(n, (12, 12))))
        for image, n in zip(batch["image"], batch["text"].tolist(), strict=True)
    )


def test_stock_datasets_loads_an_imagefolder(corpus):
    corpus.write("in/val/8.jpg", jpeg(8))
    corpus.build()
    out = export(corpus, "imagefolder")

    whole = datasets.load_dataset(str(out), cache_dir=str(corpus.folder / "hf"))
    assert [(row["text"], row["class"]) for row in whole["validation"]] == [
        ("", ""),
        ("=text 7", "cat"),
        ("=text 8", "dog"),
    ]
    for loaded in (whole, datasets.load_dataset("imagefolder", data_dir=str(out), cache_dir=str(corpus.folder / "hf"))):
        assert [pixels(row["image"]).tolist() for row in loaded["train"]] == [
            pixels(png(n, (12, 12))).tolist() for n in TRAIN
        ]
    assert not list(out.rglob("*.txt"))


def test_an_imagefolder_has_a_picture_once_with_a_caption_a_line_and_keeps_an_edit(project, site):
    url = site.add("/1", jpeg(1))
    project.write("list.jsonl", json.dumps({"url": url, "caption": ["a\ncup", "a mug"]}))
    project.configure(source={"kind": "urls", "path": "list.jsonl"}).build()

    out = export(project, "imagefolder", "--captions")

    ((picture,), (caption,)) = out.glob("train/*.jpg"), out.glob("train/*.txt")
    assert (picture.read_bytes(), caption.stem, caption.read_text()) == (jpeg(1), picture.stem, "a cup\na mug")
    picture.with_suffix(".npz").write_bytes(b"latents")
    export(project, "imagefolder", "--captions")
    caption.write_text("mended")
    os.utime(caption, (time.time() + 1,) * 2)
    assert (export(project, "imagefolder", status=2), caption.read_text()) == (out, "mended")


def test_mlcroissant_validates_and_reads_a_parquet_export(corpus):
    import mlcroissant

    corpus.configure(signals={"look": {"kind": "quality"}}).build()

    described = mlcroissant.Dataset(export(corpus, "parquet", "--shard-rows", 4) / "croissant.json")

    records = list(described.records("train"))
    assert (described.metadata.ctx.issues.errors, described.metadata.license) == (set(), ["CC0"])
    assert [record["train/text"] for record in records] == [b"=text %d" % number for number in TRAIN]
    assert np.array_equal(pixels(records[0]["train/image"]), pixels(png(1, (12, 12))))


def test_diffusers_trains_on_the_training_rows_alone_and_every_reader_takes_captions(corpus):
    out, cache = export(corpus, "imagefolder", "--captions"), str(corpus.folder / "hf")

    # As its scripts read --train_data_dir.
    for_diffusers = datasets.load_dataset("imagefolder", data_files={"train": f"{out}/**"}, cache_dir=cache)
    assert sorted(for_diffusers["train"]["text"]) == [f"=text {number}" for number in range(7)]
    assert datasets.load_dataset(str(out), cache_dir=cache).num_rows == {"train": 7, "validation": 2}
    corpus.init("out")
    assert Counter(row.split for row in corpus.rows()) == {"train": 7, "validation": 2}


def test_kohya_gets_its_settings_and_only_formats_that_it_reads(project):
    for name, format in (("a.gif", "gif"), ("b.tif", "tiff"), ("c.jpg", "jpeg")):
        project.write(f"in/{name}", encoded(drawn(name), format))
        project.write(f"in/{name[0]}.txt", name)
    project.configure(source={"kind": "folder", "path": "in"}).build()

    out = export(project, "kohya")

    settings = tomllib.loads((out / "dataset.toml").read_text())
    assert settings["general"] == {"caption_extension": ".txt", "enable_wildcard": True}
    pictures = [
        path
        for path in Path(settings["datasets"][0]["subsets"][0]["image_dir"]).iterdir()
        if path.suffix in (".png", ".jpg")
    ]
    assert sorted(path.with_suffix(".txt").read_text() for path in pictures) == ["a.gif", "b.tif", "c.jpg"]
