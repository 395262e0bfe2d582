import itertools
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import transformers
from torch.utils.data import DataLoader
from torchvision import transforms

from demo.local_airflow import free_port
from prep_ops import InputError
from prep_ops.torch import BucketBatchSampler, CaptionDataset, TextCollate, dataloaders, image_transform
from prep_ops.torch.order import Order, permute
from tests.support.pictures import jpeg
from tests.support.project import Project

SHAPES = [(40, 30), (30, 40), (32, 32)]
TRAIN = [f"train {number}" for number in range(37)]
pytestmark = pytest.mark.xdist_group("loaders")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("loaders"))
    for split, count in {"train": 37, "val": 11}.items():
        for number in range(count):
            project.write(f"in/{split}/{number:02}.jpg", jpeg(f"{split}{number}", SHAPES[number % 3]))
            project.write(f"in/{split}/{number:02}.txt", f"{split} {number}")
    project.configure(source={"kind": "folder", "path": "in"}, resized={"sizes": [32], "shape": "bucket"}).build()
    return project


def as_list(items):
    return items


def ranks(release, world_size, **options):
    return [
        dataloaders(release, size=32, rank=rank, world_size=world_size, collate_fn=as_list, **options)
        for rank in range(world_size)
    ]


def texts(batches):
    return [item["text"] for batch in batches for item in batch]


def test_the_shuffle_is_a_permutation_of_any_size():
    for size in [*range(1, 70), 1000, 4097]:
        assert sorted(permute(np.arange(size), size, 1, size)) == list(range(size))
    firsts = Counter(int(permute(np.arange(1), 10, seed)[0]) for seed in range(2000))
    assert min(firsts.values()) > 150 and len(firsts) == 10


def test_a_block_shuffle_keeps_neighbours_together():
    order = Order([53], seed=1, block=10).indexes(0, np.arange(53))

    assert sorted(order) == list(range(53)) != list(order)
    assert all(len(set(order[at : at + 10] // 10)) == 1 for at in range(0, 53, 10))


@pytest.mark.parametrize("buckets", [False, True])
@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 4), (2, 5), (3, 4), (4, 2), (4, 64), (5, 2)])
def test_every_rank_gets_as_many_batches_and_every_sample_comes_once(project, world_size, batch_size, buckets):
    loaders = ranks(project.release(), world_size, batch_size=batch_size, buckets=buckets)

    for which, expected in enumerate([TRAIN, [f"val {number}" for number in range(11)]]):
        lengths = {len(pair[which]) for pair in loaders}
        dealt = [list(pair[which]) for pair in loaders]
        assert {len(batches) for batches in dealt} == lengths and len(lengths) == 1
        assert sorted(texts(itertools.chain(*dealt))) == sorted(expected)
        assert all(0 < len(batch) <= batch_size for batches in dealt for batch in batches)
        if buckets:
            assert all(len({item["image"].shape for item in batch}) == 1 for batches in dealt for batch in batches)


def test_a_batch_size_of_one_and_too_few_samples(project):
    dealt = [list(validation) for _, validation in ranks(project.release(), 4, batch_size=1)]
    assert ({len(batches) for batches in dealt}, len(set(texts(itertools.chain(*dealt))))) == ({2}, 11)
    with pytest.raises(InputError, match="11 samples cannot be dealt once each"):
        list(ranks(project.release(), 12, batch_size=1)[0][1])


def test_epochs_differ_and_a_seed_repeats(project):
    ((train, _),), ((same, _),) = (ranks(project.release(), 1, batch_size=8, drop_last=True) for _ in range(2))

    first, second = texts(train), texts(train)

    assert (len(first), train.epoch) == (32, 2)
    assert first == texts(same) != second
    assert first != TRAIN[:32]


@pytest.mark.parametrize("buckets", [False, True])
def test_resuming_gives_exactly_the_remaining_samples_with_any_ranks(project, buckets):
    chance = random.Random(buckets)
    for _ in range(8):
        seen, state = [], None
        for steps in (chance.randrange(3), chance.randrange(3), None):
            loaders = [
                train
                for train, _ in ranks(
                    project.release(),
                    chance.randint(1, 3),
                    batch_size=2 if buckets else chance.randint(1, 2),
                    buckets=buckets,
                )
            ]
            for train in loaders:
                if state:
                    train.load_state_dict(state)
                    train.set_epoch(0)
                seen += texts(itertools.islice(train, steps))
            state = json.loads(json.dumps(loaders[0].state_dict()))
        assert (sorted(seen), state["epoch"]) == (sorted(TRAIN), 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_state_counts_batches_handed_out_and_belongs_to_its_release(project):
    def train(**options):
        return dataloaders("cats", store=project.store, size=32, batch_size=3, collate_fn=as_list, **options)[0]

    stopped, resumed = train(num_workers=2), train()
    first = texts(itertools.islice(stopped, 5))
    resumed.load_state_dict(stopped.state_dict())

    assert first + texts(resumed) == texts(train())
    with pytest.raises(InputError, match="cannot resume: the state has releases"):
        resumed.load_state_dict(stopped.state_dict() | {"releases": ["cats@other"]})


def test_corpora_are_mixed_by_weight(project, tmp_path):
    small = Project(tmp_path, "small")
    for number in range(3):
        small.write(f"in/dog/{number}.jpg", jpeg(number))
        small.write(f"in/dog/{number}.txt", f"small {number}")
    small.configure(source={"kind": "folder", "path": "in"}, resized={"sizes": [32]}).build()
    ((train, validation),) = ranks({project.release(): 1, small.release(): 3}, 1, batch_size=4)

    batches = list(train)
    counts = Counter(texts(batches))

    assert [counts[f"small {number}"] for number in range(3)] == [10, 10, 10]
    assert {tuple(item) for batch in batches for item in batch} == {("label", "image", "ref", "text", "id")}
    for _ in range(3):
        counts.update(texts(train))
    assert {counts[text] for text in TRAIN} == {1, 2}  # Forty draws cover all 37 before any comes again.
    assert len(validation.dataset) == 11


def test_the_bucket_sampler_in_a_plain_loader(project):
    data = CaptionDataset(project.release(), size=32)

    shapes = Counter(
        tuple(batch["image"].shape[2:]) for batch in DataLoader(data, batch_sampler=BucketBatchSampler(data, 7))
    )

    assert shapes == {(26, 36): 2, (36, 28): 2, (32, 32): 2}


@pytest.fixture
def tokenizer():
    words = ["<unk>", "</s>", "a", "cat", "user", "human", "bot"]
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, unk_token="<unk>", eos_token="</s>")


def captioned(project):
    data = CaptionDataset(project.release(), size=32)
    return [data[0] | {"text": "cat"}, data[3] | {"text": "a cat"}]


def test_collate_pads_masks_and_truncates(project, tokenizer):
    batch = TextCollate(tokenizer)(captioned(project))

    assert (batch["input_ids"].tolist(), batch["attention_mask"].tolist()) == ([[3, 1], [2, 3]], [[1, 0], [1, 1]])
    assert (batch["image"].shape[0], batch["text"], tokenizer.pad_token) == (2, ["cat", "a cat"], None)
    assert TextCollate(tokenizer, max_length=1)(captioned(project))["input_ids"].tolist() == [[3], [2]]


def test_collate_with_a_plain_function_or_a_user_s_own_class(project):
    class Own:
        tokenizer = staticmethod(len)

        def __call__(self, captions):
            return {"lengths": list(map(self.tokenizer, captions))}

    items = captioned(project)
    lengths = [len(item["text"]) for item in items]

    assert TextCollate(Own())(items)["lengths"] == lengths
    assert TextCollate(lambda texts, more: [len(each) + more for each in texts], more=0)(items)["input_ids"] == lengths


def test_collate_with_a_chat_template_and_a_processor(project, tokenizer):
    tokenizer.chat_template = "{{ messages[0].role }} {{ messages[0].content }}{{ ' bot' if add_generation_prompt }}"
    assert TextCollate(tokenizer, chat_template=True)(captioned(project))["input_ids"].tolist() == [
        [4, 3, 6, 1],
        [4, 2, 3, 6],
    ]

    processor = transformers.CLIPProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8), tokenizer
    )
    template = "{{ messages[0].role }} {{ messages[0].content[-1].text }}"
    batch = TextCollate(processor, chat_template=template, role="human", process_images=True)(captioned(project))

    assert (batch["input_ids"].tolist(), batch["pixel_values"].shape, "image" in batch) == (
        [[5, 3, 1], [5, 2, 3]],
        (2, 3, 8, 8),
        False,
    )


@pytest.mark.slow
def test_two_torchrun_ranks_train_stop_and_resume(project, tmp_path):
    def train(steps):
        launch = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", str(free_port())]
        script = [Path(__file__).with_name("train_tiny.py"), project.store, tmp_path, str(steps)]
        subprocess.run([sys.executable, "-m", "torch.distributed.run", *launch, *script], check=True, timeout=300)
        return [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]

    stopped, resumed = train(3), train(1000)

    assert [len(rank["seen"]) for rank in stopped] == [6, 6]
    assert sorted(text for rank in stopped + resumed for text in rank["seen"]) == sorted(TRAIN)
    assert resumed[0]["weights"] == resumed[1]["weights"] != stopped[0]["weights"]


@pytest.mark.parametrize("buckets", [False, True])
def test_every_pass_is_a_whole_epoch_however_the_last_one_ended(project, buckets):
    ((train, _),) = ranks(project.release(), 1, batch_size=4, buckets=buckets)
    length, passes = len(train), []

    for stop_after in (length, length, 1, length, 3, None):
        assert len(train) == length
        batches = list(itertools.islice(train, stop_after))
        passes += [texts(batches)] * (stop_after in (length, None))

    assert [sorted(each) for each in passes] == [sorted(TRAIN)] * 4
    assert (len(set(map(tuple, passes))), train.epoch) == (4, 6)
    next(iter(train))
    train.set_epoch(0)
    assert texts(train) == passes[0]


def test_a_state_of_the_first_release_resumes_also_at_the_end_of_an_epoch(project):
    ((train, _),) = ranks(project.release(), 1, batch_size=4)
    state = {name: value for name, value in train.state_dict().items() if name != "content"}

    for steps, left in ((8, 5), (10, 37)):
        train.load_state_dict(state | {"stints": [[1, 4, steps]]})
        assert [len(texts(train)) for _ in range(2)] == [left, 37]


def test_mixed_corpora_get_one_list_of_classes(tmp_path):
    releases = []
    for name, classes in {"pets": ["cat", "dog"], "road": ["bus", "dog"]}.items():
        (corpus := Project(tmp_path / name, name)).configure(source={"kind": "folder", "path": "in"})
        for split, kind in itertools.product(("train", "val"), classes):
            corpus.write(f"in/{split}/{kind}/a.jpg", jpeg(split + kind))
        corpus.build()
        releases.append(corpus.release())

    train, validation = dataloaders(
        dict.fromkeys(releases, 1), size=16, batch_size=4, target_transform=lambda n: n + 10
    )

    assert train.classes == ["cat", "dog", "bus"]
    for (batch,) in (train, validation):
        assert [train.classes[n - 10] for n in batch["label"]] == [ref.split("/")[1] for ref in batch["ref"]]


def test_pil_images_hashes_and_metadata_come_on_request(project):
    line = project.index()[0]
    item = CaptionDataset(project.release(), decode="pil", fields=["sha256", "meta"], channels=1)[0]
    assert (item["image"].mode, item["image"].size, item["sha256"], item["meta"]) == (
        "L",
        (40, 30),
        line["sha256"],
        line["meta"],
    )

    listed = next(iter(dataloaders(project.release(), batch_size=9, decode="pil", fields=["sha256"])[0]))
    assert ({image.mode for image in listed["image"]}, len(listed["sha256"])) == ({"RGB"}, 9)
    transform = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    train, _ = dataloaders(project.release(), batch_size=9, decode="pil", transform=transform)
    assert next(iter(train))["image"].shape == (9, 3, 8, 8)
    for wrong, message in (({"decode": "numpy"}, "'tensor' or 'pil'"), ({"fields": ["url"]}, "not 'url'")):
        with pytest.raises(InputError, match=message):
            CaptionDataset(project.release(), **wrong)


def test_mixed_shapes_and_small_buckets_are_explained(project, tokenizer, recwarn):
    for collate in (None, TextCollate(tokenizer)):
        with pytest.raises(InputError, match=r"3 shapes, such as \(3, 26, 36\).*buckets=True"):
            next(iter(dataloaders(project.release(), size=32, batch_size=20, collate_fn=collate)[0]))

    ranks(project.release(), 1, batch_size=6, buckets=True, drop_last=True)
    assert not any("drop_last" in str(each.message) for each in recwarn)
    with pytest.warns(UserWarning, match="leaves out 24 of 37 samples.*24 of them are in 2 buckets"):
        ((train, _),) = ranks(project.release(), 1, batch_size=13, buckets=True, drop_last=True)
    assert len(texts(train)) == 13


def test_validation_is_the_same_on_every_pass(project):
    def passes(transform, **more):
        validation = dataloaders(project.release(), batch_size=11, transform=transform, collate_fn=as_list, **more)[1]
        return [[item["image"].tolist() for batch in validation for item in batch] for _ in range(2)]

    centre = image_transform(crop=20)
    assert passes(image_transform(crop=20, random_crop=True, flip=True)) == passes(centre)
    assert passes(transforms.RandomCrop(20), validation_transform=centre) == passes(centre)
    with pytest.raises(InputError, match="validation_transform"):
        passes(transforms.RandomHorizontalFlip(0.01))


def test_validation_is_not_on_test_where_there_is_a_val(tmp_path):
    project = Project(tmp_path)
    for number in range(20):
        project.write(f"in/{number}.jpg", jpeg(number))
    project.configure(source={"kind": "folder", "path": "in"}, splits={"train": 0.4, "val": 0.3, "test": 0.3}).build()

    given = {ref for batch in dataloaders(project.release(), size=16, batch_size=8)[1] for ref in batch["ref"]}

    assert given == {line["ref"] for line in project.index() if line["split"] == "val"}


def test_an_epoch_that_is_resumed_after_a_takedown_goes_on_without_the_picture(project, tmp_path):
    (copy := Project(tmp_path)).run("pull", "cats", "--store", project.store, "--to", copy.store)
    release, before = copy.release().id, []
    for options in ({}, {"shuffle_block": 8}, {"buckets": True}):
        ((train, _),) = ranks(copy.release(), 1, batch_size=4, **options)
        batches = iter(train)
        assert len(list(itertools.islice(batches, 3))) == 3
        before.append((options, train.state_dict(), texts(batches)))
    gone = sorted(set.intersection(*(set(rest) for _, _, rest in before)))[:3]

    copy.run("takedown", "cats", *(f"train/{int(text.split()[1]):02}.jpg" for text in gone))

    for options, state, rest in before:
        ((train, _),) = ranks(copy.release(release), 1, batch_size=4, **options)
        train.load_state_dict(state)
        assert texts(train) == [text for text in rest if text not in gone] != rest
        assert sorted(texts(train)) == sorted(set(TRAIN) - set(gone))


def test_a_mixture_keeps_what_only_one_corpus_has(project, tmp_path):
    other = Project(tmp_path, "pets")
    for number in range(4):
        other.write(f"in/{('cat', 'dog')[number % 2]}/{number}.jpg", jpeg(number, (32, 32)))
    other.configure(
        source={"kind": "folder", "path": "in"}, resized={"sizes": [32]}, signals={"looks": {"kind": "quality"}}
    )
    other.build()

    train, _ = dataloaders(
        {project.release(): 0.5, other.release(): 0.5}, size=32, batch_size=64, transform=image_transform(crop=8)
    )

    batch = next(iter(train))
    has = zip(
        map(bool, batch["text"]),
        (batch["label"] >= 0).tolist(),
        batch["looks"]["sharpness"].isfinite().tolist(),
        strict=True,
    )
    assert (set(has), train.classes) == ({(True, False, False), (False, True, True)}, ["cat", "dog"])
