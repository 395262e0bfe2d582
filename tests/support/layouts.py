"""Miniatures of the array data sets and CelebA."""

import gzip
import io
import pickle
import struct

import numpy as np

from tests.support.mirror import tarred
from tests.support.pictures import jpeg

ATTRIBUTES = [f"Trait_{number}" for number in range(40)]


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def planar(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def idx_files():
    files = {}
    for seed, (split, count) in enumerate({"train": 5, "t10k": 3}.items()):
        files[f"{split}-images-idx3-ubyte.gz"] = gzip.compress(
            struct.pack(">4I", 2051, count, 28, 28) + noise(seed, count, 28, 28).tobytes()
        )
        files[f"{split}-labels-idx1-ubyte.gz"] = gzip.compress(
            struct.pack(">2I", 2049, count) + bytes(range(9, 9 - count, -1))
        )
    return files


def cifar_archive():
    batches = {"test_batch": 0, "data_batch_2": 2, "data_batch_1": 1}
    members = {
        name: pickle.dumps({"data": planar(noise(seed, 2, 32, 32, 3)), "labels": [seed, 9]}, 2)
        for name, seed in batches.items()
    }
    return tarred({f"cifar-10-batches-py/{name}": data for name, data in members.items()})


def imagenet_batch(seed, side, as_npz=False):
    batch = {"data": planar(noise(seed, 2, side, side, 3)), "labels": [seed + 1, 1000]}
    if not as_npz:
        return pickle.dumps(batch | {"mean": np.zeros(3 * side * side)}, 3)
    np.savez(buffer := io.BytesIO(), **batch)
    return buffer.getvalue()


def celeba_files(is_kaggle, attributes=ATTRIBUTES, partitions=(0, 0, 0, 1, 1, 2)):
    """Image n has attribute n alone."""
    names = [f"{number:06}.jpg" for number in range(1, len(partitions) + 1)]
    values = [[name, *("1" if at == number else "-1" for at in range(40))] for number, name in enumerate(names, 1)]
    sides = [[name, str(side)] for name, side in zip(names, partitions, strict=True)]
    if is_kaggle:
        lists = {
            "list_attr_celeba.csv": [["image_id", *attributes], *values],
            "list_eval_partition.csv": [["image_id", "partition"], *sides],
        }
    else:
        lists = {"list_attr_celeba.txt": [["202599"], [*attributes, ""], *values], "list_eval_partition.txt": sides}
    files = {
        name: "".join(("," if is_kaggle else "  ").join(cells) + "\r\n" for cells in lines)
        for name, lines in lists.items()
    }
    return files | {
        "img_align_celeba/" * (1 + is_kaggle) + name: jpeg(number, (178, 218)) for number, name in enumerate(names, 1)
    }
