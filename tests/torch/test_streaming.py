"""Training straight from S3."""

import gc
import io
import itertools
import json
import random
import statistics
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import tenacity
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset

import prep_ops
from prep_ops import CheckError, StoreError
from prep_ops.reading import streaming
from prep_ops.store import s3_client
from prep_ops.store.pieces import Piece, _requests
from prep_ops.torch import CaptionDataset, ImageDataset, dataloaders
from prep_ops.torch.order import Order
from prep_ops.torch.samplers import RankLayout, StepsTaken
from prep_ops.torch.strips import StripSampler
from tests.support.pictures import encoded
from tests.support.project import Project
from tests.support.s3 import S3Proxy, new_bucket, refuse, upload_folder, use_endpoint

pytestmark = [pytest.mark.xdist_group("streaming"), pytest.mark.filterwarnings("ignore:.*fork")]
PICTURES, CLASSES = 1024, 16


@pytest.fixture(scope="module")
def stores(tmp_path_factory, moto_url):
    """`cats` is sorted by class. `told` has three captions for some of its pictures, each far from the others."""
    project, chance = Project(tmp_path_factory.mktemp("streaming")), np.random.default_rng(0)
    names = [f"{number * CLASSES // PICTURES:02}/{number:04}.jpg" for number in range(PICTURES)]
    for name in names:
        size = chance.integers(40, 80, 2)
        project.write(f"in/{name}", encoded(Image.fromarray(chance.integers(0, 256, (*size, 3), np.uint8)), quality=98))
    settings = {"resized": {"sizes": [16, 72]}, "shards": None, "part_size": 256}
    project.configure(source={"kind": "folder", "path": "in"}, **settings).build()
    project.write("in/rows.csv", "file_name,text\n" + "".join(f"{n},{n} {c}\n" for c in "abc" for n in names[:512]))
    told = Project(project.folder, "told").configure(source={"kind": "manifest", "path": "in/rows.csv"}, **settings)
    told.build()
    with pytest.MonkeyPatch.context() as patch:
        upload_folder(project.store, remote := new_bucket(moto_url, patch))
    return SimpleNamespace(local=project.store, remote=remote)


@pytest.fixture
def proxy(moto_url, monkeypatch, tmp_path):
    monkeypatch.setenv("PREP_OPS_CACHE", str(tmp_path / "cache"))
    with S3Proxy(moto_url) as proxy:
        use_endpoint(proxy.url, monkeypatch)
        yield proxy
        gc.collect()


def as_list(items):
    return items


def loader(store, name="cats", **options):
    return dataloaders(name, store=store, **{"batch_size": 32, "size": 72, "collate_fn": as_list, **options})[0]


def refs(batches, key="ref"):
    return [item[key] for batch in batches for item in batch]


def is_range(request):
    return request.command == "GET" and request.path.endswith((".mdb", ".pack"))


@pytest.mark.parametrize(("name", "size"), [("cats", None), ("cats", 72), ("told", 72)])
@pytest.mark.slow
def test_two_machines_with_a_tenth_of_a_cache_read_the_corpus_about_once(
    stores, proxy, monkeypatch, tmp_path, name, size
):
    contents = prep_ops.open_release(name, stores.local)._contents
    pictures = {line["ref"]: contents.image(line, size) for line in contents.kept_lines("train")}
    wanted = sum(map(len, pictures.values()))
    monkeypatch.setenv("PREP_OPS_CACHE_GB", str(wanted / 10 / 1e9))
    items = []

    for rank in range(2):
        monkeypatch.setenv("PREP_OPS_CACHE", str(tmp_path / f"machine-{rank}"))
        train = loader(stores.remote, name, size=size, rank=rank, world_size=2, num_workers=2, decode="pil")
        items += itertools.chain(*train)

    assert wanted < proxy.sent.total() <= 1.3 * wanted
    assert len(proxy.log) < 0.7 * len(pictures)
    assert len({(item["ref"], item.get("text")) for item in items}) == len(items) == contents.manifest.rows.kept
    assert all(item["image"].tobytes() == Image.open(io.BytesIO(pictures[item["ref"]])).tobytes() for item in items)


@pytest.mark.scenario
def test_a_cache_that_has_room_serves_the_second_epoch_and_its_damage_is_fetched_again(stores, proxy, tmp_path):
    train = loader(stores.remote, size=None)
    first = refs(train)
    proxy.take_requests()
    copy = next((tmp_path / "cache/files/pieces").rglob("*.pack"))
    with copy.open("r+b") as file:
        file.write(b"damage")

    second = refs(train)

    assert (sorted(first) == sorted(second), first != second, len(proxy.take_requests())) == (True, True, 1)


@pytest.mark.scenario
def test_an_epoch_resumes_on_other_ranks_on_disk_and_from_a_state_that_was_saved_on_disk(stores, proxy):
    for begun, ended in ((stores.remote, stores.local), (stores.local, stores.remote)):
        stopped = [loader(begun, size=16, rank=rank, world_size=3) for rank in range(3)]
        seen = [ref for train in stopped for ref in refs(itertools.islice(train, 9))]
        state = json.loads(json.dumps(stopped[0].state_dict()))
        for rank in range(2):
            (train := loader(ended, size=16, rank=rank, world_size=2, batch_size=20)).load_state_dict(state)
            seen += refs(train)

        assert (len(seen), len(set(seen)), state["version"]) == (PICTURES, PICTURES, 1 + (begun == stores.remote))
        assert (train.epoch, train.state_dict()["version"]) == (1, 1 + (ended == stores.remote))


@pytest.mark.scenario
def test_a_plain_data_loader_mixtures_and_buckets_read_by_range_too(stores, proxy):
    local, remote = (CaptionDataset(prep_ops.open_release("told", each), size=16) for each in vars(stores).values())
    (batch,) = DataLoader(Subset(remote, [700, 3, -1, 4]), batch_size=4)
    assert torch.equal(batch["image"], torch.stack([local[at]["image"] for at in (700, 3, -1, 4)]))
    assert torch.equal(remote[-2]["image"], local[-2]["image"])
    assert sum(sent for path, sent in proxy.sent.items() if path.endswith(".mdb")) < 10_000

    mixed = {prep_ops.open_release("cats", stores.remote): 3, prep_ops.open_release("told", stores.local): 1}
    for train in (loader(None, mixed, size=16), loader(stores.remote, size=16, buckets=True)):
        by_ref = {
            item["ref"]: item["image"] for item in ImageDataset(prep_ops.open_release("cats", stores.local), size=16)
        }
        assert all(torch.equal(item["image"], by_ref[item["ref"]]) for item in next(iter(train)))


def test_requests_that_stall_fail_or_break_off_are_made_again(stores, proxy, monkeypatch):
    monkeypatch.setattr(s3_client, "_FIRST_WAIT", 0.5)
    try_reads(monkeypatch, 6)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    numbers, stalled = itertools.count(), []

    def meddle(request):
        number = next(numbers) if is_range(request) else None
        if number in (0, 1):
            if number:
                request.reply(206, b"half", Content_Length=1000)
            stalled.append(request)
            request.close_connection = proxy.closing.wait(200)
            return True
        return number in range(2, 70) and refuse(request, *[(503, "SlowDown"), (500, "InternalError")][number % 2])

    proxy.meddle = meddle

    assert (len(set(refs(loader(stores.remote)))), len(stalled), proxy.closing.is_set()) == (PICTURES, 2, False)


def test_a_lasting_outage_ends_the_epoch_with_its_cause(stores, proxy, monkeypatch):
    try_reads(monkeypatch, 2)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    proxy.meddle = lambda request: is_range(request) and refuse(request, 503, "SlowDown")

    with pytest.raises(StoreError, match=r"cannot read s3://.*\.pack.*SlowDown"):
        next(iter(loader(stores.remote)))


def test_credentials_that_expire_are_read_again(stores, proxy, monkeypatch, tmp_path):
    def issue(key):
        (tmp_path / "keys").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=testing\n")
        proxy.meddle = lambda request: (
            key not in request.headers["Authorization"] and refuse(request, 400, "ExpiredToken")
        )

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    try_reads(monkeypatch, 1)
    issue("morning")
    train = loader(stores.remote, rank=0, world_size=8)

    issue("evening")

    assert len(refs(train)) == PICTURES // 8


def test_damage_in_the_store_never_reaches_a_batch(stores, proxy):
    def meddle(request):
        if is_range(request):
            status, body, headers = request.forward()
            request.pass_back(status, body[:-1] + bytes([body[-1] ^ 1]), headers)
        return is_range(request)

    proxy.meddle = meddle

    with pytest.raises(CheckError, match="does not match its checksum"):
        next(iter(loader(stores.remote)))


def sampler(sizes, lengths, pictures, weights, batch_size, rank, world_size, drop_last=False):
    streams = [
        SimpleNamespace(
            strip_length=length,
            picture_numbers=numbers,
            rows_for_a_picture=1 if numbers is None else size / (numbers.max() + 1),
        )
        for size, length, numbers in zip(sizes, lengths, pictures, strict=True)
    ]
    return StripSampler(
        Order(sizes, weights, 7), streams, 7, True, RankLayout(batch_size, drop_last, True, rank, world_size)
    )


@pytest.mark.parametrize("seed", range(25))
def test_any_stops_with_any_ranks_give_what_one_whole_epoch_gives(seed):
    chance = random.Random(seed)
    sizes = [chance.randint(50, 4000) for _ in range(chance.choice([1, 1, 2, 3]))]
    pictures = [np.random.default_rng(seed).permutation(size) // 3 if chance.random() < 0.3 else None for size in sizes]
    weights = [chance.random() + 0.1 for _ in sizes] if len(sizes) > 1 else None
    lengths = [chance.randint(1, 5) for _ in sizes]
    shared = sizes, lengths, pictures, weights
    (whole := sampler(*shared, 10, 0, 1)).set_epoch(seed)
    seen, taken = [], []

    for is_last in (False, False, False, True):
        world_size, batch_size = chance.randint(1, 4), chance.choice([2, 7, 32])
        ranks = [sampler(*shared, batch_size, rank, world_size) for rank in range(world_size)]
        for each in ranks:
            each._go_to(seed, taken, lengths)
        (length,) = {len(list(each)) for each in ranks} | {len(ranks[0])}
        steps = length if is_last else chance.randint(0, max(0, length // 2 - 1))
        seen += [index for each in ranks for batch in itertools.islice(each, steps) for index in batch]
        taken = [*taken, StepsTaken(world_size, batch_size, steps)]

    assert Counter(seen) == Counter(itertools.chain(*whole))
    assert sorted(seen) == list(range(sizes[0])) if len(sizes) == 1 else len(seen) == sum(sizes)


def test_a_resume_with_the_same_ranks_gives_the_very_batches_that_were_due():
    ours = sampler([9001], [3], [None], None, 16, 1, 2)
    unbroken = list(ours)

    for stops in ([5], [47], [47, 1, 100], [281]):
        ours._go_to(0, [StepsTaken(2, 16, steps) for steps in stops], [3])
        assert list(ours) == unbroken[sum(stops) :] != []


def test_batches_of_a_sorted_source_are_as_mixed_as_in_a_full_shuffle():
    size, classes, chance = 200_000, 1000, random.Random(0)

    def distinct(batches):
        return [len({index * classes // size for index in batch}) for batch in batches]

    ours = distinct(list(sampler([size], [20], [None], None, 64, 1, 4))[:-1])
    shuffled = distinct(chance.sample(range(size), 64) for _ in ours)

    assert statistics.mean(ours) > 0.99 * statistics.mean(shuffled)
    assert min(ours) > 45


def test_every_stretch_of_a_mixture_has_its_shares_and_drop_last_drops_others_each_epoch():
    batches = list(sampler([30_000, 30_000], [8, 8], [None] * 2, [3, 1], 64, 0, 2))
    shares = [statistics.mean(index < 30_000 for index in batch) for batch in batches[:-1]]
    assert (min(shares) > 0.5, max(shares) < 0.97, round(statistics.mean(shares), 2)) == (True, True, 0.75)

    dropping, dropped = sampler([1010], [4], [None], None, 50, 0, 1, drop_last=True), set()
    for epoch in range(5):
        dropping.set_epoch(epoch)
        dropped |= set(range(1010)).difference(*dropping)
    assert len(dropped) > 40


def test_joined_requests_never_read_more_than_they_may():
    chance = random.Random(0)
    for _ in range(200):
        pieces, end, spare = [], 0, chance.randint(-5, 60)
        for _ in range(chance.randint(0, 12)):
            pieces.append(
                Piece(None, offset := end + chance.choice([0, 0, 3, 20]), length := chance.randint(1, 9), bool)
            )
            end = offset + length

        requests = _requests(pieces, spare)

        read = sum(some[-1].offset + some[-1].length - some[0].offset for some in requests)
        assert list(itertools.chain(*requests)) == pieces
        assert read - sum(piece.length for piece in pieces) <= max(spare, 0)
        assert all(a[-1].offset + a[-1].length < b[0].offset for a, b in itertools.pairwise(requests))


def try_reads(monkeypatch, times):
    retrying = streaming.patiently.copy(stop=tenacity.stop_after_attempt(times), wait=tenacity.wait_none())
    monkeypatch.setattr(streaming, "patiently", retrying)
