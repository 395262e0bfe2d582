import os
import random
import resource
import shutil
from multiprocessing import forkserver
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from prep_ops import CheckError, InputError
from prep_ops.torch import CaptionDataset, ImageDataset, image_transform
from tests.support.pictures import drawn, encoded, jpeg, pixels
from tests.support.project import files_in


@pytest.fixture
def corpus(any_store, site):
    rows = any_store.configure(part_size=2, resized={"sizes": [8, 16]}).serve(site, range(5))
    site.add("/4.jpg", encoded(drawn(4).convert("L")))
    any_store.write_list([*rows, (f"{site.url}/dead", "x"), (rows[0][0], "again")])
    any_store.build()
    shutil.rmtree(any_store.folder / "cache", ignore_errors=True)
    return any_store


def test_pictures_rows_sizes_and_originals(corpus):
    release = corpus.release()
    small, large, originals = (ImageDataset(release, size=size) for size in (8, 16, None))
    captions = CaptionDataset(release, split="train", size=16)

    assert (len(small), len(captions)) == (5, 6)
    assert [(tuple(each[4]["image"].shape), each[4]["image"].dtype) for each in (small, large, originals)] == [
        ((3, 8, 8), torch.uint8),
        ((3, 16, 16), torch.uint8),
        ((3, 30, 40), torch.uint8),
    ]
    assert np.array_equal(originals[1]["image"].permute(1, 2, 0), pixels(jpeg(1)))
    assert (captions[-1]["text"], captions[-1]["id"]) == ("again", corpus.index()[-1]["id"])
    assert torch.equal(captions[5]["image"], large[0]["image"])
    with pytest.raises(InputError, match="not built at size 256; its sizes are: 8, 16"):
        ImageDataset(release, size=256)
    with pytest.raises(InputError, match="no split 'test'; it has train"):
        ImageDataset(release, "test")


@pytest.mark.slow_cases
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_read_after_the_parent_has(corpus, method):
    forkserver._forkserver._stop()  # One from an earlier test would give its workers that test's environment.
    data = CaptionDataset(corpus.release(), size=16, transform=image_transform())
    first = data[0]["image"]

    batches = list(DataLoader(data, batch_size=3, num_workers=1 + (method == "fork"), multiprocessing_context=method))

    assert torch.equal(batches[0]["image"][0], first)
    assert batches[1]["text"] == ["picture 3", "picture 4", "again"]


def test_a_reader_stays_on_its_release(corpus, site):
    data = CaptionDataset(corpus.release(), size=8)
    corpus.serve(site, range(10, 20))
    corpus.build()

    assert [item["text"] for item in data][:2] == ["picture 0", "picture 1"]


def test_a_damaged_download_is_not_cached(corpus):
    blob = next(each.file for each in corpus.release()._contents.files if (each.name, each.role) == ("size 8", "pack"))
    store, key = corpus.corpus.store, corpus.corpus.key(blob.path)
    data, version = store.read(key)
    store.write(key, data[: len(data) // 2], if_version=version)

    with pytest.raises(CheckError, match=r"\.pack is damaged"):
        list(ImageDataset(corpus.release(), size=8))


def test_a_pack_that_is_cut_while_open_is_an_error(project, site):
    project.serve(site, range(40))
    project.build()
    data = ImageDataset(project.release(), size=16)
    data[0]
    path = next(Path(project.store).glob("cats/columns/*"))
    os.truncate(path, path.stat().st_size // 2)

    with pytest.raises(CheckError, match="is damaged"):
        data[39]


def test_reading_writes_nothing_to_the_store_and_keeps_few_files_open(project, site):
    project.configure(part_size=1, shards=None).serve(site, range(60))
    project.build()
    before = files_in(project.store)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    used = set(map(int, os.listdir("/dev/fd")))
    resource.setrlimit(
        resource.RLIMIT_NOFILE, ([number for number in range(10**4) if number not in used][30], limits[1])
    )
    try:
        shapes = {item["image"].shape for item in ImageDataset(project.release(), size=16)}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert (shapes, files_in(project.store)) == ({(3, 16, 16)}, before)


def test_transforms(project):
    project.write("in/dog/1.jpg", jpeg(1))
    project.configure(source={"kind": "folder", "path": "in"}).build()
    plain = ImageDataset(project.release())[0]["image"]

    item = ImageDataset(
        project.release(), transform=image_transform((10, 20)), target_transform=lambda label: label + 7
    )[0]

    assert item["label"] == 7
    assert torch.allclose(item["image"], plain[:, 10:20, 10:30] / 127.5 - 1, atol=1e-6)
    with pytest.raises(InputError, match="two different ends"):
        image_transform(value_range=(1, 1))
    torch.manual_seed(0)
    flipping = image_transform(flip=True, value_range=(0, 255))
    assert {torch.allclose(flipping(plain), plain.flip(-1).float()) for _ in range(20)} == {True, False}
    assert len({image_transform(4, random_crop=True)(plain).sum().item() for _ in range(10)}) > 1


@pytest.mark.parametrize("random_crop", [False, True])
def test_crops_and_flips_are_torchvision_s(random_crop):
    from torchvision.transforms import v2

    chance = random.Random(0)
    for seed in range(200):
        crop = chance.randint(1, 9), chance.randint(1, 9)
        image = torch.randint(256, (3, *(chance.randint(side if random_crop else 1, 12) for side in crop))).byte()
        theirs = v2.Compose([(v2.RandomCrop if random_crop else v2.CenterCrop)(crop), v2.RandomHorizontalFlip()])
        ours = image_transform(crop, random_crop=random_crop, flip=True, value_range=(0, 255))

        results = [(torch.manual_seed(seed), transform(image))[1].float() for transform in (ours, theirs)]

        assert torch.equal(*results)
