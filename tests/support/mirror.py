"""Miniatures of upstream files, in their own layouts."""

import io
import json
import tarfile
import zipfile

from tests.support.pictures import jpeg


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


def coco_files():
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
        "train2014.zip": zipped({"train2014/1.jpg": jpeg(1)}),
        "val2014.zip": zipped({f"val2014/{number}.jpg": jpeg(number) for number in (2, 3, 4)}),
    }
