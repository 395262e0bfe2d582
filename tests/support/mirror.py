"""Miniatures of upstream files, in their own layouts."""

import csv
import gzip
import io
import json
import tarfile
import zipfile

from tests.support.pictures import jpeg

WIT_TRAIN = "wit_v1.train.all-00000-of-00010.tsv.gz"


def _bytes(value):
    return (
        value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else json.dumps(value).encode()
    )


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members.items():
            archive.writestr(name, _bytes(value))
    return buffer.getvalue()


def tarred(members, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, value in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(_bytes(value))
            archive.addfile(entry, io.BytesIO(_bytes(value)))
    return buffer.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def narratives(stem, captions):
    lines = [
        {"dataset_id": stem, "image_id": image, "annotator_id": 7, "caption": caption}
        for image, caption in captions.items()
    ]
    return {f"{stem}_captions.jsonl": json_lines(lines)}


def wit_file(*rows):
    captions = (f"caption_{kind}_description" for kind in ("reference", "alt_text", "attribution"))
    header = ["language", "image_url", *captions, "attribution_passes_lang_id"]
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows([header, *rows])
    return gzip.compress(text.getvalue().encode())


def coco_files(picture=jpeg):
    """Images 1 to 4 are Karpathy's train, restval, val and test. The first has two captions."""
    images = []
    for number, split in enumerate(["train", "restval", "val", "test"], 1):
        texts = [f"COCO {number}. ", "A second caption"][: 2 if number == 1 else 1]
        sentences = [
            {"tokens": text.split(), "raw": text, "imgid": number, "sentid": number * 10 + at}
            for at, text in enumerate(texts)
        ]
        folder = "train2014" if number == 1 else "val2014"
        sentids = [sentence["sentid"] for sentence in sentences]
        images.append(
            {
                "filepath": folder,
                "filename": f"{number}.jpg",
                "imgid": number,
                "cocoid": number,
                "split": split,
                "sentids": sentids,
                "sentences": sentences,
            }
        )
    return {
        "caption_datasets.zip": zipped(
            {"dataset_flickr8k.json": {}, "dataset_coco.json": {"images": images, "dataset": "coco"}}
        ),
        "train2014.zip": zipped({"train2014/1.jpg": picture(1)}),
        "val2014.zip": zipped({f"val2014/{number}.jpg": picture(number) for number in (2, 3, 4)}),
    }
