"""The shipped specs: all twelve subsets, and their union."""

import json
from collections import Counter

import pytest
import torch
import yaml

from prep_ops.spec.sources import SUBSETS
from prep_ops.torch import dataloaders
from tests.support.mirror import WIT_TRAIN, coco_files, json_lines, narratives, tarred, wit_file, zipped
from tests.support.pictures import encoded, scene
from tests.support.project import ROOT, Project


def photo(seed, width=160):
    return encoded(scene(seed, (width, width * 3 // 4)), quality=90)


def mirror_files(site):
    """Each subset has pictures of its own, but for the rows whose captions begin with `planted`."""

    def url(seed, width=160):
        return site.add(f"/{seed}-{width}.jpg", photo(seed, width))

    files = coco_files(photo)
    sbu = {"image_urls": [url(10), url(4, 320)], "user_ids": ["1", "2"], "captions": ["sbu", "planted: a test picture"]}
    files["sbu-captions-all.tar.gz"] = tarred({"sbu-captions-all.json": sbu})
    files["cc12m.tsv"] = f"{url(11)}\tcc12m\n{url(10, 120)}\tplanted: a small copy\n"
    files |= {"GCC-training.tsv": f"cc3m\t{url(12)}\n", "GCC-1.1.0-Validation.tsv": f"cc3m\t{url(13)}\n"}
    files[WIT_TRAIN] = wit_file(("en", url(14), "wit", "", "", ""))
    post = {"image_id": "p", "subreddit": "cats", "url": url(15), "raw_caption": "red caps"}
    files["redcaps_v1.0_annotations.zip"] = zipped({"annotations/cats_2018.json": {"annotations": [post]}})
    files["yfcc100m_subset.jsonl"] = json_lines([{"image_url": url(16), "texts": ["yfcc"]}])

    for seed, split in enumerate(("train", "validation", "test"), 20):
        files |= narratives(f"open_images_{split.replace('train', 'train_v6')}", {str(seed): "Open."})
        site.add(f"/{split}/{seed}.jpg", photo(seed))
    for seed, split in enumerate(("train", "val", "test"), 30):
        files |= narratives(f"flickr30k_{split}", {str(seed): "Flickr."})
        files[f"flickr30k-images/{seed}.jpg"] = photo(seed)
    files |= narratives("ade20k_train", {"a": "A room."}) | narratives("ade20k_validation", {"b": "A street."})
    rooms = {"training/a": photo(40), "validation/b": photo(41)}
    files["ADEChallengeData2016.zip"] = zipped({f"ADEChallengeData2016/images/{k}.jpg": v for k, v in rooms.items()})
    # COCO's picture 2 is in Karpathy's train, and in the validation set of 2017.
    files |= narratives("coco_train", {"50": "Fifty."}) | narratives("coco_val", {"2": "Two."})
    files["train2017.zip"] = zipped({f"train2017/{50:012}.jpg": photo(50)})
    files["val2017.zip"] = zipped({f"val2017/{2:012}.jpg": photo(2)})

    image = {"image_id": 1, "url": "https://host.test/VG_100K/1.jpg", "width": 160, "height": 120, "coco_id": None}
    region = {"region_id": 1, "image_id": 1, "x": 10, "y": 10, "width": 90, "height": 80, "phrase": "a region"}
    return files | {
        "image_data.json.zip": zipped({"image_data.json": [image]}),
        "region_descriptions.json.zip": zipped({"region_descriptions.json": [{"id": 1, "regions": [region]}]}),
        "images.zip": zipped({"VG_100K/1.jpg": photo(60)}),
        "images2.zip": zipped({"VG_100K_2/2.jpg": photo(61)}),
    }


@pytest.mark.scenario
def test_all_twelve_build_and_their_union_trains_with_no_copy_and_no_leak(project, site):
    for name, data in mirror_files(site).items():
        project.write(f"mirror/{name}", data)
    for subset in SUBSETS:
        shipped = yaml.safe_load((ROOT / f"dags/corpora/{subset}.yaml").read_text())
        shipped["source"] |= {"mirror": "mirror"} | ({"image_mirror": site.url} if "openimages" in subset else {})
        built = Project(project.folder, subset).configure(**shipped, download={"contact": "team@example.com"})
        assert built.build()["rows"]["dropped"] == {}, subset
    site.take_requests()
    union = Project(project.folder, "pmd")
    union.spec = ROOT / "dags/corpora/pmd.yaml"

    report = union.build()

    index = union.index()
    assert (len(SUBSETS), site.take_requests(), report["work"]["resized"]) == (12, [], 0)
    assert [(line["text"], line["fate"]) for line in index if line["fate"] != "kept"] == [
        ("COCO 2. ", "duplicate"),
        ("planted: a test picture", "duplicate"),
        ("planted: a small copy", "duplicate"),
    ]
    trained_on = [line for line in index if line["fate"] == "kept" and line["split"] == "train"]
    assert {json.loads(line["meta"])["corpus"] for line in trained_on} == set(SUBSETS)

    model, seen = torch.nn.Linear(3, 1), Counter()
    before, optimizer = model.weight.clone(), torch.optim.SGD(model.parameters(), 0.1)
    for batch in dataloaders("pmd", store=union.store, batch_size=4, size=16)[0]:
        model(batch["image"].float().mean((2, 3))).square().mean().backward()
        optimizer.step()
        seen.update(batch["text"])
    assert (seen, torch.equal(before, model.weight)) == (Counter(line["text"] for line in trained_on), False)
